"""Translates request options from their names in Chat Completions to those of another API."""

from collections.abc import Iterable, Mapping
from typing import Any

from rag_tools.errors import UsageError


def move_option(fields: dict[str, Any], name: str, target: str, member: str | None = None) -> None:
    """Move `fields[name]`, if it is set, to `fields[target]` or to `fields[target][member]`."""
    if (value := fields.pop(name, None)) is not None:
        fields[target] = value if member is None else {**(fields.get(target) or {}), member: value}


def reject_options(options: Mapping[str, Any], unsupported_names: Iterable[str], api_name: str) -> None:
    """Raise UsageError if one of `unsupported_names` is set, because omitting it would change the answer."""
    for name in unsupported_names:
        if options.get(name) is not None:
            raise UsageError(f"{api_name} has no option `{name}`. Remove it, or use OpenAIChatModel.")
