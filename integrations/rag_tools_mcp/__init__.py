"""Serve tools over the Model Context Protocol, and use an MCP server's tools as your own."""

from rag_tools import MissingExtraError

try:
    from mcp import Client  # noqa: F401
except ImportError as error:
    raise MissingExtraError("mcp") from error

from rag_tools_mcp.conversion import from_mcp, to_mcp
from rag_tools_mcp.tools.remote_tools import RemoteTools
from rag_tools_mcp.tools.server import ServerOptions, ToolServer

__all__ = ["RemoteTools", "ServerOptions", "ToolServer", "from_mcp", "to_mcp"]
