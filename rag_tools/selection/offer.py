"""The tools of one model call, and the state that a conversation keeps between calls."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from rag_tools.errors import UsageError
from rag_tools.tools.formats import Format
from rag_tools.tools.schema.requests import adapt_definitions
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.tool import Tool


class AdditionState(TypedDict):
    """A `ToolAddition` in an `OfferState`. `names` and `narrowed` have the same format as they have there."""

    index: int
    names: list[str]
    narrowed: dict[str, str]


class OfferState(TypedDict):
    """The JSON-serializable state that a conversation keeps between model calls.

    Each offer creates a new one. Checkpoints and saved conversations contain these keys, so they cannot be renamed.
    A state that was stored by version 0.1 has only the first four.

    Attributes:
        turn: A hash of the latest user message.
        names: The top-level tools, in the order in which they are sent.
        narrowed: Their schemas with narrowed enums, as JSON text, because some checkpoint stores reorder object keys.
        earlier: The tools that the conversation has been offered, and that this request no longer has.
        additions: The tools that are defined between the messages.
        turn_names: The tools that were selected or found in this turn.
        conversation_id: A random ID, by which learning limits the examples from one conversation.
        definitions_hash: A hash of the request's tool definitions.
        preamble_hash: A hash of the request's `preamble`.
        history_hash: A hash of the first and the last message of the request.
        message_count: The number of messages in the request, without the additions.
        stale_message_count: See `Offer`.
    """

    turn: str
    names: list[str]
    narrowed: dict[str, str]
    earlier: list[str]
    additions: NotRequired[list[AdditionState]]
    turn_names: NotRequired[list[str]]
    conversation_id: NotRequired[str]
    definitions_hash: NotRequired[str]
    preamble_hash: NotRequired[str]
    history_hash: NotRequired[str]
    message_count: NotRequired[int]
    stale_message_count: NotRequired[int]


@dataclass(frozen=True)
class ToolGroup:
    """Tools that are defined at one position of a request.

    Attributes:
        tools: The tools, in the order in which to send them.
        narrowed_schemas: The schemas with narrowed enums, as JSON text, by tool name.
        earlier_groups: The groups before this one, which count towards a provider's limits on strict tools.
    """

    tools: list[Tool]
    narrowed_schemas: Mapping[str, str]
    earlier_groups: tuple[ToolGroup, ...] = field(default=(), kw_only=True, repr=False, compare=False)

    @property
    def names(self) -> list[str]:
        """The names of `tools`."""
        return [tool.name for tool in self.tools]

    def schema(self, name: str) -> Schema:
        """Return a tool's parameters as the model sees them, with enums narrowed.

        Args:
            name: The name of one of `tools`.

        Returns:
            A JSON Schema.

        Raises:
            UsageError: The tool is not in `tools`.
        """
        for tool in self.tools:
            if tool.name == name:
                return self._parse_narrowed_schema(tool) or tool.schema
        raise UsageError(f'"{name}" is not offered. The offer has: {", ".join(self.names)}.')

    def definitions(self, format: Format = "openai", strict: bool = False) -> list[dict[str, Any]]:
        """Return the definitions to send.

        Args:
            format: The provider's definition format.
            strict: Whether to use the provider's strict mode.

        Returns:
            One definition for each of `tools`.
        """
        groups = (*self.earlier_groups, self) if strict and format == "anthropic" else (self,)
        definitions = adapt_definitions(
            tool.definition(format, strict, group._parse_narrowed_schema(tool))
            for group in groups
            for tool in group.tools
        )
        return definitions[len(definitions) - len(self.tools) :]

    def _parse_narrowed_schema(self, tool: Tool) -> Schema | None:
        schema_json = self.narrowed_schemas.get(tool.name)
        return None if schema_json is None else dict(json.loads(schema_json))


@dataclass(frozen=True)
class ToolAddition(ToolGroup):
    """Tools that are defined between two messages. A definition replaces an earlier one with the same name.

    Attributes:
        index: The number of messages in `history` that precede the addition.
    """

    index: int

    def message(self, format: Literal["responses", "anthropic"], strict: bool = False) -> dict[str, Any]:
        """Return the addition as an input item of the Responses API, or as a message of Anthropic's Messages API.

        Args:
            format: The API.
            strict: Whether to use the provider's strict mode.

        Raises:
            UsageError: `format` is another format.
        """
        return build_addition_message(self.definitions(format, strict), format)


@dataclass(frozen=True)
class Offer(ToolGroup):
    """The tools for one model call. `tools`, `names`, `schema` and `definitions` cover the request's top-level tools.

    Attributes:
        state: The value to pass to the next `SelectionPolicy.offer`, and to `SelectionPolicy.refusal`.
        additions: The tools to define between the messages, oldest first. It is empty without `inline_tools=True`.
        prefix_changed: Whether this request does not extend the conversation's previous request.
        stale_message_count: The number of leading messages in `history` that precede the latest change of the prefix.
            A provider that binds reasoning to the prefix rejects the reasoning in those messages.
    """

    state: OfferState
    additions: list[ToolAddition]
    prefix_changed: bool
    stale_message_count: int

    @property
    def available_names(self) -> list[str]:
        """The names of the top-level tools and of the added tools."""
        return list(dict.fromkeys(name for group in (self, *self.additions) for name in group.names))

    def insert_additions[T](self, history: Iterable[T], build_message: Callable[[ToolAddition], T]) -> list[T]:
        """Return the messages to send.

        Args:
            history: The `history` from which the offer was made, or else its `messages`.
            build_message: Converts an addition to a message.

        Returns:
            A copy of `history` with one more message for each of `additions`.
        """
        messages = list(history)
        for addition in reversed(self.additions):
            messages.insert(addition.index, build_message(addition))
        return messages


def build_addition_message(definitions: list[dict[str, Any]], format: str) -> dict[str, Any]:
    """Return the message that adds `definitions`, which are already in `format`, in mid-conversation."""
    if format == "responses":
        return {"type": "additional_tools", "role": "developer", "tools": definitions}
    if format == "anthropic":
        tools = [{"type": "tool_definition", "definition": definition} for definition in definitions]
        return {"role": "system", "content": [{"type": "tool_addition", "tool": tool} for tool in tools]}
    raise UsageError(f'Only the formats "responses" and "anthropic" can add tools in mid-conversation, not {format!r}.')
