"""Identifies documents that a framework's loader produced with a source but no id.

Such a document gets a generated id, `<file name>#<content hash>`. Its file, page and position are read from its
metadata, so the index stores nothing extra for it.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.documents.document import UNKNOWN_SOURCE, Document
from rag_tools.tools.passage import Passage

_SOURCE_KEYS = ("source", "file_name", "filename", "file_path", "url")
_WEB_URL = re.compile(r"https?://[^\s\x00-\x1f\x7f]+", re.IGNORECASE)
_CONTENT_HASH_SUFFIX = re.compile(r"#[0-9a-f]{12}\Z")


@dataclass(frozen=True, slots=True)
class Origin:
    """The file or URL, and the page, that a document was loaded from."""

    source: str
    page: int | None

    @property
    def id_prefix(self) -> str:
        """The start of every generated id for this source. It contains no absolute path."""
        return Passage("", self.source).citation


def build_document(
    text: str, metadata: Mapping[str, Any], *, id: str | None = None, start_index: int | None = None
) -> Document:
    """Convert the fields of a framework's document to a `Document`.

    Args:
        text: The document's text.
        metadata: The metadata, as the loader or splitter wrote it.
        id: The id that the user chose. If None, an id is generated, and `KnowledgeBase.add` cites and replaces the
            document by the source and page in `metadata`.
        start_index: The character offset of a split in its page, if the framework keeps it outside `metadata`.

    Returns:
        A document for `KnowledgeBase.add`.
    """
    metadata = dict(metadata)
    if not id:
        if start_index is not None:
            metadata.setdefault("start_index", start_index)
        origin = parse_origin(metadata)
        content = json.dumps([text, sorted(metadata.items(), key=lambda item: str(item[0]))], default=str)
        id = f"{origin.id_prefix if origin else UNKNOWN_SOURCE}#{hashlib.sha256(content.encode()).hexdigest()[:12]}"
    return Document(id, text, str(metadata.get("title") or ""), metadata)


def find_origin(document_id: str, metadata: Mapping[str, Any]) -> Origin | None:
    """Return the origin of a document with a generated id, or None if the user chose `document_id`."""
    origin = parse_origin(metadata) if has_content_hash(document_id) else None
    return origin if origin and document_id.startswith(origin.id_prefix) else None


def find_url(source: str, metadata: Mapping[str, Any]) -> str | None:
    """Return the first http(s) URL among a document's metadata and its source. Other schemes are unsafe as links."""
    for candidate in (metadata.get("url"), metadata.get("source"), source):
        if isinstance(candidate, str) and _WEB_URL.fullmatch(candidate):
            return candidate
    return None


def has_content_hash(document_id: str) -> bool:
    """Return whether `document_id` ends like a generated id."""
    return _CONTENT_HASH_SUFFIX.search(document_id) is not None


def parse_origin(metadata: Mapping[str, Any]) -> Origin | None:
    """Read the source and page from the keys that LangChain's and LlamaIndex's loaders write."""
    sources = [replace_lone_surrogates(str(metadata[key])) for key in _SOURCE_KEYS if metadata.get(key)]
    page = parse_page(metadata)
    if len(sources) > 1 and sources[0].isdecimal():  # LlamaIndex's PyMuPDFReader puts the page number in "source".
        return Origin(sources[1], int(sources[0]) if page is None else page)
    return Origin(sources[0], page) if sources else None


def parse_page(metadata: Mapping[str, Any]) -> int | None:
    """Return the printed page number if there is one, else the 1-based page number, else None."""
    # LangChain's PDF loaders, which write these two keys, count `page` from 0.
    is_zero_based = "total_pages" in metadata and "source" in metadata
    for key, offset in (("page_label", 0), ("page_number", 0), ("page", int(is_zero_based))):
        if str(metadata.get(key)).isdecimal():
            return int(metadata[key]) + offset
    return None
