"""Applies an absolute relevance threshold. A ranking alone always has a first tool, even for an unrelated query."""

from functools import cached_property

import numpy as np

from rag_tools.embeddings.embedder import Embedder, Vectors, embed
from rag_tools.search.scoring import compute_dot_products
from rag_tools.selection.ranking.query_encoding import EncodedQuery
from rag_tools.selection.ranking.tool_index import Mask, ToolIndex

# The cosine between unrelated texts is near 0 for some models and 0.7 for others. A query's median cosine with these
# texts measures that baseline.
_BASELINE_TEXTS = (
    "prune roses: Cut back the stems of a rose bush.",
    "tune harp: Bring the strings of a harp to pitch.",
    "glaze pottery: Coat a clay bowl before it is fired.",
    "shear sheep: Take the wool off a flock in spring.",
    "fold origami: Make a crane from a square of paper.",
    "polish armour: Remove the rust from a breastplate.",
    "grind lens: Shape a piece of glass for a telescope.",
)
# Relevance is the rescaled cosine plus this multiple of the BM25 score.
_BM25_WEIGHT = 0.2
# The thresholds with and without a query embedding.
_MIN_RELEVANCE = 0.22
_MIN_BM25_ONLY_RELEVANCE = 0.25
_MIN_DENOMINATOR = 1e-3


class RelevanceFilter:
    """Removes the tools that are unrelated to a query. It embeds the baseline texts on first use."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def filter_rows(self, index: ToolIndex, queries: list[EncodedQuery], rows: list[int]) -> list[int]:
        """Return those `rows` that are relevant to any clause of any query, in their original order."""
        relevant_mask = np.zeros(len(rows), bool)
        for query in queries:
            relevant_mask |= self._compute_relevant_mask(index, query, rows)
        return [row for row, is_relevant in zip(rows, relevant_mask, strict=True) if is_relevant]

    def compute_baselines(self, query_vectors: Vectors) -> Vectors:
        """Return each query vector's typical cosine with an unrelated text."""
        baselines: Vectors = np.median(compute_dot_products(query_vectors, self._baseline_vectors), axis=1)
        return baselines

    def _compute_relevant_mask(self, index: ToolIndex, query: EncodedQuery, rows: list[int]) -> Mask:
        bm25_scores = index.compute_bm25_scores(query.clauses)[:, rows]  # (clauses, rows)
        if query.clause_vectors is None:
            relevance, threshold = bm25_scores, _MIN_BM25_ONLY_RELEVANCE
        else:
            # Rescale the cosines, so that the baseline maps to 0 and an identical text to 1.
            baselines = self.compute_baselines(query.clause_vectors)[:, None]
            cosines = compute_dot_products(query.clause_vectors, index.vectors[rows])
            similarities = (cosines - baselines) / np.maximum(1 - baselines, _MIN_DENOMINATOR)
            hybrid_scores = similarities + _BM25_WEIGHT * bm25_scores
            relevance = query.fluency * hybrid_scores + (1 - query.fluency) * bm25_scores
            threshold = _MIN_RELEVANCE
        relevant_mask: Mask = relevance.max(axis=0) >= threshold
        return relevant_mask

    @cached_property
    def _baseline_vectors(self) -> Vectors:
        return embed(self._embedder, _BASELINE_TEXTS)
