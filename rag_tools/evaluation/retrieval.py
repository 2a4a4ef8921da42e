"""Measures a `KnowledgeBase` on labeled queries."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from statistics import fmean
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.evaluation.metrics import (
    compute_ndcg,
    compute_recall,
    compute_reciprocal_rank,
    compute_span_recall,
    parse_k_values,
)
from rag_tools.knowledge.knowledge_base import KnowledgeBase
from rag_tools.tools.passage import Passage


@dataclass(frozen=True)
class RetrievalAccuracy:
    """The mean metrics of the first `k` passages. A metric is None if no query has the label that it needs.

    Attributes:
        recall: The fraction of a query's relevant documents that have a passage among them.
        mrr: The reciprocal rank of the first relevant document, or 0 if there is none.
        ndcg: The nDCG of their documents, from 0 to 1.
        span_recall: The fraction of a query's spans that one passage contains whole.
        characters: Their total length.
    """

    recall: float | None
    mrr: float | None
    ndcg: float | None
    span_recall: float | None
    characters: float


@dataclass(frozen=True)
class RetrievalMiss:
    """A query for which a relevant document or a span was not retrieved.

    Attributes:
        query: The query.
        missing: The sources of the relevant documents that were not retrieved.
        missing_spans: The spans that no passage contains whole.
        retrieved: The sources that were retrieved, best first.
    """

    query: str
    missing: list[str]
    missing_spans: list[str]
    retrieved: list[str]


@dataclass(frozen=True)
class RetrievalEvaluation:
    """The result of `evaluate_retrieval`. `str()` formats it as a table.

    Attributes:
        queries: The number of queries.
        at: The accuracy for each `k`.
        misses: The queries that fail at the largest `k`.
    """

    queries: int
    at: Mapping[int, RetrievalAccuracy]
    misses: Sequence[RetrievalMiss]

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as JSON-serializable data."""
        return asdict(self)

    def __str__(self) -> str:
        lines = ["  k  recall     MRR    nDCG   spans  characters"]
        for k, accuracy in self.at.items():
            fractions = (accuracy.recall, accuracy.mrr, accuracy.ndcg, accuracy.span_recall)
            cells = "".join(("-" if value is None else f"{value:.1%}").rjust(8) for value in fractions)
            lines.append(f"{k:3}{cells}{accuracy.characters:12,.0f}")
        return "\n".join([*lines, f"{self.queries} queries, {len(self.misses)} with a miss at k={max(self.at)}"])


@dataclass(frozen=True)
class _LabeledQuery:
    text: str
    grades: dict[str, float]
    spans: list[str]


