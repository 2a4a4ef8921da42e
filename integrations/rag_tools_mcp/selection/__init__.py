"""Tool selection for MCP clients."""
