"""Scores tools for one message of any length, as a weighted mixture of the distributions of its segments."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rag_tools.errors import EmbeddingError
from rag_tools.search.scoring import Scores
from rag_tools.selection.ranking.query_encoding import EncodedQuery, encode_query
from rag_tools.selection.ranking.query_segmentation import split_into_segments
from rag_tools.selection.ranking.tool_index import Mask, ToolIndex
from rag_tools.selection.ranking.tool_scores import ScoreDistribution, score_tools

logger = logging.getLogger(__name__)

_MAX_CACHED_DISTRIBUTIONS = 256

QueryEncoder = Callable[[str], EncodedQuery]


@dataclass(frozen=True)
class ScoredMessage:
    """One message and its scores.

    Attributes:
        text: The message.
        queries: The encoding of each segment. It is empty if `text` is blank or no tool is allowed.
        distributions: The distribution of each segment.
        probabilities: Their mixture, by row. It sums to 1, or to 0 if there are no segments.
    """

    text: str
    queries: list[EncodedQuery]
    distributions: list[ScoreDistribution]
    probabilities: Scores


class MessageScorer:
    """Scores the messages of one selection against the allowed tools of `index`.

    After the first `EmbeddingError` it sets `is_bm25_only` and stops calling `encoder`, so that a selection waits for
    a failing service only once.
    """

    def __init__(self, index: ToolIndex, encoder: QueryEncoder, allowed_mask: Mask, k: int) -> None:
        self.index = index
        self.allowed_mask = allowed_mask
        self.k = k
        self.is_bm25_only = False
        self._encoder = encoder

    def score_message(self, text: str) -> ScoredMessage:
        """Return the probability of each tool for `text`."""
        probabilities = np.zeros(len(self.index), np.float32)
        if not text.strip() or not self.allowed_mask.any():
            return ScoredMessage(text, [], [], probabilities)
        queries, distributions = [], []
        for segment in split_into_segments(text, self._compute_best_bm25_score):
            query, distribution = self._score_segment(segment.text)
            queries.append(query)
            distributions.append(distribution)
            probabilities[distribution.rows] += segment.weight * distribution.probabilities
        return ScoredMessage(text, queries, distributions, probabilities)

    def _score_segment(self, text: str) -> tuple[EncodedQuery, ScoreDistribution]:
        if not self.is_bm25_only:
            try:
                query = self._encoder(text)
                return query, self._get_distribution(query)
            except EmbeddingError as error:
                logger.warning("Ranking tools by keywords alone, because the query was not embedded: %s", error)
                self.is_bm25_only = True
        query = encode_query(text, embedder=None)
        return query, score_tools(self.index, query, self.allowed_mask, self.k)

    def _get_distribution(self, query: EncodedQuery) -> ScoreDistribution:
        """Every turn of a conversation scores the earlier ones again, so the results are cached."""
        cache, key = self.index.distribution_cache, (query.clauses[0], np.packbits(self.allowed_mask).tobytes(), self.k)
        distribution: ScoreDistribution | None = cache.get(key)
        if distribution is None:
            if len(cache) >= _MAX_CACHED_DISTRIBUTIONS:
                cache.clear()
            distribution = cache[key] = score_tools(self.index, query, self.allowed_mask, self.k)
        return distribution

    def _compute_best_bm25_score(self, text: str) -> float:
        return float(self.index.compute_bm25_scores([text]).max())
