"""Boosts the tools that a top-ranked tool needs beside it, although the query does not resemble them."""

from collections import defaultdict
from collections.abc import Iterator

from rag_tools.search.scoring import Scores
from rag_tools.selection.ranking.co_usage import CoUsage
from rag_tools.selection.ranking.message_scores import MessageScorer, ScoredMessage
from rag_tools.selection.ranking.prerequisites import compute_supplier_probabilities, contains_id
from rag_tools.selection.ranking.tool_scores import select_top_rows

_SOURCE_TOOL_COUNT = 2
_PROTECTED_TOOL_COUNT = 5
# Breaks the tie between a boosted tool and a protected one.
_MAX_PROTECTED_SCORE_FRACTION = 0.999


def boost_companion_tools(
    scores: Scores, scorer: MessageScorer, message: ScoredMessage, co_usage: CoUsage
) -> dict[int, float]:
    """Raise the scores of the top tools' companions in place, and return the increase for each boosted row.

    A boost must not displace a tool that the user asked for. It therefore stays below the score of every top tool
    that is the confident match of a clause.
    """
    top_rows = select_top_rows(scores, _PROTECTED_TOOL_COUNT)
    confident_rows = {row for distribution in message.distributions for row in distribution.confident_rows}
    protected_scores = [scores.item(row) for row in top_rows if row in confident_rows]
    max_score = _MAX_PROTECTED_SCORE_FRACTION * min(protected_scores, default=1.0)

    has_id = contains_id(message.text)
    increases: defaultdict[int, float] = defaultdict(float)
    for source_row in top_rows[:_SOURCE_TOOL_COUNT]:
        for row, fraction in _iterate_companions(scorer, co_usage, source_row, has_id):
            increases[row] += fraction * scores.item(source_row)

    boosts = {}
    for row, increase in increases.items():
        if scorer.allowed_mask[row] and (boost := min(increase, max_score - scores.item(row))) > 0:
            scores[row] += boost
            boosts[row] = boost
    return boosts


def _iterate_companions(
    scorer: MessageScorer, co_usage: CoUsage, source_row: int, has_id: bool
) -> Iterator[tuple[int, float]]:
    """Yield each companion's row, and the fraction of the source tool's score that it receives."""
    index, weights = scorer.index, scorer.index.weights
    for row, probability in compute_supplier_probabilities(index, source_row, has_id).items():
        yield row, weights.prerequisite * probability
    for name, probability in co_usage.get_probabilities(index.entries[source_row].tool.name).items():
        if (companion_row := index.find_row(name)) is not None:
            yield companion_row, probability**weights.co_usage_exponent
