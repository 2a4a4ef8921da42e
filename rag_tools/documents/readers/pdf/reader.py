"""Reads a PDF into sections by page and heading. PDFium is not thread-safe; a worker reads one file at a time."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from enum import Enum, auto
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import pypdfium2 as pdfium
from pypdfium2 import raw

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import sanitize_text
from rag_tools.documents.readers.common.outline import FileText
from rag_tools.documents.readers.common.worker_context import worker_context
from rag_tools.documents.readers.layout.fragments import Page
from rag_tools.documents.readers.layout.pages import build_outline, normalize_title
from rag_tools.documents.readers.ocr import availability
from rag_tools.documents.readers.pdf.annotations import extract_annotations, get_string
from rag_tools.documents.readers.pdf.extraction import extract_page
from rag_tools.documents.readers.pdf.layers import deactivate_hidden_layers
from rag_tools.errors import ReadError

_MIN_TEXT_PAGE_CHARACTERS = 20  # Less text on a page with an image is a page number that the scanner added.
_STAMP_MARGIN_FRACTION = 0.07  # Of the page height.
_MAX_PAGE_LABEL_CHARACTERS = 40
_OCR_PIXELS_PER_POINT = 200 / 72


class _PageKind(Enum):
    TEXT = auto()
    SCANNED = auto()  # Also text that is drawn as outlines.
    EMPTY = auto()


def read_pdf(path: Path) -> FileText:
    """Return the text of each page. Pages without text go through OCR, or are reported in the warning."""
    with path.open("rb") as stream, _open_document(stream) as document:
        bookmark_levels = _read_bookmark_levels(document)
        pages, kinds = [], []
        character_count = 0
        for index in range(len(document)):
            page, kind = _read_page(document, index)
            pages.append(page._replace(label=_get_page_label(document, index)))
            kinds.append(kind)
            character_count += sum(len(fragment.text) for fragment in page.fragments)
            limits.check_size(character_count, limits.MAX_TEXT_BYTES, "its text")
        if _PageKind.SCANNED in kinds and availability.is_ocr_available():
            _recognize_scanned_pages(document, pages, kinds)

    needs_ocr = _PageKind.SCANNED in kinds
    textless_page_numbers = [number for number, kind in enumerate(kinds, 1) if kind is not _PageKind.TEXT]
    reason = f"no text on {_format_page_numbers(textless_page_numbers)}"
    if _PageKind.TEXT not in kinds:
        if needs_ocr:
            raise availability.OcrUnavailableError(f"{reason}: it is scanned; {availability.INSTALL_HINT}")
        return FileText(warning=f"empty: {reason}")
    warning = f"{reason} (scanned or blank); the other pages were read" if textless_page_numbers else ""
    warning += f"; {availability.INSTALL_HINT}" if needs_ocr else ""
    return replace(build_outline(pages, bookmark_levels).build_file_text(warning=warning), needs_ocr=needs_ocr)


def _open_document(stream: BinaryIO) -> Any:
    try:
        document = pdfium.PdfDocument(stream)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ReadError(limits.PASSWORD_MESSAGE) from error
        raise ReadError("damaged, or not a PDF") from error
    if document.get_formtype() == raw.FORMTYPE_ACRO_FORM:
        document.init_forms()
    return document


def _read_bookmark_levels(document: Any) -> dict[int, dict[str, int]]:
    """Return the heading level of each bookmark, by page number and normalized title."""
    levels: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for bookmark in document.get_toc():
        destination = bookmark.get_dest()
        if destination and (index := destination.get_index()) is not None:
            levels[index + 1][normalize_title(bookmark.get_title())] = bookmark.level + 1
    return levels


def _get_page_label(document: Any, index: int) -> str:
    return sanitize_text(get_string(raw.FPDF_GetPageLabel, document, index))[:_MAX_PAGE_LABEL_CHARACTERS]


def _read_page(document: Any, index: int) -> tuple[Page, _PageKind]:
    try:
        source = document[index]
    except pdfium.PdfiumError as error:
        if len(document) == 1:
            raise ReadError("damaged: its page cannot be loaded") from error
        return Page([], 1.0), _PageKind.EMPTY
    try:
        deactivate_hidden_layers(source)
        page = extract_page(source, extract_annotations(document, source))
        return page, _classify_page(source, page)
    finally:
        source.close()


def _classify_page(source: Any, page: Page) -> _PageKind:
    character_count = sum(len(fragment.text) for fragment in page.fragments) + sum(map(len, page.extra_lines))
    if not character_count:
        return _PageKind.SCANNED if raw.FPDFPage_CountObjects(source) else _PageKind.EMPTY
    margin = _STAMP_MARGIN_FRACTION * page.height
    # Scanning apps and signing services add a line at the edge of each page.
    has_only_stamps = not page.extra_lines and not any(
        margin < item.baseline < page.height - margin for item in page.fragments
    )
    if (has_only_stamps or character_count < _MIN_TEXT_PAGE_CHARACTERS) and any(
        source.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
    ):
        return _PageKind.SCANNED
    return _PageKind.TEXT


def _recognize_scanned_pages(document: Any, pages: list[Page], kinds: list[_PageKind]) -> None:
    """Replace each scanned page in `pages`, and its kind in `kinds`."""
    from rag_tools.documents.readers.ocr.recognition import MAX_IMAGE_SIDE_PIXELS, check_page_count, recognize_page

    indexes = [index for index, kind in enumerate(kinds) if kind is _PageKind.SCANNED]
    check_page_count(len(indexes))
    for index in indexes:
        worker_context.report_ocr_page()
        with closing(document[index]) as source:
            scale = min(_OCR_PIXELS_PER_POINT, MAX_IMAGE_SIDE_PIXELS / max(*source.get_size(), 1))
            with closing(source.render(scale=scale)) as bitmap:
                page = recognize_page(bitmap.to_pil())
        if page.fragments:
            pages[index] = page._replace(label=pages[index].label)
        kinds[index] = _PageKind.TEXT if pages[index].fragments or pages[index].extra_lines else _PageKind.EMPTY


def _format_page_numbers(page_numbers: list[int]) -> str:
    """Return text such as "pages 2, 3, 7-12"."""
    items = []
    for _, group in groupby(enumerate(page_numbers), lambda pair: pair[1] - pair[0]):
        consecutive = [str(number) for _, number in group]
        items += [f"{consecutive[0]}-{consecutive[-1]}"] if len(consecutive) > 4 else consecutive
    return f"{'page' if len(page_numbers) == 1 else 'pages'} {', '.join(items)}"
