"""Converts stored chunks, and the results of other frameworks' retrievers, to passages. It imports no framework."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from rag_tools.documents.document import UNKNOWN_SOURCE, Chunk, Document
from rag_tools.documents.origin import find_url, parse_page
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.chunk_ids import format_chunk_id
from rag_tools.knowledge.stores.protocol import DocumentRecord
from rag_tools.tools.passage import Passage


def build_passage(
    record: DocumentRecord,
    chunk: Chunk,
    chunk_index: int,
    *,
    folder_label: str = "",
    score: float = 0.0,
    related: bool = True,
) -> Passage:
    """Return the passage for a stored chunk. It has its own copy of the document's metadata."""
    return Passage(
        text=chunk.text,
        source=record.cited_source,
        folder=record.directory_name,
        score=score,
        page=record.get_cited_page(chunk.page),
        heading=chunk.heading,
        metadata=copy.deepcopy(record.metadata) if record.metadata else {},
        title=record.title,
        folder_label=folder_label,
        related=related,
        start_line=chunk.start_line,
        end_line=chunk.end_line,
        url=record.cited_url,
        page_label=chunk.page_label or None,
        chunk_id=format_chunk_id(record.version, chunk_index),
    )


def as_passage(found: object) -> Passage:
    """Convert one result of a retriever to a `Passage`.

    Args:
        found: A `Passage`, a string, a `Document`, a dict with a "text" key, a LangChain document or a LlamaIndex
            node; or a pair of one of these and its score.

    Returns:
        A passage with the source, page, lines, heading, title and URL that the result's metadata states.

    Raises:
        KnowledgeError: If `found` has none of these types.
    """
    match found:
        case Passage():
            return found
        case str():
            return Passage(found, UNKNOWN_SOURCE)
        case Document():
            return Passage(found.text, found.id, metadata=found.metadata, title=found.title)
        case (item, Real() as score):
            return replace(as_passage(item), score=float(score))
        case {"text": str(text), **other_fields}:
            fields: dict[Any, Any] = dict(other_fields)
            return _parse_passage(text, {**(fields.pop("metadata", None) or {}), **fields}, None)
        case object(page_content=str(text), metadata=metadata):
            return _parse_passage(text, metadata, getattr(found, "id", None))
        case object(node=node, score=score):
            return replace(as_passage(node), score=float(score or 0))
        case object(get_content=get_content, metadata=metadata, node_id=node_id):
            passage = _parse_passage(get_content(), metadata, getattr(found, "ref_doc_id", None) or node_id)
            # One of LlamaIndex's PDF readers puts the page number in "source".
            source = metadata.get("file_name") or metadata.get("file_path") or passage.source
            return replace(passage, source=str(source))
    raise KnowledgeError(
        f"A retriever returned {type(found).__name__}, which is not a passage. Return Passages, strings, "
        'dicts with "text", LangChain documents or LlamaIndex nodes.'
    )


def _parse_passage(text: str, metadata: Mapping[str, Any], document_id: str | None) -> Passage:
    """Read the metadata keys that the frameworks' loaders write."""

    def get_first_value(*keys: str) -> Any:
        return next((metadata[key] for key in keys if metadata.get(key) not in (None, "")), None)

    def get_line_number(key: str) -> int | None:
        return value if type(value := metadata.get(key)) is int else None

    page, page_label = parse_page(metadata), get_first_value("page_label")
    score = get_first_value("score", "relevance_score")
    source = get_first_value("source", "file_name", "filename", "file_path", "url", "id")
    return Passage(
        text,
        str(source or document_id or UNKNOWN_SOURCE),
        score=float(score) if isinstance(score, Real) else 0.0,
        page=page,
        heading=str(get_first_value("heading") or ""),
        metadata=dict(metadata),
        title=str(get_first_value("title") or ""),
        start_line=get_line_number("start_line"),
        end_line=get_line_number("end_line"),
        url=find_url(str(source or ""), metadata),
        page_label=None if page_label is None or str(page_label) == str(page) else str(page_label),
    )
