"""Serves tools over MCP, and calls the tools of an MCP server."""
