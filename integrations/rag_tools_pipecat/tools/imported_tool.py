"""A Pipecat function as a Tool, which also runs outside a pipeline."""

import asyncio
import inspect
import weakref
from annotationlib import Format
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames.frames import Frame, FunctionCallResultProperties, TextFrame, TTSSpeakFrame
from pipecat.services.llm_service import FunctionCallParams

from rag_tools import Tool, ToolContext, ToolDefinitionError, ToolResult, tool
from rag_tools_pipecat._private_api import get_handler_timeout
from rag_tools_pipecat.tools.documented_arguments import build_model_signature

LATE_RESULT_TIMEOUT_SECONDS = 30

_CONTEXT_PARAMETER_NAME = "rag_tools_context"


def import_direct_function(function: Callable[..., Any]) -> Tool:
    name = getattr(function, "__name__", repr(function))
    if not _is_direct_function(function):
        raise ToolDefinitionError(
            f'"{name:.80}" is not a direct function: it must be async, with a first parameter named "params".',
            tool_name=name,
        )

    @wraps(function)
    async def run(**arguments: Any) -> ToolResult:
        context = arguments.pop(_CONTEXT_PARAMETER_NAME)
        return await _run_handler(name, lambda params: function(params, **arguments), arguments, context)

    context = inspect.Parameter(_CONTEXT_PARAMETER_NAME, inspect.Parameter.KEYWORD_ONLY, annotation=ToolContext)
    parameters = [*build_model_signature(function).parameters.values(), context]
    run.__signature__ = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))  # type: ignore[attr-defined]
    return tool(run, timeout=get_handler_timeout(function))


def import_function_schema(schema: FunctionSchema) -> Tool:
    handler: Callable[..., Any] | None = schema.handler
    if handler is None:
        raise ToolDefinitionError(
            f'Tool "{schema.name}" has no handler. Pass one: FunctionSchema(handler=...).', tool_name=schema.name
        )

    async def run(context: ToolContext, /, **arguments: Any) -> ToolResult:
        return await _run_handler(schema.name, handler, arguments, context)

    return Tool.from_schema(schema.to_default_dict(), run, timeout=get_handler_timeout(handler))


def _is_direct_function(function: Callable[..., Any]) -> bool:
    if not inspect.iscoroutinefunction(function):
        return False
    return next(iter(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters), None) == "params"


class _UnavailableField:
    """Replaces a field of FunctionCallParams that exists only in a pipeline. Any use raises an error."""

    def __init__(self, tool_name: str, field_name: str) -> None:
        self._tool_name, self._field_name = tool_name, field_name

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(
            f'Tool "{self._tool_name}" uses params.{self._field_name}.{attribute}, which exists only in a Pipecat '
            "pipeline. Pass what it needs through params.app_resources, or keep it in Pipecat."
        )


class _StubLLMService(_UnavailableField):
    """Reports the text and speech frames that a function pushes as progress."""

    def __init__(self, tool_name: str, context: ToolContext) -> None:
        super().__init__(tool_name, "llm")
        self._context = context

    async def push_frame(self, frame: Frame, direction: object = None) -> None:
        if not isinstance(frame, TTSSpeakFrame | TextFrame):
            raise ToolDefinitionError(
                f'Tool "{self._tool_name}" pushes {type(frame).__name__}, which needs a pipeline.',
                tool_name=self._tool_name,
            )
        self._context.progress(frame.text)

    queue_frame = push_frame


def _create_standalone_params(name: str, context: ToolContext) -> FunctionCallParams:
    fields: dict[str, Any] = {
        field_name: _UnavailableField(name, field_name)
        for field_name in ("context", "pipeline_worker", "worker_runner", "result_callback")
    }
    fields["llm"] = _StubLLMService(name, context)
    return FunctionCallParams(function_name=name, tool_call_id=context.call_id or "", arguments={}, **fields)


async def _run_handler(
    name: str,
    handler: Callable[[FunctionCallParams], Awaitable[Any]],
    arguments: Mapping[str, Any],
    context: ToolContext,
) -> ToolResult:
    """Return the first final value that `handler` passes to `result_callback`, or else its return value."""
    results: list[ToolResult] = []
    is_finished = asyncio.Event()

    async def receive_result(result: Any, *, properties: FunctionCallResultProperties | None = None) -> None:
        if properties and not properties.is_final:
            context.progress(result)
        elif not results:
            results.append(ToolResult.of(result))
            is_finished.set()
            if properties and properties.on_context_updated:
                await properties.on_context_updated()

    host = context.host if isinstance(context.host, FunctionCallParams) else _create_standalone_params(name, context)
    params = replace(host, arguments=arguments, result_callback=receive_result, app_resources=context.deps)
    return_value = await handler(params)
    if not results and return_value is None:
        # The handler may have passed the callback to another task. When the callback is freed, no result can arrive.
        finalizer = weakref.finalize(receive_result, asyncio.get_running_loop().call_soon_threadsafe, is_finished.set)
        del params, receive_result
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(is_finished.wait(), LATE_RESULT_TIMEOUT_SECONDS)
        finally:
            finalizer.detach()
    return results[0] if results else ToolResult.of(return_value)
