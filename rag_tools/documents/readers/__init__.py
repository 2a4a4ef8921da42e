"""Reads files into sections of text, each with its page and heading."""

from rag_tools.documents.readers.common.decoding import decode_text, read_text
from rag_tools.documents.readers.common.limits import check_file_size
from rag_tools.documents.readers.common.outline import FileText
from rag_tools.documents.readers.execution.batch import parse_markdown, read_file, read_files, read_upload
from rag_tools.documents.readers.execution.dispatch import (
    READER_VERSION,
    Reader,
    TransientReadError,
    check_supported,
    find_custom_reader,
    has_built_in_reader,
    is_source_code,
)
from rag_tools.documents.readers.ocr.availability import is_ocr_available

__all__ = [
    "READER_VERSION",
    "FileText",
    "Reader",
    "TransientReadError",
    "check_file_size",
    "check_supported",
    "decode_text",
    "find_custom_reader",
    "has_built_in_reader",
    "is_ocr_available",
    "is_source_code",
    "parse_markdown",
    "read_file",
    "read_files",
    "read_text",
    "read_upload",
]
