"""Reads the text in image files."""

import warnings
from pathlib import Path

from PIL import Image, ImageOps

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.outline import FileText
from rag_tools.documents.readers.common.worker_context import worker_context
from rag_tools.documents.readers.layout.fragments import Page
from rag_tools.documents.readers.layout.pages import build_outline
from rag_tools.documents.readers.ocr.recognition import MAX_IMAGE_SIDE_PIXELS, check_page_count, recognize_page
from rag_tools.errors import ReadError

# Pillow selects a decoder by content, and some of its others start external programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
_MIN_TEXT_IMAGE_SIDE_PIXELS = 10


def read_image(path: Path) -> FileText:
    """Return the text of the image, or of each page of a TIFF file."""
    pages = []
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image = Image.open(stream, formats=_FORMATS)
            page_count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_page_count(page_count)
            for index in range(page_count):
                image.seek(index)
                frame = _prepare_frame(image)
                pages.append(recognize_page(frame) if min(frame.size) >= _MIN_TEXT_IMAGE_SIDE_PIXELS else Page([], 1.0))
        except Image.DecompressionBombError as error:
            raise _build_size_error() from error
        except OSError as error:
            if error.errno is not None:  # Pillow's own errors about the content have none.
                raise
            raise ReadError("damaged, or not an image") from error
    file_text = build_outline(pages, {}).build_file_text()
    return file_text if file_text.sections else FileText(warning="empty: no text was found in the image")


def _prepare_frame(image: Image.Image) -> Image.Image:
    """Return the current frame upright, opaque and no larger than OCR needs."""
    if image.width * image.height > limits.MAX_IMAGE_PIXELS:
        raise _build_size_error()
    worker_context.report_ocr_page()  # Before decoding, which may need the larger memory limit.
    image.draft(None, (MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS))
    frame = ImageOps.exif_transpose(image)
    if frame.mode.startswith("I;16"):
        frame = frame.convert("I").point(lambda value: value / 256)
    frame = frame.convert("RGBA" if frame.has_transparency_data else "L" if frame.mode == "1" else "RGB")
    frame.thumbnail((MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS))
    return Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame) if frame.mode == "RGBA" else frame


def _build_size_error() -> ReadError:
    return ReadError(f"too large: the image is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")
