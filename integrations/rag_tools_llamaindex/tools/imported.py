"""A LlamaIndex tool as a rag-tools `Tool`."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core.tools import AsyncBaseTool, BaseTool, FunctionTool, QueryEngineTool, RetrieverTool, ToolOutput
from llama_index.core.tools.types import BaseToolAsyncAdapter
from llama_index.core.workflow import Context
from pydantic import PydanticUserError

from rag_tools import Tool, ToolContext, ToolDefinitionError, ToolResult, run_sync
from rag_tools.adapters import run_in_thread
from rag_tools_llamaindex._private_api import bypass_default_executor, has_async_retrieve
from rag_tools_llamaindex.tool_context import share_tool_context
from rag_tools_llamaindex.tools.arguments import ArgumentBinder
from rag_tools_llamaindex.tools.engines import arun_query, run_query
from rag_tools_llamaindex.tools.exported import FRAMEWORK_NAME, ExportedTool
from rag_tools_llamaindex.tools.outputs import import_output
from rag_tools_llamaindex.tools.standalone_context import StandaloneContext


class ImportedTool(Tool):
    """A Tool that validates its arguments and then calls `original`, whose callbacks and tracing keep working."""

    def __init__(
        self,
        original: BaseTool,
        *,
        name: str | None = None,
        description: str | None = None,
        return_direct: bool | None = None,
        timeout: float | None = None,
        context: Context[Any] | None = None,
    ) -> None:
        metadata = original.metadata
        self.original = original
        self.name = name or metadata.name or ""
        if not self.name:
            raise ToolDefinitionError(f"This {type(original).__name__} has no name. Convert it with name=...")
        self.description = metadata.description if description is None else description
        self.return_direct = metadata.return_direct if return_direct is None else return_direct
        self.timeout = timeout
        self._tool = tool = original.base_tool if isinstance(original, BaseToolAsyncAdapter) else original
        self.validates_itself = isinstance(tool, ExportedTool)
        self.is_retrieval = _is_retrieval_tool(tool)
        self.max_result_characters = _get_result_limit(tool)
        try:
            self._binder = ArgumentBinder(tool)
        except PydanticUserError as error:
            raise ToolDefinitionError(f'Tool "{self.name}": {error.message}', tool_name=self.name) from error
        self.parameters_type = self._binder.parameters_type
        self._context = context
        self._context_parameter = tool.ctx_param_name if isinstance(tool, FunctionTool) else None
        self._is_async_only = isinstance(tool, FunctionTool) and inspect.iscoroutinefunction(tool.real_fn)
        self.runs_only_in = FRAMEWORK_NAME if self._context_parameter and context is None else None

    def unwrap(self) -> BaseTool | None:
        """Return the original, or None if this tool's attributes differ from it."""
        metadata = self.original.metadata
        is_unchanged = (
            (self.name, self.description, self.return_direct)
            == (metadata.name, metadata.description, metadata.return_direct)
            and self.is_retrieval == _is_retrieval_tool(self._tool)
            and self.max_result_characters == _get_result_limit(self._tool)
            and self.timeout is None
            and not self.requires_approval
            and self._context is None
        )
        return self.original if is_unchanged else None

    def run(self, arguments: Any, ctx: ToolContext) -> ToolResult:
        if self._is_async_only or self._context_parameter:
            # LlamaIndex would create an event loop per call, which breaks async clients that the tool keeps.
            return run_sync(self.arun(arguments, ctx))
        args, kwargs = self._binder.bind(arguments)
        if type(self._tool) is QueryEngineTool:
            return run_query(self._tool.query_engine, _get_query_text(args, kwargs), ctx)
        with share_tool_context(ctx):
            return self._import_output(self._tool(*args, **kwargs))

    async def arun(self, arguments: Any, ctx: ToolContext) -> ToolResult:
        args, kwargs = self._binder.bind(arguments)
        if type(self._tool) is QueryEngineTool:
            # `QueryEngineTool.acall` blocks the event loop to read a streamed response, and reports no progress.
            return await arun_query(self._tool.query_engine, _get_query_text(args, kwargs), ctx)
        if self._context_parameter is None:
            with share_tool_context(ctx):
                return await self._acall_tool(args, kwargs)
        context = ctx.host if self._context is None and isinstance(ctx.host, Context) else self._context
        if context is not None:
            return await self._acall_tool(args, {**kwargs, self._context_parameter: context})
        standalone_context = StandaloneContext(self.name, ctx)
        await standalone_context.load_state()
        result = await self._acall_tool(args, {**kwargs, self._context_parameter: standalone_context})
        return await standalone_context.save_state(result)

    async def _acall_tool(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolResult:
        tool = self._tool
        is_sync_retriever = isinstance(tool, RetrieverTool) and not has_async_retrieve(tool.retriever)
        if is_sync_retriever or not isinstance(tool, AsyncBaseTool):
            return self._import_output(await run_in_thread(partial(tool, *args, **kwargs)))
        # A subclass may keep state on the instance, so it must not be copied.
        if type(tool) is FunctionTool:
            tool = bypass_default_executor(tool)
        return self._import_output(await tool.acall(*args, **kwargs))

    def _import_output(self, output: Any) -> ToolResult:
        if not isinstance(output, ToolOutput):
            return ToolResult.of(output)
        result = import_output(output, self._tool.retriever if isinstance(self._tool, RetrieverTool) else None)
        is_empty = result.value is None or (isinstance(result.value, str | list) and not result.value)
        # Without content, the model would be sent the serialized value, which is meant for the application.
        return result if result.content or result.images or is_empty else replace(result, content="(no output)")


def _is_retrieval_tool(tool: BaseTool) -> bool:
    if isinstance(tool, ExportedTool):
        return tool.original.is_retrieval
    return isinstance(tool, QueryEngineTool | RetrieverTool)


def _get_result_limit(tool: BaseTool) -> int | None:
    return tool.original.max_result_characters if isinstance(tool, ExportedTool) else Tool.max_result_characters


def _get_query_text(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return str(args[0] if args else kwargs.get("input", kwargs))
