"""The OpenTelemetry span of a tool call."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

from rag_tools._internal.tracing import Span, start_span
from rag_tools.tools.result import ToolResult


def start_tool_span(tool_name: str, call_id: str | None, arguments: Any) -> Span:
    """Start the span of a call with the model's `arguments`. Bound arguments are never recorded."""
    attributes = {"gen_ai.tool.name": tool_name, "gen_ai.tool.type": "function", "gen_ai.tool.call.id": call_id}
    span = start_span("execute_tool", tool_name, attributes)
    span.set_content("gen_ai.tool.call.arguments", {} if arguments is None else arguments)
    return span


def record_result(span: Span, result: ToolResult) -> ToolResult:
    """Add `result` to `span`, and return it."""
    span.set_content("gen_ai.tool.call.result", result.content)
    if result.is_error:
        span.set_error(result.exception or "tool_error")
    return result


def trace_stream(span: Span, items: Generator[Any]) -> Generator[Any]:
    """Yield the progress items and the result of a call. `span` is current only while the tool is running."""
    end = object()
    with ExitStack() as stack:
        stack.callback(span.end)
        stack.callback(items.close)
        while True:
            with span.activate():
                if (item := next(items, end)) is end:
                    return
            yield record_result(span, item) if isinstance(item, ToolResult) else item
