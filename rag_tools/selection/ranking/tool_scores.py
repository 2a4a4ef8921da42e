"""Fuses the dense scores and BM25 scores of one query into a probability distribution over tools.

A multi-step query needs one tool per step, and a single embedding of the whole query underweights a short step.
Each clause and each word therefore gets its own softmax over the tools, and the results are summed. Every step then
contributes its own probability mass, and near-duplicate tools split the mass of one step.
"""

from dataclasses import dataclass

import numpy as np

from rag_tools.errors import EmbeddingError
from rag_tools.search.scoring import Scores, compute_softmax, select_top_k
from rag_tools.selection.ranking.query_encoding import EncodedQuery
from rag_tools.selection.ranking.tool_index import Mask, Rows, ToolIndex

_MIN_CANDIDATE_COUNT = 64


@dataclass(frozen=True)
class ScoreDistribution:
    """A probability distribution over the candidate tools of one query.

    Attributes:
        rows: The candidates. All other tools have probability 0.
        probabilities: The probability of each candidate. They sum to 1.
        signals: Raw scores of each candidate, under the column names of `Selection.explain`.
        best_similarity: How well the best tool matches, on the scale of a cosine. The probabilities cannot tell that,
            because they sum to 1 even if no tool matches.
        confident_rows: The best tool of each clause that has a confident match.
    """

    rows: Rows
    probabilities: Scores
    signals: dict[str, Scores]
    best_similarity: float
    confident_rows: list[int]


def score_tools(index: ToolIndex, query: EncodedQuery, allowed_mask: Mask, k: int) -> ScoreDistribution:
    """Return the distribution of `query` over at least `k` candidates. `allowed_mask` must allow at least one tool."""
    weights = index.weights
    clause_weights = np.array([weights.background_clause if flag else 1 for flag in query.is_background], np.float32)

    # Stage 1 scores all tools by clause. These matrices have shape (clauses, tools). Row 0 is the whole query.
    bm25_scores = index.compute_bm25_scores(query.clauses)
    dense_scores = _compute_clause_dense_scores(index, query)
    clause_logits = weights.dense * dense_scores + weights.bm25 * bm25_scores
    clause_logits[:, ~allowed_mask] = -np.inf

    logits = _compute_log_mixture(clause_logits, clause_weights)
    logits += bm25_scores[0]
    logits += weights.length_prior * index.length_priors
    # The query may be a tool's name, or mention one.
    query_text = query.clauses[0]
    if mentioned_rows := [*index.find_rows([query_text]), *index.find_mentioned_rows(query_text)]:
        logits[mentioned_rows] += weights.name_mention

    # Stage 2 adds the more expensive word scores and example scores, for the best candidates only.
    rows = select_top_k(logits, max(k, _MIN_CANDIDATE_COUNT))
    logits = logits[rows]
    best_dense_scores, best_bm25_scores = dense_scores[:, rows].max(axis=0), bm25_scores[:, rows].max(axis=0)
    signals = {"meaning": best_dense_scores, "keywords": best_bm25_scores}
    if query.word_vectors is not None:
        word_scores = index.compute_dense_scores(query.fluency * query.word_vectors, rows)  # (words, candidates)
        logits += _compute_log_mixture(weights.dense * word_scores, clause_weights.take(query.word_clause_indices))
        signals["words"] = word_scores.max(axis=0)
    if query.clause_vectors is not None:
        example_scores = index.compute_example_scores(query.clause_vectors[0], rows)
        logits += weights.nearest_example * query.fluency * example_scores

    # Where the dense scores are unreliable, BM25 counts as it does in the logits.
    bm25_weight = query.fluency * weights.similarity_bm25 + (1 - query.fluency) * min(weights.bm25 / weights.dense, 1)
    best_similarity = float((best_dense_scores + bm25_weight * best_bm25_scores).max())
    confident_rows = _find_confident_rows(clause_logits, weights.confident_clause_logit)
    return ScoreDistribution(rows, compute_softmax(logits), signals, best_similarity, confident_rows)


def select_top_rows(probabilities: Scores, k: int) -> list[int]:
    """Return up to `k` rows with a nonzero probability, best first."""
    candidate_rows = probabilities.nonzero()[0]
    rows: list[int] = candidate_rows[select_top_k(probabilities[candidate_rows], k)].tolist()
    return rows


def _compute_clause_dense_scores(index: ToolIndex, query: EncodedQuery) -> Scores:
    if query.clause_vectors is None:
        return np.zeros((len(query.clauses), len(index)), np.float32)
    query_dimension, tool_dimension = query.clause_vectors.shape[1], index.vectors.shape[1]
    if query_dimension != tool_dimension:
        raise EmbeddingError(
            f"The query's vector has {query_dimension} dimensions and the tools' have {tool_dimension}. "
            "If the model behind the embedder has changed, give it a new identity."
        )
    # Scores are linear in the query vector, so scaling the vector scales them.
    return index.compute_dense_scores(query.fluency * query.clause_vectors)


def _compute_log_mixture(logits: Scores, weights: Scores) -> Scores:
    """Return log(sum over i of weights[i] * softmax(logits[i])). A tool with logits of -inf gets -inf."""
    with np.errstate(divide="ignore"):
        # Unlike a matrix product, einsum starts no BLAS threads.
        log_mixture: Scores = np.log(np.einsum("i,it->t", weights, compute_softmax(logits)))
    return log_mixture


def _find_confident_rows(clause_logits: Scores, min_logit: float) -> list[int]:
    best_rows = clause_logits.argmax(axis=1).tolist()
    return [row for clause, row in enumerate(best_rows) if clause_logits[clause, row] > min_logit]
