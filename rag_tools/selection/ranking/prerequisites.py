"""Finds the tools that can supply another tool's required arguments.

Users refer to things by name, and APIs require IDs and codes. If `get_credits` requires a `movie_id`, the model also
needs `search_movies`. Each required parameter is therefore used as a query against the catalog.
"""

import re
from functools import lru_cache
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np

from rag_tools.search.analyzer import analyze, split_identifier
from rag_tools.search.scoring import Scores, compute_softmax, select_top_k
from rag_tools.selection.ranking.indexed_tool import IndexedTool
from rag_tools.selection.ranking.tool_index import ToolIndex

_MAX_PARAMETER_COUNT = 6
_MAX_SCANNED_COUNT = 128
_MAX_CANDIDATE_COUNT = 16
_MIN_PROBABILITY = 0.02

# Matches an order number, a hash or the word "ID", but not a year or a count.
_ID_VALUE_PATTERN = re.compile(r"\d{5}|#\d|[A-Za-z][_-]?\d{2}|\d[A-Za-z]+\d|(?i:\bids?\b)")
_MAX_ID_SCAN_CHARACTERS = 2000
_ID_TERMS = frozenset(analyze("id ids uuid uri uris code key token"))
_LOOKUP_TERMS = frozenset(analyze("search find lookup list resolve"))


class _Parameter(NamedTuple):
    """A required parameter. `name` is split into words, and `terms` are its search terms."""

    name: str
    terms: frozenset[str]
    description: str


def contains_id(text: str) -> bool:
    return _ID_VALUE_PATTERN.search(text[:_MAX_ID_SCAN_CHARACTERS]) is not None


def compute_supplier_probabilities(index: ToolIndex, row: int, has_id: bool) -> dict[int, float]:
    """Return, by row, the probability that a tool supplies a required argument of the tool at `row`.

    With `has_id`, the user has given an ID, so being able to look one up counts for nothing.
    """
    if not index.entries[row].required_parameters:
        return {}
    if (row, has_id) in index.supplier_cache:
        return index.supplier_cache[row, has_id]
    probabilities: dict[int, float] = {}
    entry = index.entries[row]
    parameters = [_build_parameter(entry, name) for name in islice(entry.required_parameters, _MAX_PARAMETER_COUNT)]
    name_scores, *scores_per_parameter = index.compute_bm25_scores(
        [split_identifier(entry.tool.name), *(f"{parameter.name} {parameter.description}" for parameter in parameters)]
    )
    for parameter, parameter_scores in zip(parameters, scores_per_parameter, strict=True):
        top_rows = select_top_k(parameter_scores + name_scores, _MAX_SCANNED_COUNT).tolist()
        rows, logits = _score_candidates(index, row, parameter, parameter_scores, top_rows, has_id)
        distribution = compute_softmax(np.append(logits, np.float32(index.weights.supplier_threshold)))
        for candidate_row, probability in zip(rows, distribution[:-1].tolist(), strict=True):
            if probability > probabilities.get(candidate_row, _MIN_PROBABILITY):
                probabilities[candidate_row] = probability
    index.supplier_cache[row, has_id] = probabilities
    return probabilities


def _build_parameter(entry: IndexedTool, name: str) -> _Parameter:
    terms, description = _analyze_name(name), entry.required_parameters[name]
    if len(terms) == 1 and terms <= _ID_TERMS:
        # A bare `id` refers to the entity in the tool's own name, as in `get_album`.
        name, terms = f"{entry.tool.name} {name}", terms | entry.name_terms
    return _Parameter(split_identifier(name), terms, description)


def _score_candidates(
    index: ToolIndex, row: int, parameter: _Parameter, parameter_scores: Scores, top_rows: list[int], has_id: bool
) -> tuple[list[int], Scores]:
    """Return the rows of the tools that might supply one parameter of the tool at `row`, and their logits.

    `parameter_scores` are the BM25 scores of all tools for the parameter. `top_rows` are the tools to consider.
    """

    def requires_same_value(candidate_row: int) -> bool:
        candidate_terms = map(_analyze_name, index.entries[candidate_row].required_parameters)
        return any(
            terms == parameter.terms or (terms & _ID_TERMS and terms <= parameter.terms) for terms in candidate_terms
        )

    mentioned_rows = index.find_mentioned_rows(f"{index.entries[row].tool.description} {parameter.description}")
    candidate_rows = filterfalse(requires_same_value, dict.fromkeys([*mentioned_rows, *top_rows]))
    rows = [candidate_row for candidate_row in islice(candidate_rows, _MAX_CANDIDATE_COUNT) if candidate_row != row]

    name_terms = [index.entries[candidate_row].name_terms for candidate_row in rows]
    row_array = np.array(rows, np.intp)
    needs_lookup = not has_id and not parameter.terms.isdisjoint(_ID_TERMS)
    features = [
        parameter_scores[row_array],
        index.compute_dense_scores(index.vectors[row : row + 1], row_array)[0],
        [len(parameter.terms & terms) / max(len(parameter.terms), 1) for terms in name_terms],
        [needs_lookup] * len(rows),
        [needs_lookup and not _LOOKUP_TERMS.isdisjoint(terms) for terms in name_terms],
    ]
    logits: Scores = index.weights.supplier_evidence * np.array(features, np.float32).sum(axis=0)
    logits[[candidate_row in mentioned_rows for candidate_row in rows]] += index.weights.name_mention
    return rows, logits


@lru_cache(10_000)
def _analyze_name(name: str) -> frozenset[str]:
    return frozenset(analyze(split_identifier(name)))
