"""Searches a store that finds its own candidates. They get the scores that a search in memory would give them."""

from collections.abc import Collection, Mapping
from typing import Any, override

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Embedder, Vectors
from rag_tools.knowledge.retrieval.chunk_ranking import Hit, embed_query, find_dense_scale, score_chunks
from rag_tools.knowledge.retrieval.hybrid_retriever import MAX_READ_ATTEMPTS, HybridRetriever, mark_term_matches
from rag_tools.knowledge.retrieval.passage_conversion import build_passage
from rag_tools.knowledge.retrieval.reranking import Reranker
from rag_tools.knowledge.stores.chunk_terms import CHUNK_BM25
from rag_tools.knowledge.stores.protocol import ChunkId
from rag_tools.knowledge.stores.searching import CandidateQuery, Candidates, SearchingStore
from rag_tools.search.scoring import select_top_k
from rag_tools.tools.passage import Passage

_MIN_CANDIDATE_LIMIT = 100
_CANDIDATES_PER_RESULT = 4


class ServerRetriever(HybridRetriever):
    """Searches a `SearchingStore`, and keeps nothing of it in memory."""

    def __init__(self, store: SearchingStore, embedder: Embedder, reranker: Reranker | None) -> None:
        super().__init__(embedder, reranker)
        self._store = store

    @override
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        return self._store.fetch_chunks(ids)

    @override
    def find_candidates(self, query: str, k: int, where: Mapping[str, Any] | None = None) -> list[Passage]:
        candidate_query = build_candidate_query(self._embedder, query, embed_query(self._embedder, query), k, where)
        for _ in range(MAX_READ_ATTEMPTS):
            candidates = self._store.find_candidates(candidate_query)
            hits = {
                candidates.ids[hit.row]: hit for hit in rank_candidates(candidates, candidate_query, self._embedder, k)
            }
            stored_hits = self._store.fetch_hits(hits) if hits else {}
            # A hit is missing if a writer replaced its document between the two requests.
            if len(stored_hits) == len(hits):
                break
        ranked_ids = sorted(
            stored_hits, key=lambda chunk_id: (-hits[chunk_id].score, stored_hits[chunk_id][0].sort_key, chunk_id[1])
        )
        passages = []
        for chunk_id in ranked_ids[:k]:
            (record, chunk), hit = stored_hits[chunk_id], hits[chunk_id]
            label = candidates.directory_labels.get(record.directory_name or "", "")
            passages.append(
                build_passage(record, chunk, chunk_id[1], folder_label=label, score=hit.score, related=hit.is_related)
            )
        return mark_term_matches(passages, query, candidates.matching_chunk_count)


def build_candidate_query(
    embedder: Embedder, text: str, vector: Vectors | None, k: int, where: Mapping[str, Any] | None
) -> CandidateQuery:
    """Return the request for enough candidates to choose the best `k` from."""
    needs_cosine_sample = vector is not None and find_dense_scale(embedder, vector) is None
    limit = max(_MIN_CANDIDATE_LIMIT, _CANDIDATES_PER_RESULT * k)
    return CandidateQuery(text, vector, where or None, limit, needs_cosine_sample)


def rank_candidates(candidates: Candidates, query: CandidateQuery, embedder: Embedder, k: int) -> list[Hit]:
    """Return the best `k` candidates, best first, and any that tie with the last. A hit's row is its index."""
    if not candidates.ids:
        return []
    bm25_scores = CHUNK_BM25.score_rows(query.text, candidates.term_counts, candidates.statistics)
    chunk_scores = score_chunks(
        embedder, query.text, query.vector, bm25_scores, candidates.cosines, candidates.cosine_sample
    )
    scores = chunk_scores.hybrid
    top_rows = select_top_k(scores, k)
    rows = select_top_k(scores, int((scores >= scores[top_rows[-1]]).sum())) if len(top_rows) else top_rows
    return chunk_scores.build_hits(rows.tolist(), embedder, query.text, candidates.matching_chunk_count)
