"""Selects the reader for a .doc, .xls, .ppt or .rtf file by its content, which is often another format."""

import re
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from rag_tools.documents.readers.common.archive import OLE_SIGNATURE
from rag_tools.documents.readers.common.limits import PASSWORD_MESSAGE
from rag_tools.documents.readers.common.outline import FileText
from rag_tools.errors import ReadError

_OLE_READER_BY_STREAM = {
    "WordDocument": "legacy.word_and_powerpoint:read_doc",
    "PowerPoint Document": "legacy.word_and_powerpoint:read_ppt",
    "Workbook": "legacy.xls:read_xls",
    "Book": "legacy.xls:read_xls",
}
_ZIP_READER_BY_SUFFIX_PREFIX = {
    ".do": "office.docx:read_docx",
    ".xl": "office.xlsx:read_xlsx",
    ".p": "office.pptx:read_pptx",
}
_HTML_PATTERN = re.compile(rb"<(?:!doctype html|html|body|table)\b", re.IGNORECASE)
_SAMPLE_BYTES = 2048


def read_legacy_file(path: Path) -> FileText:
    """Return the file's sections."""
    reader: Callable[[Path], FileText] = resolve_name(f"rag_tools.documents.readers.{_detect_reader(path)}")
    return reader(path)


def _detect_reader(path: Path) -> str:
    with path.open("rb") as stream:
        sample = stream.read(_SAMPLE_BYTES)
    suffix = path.suffix.lower()
    if sample.startswith(OLE_SIGNATURE):
        return _detect_ole_reader(path)
    if sample.startswith(b"PK\3\4"):
        readers = (name for prefix, name in _ZIP_READER_BY_SUFFIX_PREFIX.items() if suffix.startswith(prefix))
        return next(readers, "office.docx:read_docx")
    ascii_sample = sample.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")  # Also from UTF-16.
    if ascii_sample.startswith(b"{\\rtf"):
        return "legacy.rtf:read_rtf"
    if ascii_sample.startswith(b"MIME-Version:"):
        return "mail.eml:read_eml"
    if _HTML_PATTERN.search(ascii_sample) and b"urn:schemas-microsoft-com:office:spreadsheet" not in ascii_sample:
        return "html:read_html"
    if suffix == ".xls" and sample[:1] == b"\t" and sample[3:4] == b"\0":  # Excel 2 to 4 had no OLE container.
        return "legacy.xls:read_xls"
    if suffix == ".xls" and b"\t" in ascii_sample and not re.search(rb"[\1-\10]|^<", ascii_sample):
        return "delimited:read_delimited"
    raise ReadError("damaged, or not the format that its name says")


def _detect_ole_reader(path: Path) -> str:
    import olefile

    try:
        with path.open("rb") as stream, olefile.OleFileIO(stream) as container:
            is_encrypted = container.exists("EncryptedPackage") or container.exists("EncryptedSummary")
            readers = [reader for name, reader in _OLE_READER_BY_STREAM.items() if container.exists(name)]
    except olefile.olefile.OleFileError as error:
        raise ReadError(f"damaged: {error}") from error
    if is_encrypted:
        raise ReadError(PASSWORD_MESSAGE)
    if not readers:
        raise ReadError("damaged, or not the format that its name says: it holds no document")
    return readers[0]
