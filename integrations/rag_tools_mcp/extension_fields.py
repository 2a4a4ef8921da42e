"""Fields that MCP does not define. They are sent in `_meta`, which other clients ignore."""

from typing import Any

from mcp import types

META_KEY = "rag-tools"


def get_extension_fields(message: types.Tool | types.CallToolResult | types.CallToolRequestParams) -> dict[str, Any]:
    fields = dict(message.meta or {}).get(META_KEY)
    return fields if isinstance(fields, dict) else {}


def set_extension_fields(message: types.Tool | types.CallToolResult, **fields: Any) -> None:
    """Replace the extension fields of `message`. Fields with a false value are omitted."""
    meta = {key: value for key, value in (message.meta or {}).items() if key != META_KEY}
    if present_fields := {key: value for key, value in fields.items() if value}:
        meta[META_KEY] = present_fields
    if meta or message.meta:
        message.meta = meta
