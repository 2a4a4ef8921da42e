"""Raises the passages in which one sentence contains several query terms. BM25 ignores where in a chunk they occur."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from rag_tools.search.analyzer import analyze, normalize_text
from rag_tools.tools.passage import Passage

RESCORED_PASSAGE_COUNT = 10

_MAX_QUERY_CHARACTERS = 1000
# A stem's length stands in for its IDF, which only the store knows: short words are common in every language.
_MAX_STEM_WEIGHT = 7
_SENTENCE_ENDS = (". ", "? ", "! ", "。")


def boost_sentence_matches(passages: list[Passage], query: str, k: int) -> list[Passage]:
    """Add each leading passage's best sentence score to its own, and return the best `k`. `passages` is best first."""
    stem_weights = _compute_stem_weights(query)
    scored = [
        (passage.score + _score_best_sentence(passage.text, stem_weights), passage)
        for passage in passages[:RESCORED_PASSAGE_COUNT]
    ]
    scored.sort(key=lambda item: -item[0])
    return [replace(passage, score=score) for score, passage in scored[:k]] + passages[RESCORED_PASSAGE_COUNT:k]


def _compute_stem_weights(query: str) -> dict[str, float]:
    """Return weights of unit norm. Numbers get none, because they occur inside other numbers."""
    # `analyze` has a fast path for a single ASCII word.
    terms = chain.from_iterable(map(analyze, query[:_MAX_QUERY_CHARACTERS].split()))
    # The stemmer turns "study" into "studi", which "study" does not contain.
    stems = [term.removesuffix("i") or term for term in terms if not term.isdigit()]
    weights = {stem: min(len(stem), _MAX_STEM_WEIGHT) for stem in stems}
    norm = math.hypot(*weights.values())
    return {stem: weight / norm for stem, weight in weights.items()}


def _score_best_sentence(text: str, stem_weights: Mapping[str, float]) -> float:
    """Match stems as substrings, which also finds compounds and needs no analysis of `text`."""
    text = normalize_text(text).casefold()
    present = [(stem, weight) for stem, weight in stem_weights.items() if stem in text]
    for sentence_end in _SENTENCE_ENDS:  # Several times as fast as a regular expression.
        text = text.replace(sentence_end, "\n")
    return max([sum([weight for stem, weight in present if stem in sentence]) for sentence in text.split("\n")])
