"""A set of tools that executes a model's calls."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any, Self

from rag_tools._internal.argument_checks import check_integer, check_unique_tool_names
from rag_tools._internal.concurrency import run_sync
from rag_tools.errors import ToolDefinitionError, UsageError
from rag_tools.tools.builder import ToolBuilder
from rag_tools.tools.call import ApprovalCallback, ToolCall, build_unknown_tool_result
from rag_tools.tools.citations.registry import CitationRegistry
from rag_tools.tools.context import ChatModel
from rag_tools.tools.execution.approval import serialize_approvals
from rag_tools.tools.formats import Format, check_format, legal_name
from rag_tools.tools.function_tool import FunctionTool
from rag_tools.tools.result import ToolResult
from rag_tools.tools.schema.requests import adapt_definitions
from rag_tools.tools.tool import Tool

ProgressCallback = Callable[[ToolCall, Any], object]

_CONVERTERS_BY_PACKAGE = {"langchain_core": "from_langchain", "llama_index": "from_llamaindex"}


def as_tool(source: Any) -> Tool:
    """Convert a value to a Tool.

    Args:
        source: A Tool, a function, or a provider's definition.

    Returns:
        The Tool itself, the function as from `@tool`, or a tool that has the definition and no function.

    Raises:
        ToolDefinitionError: If `source` cannot be converted.
    """
    if isinstance(source, FunctionTool) and source.needs_instance:
        raise ToolDefinitionError(
            f'Tool "{source.name}" is a method. Take it from an instance, not from the class.', tool_name=source.name
        )
    if isinstance(source, Tool):
        return source
    if isinstance(source, Mapping):
        return Tool.from_schema(source)
    if isinstance(source, ToolBuilder):
        raise ToolDefinitionError(
            f'Tool "{source.name}" is unfinished. End it with .set_callable(function).', tool_name=source.name
        )
    if inspect.isclass(source) and issubclass(source, Tool):
        raise ToolDefinitionError(
            f"{source.__name__} is a class. Pass an instance: {source.__name__}().", tool_name=source.name or None
        )
    for cls in type(source).__mro__:
        if converter := _CONVERTERS_BY_PACKAGE.get(cls.__module__.partition(".")[0]):
            raise ToolDefinitionError(f"{source!r:.80} belongs to another framework. Convert it with {converter}().")
    if not callable(source):
        raise ToolDefinitionError(f"{source!r:.80} is not a Tool, a function or a tool definition.")
    return FunctionTool(source, name=None, description=None, options={})


class Toolbox:
    """Tools with unique names. As a context manager, it closes them on exit.

    Args:
        tools: Tools, functions or providers' definitions.
        concurrency: The maximum number of concurrent calls in one `run`. With 1, calls run in the model's order.

    Raises:
        ToolDefinitionError: If an item is not a tool, or two tools have the same name or alias.
        UsageError: If `tools` is not a collection, or `concurrency` is not a positive integer.
    """

    def __init__(self, tools: Iterable[Any] = (), *, concurrency: int = 16) -> None:
        self.concurrency = check_integer(concurrency, "concurrency")
        if isinstance(tools, Mapping | str) or not isinstance(tools, Iterable):
            raise UsageError(f"Pass a list of tools, not {tools!r:.80}.")
        self._tools = [as_tool(source) for source in tools]
        named_tools = [
            (name, tool)
            for tool in self._tools
            for name in dict.fromkeys((tool.name, legal_name(tool.name), legal_name(tool.name, "mcp")))
        ]
        check_unique_tool_names(name for name, _ in named_tools)
        self._tools_by_name = dict(named_tools)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools_by_name or (isinstance(name, Tool) and name in self._tools)

    def __getitem__(self, name: str) -> Tool:
        return self._tools_by_name[name]

    def get(self, name: str) -> Tool | None:
        """Look up a tool.

        Args:
            name: Its name or alias.

        Returns:
            The tool, or None.
        """
        return self._tools_by_name.get(name)

    @property
    def names(self) -> list[str]:
        """The names of the tools, in order."""
        return [tool.name for tool in self._tools]

    def definitions(self, format: Format = "openai", strict: bool = False) -> list[dict[str, Any]]:
        """Build the `tools` of a request.

        Args:
            format: The provider's format.
            strict: Whether to use the provider's strict mode. A tool that it cannot express, or that exceeds
                Anthropic's limits for one request, stays non-strict.

        Returns:
            One definition for each tool.

        Raises:
            UsageError: If `format` is unknown.
        """
        check_format(format)
        return adapt_definitions(tool.definition(format, strict) for tool in self._tools)

    def run(
        self,
        calls: Iterable[Any] | None,
        deps: Any = None,
        *,
        host: Any = None,
        model: ChatModel | None = None,
        on_progress: ProgressCallback | None = None,
        on_approval: ApprovalCallback | None = None,
        citations: CitationRegistry | None = None,
    ) -> list[ToolResult]:
        """Execute a model's calls concurrently.

        Args:
            calls: The calls, as SDK objects, dicts or `ToolCall`s.
            deps: The application's objects, for `ToolContext.deps`.
            host: The framework's runtime or context, for `ToolContext.host`.
            model: The model for `ToolContext.stream_chunks`.
            on_progress: Called with the `ToolCall` and each of its progress items.
            on_approval: Called with each `ToolCall` that requires approval. It may be async, and returns True to
                approve. A sync callback gets one call at a time. Without it, such a call gives an error result.
            citations: The registry of citation numbers, for a turn of several runs. By default the run is one turn.

        Returns:
            The results, in the order of the calls. A call to an unknown tool gives an error result.

        Raises:
            UsageError: If `calls` is a single call or message.
        """
        tool_calls = ToolCall.parse_all(calls)
        keywords: dict[str, Any] = {"host": host, "model": model, "on_approval": on_approval}
        if len(tool_calls) > 1 and self.concurrency > 1:
            return run_sync(self.arun(tool_calls, deps, on_progress=on_progress, citations=citations, **keywords))
        results = [
            self[call.name].call(call.arguments, deps, **keywords, **_build_keywords(call, on_progress))
            if call.name in self
            else build_unknown_tool_result(call, self.names)
            for call in tool_calls
        ]
        return _number_sources(results, citations)

    async def arun(
        self,
        calls: Iterable[Any] | None,
        deps: Any = None,
        *,
        host: Any = None,
        model: ChatModel | None = None,
        on_progress: ProgressCallback | None = None,
        on_approval: ApprovalCallback | None = None,
        citations: CitationRegistry | None = None,
    ) -> list[ToolResult]:
        """Execute a model's calls from async code. A cancellation or an interrupt cancels the unfinished calls.

        Args:
            calls: The calls, as SDK objects, dicts or `ToolCall`s.
            deps: The application's objects, for `ToolContext.deps`.
            host: The framework's runtime or context, for `ToolContext.host`.
            model: The model for `ToolContext.stream_chunks`.
            on_progress: Called with the `ToolCall` and each of its progress items.
            on_approval: Called with each `ToolCall` that requires approval. It may be async, and returns True to
                approve. A sync callback gets one call at a time. Without it, such a call gives an error result.
            citations: The registry of citation numbers, for a turn of several runs. By default the run is one turn.

        Returns:
            The results, in the order of the calls. A call to an unknown tool gives an error result.

        Raises:
            UsageError: If `calls` is a single call or message.
        """
        semaphore = asyncio.Semaphore(self.concurrency)
        keywords: dict[str, Any] = {"host": host, "model": model, "on_approval": serialize_approvals(on_approval)}

        async def execute_call(call: ToolCall) -> ToolResult:
            if call.name not in self:
                return build_unknown_tool_result(call, self.names)
            async with semaphore:
                return await self[call.name].acall(
                    call.arguments, deps, **keywords, **_build_keywords(call, on_progress)
                )

        tool_calls = ToolCall.parse_all(calls)
        if len(tool_calls) < 2 or self.concurrency == 1:
            return _number_sources([await execute_call(call) for call in tool_calls], citations)
        tasks = [asyncio.ensure_future(execute_call(call)) for call in tool_calls]
        try:
            return _number_sources(await asyncio.gather(*tasks), citations)
        except BaseException:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            raise

    def close(self) -> None:
        """Close every tool, even if closing one of them raises."""
        with ExitStack() as stack:
            for tool in self._tools:
                stack.callback(_close_tool, tool)

    async def aclose(self) -> None:
        """Close every tool from async code, even if closing one of them raises."""
        async with AsyncExitStack() as stack:
            for tool in self._tools:
                stack.push_async_callback(_aclose_tool, tool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.aclose()


def _build_keywords(call: ToolCall, on_progress: ProgressCallback | None) -> dict[str, Any]:
    return {"call_id": call.id, "on_progress": on_progress and partial(on_progress, call)}


def _number_sources(results: list[ToolResult], citations: CitationRegistry | None) -> list[ToolResult]:
    """Number the sources in the order of the calls, so that the numbers do not depend on which call ended first."""
    registry = citations or CitationRegistry()
    return [registry.number_result(result) for result in results]


def _close_tool(tool: Tool) -> None:
    if inspect.isawaitable(result := tool.close()):
        run_sync(result)


async def _aclose_tool(tool: Tool) -> None:
    if inspect.isawaitable(result := tool.close()):
        await result
