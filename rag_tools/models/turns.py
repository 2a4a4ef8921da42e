"""Groups Chat Completions, Responses and Anthropic messages into turns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.tools.call import UNKNOWN_TOOL_ERROR_PREFIX

Query = str | Iterable[Any]


@dataclass(frozen=True)
class Turn:
    """A user message and everything that follows it up to the next one. All lists are oldest first.

    Attributes:
        text: The text of the user message.
        called_names: The tools that the model called, named as it sent them. Rejected calls are excluded.
        assistant_texts: The text of each assistant message.
        tool_results: The tool name and the result text of each answered call.
    """

    text: str
    called_names: list[str] = field(default_factory=list)
    assistant_texts: list[str] = field(default_factory=list)
    tool_results: list[tuple[str, str]] = field(default_factory=list)


def parse_turns(query: Query) -> list[Turn]:
    """Return at least one turn for a text, or for messages given as dicts or SDK objects."""
    if isinstance(query, str):
        return [Turn(query)]
    if isinstance(query, Mapping):
        query = [query]
    if isinstance(query, bytes) or not isinstance(query, Iterable):
        raise UsageError(f"A query must be text or a list of OpenAI-style messages, not {type(query).__name__}.")

    # The first turn collects whatever precedes the first user message.
    turns = [Turn("")]
    # A queue for each call ID, because some servers give parallel calls the same ID.
    pending_names: dict[Any, list[str]] = {}
    for index, message in enumerate(query):
        role, content = _get_role(message, index), _get_field(message, "content")
        for call_id, output in _iter_tool_results(message, content):
            if pending_names.get(call_id):
                _record_tool_result(turns[-1], pending_names[call_id].pop(0), _extract_text(output))
        if role in ("assistant", "user"):
            pending_names = {}
        for call_id, name in _iter_tool_calls(message, content):
            pending_names.setdefault(call_id, []).append(name)
            turns[-1].called_names.append(name)
        if role == "user" and (text := _extract_text(content)).strip():
            turns.append(Turn(text))
        elif role == "assistant" and (text := _extract_text(content)).strip():
            turns[-1].assistant_texts.append(text)
    is_first_turn_empty = not (turns[0].called_names or turns[0].assistant_texts)
    return turns[1:] if len(turns) > 1 and is_first_turn_empty else turns


def get_recent_messages(messages: Sequence[Any], turn_count: int) -> Sequence[Any]:
    """Return the messages of the last `turn_count` turns, without reading the earlier ones."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if _get_field(message, "role") == "user" and _extract_text(_get_field(message, "content")).strip():
            turn_count -= 1
            if turn_count == 0:
                return messages[index:]
    return messages


def is_input_message(message: Any) -> bool:
    """Return whether `message` is a user message or a tool result. It may also be a LangChain or LlamaIndex message."""
    return _get_kind(message) in ("user", "human", "tool", "function_call_output")


def serialize_message(message: Any) -> str:
    """Return the role, call ID and text of a message in any format. Storing and loading it does not change them."""
    call_id = _get_field(message, "tool_call_id") or _get_field(message, "call_id")
    return f"{_get_kind(message)}\0{call_id}\0{_extract_text(_get_field(message, 'content'))}"


def _get_kind(message: Any) -> Any:
    kind = _get_field(message, "role") or _get_field(message, "type")
    return kind.value if isinstance(kind, Enum) else kind


def _record_tool_result(turn: Turn, name: str, result_text: str) -> None:
    turn.tool_results.append((name, result_text))
    # A provider's tool message has no field that marks a rejected call, so the prefix is part of the stored format.
    if name in turn.called_names and result_text.startswith(UNKNOWN_TOOL_ERROR_PREFIX):
        turn.called_names.remove(name)


def _get_role(message: Any, index: int) -> Any:
    """Return the role, or None for a Responses item. A LangChain message also has only a `type`, and is rejected."""
    role = _get_field(message, "role")
    if role is None and _get_field(message, "type") in (None, "human", "ai"):
        raise UsageError(
            f'Message {index} (a {type(message).__name__}) has no "role". '
            'Pass text, or OpenAI-style messages such as {"role": "user", "content": "..."}.'
        )
    return role


def _iter_tool_calls(message: Any, content: Any) -> Iterator[tuple[Any, str]]:
    """Yield the ID and the tool name of each call in `message`."""
    items = (message, *_get_parts(content))
    typed_calls = (item for item in items if _get_field(item, "type") in ("function_call", "tool_use"))
    for call in (*(_get_field(message, "tool_calls") or ()), *typed_calls):
        if isinstance(name := _get_field(_get_field(call, "function") or call, "name"), str):
            yield _get_field(call, "call_id") or _get_field(call, "id"), name


def _iter_tool_results(message: Any, content: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the call ID and the content of each tool result in `message`."""
    if _get_field(message, "role") == "tool":
        yield _get_field(message, "tool_call_id"), content
    elif _get_field(message, "type") == "function_call_output":
        yield _get_field(message, "call_id"), _get_field(message, "output")
    for part in _get_parts(content):
        if _get_field(part, "type") == "tool_result":
            yield _get_field(part, "tool_use_id"), _get_field(part, "content")


def _extract_text(content: Any) -> str:
    texts = (part if isinstance(part, str) else _get_field(part, "text") for part in _get_parts(content))
    return "\n".join(text for text in texts if isinstance(text, str))


def _get_parts(content: Any) -> Sequence[Any]:
    return content if isinstance(content, list | tuple) else [content]


def _get_field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
