"""Passages as plain data for a framework's checkpoint, without a second copy of the text that a result quotes."""

import re
import zlib
from collections.abc import Mapping
from typing import Any

from rag_tools.tools.passage import Passage

# The attributes of Passage that a record holds. They are keys in users' checkpoints, and must not be renamed.
_RECORD_KEYS = (
    "text",
    "source",
    "folder",
    "score",
    "page",
    "heading",
    "metadata",
    "title",
    "folder_label",
    "related",
    "also_in",
    "start_line",
    "end_line",
    "url",
    "page_label",
    "number",
    "chunk_id",
)


def serialize_passage(passage: Passage) -> dict[str, Any]:
    """Return the record of `passage`."""
    return {key: getattr(passage, key) for key in _RECORD_KEYS} | {"metadata": dict(passage.metadata)}


def compact_passage_record(record: dict[str, Any], content: str) -> dict[str, Any]:
    """Return `record` with a length and a checksum in place of its `text`, if `content` quotes that text."""
    if not isinstance(text := record.get("text"), str):
        return record
    compact_record = {key: value for key, value in record.items() if key != "text"}
    compact_record |= {"text_length": len(text), "text_checksum": _compute_checksum(text)}
    return compact_record if _find_quoted_text(compact_record, content) == text else record


def deserialize_passage(record: Mapping[str, Any], content: str) -> Passage:
    """Return the passage of a full or compact record. Its text is empty if `content` no longer quotes it."""
    text = record["text"] if "text" in record else _find_quoted_text(record, content)
    return Passage(text, **{key: record[key] for key in _RECORD_KEYS if key in record and key != "text"})


def _find_quoted_text(record: Mapping[str, Any], content: str) -> str:
    """Return the text under the passage's header, or "" if an application has changed or removed it."""
    length, checksum = record["text_length"], record["text_checksum"]
    headers = re.finditer(rf"^\[{record.get('number')}\] .*\n", content, re.MULTILINE)
    texts = (content[header.end() : header.end() + length] for header in headers)
    return next((text for text in texts if _compute_checksum(text) == checksum), "")


def _compute_checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
