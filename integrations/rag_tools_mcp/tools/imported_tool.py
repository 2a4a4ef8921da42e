"""One tool of an MCP server, as a Tool."""

from typing import Any

from mcp import MCPError, types

from rag_tools import Tool, ToolCall, ToolContext, ToolError, ToolResult
from rag_tools.adapters import acheck_approval
from rag_tools_mcp.extension_fields import META_KEY, get_extension_fields
from rag_tools_mcp.messages import from_mcp_result
from rag_tools_mcp.tools.connection import Connection, Peer
from rag_tools_mcp.tools.definitions import get_original_name, get_response_schema

_PRESERVED_FIELDS = {"title", "annotations", "icons", "meta"}


class ImportedTool(Tool):
    """Calls a tool on an MCP server. With `validate=False`, only the server checks arguments and results."""

    def __init__(self, definition: types.Tool, connection: Connection, *, validate: bool) -> None:
        fields = get_extension_fields(definition)
        self.name = get_original_name(definition)
        self.description = definition.description or ""
        self.parameters_type = definition.input_schema
        self.response_type = get_response_schema(definition) if validate else None
        self.validates_itself = not validate
        self.icon = definition.icons[0].src if definition.icons else fields.get("icon")
        self.return_direct = fields.get("return_direct") is True
        self.is_retrieval = fields.get("is_retrieval") is True
        if fields.get("requires_approval") is True:
            self.requires_approval = _defer_to_server
        self.examples = fields.get("examples", ())
        self.mcp_fields = definition.model_dump(
            mode="json", by_alias=True, exclude_none=True, include=_PRESERVED_FIELDS
        )
        self._remote_name = definition.name
        self._connection = connection

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        message = await self._send_call(arguments, context)
        if get_extension_fields(message).get("needs_approval"):
            # The server could not ask through elicitation, so ask the application and repeat the call.
            await acheck_approval(True, ToolCall(context.call_id, self.name, arguments), arguments, context)
            message = await self._send_call(arguments, context, {META_KEY: {"approved": True}})
        return from_mcp_result(message)

    async def _send_call(
        self, arguments: dict[str, Any], context: ToolContext, meta: Any = None
    ) -> types.CallToolResult:
        async def report_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message if message is not None else f"{progress:g}" + (f"/{total:g}" if total else ""))

        async def call_tool(peer: Peer) -> types.CallToolResult:
            callback = report_progress if context.on_progress else None
            return await peer.call_tool(self._remote_name, arguments, progress_callback=callback, meta=meta)

        try:
            return await self._connection.send(call_tool, context)
        except MCPError as error:
            raise ToolError(f"The MCP request failed: {error.message}") from error

    def close(self) -> None:
        self._connection.close()


def _defer_to_server(arguments: dict[str, Any], context: ToolContext) -> bool:
    """An approval predicate that tells hosts that a call may pause. The server decides which calls do."""
    return False
