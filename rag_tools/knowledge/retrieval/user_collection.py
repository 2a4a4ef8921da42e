"""Searches a Chroma collection that the user created.

Nothing signals when such a collection changes, so it is not copied to memory. The server finds candidates for each
query, and they are filtered and ranked here.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Embedder, Vectors, embed, l2_normalize
from rag_tools.errors import KnowledgeError, UsageError
from rag_tools.knowledge.retrieval.hybrid_retriever import HybridRetriever, mark_term_matches
from rag_tools.knowledge.retrieval.passage_conversion import as_passage
from rag_tools.knowledge.retrieval.reranking import Reranker
from rag_tools.knowledge.retrieval.server_side import build_candidate_query, rank_candidates
from rag_tools.knowledge.stores.chroma.collection_search import CollectionRow
from rag_tools.knowledge.stores.chroma.external_collection import (
    ExternalCollection,
    build_server_filter,
)
from rag_tools.knowledge.stores.filter_evaluation import FilterColumns
from rag_tools.knowledge.stores.filters import parse_filter
from rag_tools.knowledge.stores.protocol import ChunkId, DocumentRecord
from rag_tools.knowledge.stores.searching import CandidateQuery
from rag_tools.tools.passage import Passage


class UserCollectionRetriever(HybridRetriever):
    """Searches an `ExternalCollection`. None stands for an empty one."""

    def __init__(self, collection: ExternalCollection | None, embedder: Embedder, reranker: Reranker | None) -> None:
        super().__init__(embedder, reranker)
        self._collection = collection

    @override
    def find_candidates(self, query: str, k: int, where: Mapping[str, Any] | None = None) -> list[Passage]:
        if (collection := self._collection) is None:
            return []
        # The server gets the vector at its own length, because the collection may use Euclidean distance.
        vectors = embed(self._embedder, [query], queries=True, unit=False)
        candidate_query = build_candidate_query(self._embedder, query, l2_normalize(vectors)[0], k, where)
        found_rows = _find_matching_rows(collection, candidate_query, vectors[0], k)
        rows = [row for row in found_rows if row.text]
        if found_rows and not rows:
            raise KnowledgeError(f"{collection.label} has vectors but no text. Store documents with them.")
        ids = [(row.id, 0) for row in rows]
        candidates = collection.search.build_candidates(candidate_query, rows, ids, len(rows) if where else None)
        passages = []
        for hit in rank_candidates(candidates, candidate_query, self._embedder, k)[:k]:
            row = rows[hit.row]
            passage = _build_passage(row.id, row.metadata, row.text or "")
            passages.append(replace(passage, score=hit.score, related=hit.is_related))
        return mark_term_matches(passages, query, candidates.matching_chunk_count)

    @override
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        """Return nothing, since the records of such a collection have no known order."""
        return {}


def _find_matching_rows(
    collection: ExternalCollection, query: CandidateQuery, vector: Vectors, k: int
) -> list[CollectionRow]:
    """Return candidates that pass the filter, which is evaluated on the same fields that a Passage shows."""
    root = parse_filter(query.where)
    first_filter = build_server_filter(root, include_source=True)
    rows = collection.find_rows(query, vector, where=first_filter)
    if root is None:
        return rows
    server_filter = build_server_filter(root)
    # Whether a filter is invalid for the stored values cannot be decided on a sample. The scan below decides it.
    with suppress(UsageError):
        mask = _compute_mask([_build_passage(row.id, row.metadata) for row in rows], query.where)
        is_exhaustive = len(rows) < query.limit and first_filter == server_filter
        if mask.sum() >= k or is_exhaustive:
            return list(compress(rows, mask))
    metadata_by_id = dict(collection.scan_metadata(server_filter))
    mask = _compute_mask([_build_passage(*item) for item in metadata_by_id.items()], query.where)
    ids = list(compress(metadata_by_id, mask))
    return collection.find_rows(query, vector, ids=ids) if ids else []


def _build_passage(record_id: str, metadata: Mapping[str, Any], text: str = "") -> Passage:
    passage = as_passage({"text": text, "metadata": {"id": record_id, **metadata}})
    directory_name = metadata.get("folder")
    return replace(passage, folder=directory_name if isinstance(directory_name, str) else None, metadata=dict(metadata))


def _compute_mask(passages: Sequence[Passage], where: Mapping[str, Any] | None) -> NDArray[np.bool_]:
    records = [
        DocumentRecord(passage.folder, passage.source, "", title=passage.title, metadata=passage.metadata)
        for passage in passages
    ]
    pages, headings = [passage.page for passage in passages], [passage.heading for passage in passages]
    return FilterColumns(records, np.arange(len(records)), pages, headings).compute_mask(where)