def evaluate_retrieval(
    knowledge: KnowledgeBase,
    queries: Iterable[Mapping[str, Any]],
    ks: Iterable[int] = (1, 3, 5, 10),
    *,
    where: Mapping[str, Any] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> RetrievalEvaluation:
    """Measure how often `knowledge.search` returns the documents and the text that answer each query.

    Args:
        knowledge: The knowledge base to measure, with its embedder and reranker.
        queries: Mappings with a "query" and at least one label. "relevant" is a list of sources, or a mapping from
            source to a relevance grade. "spans" is a list of texts that the passages should contain.
        ks: The numbers of passages to measure.
        where: A filter for every search.
        on_progress: Called after each query with the number of queries evaluated so far.

    Returns:
        The accuracy at each `k`, and the queries that fail at the largest one.

    Raises:
        UsageError: There are no queries, a query is malformed or has no label, or another argument is invalid.
    """
    if not isinstance(knowledge, KnowledgeBase):
        raise UsageError(f"evaluate_retrieval takes a KnowledgeBase, not {type(knowledge).__name__}.")
    if isinstance(queries, str | Mapping) or not isinstance(queries, Iterable):
        raise UsageError(f"queries must be a list of labeled queries, not {type(queries).__name__}.")
    samples: dict[int, list[RetrievalAccuracy]] = {k: [] for k in parse_k_values(ks)}
    # Validate every label before the first search, which may be slow or paid.
    labeled_queries = [_parse_query(item, number) for number, item in enumerate(queries, 1)]
    if not labeled_queries:
        raise UsageError('There are no queries to evaluate. Pass at least one {"query": ..., "relevant": [...]}.')
    misses = []
    for query_count, query in enumerate(labeled_queries, 1):
        passages = knowledge.search(query.text, max(samples), where)
        for k, accuracies in samples.items():
            accuracies.append(_measure_query(query, passages[:k], k))
        if miss := _find_miss(query, passages):
            misses.append(miss)
        if on_progress:
            on_progress(query_count)
    return RetrievalEvaluation(len(labeled_queries), {k: _compute_mean(rows) for k, rows in samples.items()}, misses)


def _parse_query(item: object, query_number: int) -> _LabeledQuery:
    if not isinstance(item, Mapping) or not isinstance(text := item.get("query"), str) or not text.strip():
        raise UsageError(f'Query {query_number} must be a mapping with a non-empty "query" string, not {item!r:.80}.')
    relevant = item.get("relevant")
    sources = _parse_strings(relevant, "relevant", query_number)
    grades = dict(relevant) if isinstance(relevant, Mapping) else dict.fromkeys(sources, 1)
    if not all(isinstance(grade, int | float) and math.isfinite(grade) for grade in grades.values()):
        raise UsageError(f'The grades in "relevant" of query {query_number} must be numbers, not {relevant!r:.80}.')
    grades = {source: grade for source, grade in grades.items() if grade > 0}
    spans = _parse_strings(item.get("spans"), "spans", query_number)
    if not grades and not spans:
        raise UsageError(f'Query {query_number} has no "relevant" source and no "spans". Label it, or remove it.')
    return _LabeledQuery(text, grades, spans)


def _parse_strings(value: object, key: str, query_number: int) -> list[str]:
    if value is None:
        return []
    strings = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(string, str) and string.strip() for string in strings):
        raise UsageError(f'"{key}" of query {query_number} must be a list of non-empty strings, not {value!r:.80}.')
    return list(map(str, strings))


def _list_sources(passages: Sequence[Passage]) -> list[str]:
    return list(dict.fromkeys(passage.source for passage in passages))


def _measure_query(query: _LabeledQuery, passages: Sequence[Passage], k: int) -> RetrievalAccuracy:
    sources, texts, grades = _list_sources(passages), [passage.text for passage in passages], query.grades
    return RetrievalAccuracy(
        recall=compute_recall(sources, grades.keys()) if grades else None,
        mrr=compute_reciprocal_rank(sources, grades.keys()) if grades else None,
        ndcg=compute_ndcg(sources, grades, k) if grades else None,
        span_recall=fmean(_contains_span(passages, span) for span in query.spans) if query.spans else None,
        characters=sum(map(len, texts)),
    )


def _contains_span(passages: Sequence[Passage], span: str) -> bool:
    return any(compute_span_recall([passage.text], [span]) for passage in passages)


def _find_miss(query: _LabeledQuery, passages: Sequence[Passage]) -> RetrievalMiss | None:
    sources = _list_sources(passages)
    missing = [source for source in query.grades if source not in sources]
    missing_spans = [span for span in query.spans if not _contains_span(passages, span)]
    return RetrievalMiss(query.text, missing, missing_spans, sources) if missing or missing_spans else None


def _compute_mean(accuracies: list[RetrievalAccuracy]) -> RetrievalAccuracy:
    """Average each metric over the queries that have its label."""
    columns = [
        [value for value in column if value is not None] for column in zip(*map(astuple, accuracies), strict=True)
    ]
    recall, mrr, ndcg, span_recall = (fmean(column) if column else None for column in columns[:-1])
    return RetrievalAccuracy(recall, mrr, ndcg, span_recall, fmean(columns[-1]))
