"""One representation of the validation errors of pydantic and of JSON Schema."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

MAX_PROBLEMS = 8

type ValuePath = tuple[str | int, ...]
type ProblemKind = Literal["wrong_type", "enum", "object_keys", "other"]


@dataclass(frozen=True)
class Problem:
    """One reason why a value is invalid.

    Attributes:
        path: The keys and indexes that lead to the invalid value.
        message: The reason.
        value: The invalid value.
        kind: `object_keys` means that the object at `path` has a missing or an unexpected key.
    """

    path: ValuePath
    message: str
    value: Any = field(default=None, compare=False)
    kind: ProblemKind = "other"

    @property
    def depth(self) -> int:
        """The number of levels that validation descended before it failed."""
        return len(self.path) + (self.kind == "object_keys")


def select_union_problems(branches: Iterable[list[Problem]], union_path: ValuePath) -> list[Problem]:
    """Return the problems of the union branches that match the value to the greatest depth.

    Reporting every branch would multiply the problems at each level of a recursive union, and hide the relevant one.

    Args:
        branches: The problems of each branch. None of the lists is empty.
        union_path: The path of the value that matches no branch.
    """

    def get_match_depth(problems: list[Problem]) -> int:
        if any(problem.kind == "wrong_type" and problem.path == union_path for problem in problems):
            return -1
        return min(problem.depth for problem in problems)

    branches = sorted(branches, key=len)
    max_depth = max(map(get_match_depth, branches), default=0)
    selected = (problem for problems in branches if get_match_depth(problems) == max_depth for problem in problems)
    return list(dict.fromkeys(selected))[:MAX_PROBLEMS]
