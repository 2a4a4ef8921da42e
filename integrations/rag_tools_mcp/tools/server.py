"""An MCP server that serves Tools."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, redirect_stdout, suppress
from typing import Any, TextIO, TypedDict

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from rag_tools import ChatModel, Tool, Toolbox, ToolCall, ToolResult, ToolSelector, __version__, legal_name
from rag_tools.adapters import build_unknown_tool_result, get_pinned_retrieval_names, replace_lone_surrogates
from rag_tools_mcp.extension_fields import set_extension_fields
from rag_tools_mcp.messages import restore_content_blocks, to_mcp_result
from rag_tools_mcp.selection.tool_search import CallTool, FindTools
from rag_tools_mcp.tools.approval import ClientApproval
from rag_tools_mcp.tools.definitions import to_mcp_definition


class ServerOptions(TypedDict, total=False):
    """The options of the SDK's `Server` that `to_mcp` passes on."""

    version: str
    title: str | None
    description: str | None
    instructions: str | None
    website_url: str | None
    icons: list[types.Icon] | None
    cache_hints: Mapping[Any, Any] | None
    lifespan: Callable[[Server[Any]], AbstractAsyncContextManager[Any]]
    on_list_resources: Callable[..., Any]
    on_list_resource_templates: Callable[..., Any]
    on_read_resource: Callable[..., Any]
    on_list_prompts: Callable[..., Any]
    on_get_prompt: Callable[..., Any]
    on_completion: Callable[..., Any]


class ToolServer(Server[Any]):
    """The result of `to_mcp`. It is the SDK's server, so `Client(server)` and `streamable_http_app()` work."""

    def __init__(
        self,
        catalog: Toolbox | ToolSelector,
        name: str,
        deps: Any,
        model: ChatModel | None,
        page_size: int | None,
        options: ServerOptions,
    ) -> None:
        self._selector = catalog if isinstance(catalog, ToolSelector) else None
        self._listed_tools = _get_listed_tools(catalog) if isinstance(catalog, ToolSelector) else catalog
        self._definitions = {tool.name: to_mcp_definition(tool) for tool in self._listed_tools}
        self._deps, self._model, self._page_size = deps, model, page_size
        server_options: dict[str, Any] = {"version": __version__, **options}
        super().__init__(
            name,
            on_list_tools=self._handle_list_tools,
            on_call_tool=self._handle_call_tool,
            # Without this callback, the HTTP transport lists every tool for each call.
            get_tool_input_schema=lambda name: tool.schema if (tool := self._listed_tools.get(name)) else None,
            **server_options,
        )

    def run_stdio(self, output: TextIO | None = None) -> None:
        """Serve until standard input ends. Text that tools print goes to standard error.

        Args:
            output: Receives the protocol's messages in place of standard output.
        """

        async def serve() -> None:
            async with stdio_server(stdout=None if output is None else anyio.wrap_file(output)) as (reader, writer):
                # The SDK redirects the file descriptor, but buffered text would reach the client at exit.
                with redirect_stdout(sys.stderr):
                    await self.run(reader, writer, self.create_initialization_options())

        anyio.run(serve)

    def get_original_tools(self) -> list[Tool] | None:
        """Return the served tools, or None if calling them directly would lose `deps`, `model` or the selector."""
        is_transparent = self._selector is None and self._deps is None and self._model is None
        return list(self._listed_tools) if is_transparent else None

    async def _handle_list_tools(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        definitions = list(self._definitions.values())
        page_size = self._page_size or len(definitions) or 1
        start_by_cursor = {None: 0} | {str(start): start for start in range(page_size, len(definitions), page_size)}
        if (start := start_by_cursor.get(params.cursor if params else None)) is None:
            raise MCPError(types.INVALID_PARAMS, "This server did not issue that cursor. List again without one.")
        end = start + page_size
        next_cursor = str(end) if end < len(definitions) else None
        return types.ListToolsResult(tools=definitions[start:end], next_cursor=next_cursor)

    async def _handle_call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        resolved_call = await self._resolve_call(params)
        if isinstance(resolved_call, ToolResult):
            return to_mcp_result(resolved_call)
        tool, arguments = resolved_call
        approval = ClientApproval(context, params)
        result = await self._run_with_progress(tool, arguments, context, approval)
        if approval.input_request is not None:
            return approval.input_request
        message = to_mcp_result(result, self._definitions.get(tool.name))
        if approval.is_unavailable:
            set_extension_fields(message, needs_approval=True)
        elif isinstance(result.artifact, types.CallToolResult):
            message.content = restore_content_blocks(result.artifact, result.content) or message.content
        return message

    async def _resolve_call(self, params: types.CallToolRequestParams) -> tuple[Tool, Any] | ToolResult:
        """Return the tool to run and its arguments, or the error result for an invalid use of `call_tool`."""
        tool = self._listed_tools.get(params.name) or self._get_unlisted_tool(params.name)
        if tool is None:
            # The specification makes an unknown tool a protocol error, not a result with isError.
            raise MCPError(types.INVALID_PARAMS, self._build_unknown_tool_result(params.name).content)
        if not isinstance(tool, CallTool):
            return tool, params.arguments

        validation = await tool.acall(params.arguments)
        if validation.is_error:
            return validation
        name = validation.artifact.name
        # Clients ask for their user's approval by tool name, and call_tool must not bypass that.
        if name in self._listed_tools:
            return ToolResult(f'Call "{name}" directly, not through call_tool.', is_error=True)
        tool = self._get_unlisted_tool(name)
        return self._build_unknown_tool_result(name) if tool is None else (tool, validation.artifact.arguments)

    def _get_unlisted_tool(self, name: str) -> Tool | None:
        return None if self._selector is None else self._selector.get(name)

    async def _run_with_progress(
        self, tool: Tool, arguments: Any, context: ServerRequestContext[Any], approval: ClientApproval
    ) -> ToolResult:
        options: dict[str, Any] = {
            "call_id": str(context.request_id),
            "host": context,
            "model": self._model,
            "on_approval": approval.request,
        }
        if not (tool.takes_context or tool.is_generator):
            return await tool.acall(arguments, self._deps, **options)
        progress_count = 0
        async with aclosing(tool.astream(arguments, self._deps, **options)) as items:
            while not isinstance(item := await anext(items), ToolResult):
                progress_count += 1
                await context.session.report_progress(progress_count, message=_format_progress(item))
        return item

    def _build_unknown_tool_result(self, name: str) -> ToolResult:
        names = [legal_name(tool.name, "mcp") for tool in self._selector or self._listed_tools]
        return build_unknown_tool_result(ToolCall(None, name), names)


def _get_listed_tools(selector: ToolSelector) -> Toolbox:
    names = dict.fromkeys([*selector.always, *get_pinned_retrieval_names(selector)])
    return Toolbox([FindTools(selector, frozenset(names)), CallTool(), *map(selector.get, names)])


def _format_progress(item: Any) -> str | None:
    """Return None for an item with no JSON form, which must not fail a call that works in every other host."""
    with suppress(TypeError, ValueError):
        return replace_lone_surrogates(ToolResult.of(item).content)
    return None
