"""Estimates from labeled queries which tools are used together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import permutations

# Counting is quadratic in the tools of one query, and a query with so many says little about any pair.
_MAX_TOOLS_PER_QUERY = 16
# The repeat rate starts as if this many tools had never repeated a pair.
_PRIOR_TOOL_COUNT = 3


class CoUsage:
    """The probability that a query which needs one tool also needs another.

    Args:
        name_lists: The tool names of each labeled query.
    """

    def __init__(self, name_lists: Iterable[Collection[str]] = ()) -> None:
        self._use_counts: Counter[str] = Counter()
        self._pair_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for names in map(set, name_lists):
            if len(names) <= _MAX_TOOLS_PER_QUERY:
                self._use_counts.update(names)
                for name, other_name in permutations(names, 2):
                    self._pair_counts[name][other_name] += 1
        self._repeat_rate = self._compute_repeat_rate()

    def get_probabilities(self, name: str) -> dict[str, float]:
        """Return P(other tool | `name`) for each tool that has been used with `name`.

        A pair's first occurrence may be a coincidence, so it counts only as the catalog's repeat rate.
        """
        pair_counts = self._pair_counts.get(name, Counter())
        return {
            other_name: (count - 1 + self._repeat_rate) / self._use_counts[name]
            for other_name, count in pair_counts.items()
        }

    def _compute_repeat_rate(self) -> float:
        """Return how often a pair from one use of a tool occurs again in another use, averaged over the tools."""
        rates = [
            sum(count * (count - 1) for count in pair_counts.values()) / (pair_counts.total() * (use_count - 1))
            for name, pair_counts in self._pair_counts.items()
            if (use_count := self._use_counts[name]) > 1
        ]
        return sum(rates) / (len(rates) + _PRIOR_TOOL_COUNT)
