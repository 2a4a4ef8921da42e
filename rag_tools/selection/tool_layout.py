"""Records where a request defines each tool, so that the next request can repeat it and append to it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

from rag_tools.models.turns import is_input_message, serialize_message
from rag_tools.selection.offer import AdditionState
from rag_tools.tools.tool import Tool

# Maps each tool's name, in sending order, to its narrowed schema as JSON text, or to None if it is not narrowed.
type ToolSchemas = dict[str, str | None]

_schema_hashes: WeakKeyDictionary[Tool, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class ToolLayout:
    """The tool definitions of one request.

    Attributes:
        top_level: The request's `tools`.
        additions: The tools that are defined between the messages, by the number of messages before them.
    """

    top_level: ToolSchemas
    additions: dict[int, ToolSchemas] = field(default_factory=dict)

    @classmethod
    def from_state(cls, state: Mapping[str, Any] | None) -> Self:
        """Return the layout that an `OfferState` records."""
        if not state:
            return cls({})
        return cls(_parse_group(state), {group["index"]: _parse_group(group) for group in state.get("additions", ())})

    @property
    def groups(self) -> list[ToolSchemas]:
        """The top-level tools, then each addition."""
        return [self.top_level, *self.additions.values()]

    @property
    def available(self) -> ToolSchemas:
        """The latest definition of each tool."""
        return {name: schema for group in self.groups for name, schema in group.items()}

    def find_missing(self, tools: ToolSchemas) -> ToolSchemas:
        """Return those of `tools` that this layout lacks, or defines without an enum value that they need."""
        available = self.available
        return {
            name: schema
            for name, schema in tools.items()
            if name not in available or not _has_enum_values(available[name], schema)
        }

    def with_addition(self, index: int, tools: ToolSchemas) -> ToolLayout:
        """Return a layout that also defines `tools` after `index` messages."""
        return ToolLayout(self.top_level, self.additions | {index: self.additions.get(index, {}) | tools})

    def without_unanswered_addition(self, history: Sequence[Any]) -> ToolLayout:
        """Drop the last addition if its request failed. Anthropic rejects an addition that a user message follows."""
        index = max(self.additions, default=len(history))
        if index < len(history) and is_input_message(history[index]):
            return ToolLayout(self.top_level, {key: group for key, group in self.additions.items() if key != index})
        return self

    def extends(self, previous: ToolLayout) -> bool:
        """Return whether this layout only adds to `previous`, and only between the messages."""
        return list(self.top_level.items()) == list(previous.top_level.items()) and all(
            index in self.additions for index in previous.additions
        )

    def serialize_additions(self) -> list[AdditionState]:
        """Return the `additions` of an `OfferState`."""
        return [
            AdditionState(index=index, names=list(group), narrowed=get_narrowed_schemas(group))
            for index, group in self.additions.items()
        ]


def get_narrowed_schemas(tools: ToolSchemas) -> dict[str, str]:
    """Return the entries of `tools` that have a narrowed schema."""
    return {name: schema for name, schema in tools.items() if schema is not None}


def get_narrowed_names(state: Mapping[str, Any] | None) -> set[str]:
    """Return the tools that the request of an `OfferState` defines with narrowed enums."""
    return set(get_narrowed_schemas(ToolLayout.from_state(state).available))


def hash_text(text: str) -> str:
    """Return a short hash that is the same in every process."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def hash_definitions(tools: Iterable[Tool]) -> str:
    """Return a hash that changes if the definition of one of `tools` changes."""
    return hash_text("\0".join(f"{tool.name}\0{tool.description}\0{_hash_schema(tool)}" for tool in tools))


def hash_history(history: Sequence[Any], message_count: int) -> str:
    """Return a hash of the first `message_count` messages that changes if the history is cut or summarized.

    Either operation replaces the first message or shifts the last one, so only those two are read.
    """
    if not 0 < message_count <= len(history):
        return ""
    return hash_text(f"{serialize_message(history[0])}\0{serialize_message(history[message_count - 1])}")


def _hash_schema(tool: Tool) -> str:
    if (schema_hash := _schema_hashes.get(tool)) is None:
        schema_hash = _schema_hashes[tool] = hash_text(json.dumps(tool.schema))
    return schema_hash


def _parse_group(group: Mapping[str, Any]) -> ToolSchemas:
    return {name: group["narrowed"].get(name) for name in group["names"]}


def _has_enum_values(sent_schema: str | None, required_schema: str | None) -> bool:
    if sent_schema is None or sent_schema == required_schema:
        return True
    if required_schema is None:
        return False
    sent_values = set(_iter_enum_values(json.loads(sent_schema), max_example_count=None))
    # A schema with `examples` accepts other values too, so only the likeliest example has to be visible.
    return sent_values.issuperset(_iter_enum_values(json.loads(required_schema), max_example_count=1))


def _iter_enum_values(node: Any, max_example_count: int | None, pointer: str = "") -> Iterator[tuple[str, str]]:
    """Yield the JSON pointer and the JSON text of each value of an `enum` or `examples` keyword."""
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        if key in ("enum", "examples") and isinstance(child, list):
            for value in child if key == "enum" else child[:max_example_count]:
                yield f"{pointer}/{key}", json.dumps(value)
        else:
            yield from _iter_enum_values(child, max_example_count, f"{pointer}/{key}")
