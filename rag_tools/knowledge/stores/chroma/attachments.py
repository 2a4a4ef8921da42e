"""Stores texts that may exceed Chroma Cloud's record size, in parts, in a collection that is created on first use."""

from collections.abc import Iterable
from itertools import batched

import numpy as np
from chromadb.api.models.Collection import Collection

from rag_tools.knowledge.stores.chroma.connection import MAX_RECORD_BYTES, MAX_RECORDS_PER_REQUEST, ChromaConnection

_CHARACTERS_PER_PART = MAX_RECORD_BYTES // 4  # A character has at most four bytes in UTF-8.


class Attachments:
    """The attachments of one namespace. Each has a `kind`, and belongs to one document version."""

    def __init__(self, connection: ChromaConnection, collection_name: str) -> None:
        self._connection = connection
        self._collection_name = collection_name
        self._collection: Collection | None = None

    def find_collection(self) -> Collection | None:
        """Return the collection, or None if nothing was ever attached."""
        self._collection = self._collection or self._connection.find_collection(self._collection_name)
        return self._collection

    def write_texts(self, texts: Iterable[tuple[str, str, str]], write_time: int) -> None:
        """Store each (version, kind, text)."""
        parts = (
            (part_id, text[index * _CHARACTERS_PER_PART : (index + 1) * _CHARACTERS_PER_PART])
            for version, kind, text in texts
            for index, part_id in enumerate(list_part_ids(version, kind, count_parts(text)))
        )
        for page in batched(parts, MAX_RECORDS_PER_REQUEST):
            self._collection = self._collection or self._connection.create_collection(self._collection_name)
            ids, documents = map(list, zip(*page, strict=True))
            self._collection.add(
                ids, generate_placeholder_vectors(len(ids)), [{"written": write_time}] * len(ids), documents
            )

    def read_text(self, version: str, kind: str, part_count: int) -> str | None:
        """Return a text, or None if its version has been deleted."""
        ids, parts = list_part_ids(version, kind, part_count), dict[str, str]()
        if collection := self.find_collection():
            for batch in batched(ids, MAX_RECORDS_PER_REQUEST):
                response = collection.get(ids=list(batch), include=["documents"])
                parts.update(zip(response["ids"], response["documents"] or [], strict=True))
        return "".join(parts[part_id] for part_id in ids) if len(parts) == len(ids) else None

    def delete_parts(self, ids: list[str]) -> None:
        """Delete parts by the ids from `list_part_ids`."""
        if ids and (collection := self.find_collection()):
            for batch in batched(ids, MAX_RECORDS_PER_REQUEST):
                collection.delete(list(batch))


def count_parts(text: str | None) -> int:
    """Return the number of records that `text` needs."""
    return -(-len(text or "") // _CHARACTERS_PER_PART)


def list_part_ids(version: str, kind: str, part_count: int) -> list[str]:
    """Return the record ids of one attachment."""
    return [f"{version}:{kind}-{index}" for index in range(part_count)]


def generate_placeholder_vectors(count: int) -> np.ndarray:
    """Chroma requires a vector for each record. Equal vectors would make its HNSW graph slow to update."""
    return np.random.default_rng().random((count, 1), np.float32)
