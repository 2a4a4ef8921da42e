"""A model's request to run a tool."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.tools.formats import legal_name
from rag_tools.tools.result import ToolResult

# Stored message histories have only the text of a result, so this prefix must not change.
UNKNOWN_TOOL_ERROR_PREFIX = 'Error: there is no tool "'

_CALL_TYPES = (None, "function", "function_call", "tool_use", "tool_call", "invalid_tool_call", "custom")
_MAX_QUOTED_NAME_CHARACTERS = 128
_MAX_LISTED_TOOLS = 10


@dataclass(frozen=True)
class ToolCall:
    """One tool call from any provider.

    Attributes:
        id: The provider's id for the call.
        name: The name or alias of the tool.
        arguments: The arguments as the model sent them: a dict or JSON text.
    """

    id: str | None
    name: str
    arguments: Any = None

    @classmethod
    def parse(cls, call: Any) -> ToolCall:
        """Parse one call.

        Args:
            call: An OpenAI (Chat or Responses), Anthropic or MCP call, as an SDK object or a dict.

        Returns:
            The call. Its `name` is empty if `call` has none.
        """
        if isinstance(call, cls):
            return call
        body = _get_first_field(call, "function", "custom") or call
        name = _get_first_field(body, "name")
        arguments = _get_first_field(body, "arguments", "input", "args")
        return cls(_get_first_field(call, "call_id", "id"), name if isinstance(name, str) else "", arguments)

    @classmethod
    def parse_all(cls, calls: Iterable[Any] | None) -> list[ToolCall]:
        """Parse the calls of a model's response.

        Args:
            calls: The calls. Text and reasoning items, which some providers put in the same list, are skipped.

        Returns:
            The calls, in order.

        Raises:
            UsageError: If `calls` is a single call or message.
        """
        if isinstance(calls, Mapping | str | cls) or hasattr(calls, "model_dump"):
            raise UsageError("Pass a list of tool calls, such as `message.tool_calls`, not one call or message.")
        return [cls.parse(call) for call in calls or () if _get_first_field(call, "type") in _CALL_TYPES]


ApprovalCallback = Callable[[ToolCall], bool | Awaitable[bool]]


def _get_first_field(source: Any, *names: str) -> Any:
    for name in names:
        value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
        if value is not None:
            return value
    return None


def build_unknown_tool_result(call: ToolCall, names: Iterable[str]) -> ToolResult:
    """Build the error result for a call to a tool that is not available.

    Args:
        call: The call.
        names: The names of the available tools. The result suggests only these.

    Returns:
        An error result with `is_unknown_tool` set.
    """
    names_by_alias = {legal_name(name): name for name in names}
    aliases_by_folded_name = {name.casefold(): alias for alias, name in names_by_alias.items()}
    requested_name = call.name[:_MAX_QUOTED_NAME_CHARACTERS]
    if matches := get_close_matches(requested_name.casefold(), aliases_by_folded_name):
        advice = f"Did you mean {' or '.join(aliases_by_folded_name[match] for match in matches)}?"
    elif 0 < len(names_by_alias) <= _MAX_LISTED_TOOLS:
        advice = f"The tools are: {', '.join(names_by_alias)}."
    else:
        advice = "Call only the tools that you were given."
    content = f'{UNKNOWN_TOOL_ERROR_PREFIX}{requested_name}". {advice}'
    return ToolResult(content, is_error=True, call_id=call.id, name=call.name, is_unknown_tool=True)
