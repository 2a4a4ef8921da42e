"""Checks that ids, text and metadata from the user can be stored in every store."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.documents.document import Document
from rag_tools.errors import UsageError


def validate_document(document: object) -> Document:
    """Return a copy with storable text and plain JSON metadata, or raise a UsageError."""
    if not isinstance(document, Document):
        raise UsageError(
            f"add() takes rag_tools.Document(id=, text=), not {type(document).__module__}.{type(document).__name__}. "
            "For files, use add_file() or sync()."
        )
    validate_document_id(document.id)
    title, metadata = document.title or "", document.metadata or {}
    if not (isinstance(document.text, str) and isinstance(title, str) and isinstance(metadata, Mapping)):
        raise UsageError(f'The document "{document.id}" needs a str as its text and title, and a dict as its metadata.')
    json_metadata = validate_metadata(metadata, f'the document "{document.id}"')
    return Document(document.id, sanitize_text(document.text), sanitize_text(title), json_metadata)


def validate_document_id(document_id: object, subject: str = "A document's id") -> str:
    """Return `document_id`, or raise a UsageError if a store cannot hold it. `subject` starts the message."""
    if not isinstance(document_id, str) or not document_id or document_id != sanitize_text(document_id):
        raise UsageError(f"{subject} must be a non-empty string, not {document_id!r:.80}.")
    return document_id


def validate_metadata(metadata: object, owner: str) -> dict[str, Any]:
    """Return `metadata` as plain JSON values, or raise a UsageError that names `owner`. None is empty."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise UsageError(f"The metadata of {owner} must be a dict, not {metadata!r:.80}.")
    try:
        json_metadata: dict[str, Any] = json.loads(json.dumps(dict(metadata), default=_convert_to_json))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(
            f"The metadata of {owner} cannot be stored as JSON: {error}. "
            "Use strings, numbers, booleans, None, lists and dicts."
        ) from error
    return json_metadata


def sanitize_text(text: str) -> str:
    """Replace lone surrogates, which are not valid UTF-8, and NUL, which corrupts Chroma's full-text index."""
    return replace_lone_surrogates(text).replace("\0", " ")


def _convert_to_json(value: Any) -> Any:
    """Convert the values that data frames and models produce: NumPy values, dates, UUIDs."""
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)
