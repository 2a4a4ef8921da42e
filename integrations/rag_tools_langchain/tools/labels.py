"""Converts a tool's tags, metadata and MCP annotations, which the application reads and the model does not."""

from typing import Any

from langchain_core.tools import BaseTool
from pydantic.alias_generators import to_camel, to_snake

from rag_tools import Tool

_MCP_HINT_NAMES = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


def build_metadata(tool: Tool) -> dict[str, Any]:
    """Return the tool's metadata, with its MCP annotations where LangChain's MCP client puts them."""
    if not (annotations := tool.mcp_fields.get("annotations")):
        return dict(tool.metadata)
    return {
        "mcp": {"tool": {"annotations": {to_snake(name): annotations[name] for name in annotations}}},
        **tool.metadata,
    }


def read_labels(tool: BaseTool) -> dict[str, Any]:
    """Return the values of `Tool.tags`, `Tool.metadata` and `Tool.mcp_fields` for a LangChain tool."""
    metadata = dict(tool.metadata or {})
    match metadata:
        case {"mcp": {"tool": {"annotations": dict(values)}}}:
            annotations = {to_camel(name): value for name, value in values.items()}
        case _:  # langchain-mcp-adapters puts them at the top level.
            annotations = {
                to_camel(name): metadata[name] for name in metadata if to_camel(str(name)) in _MCP_HINT_NAMES
            }
    mcp_fields = {"annotations": annotations} if annotations else {}
    return {"tags": tuple(tool.tags or ()), "metadata": metadata, "mcp_fields": mcp_fields}
