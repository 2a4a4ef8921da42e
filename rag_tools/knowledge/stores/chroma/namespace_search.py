"""Finds the candidates of a search among the committed chunks of one namespace on Chroma."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from typing import Any

import chromadb

from rag_tools.documents.document import Chunk
from rag_tools.knowledge.stores.chroma.collection_search import ROW_COLUMNS, CollectionRow, CollectionSearch, parse_rows
from rag_tools.knowledge.stores.chroma.connection import MAX_RECORDS_PER_REQUEST
from rag_tools.knowledge.stores.chroma.layout import NamespaceCollections
from rag_tools.knowledge.stores.chunk_ids import format_chunk_id, parse_chunk_id
from rag_tools.knowledge.stores.chunk_terms import build_bm25_text
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store
from rag_tools.knowledge.stores.record_filter import RecordFilter
from rag_tools.knowledge.stores.searching import CandidateQuery, Candidates, build_directory_labels

_MAX_SEARCH_ATTEMPTS = 5
# Sending the ids of most chunks costs more than discarding the candidates that fail the filter.
_MIN_POST_FILTERED_FRACTION = 0.4
_UNCOMMITTED_RECORD = DocumentRecord(None, "", "")


class _Revision:
    """The records of one revision. Chroma does not hold their metadata with the chunks, so filters apply here."""

    def __init__(self, token: str, store: Store, records: Sequence[DocumentRecord]) -> None:
        self.token = token
        self.record_filter = RecordFilter(store, records)
        self.records_by_version = {record.version: record for record in records}
        self.chunk_count = sum(record.chunk_count for record in records)

    @cached_property
    def directory_labels(self) -> dict[str, str]:
        return build_directory_labels(self.record_filter.records)


class NamespaceSearch:
    """Searches the namespace of `store`. It holds the records of the documents, but none of their chunks."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._search = CollectionSearch(self._build_texts)
        self._revision = _Revision("", store, [])

    def select_records(self, where: Mapping[str, Any], collections: NamespaceCollections) -> list[DocumentRecord]:
        """Return the records of which any chunk passes `where`, in order."""
        return self._refresh_revision(collections).record_filter.select_records(where)

    def find_candidates(self, query: CandidateQuery, collections: NamespaceCollections) -> Candidates:
        """Implement `SearchingStore.find_candidates`. The search is repeated if a write may have hidden a document."""
        for _ in range(_MAX_SEARCH_ATTEMPTS - 1):
            revision = self._refresh_revision(collections)
            try:
                candidates, is_complete = self._search_revision(query, collections.chunks, revision)
            except chromadb.errors.InternalError:  # A chunk was deleted during the request.
                continue
            if is_complete or collections.manifest.get_revision() == revision.token:
                return candidates
        return self._search_revision(query, collections.chunks, self._refresh_revision(collections))[0]

    def _refresh_revision(self, collections: NamespaceCollections) -> _Revision:
        revision, token = self._revision, collections.manifest.get_revision()
        if revision.token != token:
            revision = self._revision = _Revision(token, self._store, collections.manifest.list_sorted_records())
        return revision

    def _search_revision(
        self, query: CandidateQuery, collection: chromadb.Collection, revision: _Revision
    ) -> tuple[Candidates, bool]:
        """Return the candidates, and False if the server's chunks differed from those of `revision`."""
        if not revision.chunk_count:
            return Candidates(), True
        matching_ids = None
        if query.where:
            matching_ids = {format_chunk_id(*key) for key in revision.record_filter.select_chunk_ids(query.where)}
        self._search.refresh_sample(collection, revision.token)
        rows, is_complete = self._find_rows(query, collection, matching_ids, revision.chunk_count)
        committed_rows = [row for row in rows if parse_chunk_id(row.id)[0] in revision.records_by_version]
        is_complete &= len(committed_rows) == len(rows)
        rows = [row for row in committed_rows if matching_ids is None or row.id in matching_ids]
        ids = [parse_chunk_id(row.id) for row in rows]
        candidates = self._search.build_candidates(
            query, rows, ids, None if matching_ids is None else len(matching_ids)
        )
        return replace(candidates, directory_labels=revision.directory_labels), is_complete

    def _find_rows(
        self, query: CandidateQuery, collection: chromadb.Collection, ids: set[str] | None, chunk_count: int
    ) -> tuple[list[CollectionRow], bool]:
        if ids is not None and len(ids) <= max(query.limit, MAX_RECORDS_PER_REQUEST):
            pages = (
                collection.get(list(batch), include=ROW_COLUMNS) for batch in batched(ids, MAX_RECORDS_PER_REQUEST)
            )
            rows = [row for page in pages for row in parse_rows(page)]
            return rows, len(rows) == len(ids)
        if ids is None or len(ids) >= _MIN_POST_FILTERED_FRACTION * chunk_count:
            rows = self._search.find_rows(collection, query, query.vector)
            if ids is None or sum(row.id in ids for row in rows) >= _MIN_POST_FILTERED_FRACTION * query.limit:
                return rows, True
        return self._search.find_rows(collection, query, query.vector, ids=list(ids)), False

    def _build_texts(self, rows: Sequence[CollectionRow]) -> list[str]:
        records = self._revision.records_by_version
        return [
            build_bm25_text(
                records.get(parse_chunk_id(row.id)[0], _UNCOMMITTED_RECORD),
                Chunk(row.text or "", heading=row.metadata.get("heading", "")),
            )
            for row in rows
        ]
