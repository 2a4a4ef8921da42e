"""Converts tool definitions to and from MCP's type."""

from typing import Any

from mcp import types

from rag_tools import Tool, legal_name
from rag_tools.adapters import replace_lone_surrogates
from rag_tools_mcp.extension_fields import get_extension_fields, set_extension_fields

_DEFINITION_KEYWORDS: tuple[str, ...] = ("$defs", "definitions")


def to_mcp_definition(tool: Tool) -> types.Tool:
    """Return the definition that `tools/list` sends for `tool`."""
    description = replace_lone_surrogates(tool.description)
    definition = types.Tool.model_validate({**tool.definition("mcp"), "description": description})
    schema = tool.response_schema
    # Most clients accept only an object as structured content, so other types are boxed as {"result": value}.
    # A string needs no structured content: it is the text content.
    is_boxed = schema is not None and schema.get("type") not in ("object", "string", "null")
    if schema is not None and is_boxed:
        definitions = {keyword: schema.pop(keyword) for keyword in _DEFINITION_KEYWORDS if keyword in schema}
        definition.output_schema = {
            "type": "object",
            "properties": {"result": schema},
            "required": ["result"],
            **definitions,
        }
    set_extension_fields(
        definition,
        name=tool.name if tool.name != definition.name else None,
        icon=None if definition.icons else tool.icon,
        return_direct=tool.return_direct,
        is_retrieval=tool.is_retrieval,
        requires_approval=bool(tool.requires_approval),
        examples=list(tool.examples),
        boxed=is_boxed,
    )
    return definition


def get_original_name(definition: types.Tool) -> str:
    """Return the tool's name before it was replaced by an alias that MCP accepts."""
    name = get_extension_fields(definition).get("name")
    return name if isinstance(name, str) and legal_name(name, "mcp") == definition.name else definition.name


def get_response_schema(definition: types.Tool) -> dict[str, Any] | None:
    """Return the schema of the tool's value, without the box that `to_mcp_definition` may have added."""
    schema = definition.output_schema
    if schema is None or not get_extension_fields(definition).get("boxed"):
        return schema
    definitions = {keyword: schema[keyword] for keyword in _DEFINITION_KEYWORDS if keyword in schema}
    return {**schema["properties"]["result"], **definitions}
