"""Decodes bytes to text, and removes characters that must not reach an index."""

import re
from collections.abc import Callable
from pathlib import Path

from rag_tools.documents.readers.common import limits
from rag_tools.errors import ReadError

# An ANSI color code is removed whole. The pattern starts with one character class, which `re` scans for quickly.
_CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\ud800-\udfff\ufeff\ufffe\uffff](?:(?<=\x1b)\[[0-9;]*m)?"
)
_MIN_ENCODING_CONFIDENCE = 0.1


def read_text(path: Path, on_warning: Callable[[str], object] | None = None) -> str:
    """Return the content of `path`, decoded by `decode_text`. Raises `ReadError` if it is too large."""
    limits.check_size(path.stat().st_size, limits.MAX_TEXT_BYTES, "the file")
    return decode_text(path.read_bytes(), on_warning)


def decode_text(data: bytes, on_warning: Callable[[str], object] | None = None) -> str:
    """Decode `data` and normalize its newlines, or raise `ReadError` if it is binary.

    `on_warning` is called with a message if the encoding is ambiguous.
    """
    import chardet

    result = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=True,
    )
    encoding = result["encoding"]
    # chardet also names no encoding for text that starts like a binary format, such as "%PDF-".
    text = data.decode(encoding or "utf-8", "replace")
    if encoding is None and ("\0" in text or "\ufffd" in text):
        raise ReadError("not text: it holds binary data")
    if on_warning and encoding and result["confidence"] < _MIN_ENCODING_CONFIDENCE:
        on_warning(f"ambiguous encoding: read as {encoding}, so some characters may be wrong; save it as UTF-8")
    return normalize_newlines(text.removeprefix("\ufeff"))


def normalize_newlines(text: str) -> str:
    """Replace CRLF and CR with LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def sanitize_text(text: str) -> str:
    """Normalize newlines, and remove control characters, soft hyphens and lone surrogates."""
    return normalize_newlines(_CONTROL_CHARACTER_PATTERN.sub("", text))
