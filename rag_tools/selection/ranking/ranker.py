"""Ranks tools for a conversation.

    score = (1 - history_weight) * P(tool | latest message) + history_weight * P(tool | earlier turns)

`history_weight` is near 0 for a self-contained request, and near 1 for a follow-up such as "and tomorrow?".
The companions of the top tools are boosted afterwards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rag_tools.embeddings.embedder import Vectors
from rag_tools.models.turns import Turn
from rag_tools.search.scoring import Scores, compute_sigmoid
from rag_tools.search.terms import hash_terms
from rag_tools.selection.ranking.co_usage import CoUsage
from rag_tools.selection.ranking.companions import boost_companion_tools
from rag_tools.selection.ranking.message_scores import MessageScorer, ScoredMessage
from rag_tools.selection.ranking.tool_index import Mask
from rag_tools.selection.ranking.tool_scores import select_top_rows
from rag_tools.selection.ranking.weights import RankingWeights

# How many user turns the selector reads, including the latest.
MAX_HISTORY_TURNS = 6

# A message with less weight is not embedded, because it would barely change the ranking.
_MIN_SCORED_WEIGHT = 0.02
# How much of a message is scanned for terms, and how much of the assistant's last answer is scored.
_EXCERPT_CHARACTERS = 200
_MIN_SMOOTHED_TOOL_COUNT = 5


@dataclass(frozen=True)
class Ranking:
    """The result of `rank_tools`.

    Attributes:
        scores: The score of each row, from 0 to 1. A tool that is not allowed or not a candidate has 0.
        allowed_mask: Whether each row is allowed.
        latest_message: The scores of the latest user message alone.
        history_scores: The part of `scores` that comes from earlier turns.
        companion_boosts: The part of `scores` that comes from `boost_companion_tools`, by row.
        is_bm25_only: Whether the embedder failed.
    """

    scores: Scores
    allowed_mask: Mask
    latest_message: ScoredMessage
    history_scores: Scores
    companion_boosts: dict[int, float]
    is_bm25_only: bool

    @cached_property
    def query_vectors(self) -> Vectors | None:
        """For ranking enum values: the vector of the latest message's first segment, then all its word vectors."""
        queries = self.latest_message.queries
        if not queries or queries[0].clause_vectors is None:
            return None
        word_vectors = [query.word_vectors for query in queries if query.word_vectors is not None]
        return np.concatenate([queries[0].clause_vectors[:1], *word_vectors])

    def get_top_rows(self, k: int) -> list[int]:
        """Return up to `k` rows with a nonzero score, best first."""
        return select_top_rows(self.scores, k)

    def get_signals(self, row: int) -> dict[str, float]:
        """Return the scores that `Selection.explain` shows for `row`. Each raw score is its maximum over segments."""
        signals: dict[str, float] = {}
        for distribution in self.latest_message.distributions:
            for candidate_index in (distribution.rows == row).nonzero()[0].tolist():
                for name, scores in distribution.signals.items():
                    signals[name] = max(signals.get(name, -math.inf), scores.item(candidate_index))
        if history_score := self.history_scores.item(row):
            signals["history"] = history_score
        if row in self.companion_boosts:
            signals["supplies"] = self.companion_boosts[row]
        return signals


def rank_tools(scorer: MessageScorer, turns: Sequence[Turn], co_usage: CoUsage) -> Ranking:
    """Rank the tools for the last of `turns`.

    That turn's own tool calls are ignored, so every model call within it gets the same ranking.
    """
    *earlier_turns, latest_turn = turns[-MAX_HISTORY_TURNS:]
    latest_message = scorer.score_message(latest_turn.text)
    history_weight = _compute_history_weight(latest_message, scorer.index.weights) if earlier_turns else 0.0
    history_scores = _score_history(scorer, earlier_turns, history_weight)
    scores = (1 - history_weight) * latest_message.probabilities + history_scores
    boosts = boost_companion_tools(scores, scorer, latest_message, co_usage)
    return Ranking(scores, scorer.allowed_mask, latest_message, history_scores, boosts, scorer.is_bm25_only)


def _compute_history_weight(message: ScoredMessage, weights: RankingWeights) -> float:
    """Return the fraction of `message`'s weight that passes to the turns before it.

    It falls from 1 to 0 as the message's best similarity crosses a threshold, which is higher for a message with few
    terms. A blank message gives 1.
    """
    if not message.distributions:
        return 1.0
    term_count = max(len(hash_terms(message.text[:_EXCERPT_CHARACTERS])), 1)
    best_similarity = max(distribution.best_similarity for distribution in message.distributions)
    logit = weights.follow_up_slope * (weights.follow_up_similarity / math.sqrt(term_count) - best_similarity)
    return compute_sigmoid(logit)


def _score_history(scorer: MessageScorer, turns: Sequence[Turn], history_weight: float) -> Scores:
    """Distribute `history_weight` over the tools of `turns`, starting from the most recent turn."""
    weights = scorer.index.weights
    scores = np.zeros(len(scorer.index), np.float32)
    remaining_weight = history_weight

    # "Yes, please" requests whatever the assistant has just proposed.
    answer_weight = weights.last_answer * history_weight
    if answer_weight > _MIN_SCORED_WEIGHT and turns[-1].assistant_texts:
        answer = scorer.score_message(turns[-1].assistant_texts[-1][-_EXCERPT_CHARACTERS:])
        scores += answer_weight * answer.probabilities
        remaining_weight -= answer_weight

    for turn in reversed(turns):
        if remaining_weight < _MIN_SCORED_WEIGHT:
            break
        message = scorer.score_message(turn.text)
        # A turn that is itself a follow-up passes most of its weight on. The oldest turn keeps all of it.
        passed_fraction = 0.0 if turn is turns[0] else _compute_history_weight(message, weights)
        turn_weight = remaining_weight * (1 - passed_fraction)
        remaining_weight -= turn_weight
        scores += turn_weight * _smooth_by_rank(
            message.probabilities, scorer.k, weights.rank_smoothing * history_weight
        )
    return scores


def _smooth_by_rank(probabilities: Scores, k: int, smoothing: float) -> Scores:
    """Mix an earlier turn's `probabilities` with a distribution over its top `k` tools that depends only on rank.

    A softmax often gives one tool nearly all the mass. The other tools that the turn was offered would then score
    below the chance matches of a follow-up. `smoothing` is the fraction that the rank distribution gets.
    """
    rows = select_top_rows(probabilities, max(k, _MIN_SMOOTHED_TOOL_COUNT))
    rank_weights = 1 / np.sqrt(np.arange(1, len(rows) + 1, dtype=np.float32))
    smoothed = (1 - smoothing) * probabilities
    smoothed[rows] += smoothing * rank_weights / rank_weights.sum()
    return smoothed
