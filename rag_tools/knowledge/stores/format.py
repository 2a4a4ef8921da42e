"""What the stored formats of all stores share, and the checks of an index's format version and embedder."""

import hashlib
from dataclasses import fields
from pathlib import Path
from typing import Any

from rag_tools.documents.document import Chunk
from rag_tools.errors import KnowledgeError

FORMAT_VERSION = 2
"""Increment only if an older release would misread or damage the index. Every earlier format must stay readable."""

FORMAT_1_CHUNK_SIZE = 800
"""Format 1 recorded no chunk size, because it was fixed."""

_CHUNK_DETAIL_DEFAULTS = {
    field.name: field.default for field in fields(Chunk) if field.name not in ("text", "start", "page", "heading")
}


def get_chunk_details(chunk: Chunk) -> dict[str, Any]:
    """Return the fields that format 2 added, except those with default values. Their names are part of the format."""
    return {
        name: value for name, default in _CHUNK_DETAIL_DEFAULTS.items() if (value := getattr(chunk, name)) != default
    }


def hash_namespace(namespace: str) -> str:
    """Return a name for `namespace` that is valid for a file or a collection."""
    return hashlib.sha256(namespace.encode()).hexdigest()[:32]


def check_format_version(label: str, stored_version: int, path: Path | None = None) -> None:
    """Raise a KnowledgeError if a newer release wrote the index."""
    if stored_version > FORMAT_VERSION:
        raise KnowledgeError(
            f"{label} has format {stored_version}, from a newer release of rag-tools; this release reads up to format "
            f"{FORMAT_VERSION}. Upgrade rag-tools to open it.",
            path=path,
        )


def build_embedder_mismatch_error(
    label: str, stored_id: str, given_id: str, path: Path | None = None
) -> KnowledgeError:
    """Return the error for an index that another embedder built."""
    return KnowledgeError(
        f'{label} was built with the embedder "{stored_id}", not "{given_id}". Open it with "{stored_id}", or rebuild '
        "it with rebuild=True (--rebuild on the command line), which keeps every document.",
        path=path,
    )


def build_rebuild_conflict_error(label: str, path: Path | None = None) -> KnowledgeError:
    """Return the error for a rebuild that would discard a concurrent write."""
    return KnowledgeError(
        f"{label} was written to during the rebuild, so the rebuild was discarded. Stop other writers and retry.",
        path=path,
    )
