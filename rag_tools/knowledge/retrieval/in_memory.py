"""Searches a store in memory: refreshes a snapshot of it, ranks the chunks, and fetches the text of the best ones."""

import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Embedder
from rag_tools.knowledge.retrieval.chunk_ranking import Hit, embed_query, rank_chunks
from rag_tools.knowledge.retrieval.hybrid_retriever import MAX_READ_ATTEMPTS, HybridRetriever, mark_term_matches
from rag_tools.knowledge.retrieval.memory_limit import build_memory_error, check_memory_limit
from rag_tools.knowledge.retrieval.passage_conversion import build_passage
from rag_tools.knowledge.retrieval.reranking import Reranker
from rag_tools.knowledge.retrieval.snapshot import Snapshot
from rag_tools.knowledge.retrieval.snapshot_cache import load_snapshot
from rag_tools.knowledge.stores.filter_evaluation import FilterColumns
from rag_tools.knowledge.stores.protocol import ChunkId, Store
from rag_tools.knowledge.stores.searching import SearchingStore
from rag_tools.tools.passage import Passage

_MIN_NEW_DOCUMENTS_FOR_RELOAD = 100


@dataclass(frozen=True)
class _SearchState:
    """Everything that a search reads about one revision of the store."""

    revision: str
    snapshot: Snapshot
    filter_columns: FilterColumns

    def compute_row_mask(self, where: Mapping[str, Any] | None) -> NDArray[np.bool_] | None:
        """Return the live rows that match `where`, or None for all rows."""
        live_row_mask = self.snapshot.live_row_mask
        if not where:
            return live_row_mask
        filter_mask = self.filter_columns.compute_mask(where)
        return filter_mask if live_row_mask is None else filter_mask & live_row_mask


class StoreRetriever(HybridRetriever):
    """Searches a store. It is thread-safe, and each search sees every write that finished before it began."""

    def __init__(self, store: Store, embedder: Embedder, reranker: Reranker | None = None) -> None:
        super().__init__(embedder, reranker)
        self._store = store
        self._refresh_lock = ForkSafeLock()
        self._state: _SearchState | None = None
        self._chunk_locations = _ChunkLocationCache(store)

    @property
    @override
    def memory_bytes(self) -> int:
        return 0 if self._state is None else self._state.snapshot.memory_bytes

    @override
    def find_candidates(self, query: str, k: int, where: Mapping[str, Any] | None = None) -> list[Passage]:
        state = self._refresh_state()
        if not state.snapshot.records:
            return []
        query_vector = embed_query(self._embedder, query)
        for _ in range(MAX_READ_ATTEMPTS):
            row_mask = state.compute_row_mask(where)
            hits = rank_chunks(state.snapshot, self._embedder, query, query_vector, k, row_mask)
            passages = self._fetch_passages(state.snapshot, hits)
            if len(passages) == len(hits):
                break
            # A writer replaced one of the documents between the ranking and the fetch.
            state = self._refresh_state()
            if not state.snapshot.records:
                return []
        chunk_count = state.snapshot.row_count if row_mask is None else int(np.count_nonzero(row_mask))
        return mark_term_matches(passages, query, chunk_count)

    @override
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        return self._store.fetch_chunks(ids)

    def _refresh_state(self) -> _SearchState:
        revision = self._store.get_revision()
        with self._refresh_lock:
            if self._state is None or self._state.revision != revision:
                try:
                    snapshot = self._refresh_snapshot()
                except MemoryError:
                    raise build_memory_error(self._store, "an allocation failed") from None
                pages = _LazyChunkColumn(self._chunk_locations, snapshot, "page")
                headings = _LazyChunkColumn(self._chunk_locations, snapshot, "heading")
                columns = FilterColumns(snapshot.records, snapshot.document_indices, pages, headings)
                self._state = _SearchState(revision, snapshot, columns)
            return self._state

    def _refresh_snapshot(self) -> Snapshot:
        # Listing the records would slow down the first search of a local index, which has no other search mode.
        if self._state is None and isinstance(self._store, SearchingStore):
            check_memory_limit(self._store)
        snapshot = load_snapshot(self._store) if self._state is None else self._state.snapshot
        # A document that is replaced during loading is omitted, so retry to load its new version.
        for _ in range(MAX_READ_ATTEMPTS):
            versions = self._store.list_versions()
            if self._state and len(versions) > 2 * len(snapshot.records) + _MIN_NEW_DOCUMENTS_FOR_RELOAD:
                # The writer has already analyzed the new documents into the search cache.
                snapshot = load_snapshot(self._store)
            snapshot = snapshot.with_versions(versions, self._store.load_documents)
            if snapshot.is_live.sum() == len(versions):
                break
        return snapshot

    def _fetch_passages(self, snapshot: Snapshot, hits: list[Hit]) -> list[Passage]:
        """Return a passage for each hit whose document version is still in the store."""
        if not hits:
            return []
        locations = [snapshot.locate_row(hit.row) for hit in hits]
        chunks = self._store.fetch_chunks([(record.version, chunk_index) for record, chunk_index in locations])
        return [
            build_passage(
                record,
                chunk,
                chunk_index,
                folder_label=snapshot.directory_labels.get(record.directory_name or "", ""),
                score=hit.score,
                related=hit.is_related,
            )
            for hit, (record, chunk_index) in zip(hits, locations, strict=True)
            if (chunk := chunks.get((record.version, chunk_index)))
        ]


class _ChunkLocation(NamedTuple):
    page: int | None
    heading: str


class _ChunkLocationCache:
    """The page and heading of every chunk. Few filters use them, so they are loaded on first use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._locations_by_version: dict[str, list[_ChunkLocation]] = {}

    def iterate_locations(self, snapshot: Snapshot) -> Iterator[_ChunkLocation]:
        """Yield the location of each row of `snapshot`."""
        versions = {record.version for record in compress(snapshot.records, snapshot.is_live)}
        cached = self._locations_by_version
        locations = {version: cached[version] for version in versions & cached.keys()}
        for document in self._store.load_documents(versions - locations.keys()):
            locations[document.record.version] = [
                _ChunkLocation(chunk.page, sys.intern(chunk.heading)) for chunk in document.chunks
            ]
        self._locations_by_version = locations
        for record, chunk_count in zip(snapshot.records, snapshot.chunk_counts.tolist(), strict=True):
            yield from locations.get(record.version) or [_ChunkLocation(None, "")] * chunk_count


@dataclass(frozen=True)
class _LazyChunkColumn:
    """One field of every row's location, loaded when it is iterated."""

    cache: _ChunkLocationCache
    snapshot: Snapshot
    field: Literal["page", "heading"]

    def __iter__(self) -> Iterator[Any]:
        return (getattr(location, self.field) for location in self.cache.iterate_locations(self.snapshot))
