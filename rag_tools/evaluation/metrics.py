"""Ranking metrics, shared by the evaluations and the benchmarks."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set

from rag_tools._internal.argument_checks import check_integer
from rag_tools.errors import UsageError


def parse_k_values(ks: Iterable[int] | int) -> list[int]:
    """Return the distinct cutoffs in `ks`, in ascending order."""
    k_values = {check_integer(k, "Each of `ks`") for k in (ks if isinstance(ks, Iterable) else [ks])}
    if not k_values:
        raise UsageError("`ks` must contain at least one integer.")
    return sorted(k_values)


def compute_recall(ranked: Sequence[str], relevant: Set[str]) -> float:
    """Return the fraction of `relevant` that is in `ranked`."""
    return len(relevant & set(ranked)) / len(relevant)


def compute_reciprocal_rank(ranked: Sequence[str], relevant: Set[str]) -> float:
    """Return 1 / the rank of the first relevant item of `ranked`, or 0 if there is none."""
    return next((1 / rank for rank, item in enumerate(ranked, 1) if item in relevant), 0.0)


def compute_ndcg(ranked: Sequence[str], relevant: Set[str] | Mapping[str, float], k: int) -> float:
    """Return the normalized discounted cumulative gain of the first `k` items of `ranked`, which must be distinct.

    `relevant` is a set, or a mapping from each item to its gain.
    """
    gains = relevant if isinstance(relevant, Mapping) else dict.fromkeys(relevant, 1.0)
    ideal_gains = sorted(gains.values(), reverse=True)
    return _compute_dcg(gains.get(item, 0) for item in ranked[:k]) / _compute_dcg(ideal_gains[:k])


def compute_span_recall(texts: Iterable[str], spans: Sequence[str], max_characters: int | None = None) -> float:
    """Return the fraction of `spans` in the first `max_characters` of the joined `texts`, with whitespace collapsed."""
    context = " ".join(" ".join(texts).split())[:max_characters]
    return sum(" ".join(span.split()) in context for span in spans) / len(spans)


def _compute_dcg(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
