"""What searching in memory and searching in a server share: reranking, and the last test of relatedness."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Embedder
from rag_tools.knowledge.retrieval.reranking import Reranker, rerank_passages
from rag_tools.knowledge.retrieval.sentence_matching import RESCORED_PASSAGE_COUNT, boost_sentence_matches
from rag_tools.knowledge.stores.protocol import ChunkId
from rag_tools.search.terms import hash_terms
from rag_tools.tools.passage import Passage

MAX_READ_ATTEMPTS = 20
"""The limit on retries when concurrent writers keep replacing the documents that are being read."""

_MIN_RERANK_CANDIDATES = 20
# Among more chunks, one often mentions a query's proper names by chance.
_MAX_NAME_MATCH_CHUNKS = 200
_WORD_PATTERN = re.compile(r"\w+")


class HybridRetriever(ABC):
    """Searches one namespace with the hybrid scoring formula. It is thread-safe."""

    def __init__(self, embedder: Embedder, reranker: Reranker | None) -> None:
        self._embedder, self._reranker = embedder, reranker

    @property
    def memory_bytes(self) -> int:
        """An estimate of the memory that this object holds."""
        return 0

    def search(self, query: str, k: int, where: Mapping[str, Any] | None = None) -> list[Passage]:
        """Return the best `k` passages that match `where`, best first."""
        candidate_count = k if self._reranker is None else max(_MIN_RERANK_CANDIDATES, 2 * k)
        candidates = self.find_candidates(query, max(candidate_count, RESCORED_PASSAGE_COUNT), where)
        passages = boost_sentence_matches(candidates, query, candidate_count)
        if self._reranker is not None:
            passages = rerank_passages(self._reranker, query, passages)[:k]
        # A passage that has overtaken a related one is related too.
        if passages and not passages[0].related and any(candidate.related for candidate in candidates):
            passages[0] = replace(passages[0], related=True)
        return passages

    @abstractmethod
    def find_candidates(self, query: str, k: int, where: Mapping[str, Any] | None = None) -> list[Passage]:
        """Search by the hybrid score alone."""

    @abstractmethod
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        """Return those of the chunks that exist."""


def mark_term_matches(passages: list[Passage], query: str, chunk_count: int) -> list[Passage]:
    """If no passage is related by its score, mark those that contain the query. `chunk_count` were searched."""
    if any(passage.related for passage in passages):
        return passages
    return [replace(passage, related=_contains_query_terms(passage.text, query, chunk_count)) for passage in passages]


def _contains_query_terms(text: str, query: str, chunk_count: int) -> bool:
    """Return whether `text` contains all terms of `query`, or, if `chunk_count` is small, all of its proper names.

    A short name in a long chunk scores below the relatedness threshold, although the chunk answers the query.
    """
    query_terms = hash_terms(query)
    names = {word for word in _WORD_PATTERN.findall(query)[1:] if word[0].isupper() and len(hash_terms(word))}
    contains_all_terms = len(query_terms) > 0 and bool(np.isin(query_terms, hash_terms(text)).all())
    return contains_all_terms or (
        chunk_count <= _MAX_NAME_MATCH_CHUNKS and bool(names) and names <= set(_WORD_PATTERN.findall(text))
    )
