"""Ranks the values of one enum for a conversation.

    score = lexical score of the best alias in recent turns + bonus for the default + weighted dense z-score

An exact mention has a lexical score of at least 1, and the other weights are relative to that.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rag_tools.embeddings.embedder import Embedder, Vectors, embed, l2_normalize
from rag_tools.errors import EmbeddingError
from rag_tools.search.analyzer import split_identifier
from rag_tools.search.scoring import Scores, compute_dot_products, compute_z_scores, select_top_k
from rag_tools.selection.enums.schema_enums import SchemaEnum
from rag_tools.selection.enums.value_aliases import (
    AnalyzedText,
    ValueAlias,
    analyze_text,
    extract_acronyms,
    extract_explanations,
    iter_value_aliases,
)

logger = logging.getLogger(__name__)

_PHRASE_LENGTH_BONUS = 0.3
_PREFIX_MATCH_WEIGHT = 0.7
_LOWERCASE_CODE_WEIGHT = 0.5
_DENSE_Z_SCORE_WEIGHT = 0.25
_DEFAULT_VALUE_BONUS = 0.4
_DECAY_PER_TURN = 0.6

_MAX_TURN_COUNT = 4
_MAX_CHARACTERS_PER_END = 2000
# Embedding more values would stall the first request.
_MAX_EMBEDDED_VALUE_COUNT = 5000
_PREFIX_KEY_CHARACTERS = 2
_MIN_COMMON_PREFIX_CHARACTERS = 4
_MAX_SUFFIX_CHARACTERS = 2


def analyze_turns(user_texts: Sequence[str]) -> list[AnalyzedText]:
    """Analyze the last of `user_texts`, and return them latest first. Only the two ends of a long text are used."""
    turns = []
    for text in reversed(user_texts[-_MAX_TURN_COUNT:]):
        if len(text) > 2 * _MAX_CHARACTERS_PER_END:
            text = f"{text[:_MAX_CHARACTERS_PER_END]} {text[-_MAX_CHARACTERS_PER_END:]}"
        turns.append(analyze_text(" ".join([text, *extract_acronyms(text)])))
    return turns


class ValueIndex:
    """An inverted index of the aliases of one enum's values. The values are embedded on first use."""

    def __init__(self, enum: SchemaEnum, embedder: Embedder) -> None:
        self._embedder = embedder
        self._value_count = len(enum.values)
        self._parameter_name = split_identifier(enum.path.rpartition(".")[2])
        records = list(zip(enum.values, enum.labels, extract_explanations(enum.values, enum.description), strict=True))
        self._value_texts = [
            label or f"{split_identifier(str(value)) or value} {explanation}".strip()
            for value, label, explanation in records
        ]
        # Embeddings of bare numbers are noise, so those values keep their order in the enum.
        has_letters = any(map(str.isalpha, "".join(self._value_texts)))
        self._uses_dense_scores = has_letters and self._value_count <= _MAX_EMBEDDED_VALUE_COUNT
        defaults = enum.default if isinstance(enum.default, list) else [enum.default]
        self._priors = np.array([_DEFAULT_VALUE_BONUS * (value in defaults) for value in enum.values], np.float32)

        self._aliases_by_term: dict[str, list[ValueAlias]] = defaultdict(list)
        # An alias that consists of stop words has no terms, and is found by its first word.
        self._aliases_by_first_word: dict[str, list[ValueAlias]] = defaultdict(list)
        for value_index, record in enumerate(records):
            for alias in iter_value_aliases(value_index, *record):
                for term in alias.text.terms:
                    self._aliases_by_term[term].append(alias)
                self._aliases_by_first_word[alias.text.phrase.lstrip().partition(" ")[0]].append(alias)
        self._idf = {
            term: math.log(1 + self._value_count / len({alias.value_index for alias in aliases}))
            for term, aliases in self._aliases_by_term.items()
        }
        self._terms_by_prefix: dict[str, list[str]] = defaultdict(list)
        for term in filter(str.isalpha, self._aliases_by_term):
            self._terms_by_prefix[term[:_PREFIX_KEY_CHARACTERS]].append(term)

    def rank_values(self, turns: list[AnalyzedText], query_vectors: Vectors | None) -> list[int]:
        """Return the indices of all values, best first. `turns` is the result of `analyze_turns`."""
        scores = np.zeros(self._value_count, np.float32)
        for age, turn in enumerate(turns):
            scores = np.maximum(scores, _DECAY_PER_TURN**age * self._compute_lexical_scores(turn))
        scores += self._priors
        if query_vectors is not None and self._uses_dense_scores:
            try:
                scores += _DENSE_Z_SCORE_WEIGHT * self._compute_dense_z_scores(query_vectors)
            except EmbeddingError as error:
                logger.warning("Ranking enum values by keywords alone, because they were not embedded: %s", error)
        indices: list[int] = select_top_k(scores, self._value_count).tolist()
        return indices

    @cached_property
    def _value_vectors(self) -> Vectors:
        # The parameter's name disambiguates a value: "genre: Country" is music.
        vectors = embed(self._embedder, [f"{self._parameter_name}: {text}" for text in self._value_texts])
        # The component that all values share cannot distinguish them.
        return l2_normalize(vectors - vectors.mean(axis=0))

    def _compute_dense_z_scores(self, query_vectors: Vectors) -> Scores:
        return compute_z_scores(compute_dot_products(query_vectors, self._value_vectors).max(axis=0))

    def _compute_lexical_scores(self, turn: AnalyzedText) -> Scores:
        """Return, for each value, the score of its best alias."""
        term_matches = self._match_terms(turn)
        candidates = {alias for term in term_matches for alias in self._aliases_by_term[term]}
        for word in set(turn.phrase.split()):
            candidates.update(self._aliases_by_first_word.get(word, ()))
        scores = np.zeros(self._value_count, np.float32)
        for alias in candidates:
            score = self._score_alias(alias, turn, term_matches)
            scores[alias.value_index] = max(scores.item(alias.value_index), score)
        return scores

    def _score_alias(self, alias: ValueAlias, turn: AnalyzedText, term_matches: dict[str, float]) -> float:
        if alias.text.phrase in turn.phrase:
            # The longer phrase wins: "Theme Park" over "Park".
            score = 1 + _PHRASE_LENGTH_BONUS * math.sqrt(len(alias.text.phrase.split()))
        else:
            # The IDF-weighted fraction of the alias's terms that the turn contains.
            matched_idf = sum(self._idf[term] * term_matches.get(term, 0) for term in alias.text.terms)
            score = matched_idf / sum(self._idf[term] for term in alias.text.terms) if matched_idf else 0
        # In lowercase, a code may be an ordinary word ("try"). If it is a stop word ("in"), it does not count.
        if alias.code and alias.code not in turn.uppercase_words:
            score *= _LOWERCASE_CODE_WEIGHT if alias.code.casefold() in term_matches else 0
        return alias.weight * score

    def _match_terms(self, turn: AnalyzedText) -> dict[str, float]:
        """Return the indexed terms that `turn` contains, with 1 for an exact match and less for a prefix match."""
        matches: dict[str, float] = {}
        for query_term in turn.terms:
            for term in self._terms_by_prefix.get(query_term[:_PREFIX_KEY_CHARACTERS], ()):
                if similarity := _compute_prefix_similarity(query_term, term):
                    matches[term] = max(matches.get(term, 0), _PREFIX_MATCH_WEIGHT * similarity)
        return matches | dict.fromkeys(turn.terms & self._aliases_by_term.keys(), 1.0)


def _compute_prefix_similarity(query_term: str, term: str) -> float:
    """Return a similarity from 0 to 1 for terms with a common prefix, such as "brazilian" and "brazil"."""
    min_length, max_length = sorted((len(query_term), len(term)))
    prefix_length = next((index for index in range(min_length) if query_term[index] != term[index]), min_length)
    # An abbreviation, such as "py" for "python".
    if prefix_length == len(term) < _MIN_COMMON_PREFIX_CHARACTERS:
        return prefix_length / max_length / 2
    if prefix_length < max(_MIN_COMMON_PREFIX_CHARACTERS, min_length - _MAX_SUFFIX_CHARACTERS):
        return 0
    return 2 * prefix_length / (min_length + max_length)
