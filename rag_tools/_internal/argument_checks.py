"""Checks of arguments that several public functions share."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, TypeGuard

from pydantic import BaseModel

from rag_tools.errors import ToolDefinitionError, UsageError


def check_integer(value: object, name: str, *, minimum: int = 1) -> int:
    """Return `value` as an int, or raise UsageError for the parameter `name`. A bool is rejected."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be an integer of at least {minimum}, not {value!r:.80}.")
    return int(value)


def check_path(path: str | os.PathLike[str], expectation: str) -> Path:
    """Return `path` with `~` expanded, or raise a UsageError whose message starts with `expectation`."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise UsageError(f"{expectation}, not {path!r:.80}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for a name such as "~old"


def check_option_names(options: Iterable[str], valid_names: Iterable[str], subject: str) -> None:
    """Raise a UsageError if `options` has a name outside `valid_names`. `subject` starts the message."""
    valid_names = sorted(valid_names)
    if unknown_names := set(options).difference(valid_names):
        advice = f"Its options are: {', '.join(valid_names)}." if valid_names else "It takes no options."
        raise UsageError(f"{subject} has no option {min(unknown_names)!r}. {advice}")


def check_unique_tool_names(names: Iterable[str]) -> None:
    """Raise a ToolDefinitionError for a duplicate. A framework would silently keep only the last such tool."""
    seen_names: set[str] = set()
    for name in names:
        if name in seen_names:
            raise ToolDefinitionError(f'Two tools are named "{name}". Rename one of them.', tool_name=name)
        seen_names.add(name)


def is_collection(value: object) -> TypeGuard[Iterable[Any]]:
    """Return whether `value` holds several items. Strings, mappings and pydantic models count as one item."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | BaseModel)
