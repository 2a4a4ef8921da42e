"""Read access to a Chroma collection that rag-tools did not create."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from rag_tools.embeddings.embedder import Vectors
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.chroma.collection_search import ROW_COLUMNS, CollectionRow, CollectionSearch
from rag_tools.knowledge.stores.filters import Comparison, Filter, get_metadata_key
from rag_tools.knowledge.stores.protocol import IndexSettings, Store
from rag_tools.knowledge.stores.searching import CandidateQuery

# Every knowledge base imports this module, so chromadb is imported only on use.
if TYPE_CHECKING:
    from chromadb import Collection

    from rag_tools.knowledge.stores.chroma.connection import ChromaConnection


class ExternalCollection:
    """A user's own collection. It is never modified, except that an empty one becomes an index on the first write."""

    def __init__(self, connection: ChromaConnection, collection: Collection) -> None:
        self.label = connection.label
        self._connection = connection
        self._collection = collection
        self.has_external_records = False
        self.search = CollectionSearch(lambda rows: [row.text or "" for row in rows])

    def has_records(self) -> bool:
        """Return whether the collection has any record."""
        return self._connection.has_records(self._collection)

    def build_read_only_error(self) -> KnowledgeError:
        """Return the error for an attempt to modify the collection."""
        return KnowledgeError(
            f"{self.label} holds records that rag-tools did not write, so it can only be searched. "
            "To use its records in a full index, copy them with copy_to(). For a new index, choose another collection=."
        )

    def open_as_store(self, new_settings: IndexSettings | None) -> Store | None:
        """Return a store if the collection has become an index, else None.

        Args:
            new_settings: If given, an empty collection is turned into an index with these settings.
        """
        from rag_tools.knowledge.stores.chroma.layout import ChromaIndex, is_index, write_settings
        from rag_tools.knowledge.stores.chroma.store import ChromaStore

        if self.has_external_records:
            return None
        # Count first: another process marks the collection before it writes to it.
        has_records = self.has_records()
        collection = self._connection.find_collection(self._collection.name) or self._collection
        if not is_index(collection):
            self.has_external_records = has_records
            if has_records or new_settings is None:
                return None
            with self._connection.guard_requests():
                write_settings(collection, new_settings)
        return ChromaStore(ChromaIndex(self._connection, collection.name, None))

    def find_rows(self, query: CandidateQuery, vector: Vectors, **restrictions: Any) -> list[CollectionRow]:
        """Return the candidates for a search among the records that match Chroma's `where` and `ids`."""
        with self._connection.guard_requests():
            self.search.refresh_sample(self._collection)
            return self.search.find_rows(self._collection, query, vector, **restrictions)

    def scan_metadata(self, where: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Yield the id and metadata of every record that matches `where`."""
        return ((record_id, metadata or {}) for record_id, metadata in self._scan_rows(where, ["metadatas"]))

    def scan_records(self) -> Iterator[CollectionRow]:
        """Yield every record."""
        for record_id, text, metadata, vector in self._scan_rows(None, ROW_COLUMNS):
            yield CollectionRow(record_id, text, metadata or {}, vector)

    def _scan_rows(self, where: Any, columns: Any) -> Iterator[tuple[Any, ...]]:
        from rag_tools.knowledge.stores.chroma.connection import MAX_RECORDS_PER_REQUEST

        for offset in count(step=MAX_RECORDS_PER_REQUEST):
            with self._connection.guard_requests():
                page: Any = self._collection.get(
                    where=where, limit=MAX_RECORDS_PER_REQUEST, offset=offset, include=columns
                )
            yield from zip(*(page[column] for column in ("ids", *columns)), strict=True)
            if len(page["ids"]) < MAX_RECORDS_PER_REQUEST:
                return

    def close(self) -> None:
        """Release the connection."""
        self._connection.close()


def build_server_filter(node: Filter | None, *, include_source: bool = False) -> dict[str, Any] | None:
    """Return the part of a filter that Chroma can evaluate, in its strict syntax. None passes every record.

    The result passes at least what `node` passes. Built-in fields are omitted, since they are derived from several
    metadata keys. With `include_source`, an equality test of "source" is applied to the metadata key of that name.
    """
    from rag_tools.knowledge.stores.chroma.connection import MAX_FILTER_PREDICATES

    return None if node is None else _translate_filter(node, include_source, MAX_FILTER_PREDICATES)[0]


def _translate_filter(node: Filter, include_source: bool, max_predicates: int) -> tuple[dict[str, Any] | None, int]:
    """Return a filter with at most `max_predicates` predicates, and their number."""
    if isinstance(node, Comparison):
        key = get_metadata_key(node.field)
        if include_source and node.field == "source" and not node.is_negated:
            key = "source"
        # Chroma rejects an empty list, and a list of mixed types.
        is_supported = node.positive_operator != "$glob" and len(set(map(type, node.operands))) == 1
        if key and is_supported and len(node.operands) <= max_predicates:
            return {key: {node.operator: node.operand}}, len(node.operands)
        return None, 0
    children, predicate_count = [], 0
    for child in node.children:
        translated, child_count = _translate_filter(child, include_source, max_predicates - predicate_count)
        if translated:
            children.append(translated)
            predicate_count += child_count
        elif node.operator == "$or":
            return None, 0
    return {node.operator: children} if len(children) > 1 else next(iter(children), None), predicate_count
