"""The vectors and the BM25 index of one revision of a store, in memory. The text stays in the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from rag_tools.embeddings.embedder import Vectors
from rag_tools.knowledge.stores.chunk_terms import CHUNK_BM25, build_bm25_text
from rag_tools.knowledge.stores.protocol import DocumentRecord, StoredDocument
from rag_tools.knowledge.stores.searching import build_directory_labels
from rag_tools.search.bm25 import BM25Index

_MAX_DELETED_ROW_FRACTION = 0.25
_ESTIMATED_RECORD_BYTES = 600


@dataclass(frozen=True)
class Snapshot:
    """An immutable search index with one row per chunk. A document's rows are contiguous and in order.

    Attributes:
        records: The documents.
        chunk_counts: The number of rows of each document.
        is_live: False for a replaced or deleted document. Its rows remain until the snapshot is compacted.
        vector_buffer: The vectors, followed by spare capacity. Later snapshots append to it in place, so that a
            small change copies no vectors.
        bm25: The BM25 index of the rows.
    """

    records: Sequence[DocumentRecord]
    chunk_counts: NDArray[np.int64]
    is_live: NDArray[np.bool_]
    vector_buffer: Vectors
    bm25: BM25Index

    @classmethod
    def create_empty(cls) -> Snapshot:
        return cls([], np.empty(0, np.int64), np.empty(0, bool), np.empty((0, 0), np.float32), CHUNK_BM25)

    @classmethod
    def concatenate(cls, segments: Iterable[Snapshot]) -> Snapshot:
        """Join `segments`. They are consumed one at a time, so peak memory stays near the size of the result."""
        empty = cls.create_empty()
        records: list[DocumentRecord] = []
        chunk_counts, is_live, vector_buffer = [empty.chunk_counts], [empty.is_live], empty.vector_buffer

        def consume_segments() -> Iterator[BM25Index]:
            nonlocal vector_buffer
            row_count = 0
            for segment in segments:
                vector_buffer = _append_vectors(vector_buffer, row_count, segment.vectors)
                row_count += segment.row_count
                records.extend(segment.records)
                chunk_counts.append(segment.chunk_counts)
                is_live.append(segment.is_live)
                yield segment.bm25

        bm25 = empty.bm25.concatenate(consume_segments())
        return cls(records, np.concatenate(chunk_counts), np.concatenate(is_live), vector_buffer, bm25)

    @property
    def row_count(self) -> int:
        return len(self.bm25)

    @property
    def vectors(self) -> Vectors:
        return self.vector_buffer[: self.row_count]

    @cached_property
    def memory_bytes(self) -> int:
        return self.vectors.nbytes + self.bm25.memory_bytes + len(self.records) * _ESTIMATED_RECORD_BYTES

    @cached_property
    def document_indices(self) -> NDArray[np.intp]:
        """For each row, the index of its document in `records`."""
        return np.repeat(np.arange(len(self.records)), self.chunk_counts)

    @cached_property
    def first_rows(self) -> NDArray[np.int64]:
        """For each document, its first row."""
        return np.cumsum(self.chunk_counts) - self.chunk_counts

    @cached_property
    def live_row_mask(self) -> NDArray[np.bool_] | None:
        """The rows of live documents, or None if all rows are live."""
        return None if self.is_live.all() else np.repeat(self.is_live, self.chunk_counts)

    @cached_property
    def directory_labels(self) -> dict[str, str]:
        """The citation label of each synced directory. Empty if sources alone are unambiguous."""
        return build_directory_labels(list(compress(self.records, self.is_live)))

    def locate_row(self, row: int) -> tuple[DocumentRecord, int]:
        """Return the row's document and the index of its chunk within that document."""
        document_index = self.document_indices[row]
        return self.records[document_index], row - int(self.first_rows[document_index])

    def with_versions(
        self, versions: set[str], load_documents: Callable[[set[str]], Iterable[StoredDocument]]
    ) -> Snapshot:
        """Return a snapshot of exactly `versions`, loading only the documents that this one lacks."""
        is_live = self.is_live & np.array([record.version in versions for record in self.records], bool)
        if self.records and not is_live.any():
            return Snapshot.create_empty().with_versions(versions, load_documents)
        deleted_rows = np.flatnonzero(np.repeat(self.is_live & ~is_live, self.chunk_counts))
        missing_versions = versions - {record.version for record in compress(self.records, is_live)}
        records, new_chunk_counts = list(self.records), []
        vector_buffer, row_count = self.vector_buffer, self.row_count

        def consume_documents() -> Iterator[str]:
            nonlocal vector_buffer, row_count
            for document in load_documents(missing_versions):
                if document.chunks:
                    vector_buffer = _append_vectors(vector_buffer, row_count, document.vectors)
                    row_count += len(document.chunks)
                    records.append(document.record)
                    new_chunk_counts.append(len(document.chunks))
                    yield from (build_bm25_text(document.record, chunk) for chunk in document.chunks)

        bm25 = self.bm25.without_rows(deleted_rows).with_texts(consume_documents())
        is_live = np.append(is_live, np.ones(len(new_chunk_counts), bool))
        chunk_counts = np.append(self.chunk_counts, np.array(new_chunk_counts, np.int64))
        snapshot = Snapshot(records, chunk_counts, is_live, vector_buffer, bm25)
        return snapshot.compact() if chunk_counts[~is_live].sum() > _MAX_DELETED_ROW_FRACTION * row_count else snapshot

    def compact(self) -> Snapshot:
        """Return a snapshot without any data of the documents that are not live."""
        if self.live_row_mask is None:
            return self
        return Snapshot(
            list(compress(self.records, self.is_live)),
            self.chunk_counts[self.is_live],
            self.is_live[self.is_live],
            self.vectors[self.live_row_mask],
            self.bm25.compact(),
        )


def _append_vectors(buffer: Vectors, row_count: int, vectors: Vectors) -> Vectors:
    """Write `vectors` after the first `row_count` rows, and return `buffer` or a larger copy of it."""
    end = row_count + len(vectors)
    if end > len(buffer):
        # The operating system allocates the spare rows only when they are written.
        larger_buffer = np.empty((end * 3 // 2, vectors.shape[1]), np.float32)
        larger_buffer[:row_count] = buffer[:row_count].reshape(row_count, vectors.shape[1])
        buffer = larger_buffer
    buffer[row_count:end] = vectors
    return buffer
