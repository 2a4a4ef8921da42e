"""Applies a filter to stored documents outside a search: to list, read or delete them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rag_tools.knowledge.stores.filter_evaluation import FilterColumns
from rag_tools.knowledge.stores.filters import names_chunk_field, parse_filter
from rag_tools.knowledge.stores.protocol import ChunkId, DocumentRecord, Store, StoredDocument


class _ChunkTable(NamedTuple):
    """The filterable fields of some documents, with one row per chunk."""

    records: list[DocumentRecord]
    document_indexes: NDArray[np.intp]
    columns: FilterColumns


class RecordFilter:
    """Selects among `records` of `store`. Their chunks are loaded only for a filter on "page" or "heading"."""

    def __init__(self, store: Store, records: Sequence[DocumentRecord]) -> None:
        self.records = records
        self._store = store
        self._record_columns = FilterColumns(records, np.arange(len(records)), (), ())

    def select_records(self, where: Mapping[str, Any] | None, *, all_chunks: bool = False) -> list[DocumentRecord]:
        """Return the records, in order, of which any chunk passes `where` or, with `all_chunks`, every chunk."""
        if not names_chunk_field(parse_filter(where)):
            return list(compress(self.records, self._record_columns.compute_mask(where).tolist()))
        records, document_indexes, columns = self._chunk_table
        counts = np.bincount(document_indexes[columns.compute_mask(where)], minlength=len(records))
        versions = {
            record.version
            for record, count in zip(records, counts.tolist(), strict=True)
            if count >= (record.chunk_count if all_chunks else 1)
        }
        return [record for record in self.records if record.version in versions]

    def select_chunk_ids(self, where: Mapping[str, Any]) -> list[ChunkId]:
        """Return the chunks that pass `where`."""
        if not names_chunk_field(parse_filter(where)):
            records = self.select_records(where)
            return [(record.version, position) for record in records for position in range(record.chunk_count)]
        records, document_indexes, columns = self._chunk_table
        rows = np.flatnonzero(columns.compute_mask(where))
        positions = rows - document_indexes.searchsorted(document_indexes[rows])
        versions = (records[index].version for index in document_indexes[rows].tolist())
        return list(zip(versions, positions.tolist(), strict=True))

    @cached_property
    def _chunk_table(self) -> _ChunkTable:
        return _build_chunk_table(self._store.load_documents([record.version for record in self.records]))


def filter_chunks(documents: Sequence[StoredDocument], where: Mapping[str, Any] | None) -> list[NDArray[np.bool_]]:
    """Return, for each document, whether each of its chunks passes `where`."""
    mask = _build_chunk_table(documents).columns.compute_mask(where)
    return np.split(mask, np.cumsum([len(document.chunks) for document in documents], dtype=np.intp))[:-1]


def _build_chunk_table(documents: Iterable[StoredDocument]) -> _ChunkTable:
    records: list[DocumentRecord] = []
    indexes, pages, headings = [], [], []
    for document in documents:
        for chunk in document.chunks:
            indexes.append(len(records))
            pages.append(chunk.page)
            headings.append(chunk.heading)
        records.append(document.record)
    document_indexes = np.array(indexes, np.intp)
    return _ChunkTable(records, document_indexes, FilterColumns(records, document_indexes, pages, headings))
