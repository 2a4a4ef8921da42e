"""Generate the JSON Schema of a Python type."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from rag_tools.tools.schema.traversal import Schema


class _CompactSchemaGenerator(GenerateJsonSchema):
    """Keeps the declared key order, and omits generated field titles, which cost tokens on every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value


def generate_schema(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    """Return the JSON Schema of the type of `adapter`, without titles that only repeat a name."""
    schema = adapter.json_schema(mode=mode, schema_generator=_CompactSchemaGenerator)
    schema.pop("title", None)
    for name, definition in schema.get("$defs", {}).items():
        if definition.get("title") == name:
            del definition["title"]
    return schema
