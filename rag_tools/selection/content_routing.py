"""Ranks retrieval tools by what their indexes hold.

A description such as "Search the documents" does not match the questions that those documents answer. So each index
is searched for the request, and the best passages compete with the best tool definition:

    score = (1 - content_weight) * P(tool | definitions) + content_weight * P(tool | passages)
"""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rag_tools.embeddings.embedder import Embedder, Vectors
from rag_tools.errors import ToolError
from rag_tools.knowledge.retrieval.chunk_ranking import QueryVectors, share_query_vectors
from rag_tools.search.scoring import Scores, compute_sigmoid, compute_softmax
from rag_tools.selection.ranking.ranker import Ranking
from rag_tools.selection.ranking.relevance import RelevanceFilter
from rag_tools.selection.ranking.tool_index import ToolIndex
from rag_tools.tools.context import ToolContext
from rag_tools.tools.tool import Tool

logger = logging.getLogger(__name__)

# The logit of `content_weight` is linear in the logit of the best relevance and in the best tool's similarity.
_RELEVANCE_WEIGHT = 5.0
_TOOL_SIMILARITY_WEIGHT = 9.0
# Scores of multi-step requests have a long tail, so a smaller weight would only displace a needed tool.
_MIN_CONTENT_WEIGHT = 0.3
# The inverse temperature of the softmax over the indexes.
_SOFTMAX_SCALE = 6.0
# The best index is a match if it reaches either of these. The second admits a paraphrase that fits no other tool.
_MIN_MATCH_RELEVANCE = 0.5
_MIN_MATCH_CONTENT_WEIGHT = 0.03
# Another index with a lower probability, relative to the best one, is not a match.
_MIN_MATCH_RATIO = 0.1
_MAX_RELEVANCE = 0.9999
# The default model's `cosine_spread`, as a fraction of the range from an unrelated text to an identical one.
_RELATIVE_COSINE_SPREAD = 0.09
_MIN_COSINE_RANGE = 1e-3

# By embedder identity. Each embeds a few fixed texts once.
_baseline_estimators: dict[str, RelevanceFilter] = {}


class ContentRouting(NamedTuple):
    """The result of `route_by_content`.

    Attributes:
        scores: The ranking's scores, mixed with those of the passages.
        relevances: The relevance of each index that has a related passage, from 0 to 1, by row.
        matching_rows: The tools whose passages match best, in descending order. They may rank below other tools.
    """

    scores: Scores
    relevances: dict[int, float]
    matching_rows: list[int]


def is_routed_by_content(tool: Tool) -> bool:
    """Return whether `tool` has the `compute_relevance` method of a `RAGTool`."""
    return tool.is_retrieval and hasattr(tool, "compute_relevance")


def route_by_content(
    index: ToolIndex,
    ranking: Ranking,
    embedder: Embedder,
    context: ToolContext | None,
    skipped_rows: Collection[int] = (),
) -> ContentRouting:
    """Search the index of each allowed retrieval tool for the latest message.

    Args:
        index: The tools.
        ranking: Their ranking by definitions.
        embedder: The embedder of the ranking's query vectors. An index with the same embedder reuses them.
        context: The context from which each tool computes its scope.
        skipped_rows: The tools that are offered in any case.
    """
    rows = index.find_rows(tool.name for tool in index.retrieval_tools if is_routed_by_content(tool))
    rows = [row for row in rows if ranking.allowed_mask[row] and row not in skipped_rows]
    if not rows:
        return ContentRouting(ranking.scores, {}, [])
    queries = ranking.latest_message.queries
    query_vectors: QueryVectors = {
        (embedder.identity, query.clauses[0]): None if query.clause_vectors is None else query.clause_vectors[0]
        for query in queries
    }
    texts = [query.clauses[0] for query in queries]
    with share_query_vectors(query_vectors, _compute_dense_scale):
        relevances = {
            row: value for row in rows if (value := _compute_relevance(index.entries[row].tool, texts, context))
        }
    if not relevances:
        return ContentRouting(ranking.scores, {}, [])

    rows = sorted(relevances, key=relevances.__getitem__, reverse=True)
    values = np.minimum([relevances[row] for row in rows], _MAX_RELEVANCE)
    logits = np.log(values / (1 - values)).astype(np.float32)
    probabilities = compute_softmax(_SOFTMAX_SCALE * logits)
    tool_similarity = max(distribution.best_similarity for distribution in ranking.latest_message.distributions)
    weight_logit = _RELEVANCE_WEIGHT * logits[0] - _TOOL_SIMILARITY_WEIGHT * tool_similarity
    content_weight = compute_sigmoid(weight_logit)
    scores = ranking.scores
    if content_weight >= _MIN_CONTENT_WEIGHT:
        scores = (1 - content_weight) * scores
        scores[rows] += content_weight * probabilities
    if values[0] < _MIN_MATCH_RELEVANCE and content_weight < _MIN_MATCH_CONTENT_WEIGHT:
        return ContentRouting(scores, relevances, [])
    match_count = int((probabilities >= _MIN_MATCH_RATIO * probabilities[0]).sum())
    return ContentRouting(scores, relevances, rows[:match_count])


def _compute_dense_scale(embedder: Embedder, query_vector: Vectors) -> tuple[float, float]:
    """Return the mean and the spread of the query's cosine with unrelated texts, for a model that states neither.

    A search standardizes such a model's cosines within one index, and those scores cannot be compared between indexes.
    """
    if embedder.identity not in _baseline_estimators:
        _baseline_estimators[embedder.identity] = RelevanceFilter(embedder)
    baseline = float(_baseline_estimators[embedder.identity].compute_baselines(query_vector[None]).item())
    return baseline, _RELATIVE_COSINE_SPREAD * max(1 - baseline, _MIN_COSINE_RANGE)


def _compute_relevance(tool: Tool, texts: Sequence[str], context: ToolContext | None) -> float:
    """Return the highest relevance of `tool` to one of `texts`. A tool whose search fails keeps its other scores."""
    try:
        return max((tool.compute_relevance(text, context) or 0.0 for text in texts), default=0.0)  # type: ignore[attr-defined]
    except ToolError as error:
        logger.debug('"%s" is ranked by its description, because the request has no scope for it: %s', tool.name, error)
    except Exception as error:  # One unavailable index must not fail the requests that do not need it.
        logger.warning('"%s" is ranked by its description, because its search failed: %s', tool.name, error)
    return 0.0
