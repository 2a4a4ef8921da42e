"""Tells whether the `ocr` extra is installed, without importing it."""

from importlib.util import find_spec

from rag_tools.errors import ReadError

INSTALL_HINT = 'for OCR, run: pip install "rag-tools[ocr]"'


class OcrUnavailableError(ReadError):
    """The file is a scan or an image, and the `ocr` extra is not installed."""


def is_ocr_available() -> bool:
    """Return whether scans and images can be read."""
    return find_spec("rapidocr") is not None
