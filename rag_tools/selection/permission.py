"""Parses `allow`, the permission filter. Every form of it is handled here, so that none can fail open."""

import inspect
from collections.abc import Callable, Iterable, Mapping

from rag_tools.errors import UsageError
from rag_tools.tools.formats import legal_name
from rag_tools.tools.tool import Tool

Allow = Iterable[str] | Callable[[Tool], object] | None
# None allows every tool.
ToolPredicate = Callable[[Tool], bool] | None

_ASYNC_PREDICATE_MESSAGE = "`allow` cannot be async. Compute the allowed names first, and pass those."


def build_tool_predicate(*filters: Allow) -> ToolPredicate:
    """Return one predicate that requires all of these `allow` values, or None if they are all None."""
    predicates = [_to_predicate(allow) for allow in filters if allow is not None]
    if len(predicates) > 1:
        return lambda tool: all(predicate(tool) for predicate in predicates)
    return predicates[0] if predicates else None


def parse_allowed_names(allow: Iterable[str]) -> list[str]:
    """Return the names in `allow`. A mapping allows only the keys whose values are true."""
    if isinstance(allow, Mapping):
        allow = [name for name, is_allowed in allow.items() if is_allowed]
    return parse_tool_names(allow, "`allow`")


def parse_tool_names(names: Iterable[str], subject: str) -> list[str]:
    """Return `names` as a list, treating a string as one name. `subject` starts the error message."""
    name_list = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in name_list:
        if not isinstance(name, str):
            raise UsageError(f"{subject} takes tool names, not {name!r:.80}.")
    return name_list


def validate_predicate_result(result: object) -> bool:
    """Return `result` as a bool. An awaitable is rejected, because it is truthy and would allow every tool."""
    if not isinstance(result, bool) and inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise UsageError(_ASYNC_PREDICATE_MESSAGE)
    return bool(result)


def _to_predicate(allow: Iterable[str] | Callable[[Tool], object]) -> Callable[[Tool], bool]:
    if inspect.iscoroutinefunction(allow):
        raise UsageError(_ASYNC_PREDICATE_MESSAGE)
    if callable(allow):
        return lambda tool: validate_predicate_result(allow(tool))
    names = frozenset(parse_allowed_names(allow))
    return lambda tool: tool.name in names or legal_name(tool.name) in names
