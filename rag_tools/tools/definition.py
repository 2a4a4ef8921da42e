"""Parse and export a tool's definition in each provider's format."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from rag_tools.errors import ToolDefinitionError
from rag_tools.tools.formats import Format, check_format, legal_name
from rag_tools.tools.schema.portable import build_portable_schema
from rag_tools.tools.schema.property_aliases import apply_property_aliases
from rag_tools.tools.schema.strict import build_strict_schema
from rag_tools.tools.schema.traversal import Schema

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_MCP_FIELDS = ("title", "annotations", "icons", "_meta")


@dataclass(frozen=True)
class Definition:
    """A tool's definition, independent of any provider's format."""

    name: str
    description: str
    schema: Schema
    response_schema: Schema | None = None
    mcp_fields: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, definition: Any) -> Definition:
        """Parse a definition in any provider's format, or raise ToolDefinitionError."""
        if isinstance(definition, BaseModel):
            definition = definition.model_dump(mode="json", by_alias=True, exclude_none=True)
        body = definition.get("function", definition) if isinstance(definition, Mapping) else None
        if not isinstance(body, Mapping) or not body.get("name"):
            raise ToolDefinitionError(
                f'{definition!r:.200} is not a tool definition: it needs a "name", as in the OpenAI, Anthropic and '
                "MCP formats."
            )
        schema: Any = next((body[key] for key in _SCHEMA_KEYS if body.get(key) is not None), {})
        if not isinstance(schema, Mapping):
            raise ToolDefinitionError(
                f'Tool "{body["name"]}": its parameters must be a JSON Schema object.', tool_name=body["name"]
            )
        mcp_fields = {key: deepcopy(body[key]) for key in _MCP_FIELDS if body.get(key) is not None}
        return cls(body["name"], body.get("description") or "", dict(schema), body.get("outputSchema"), mcp_fields)

    def export(self, format: Format, strict: bool) -> dict[str, Any]:
        """Return the definition in `format`. With `strict`, use strict mode if that can express the schema."""
        check_format(format)
        common_fields = {"name": legal_name(self.name, format), "description": self.description}
        if format == "mcp":
            output_field = {"outputSchema": self.response_schema} if self.response_schema else {}
            return {**common_fields, "inputSchema": self.schema, **output_field, **deepcopy(self.mcp_fields)}
        strict_schema = self._build_strict_schema(for_anthropic=format == "anthropic") if strict else None
        schema = strict_schema or build_portable_schema(self.schema)
        # The Responses API is strict by default.
        strict_field = {"strict": strict_schema is not None} if strict or format == "responses" else {}
        if format == "anthropic":
            return {**common_fields, "input_schema": schema, **strict_field}
        if format == "responses":
            return {"type": "function", **common_fields, "parameters": schema, **strict_field}
        return {"type": "function", "function": {**common_fields, "parameters": schema, **strict_field}}

    def _build_strict_schema(self, *, for_anthropic: bool) -> Schema | None:
        # The full schema decides whether strict mode can express the tool, because the portable one omits rules.
        schema = build_strict_schema(apply_property_aliases(self.schema), for_anthropic=for_anthropic)
        if schema is None or "$defs" not in schema:
            return schema
        # Ollama needs inlined definitions, but their copies may exceed OpenAI's size limits.
        return build_strict_schema(build_portable_schema(self.schema), for_anthropic=for_anthropic) or schema
