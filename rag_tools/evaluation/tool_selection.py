"""Measures a `ToolSelector` on labeled queries."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from statistics import fmean
from typing import Any

from rag_tools._internal.argument_checks import check_integer
from rag_tools.errors import UsageError
from rag_tools.evaluation.metrics import compute_ndcg, compute_recall
from rag_tools.models.turns import Query, parse_turns
from rag_tools.selection.learning.example_store import parse_labeled_query
from rag_tools.selection.selector import ToolSelector


@dataclass(frozen=True)
class Accuracy:
    """The mean metrics over all queries at one `k`.

    Attributes:
        complete: The fraction of queries for which every relevant tool was offered.
        recall: The fraction of a query's relevant tools that were offered.
        ndcg: The nDCG of the first `k` tools, from 0 to 1.
        tools_sent: The number of tools offered, including `always` and in-use tools.
    """

    complete: float
    recall: float
    ndcg: float
    tools_sent: float


@dataclass(frozen=True)
class Miss:
    """A query for which a relevant tool was not offered.

    Attributes:
        query: The text of the latest user message.
        missing: The relevant tools that were not offered.
        selected: The tools that were offered.
    """

    query: str
    missing: list[str]
    selected: list[str]


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. `str()` formats it as a table.

    Attributes:
        queries: The number of queries.
        at: The accuracy for each `k`.
        misses: The queries that fail at the selector's own `k`.
    """

    queries: int
    at: Mapping[int, Accuracy]
    misses: Sequence[Miss]

    def smallest_k(self, complete: float) -> int | None:
        """Find the smallest evaluated `k` that reaches a target.

        Args:
            complete: The required fraction of queries for which every relevant tool is offered.

        Returns:
            That `k`, or None if none reaches the target.
        """
        return min((k for k, accuracy in self.at.items() if accuracy.complete >= complete), default=None)

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as JSON-serializable data."""
        return asdict(self)

    def __str__(self) -> str:
        rows = [
            f"{k:3}  {metrics.complete:8.1%}  {metrics.recall:6.1%}  {metrics.ndcg:6.1%}  {metrics.tools_sent:10.1f}"
            for k, metrics in self.at.items()
        ]
        return "\n".join(["  k  complete  recall    nDCG  tools sent", *rows, f"{self.queries} queries"])


def evaluate(
    selector: ToolSelector,
    queries: Iterable[Any],
    ks: Iterable[int] = (1, 3, 5, 10),
    *,
    on_progress: Callable[[int], object] | None = None,
) -> Evaluation:
    """Measure how often `selector.select` offers the tools that each query needs.

    Args:
        selector: The selector to measure.
        queries: `(text or messages, [tool names])` pairs, or mappings with the keys "query" and "relevant". A mapping
            may also have a "history" of `{"user": text, "called": [tool names]}` turns.
        ks: The values of `k` to measure.
        on_progress: Called after each query with the number of queries evaluated so far.

    Returns:
        The accuracy at each `k`, and the queries that fail at the selector's own `k`.

    Raises:
        UsageError: There are no queries, a query is malformed or names an unknown tool, or `ks` is invalid.
    """
    k_values = {check_integer(k, "Each of `ks`") for k in (ks if isinstance(ks, Iterable) else [ks])}
    if not k_values:
        raise UsageError("`ks` must contain at least one integer.")
    samples: dict[int, list[Accuracy]] = {k: [] for k in sorted(k_values)}
    misses, query_count = [], 0
    for query_count, item in enumerate(queries, 1):
        query, relevant = _parse_query(item, query_count, selector)
        names_by_k = {k: selector.select(query, k).names for k in {*k_values, selector.k}}
        for k in k_values:
            samples[k].append(_measure_query(names_by_k[k], relevant, k))
        if missing := sorted(relevant.difference(names_by_k[selector.k])):
            misses.append(Miss(parse_turns(query)[-1].text, missing, names_by_k[selector.k]))
        if on_progress:
            on_progress(query_count)
    if not query_count:
        raise UsageError("There are no queries to evaluate. Pass at least one (query, [tool names]) pair.")
    return Evaluation(query_count, {k: _compute_mean(accuracies) for k, accuracies in samples.items()}, misses)


def build_messages(query: str, history: Iterable[Any]) -> list[dict[str, Any]]:
    """Convert a labeled query and its "history" to Chat Completions messages."""
    messages: list[dict[str, Any]] = []
    for turn in history:
        if not isinstance(turn, Mapping) or "user" not in turn:
            raise UsageError(f'A turn of "history" is {{"user": text, "called": [tool names]}}, not {turn!r:.80}.')
        calls = [{"type": "function", "function": {"name": name}} for name in turn.get("called") or ()]
        messages += [{"role": "user", "content": turn["user"]}, {"role": "assistant", "tool_calls": calls}]
    return [*messages, {"role": "user", "content": query}]


def _parse_query(item: Any, query_number: int, selector: ToolSelector) -> tuple[Query, set[str]]:
    """Return the input for `select`, and the names of the relevant tools with aliases resolved."""
    query, names = parse_labeled_query(item)
    if not names:
        raise UsageError(f"Query {query_number} names no relevant tool. Label it, or remove it.")
    relevant = set()
    for name in names:
        if (tool := selector.get(name)) is None:
            raise UsageError(f'Query {query_number} needs "{name}", which the selector does not have. Check the label.')
        relevant.add(tool.name)
    if isinstance(item, Mapping) and item.get("history"):
        return build_messages(item["query"], item["history"]), relevant
    return query, relevant


def _measure_query(names: list[str], relevant: set[str], k: int) -> Accuracy:
    is_complete = relevant.issubset(names)
    return Accuracy(is_complete, compute_recall(names, relevant), compute_ndcg(names, relevant, k), len(names))


def _compute_mean(accuracies: list[Accuracy]) -> Accuracy:
    return Accuracy(*map(fmean, zip(*map(astuple, accuracies), strict=True)))
