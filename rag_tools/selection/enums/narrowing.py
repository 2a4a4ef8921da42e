"""Builds a tool's schema with only the enum values that a conversation is likely to need."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from rag_tools.embeddings.embedder import Embedder, Vectors
from rag_tools.selection.enums.schema_enums import SchemaEnum, find_enums
from rag_tools.selection.enums.value_ranking import ValueIndex, analyze_turns
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.tool import Tool

# Without `enum_top_k`, a larger enum is replaced by this many examples.
MAX_UNNARROWED_VALUE_COUNT = 50
EXAMPLE_VALUE_COUNT = 10


class NarrowedSchema(NamedTuple):
    """The schema to show the model, and the values kept of each narrowed enum, by dotted parameter path."""

    schema: Schema
    kept_values: Mapping[str, list[Any]]


class EnumNarrower:
    """Narrows the schemas of one selector's tools. Each enum is indexed when it is first narrowed."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._enums_by_tool: WeakKeyDictionary[Tool, list[SchemaEnum]] = WeakKeyDictionary()
        self._value_indexes: WeakKeyDictionary[SchemaEnum, ValueIndex] = WeakKeyDictionary()

    def narrow(
        self, tool: Tool, user_texts: Sequence[str], query_vectors: Vectors | None, top_k: int | None
    ) -> NarrowedSchema:
        """Return the schema of `tool` with its enums narrowed.

        Args:
            tool: The tool.
            user_texts: The user's messages, oldest first.
            query_vectors: The embeddings of the latest message and its words. If None, only lexical scores apply.
            top_k: The number of values to keep of each enum. If None, only large enums are replaced by examples.
        """
        schema = tool.schema
        enums = [enum for enum in self._get_enums(tool, schema) if _count_kept_values(enum, top_k) < len(enum.values)]
        if not enums:
            return NarrowedSchema(schema, {})
        turns = analyze_turns(user_texts)
        kept_values: dict[str, list[Any]] = {}
        for enum in enums:
            ranked_indices = self._get_value_index(enum).rank_values(turns, query_vectors)
            values = [enum.values[index] for index in ranked_indices[: _count_kept_values(enum, top_k)]]
            if top_k is None:
                enum.replace_with_examples(schema, values)
            else:
                enum.replace_values(schema, values)
            # The branches of a union share one path.
            kept_values.setdefault(enum.path, []).extend(values)
        return NarrowedSchema(schema, kept_values)

    def _get_enums(self, tool: Tool, schema: Schema) -> list[SchemaEnum]:
        if (enums := self._enums_by_tool.get(tool)) is None:
            # Most tools have no enum, and need no traversal.
            enums = self._enums_by_tool[tool] = find_enums(tool.labeled_schema) if b'"enum"' in to_json(schema) else []
        return enums

    def _get_value_index(self, enum: SchemaEnum) -> ValueIndex:
        if (index := self._value_indexes.get(enum)) is None:
            index = self._value_indexes[enum] = ValueIndex(enum, self._embedder)
        return index


def _count_kept_values(enum: SchemaEnum, top_k: int | None) -> int:
    if top_k is None:
        return EXAMPLE_VALUE_COUNT if len(enum.values) > MAX_UNNARROWED_VALUE_COUNT else len(enum.values)
    return min(max(top_k, enum.min_items), len(enum.values))
