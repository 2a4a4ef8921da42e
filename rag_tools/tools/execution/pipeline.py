"""The steps of every call: parse the arguments, validate them, get approval, run, and build the result."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from types import GeneratorType
from typing import Any, Protocol

from rag_tools._internal.concurrency import (
    Emit,
    bind_to_loop,
    iterate_sync,
    run_in_thread,
    run_sync,
    stream_from_tasks,
)
from rag_tools._internal.tracing import is_tracing_enabled
from rag_tools.tools.call import ToolCall
from rag_tools.tools.citations.registry import CitationRegistry
from rag_tools.tools.context import ToolContext
from rag_tools.tools.execution.approval import (
    ApprovalPredicate,
    acheck_approval,
    check_approval,
    collect_argument_values,
)
from rag_tools.tools.execution.failures import build_timeout_error, flatten_exception, is_interrupt, report_failure
from rag_tools.tools.execution.generators import (
    GeneratorResultCollector,
    await_result,
    consume_generator,
    needs_event_loop,
)
from rag_tools.tools.execution.spans import record_result, start_tool_span, trace_stream
from rag_tools.tools.result import ToolResult, truncate_content
from rag_tools.tools.schema.property_aliases import find_property_aliases, restore_property_names
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.signature import Signature
from rag_tools.tools.validation.arguments import ArgumentValidator, parse_arguments
from rag_tools.tools.validation.bound_arguments import BoundArguments
from rag_tools.tools.validation.response import ResponseValidator

_TOOL_EXCEPTIONS = (Exception, SystemExit, asyncio.CancelledError)


class ExecutableTool(Protocol):
    """The attributes of a `Tool` that are read on every call."""

    name: str
    return_direct: bool
    timeout: float | None
    max_result_characters: int | None
    requires_approval: bool | ApprovalPredicate


@dataclass(frozen=True)
class EntryPoint:
    """A callable attribute of a tool.

    Attributes:
        attribute_name: The name of the attribute.
        signature: The signature of the callable.
        takes_keywords: Whether it takes each argument as a keyword, instead of all of them as one object.
    """

    attribute_name: str
    signature: Signature
    takes_keywords: bool = False

    def invoke(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Any:
        """Call the attribute with validated arguments."""
        if not self.takes_keywords:
            arguments = {parameter.name: arguments for parameter in self.signature.parameters[:1]}
        return self.signature.invoke(getattr(tool, self.attribute_name), arguments, context)


@dataclass(frozen=True)
class Pipeline:
    """Executes calls. It holds neither the tool nor per-call state, so copies and concurrent calls share it."""

    arguments: ArgumentValidator
    response: ResponseValidator
    sync_entry_point: EntryPoint
    async_entry_point: EntryPoint
    bound_arguments: BoundArguments | None = None

    @property
    def schema(self) -> Schema:
        """The schema of the arguments that the model fills."""
        return (self.bound_arguments or self.arguments).schema

    @cached_property
    def _names_by_alias(self) -> dict[str, str]:
        return find_property_aliases(self.arguments.schema)

    def call(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> ToolResult:
        """Execute a call from sync code."""
        if not is_tracing_enabled():
            return self._execute(tool, arguments, context)
        span = start_tool_span(tool.name, context.call_id, arguments)
        try:
            with span.activate():
                return record_result(span, self._execute(tool, arguments, context))
        finally:
            span.end()  # Only a cancellation or an interrupt is raised, and neither is a failure.

    async def acall(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> ToolResult:
        """Execute a call from async code."""
        if not is_tracing_enabled():
            return await self._aexecute(tool, arguments, context)
        span = start_tool_span(tool.name, context.call_id, arguments)
        try:
            with span.activate():
                return record_result(span, await self._aexecute(tool, arguments, context))
        finally:
            span.end()

    def stream(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Generator[Any]:
        """Yield the progress items of a call and then its result, from sync code."""
        signature = self.sync_entry_point.signature
        if signature.is_sync_generator and tool.timeout is None:
            items = self._stream_inline(tool, arguments, context)
            if is_tracing_enabled():
                items = trace_stream(start_tool_span(tool.name, context.call_id, arguments), items)
            yield from items
        elif signature.is_generator or signature.takes_context:
            yield from iterate_sync(self.astream(tool, arguments, context))
        else:
            progress_items: list[Any] = []
            context.on_progress = progress_items.append
            result = self.call(tool, arguments, context)
            yield from (*progress_items, result)

    def astream(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> AsyncGenerator[Any]:
        """Yield the progress items of a call and then its result, from async code."""

        async def produce_items(emit: Emit[Any]) -> None:
            context.on_progress = emit
            result = await self.acall(tool, arguments, context)
            context.on_progress = None  # The result must be the last item, even if a thread is still running.
            emit(result)

        return stream_from_tasks(produce_items)

    def _execute(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> ToolResult:
        try:
            validated = self._admit_call(tool, arguments, context)
            if tool.timeout is not None:
                output = run_sync(_run_with_timeout(self.sync_entry_point, tool, validated, context))
            else:
                output = consume_generator(self.sync_entry_point.invoke(tool, validated, context), context)
                if needs_event_loop(output):
                    output = run_sync(await_result(output, context))
            return _finalize_result(self.response.build_result(output), tool, context)
        except _TOOL_EXCEPTIONS as error:
            return _build_error_result(error, tool, context)

    async def _aexecute(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> ToolResult:
        if context.on_progress is not None:
            context.on_progress = bind_to_loop(context.on_progress)
        try:
            validated = await self._aadmit_call(tool, arguments, context)
            output = await _run_with_timeout(self.async_entry_point, tool, validated, context)
            return _finalize_result(self.response.build_result(output), tool, context)
        except _TOOL_EXCEPTIONS as error:
            # Any other CancelledError comes from something that the tool awaited, and is a failure of the tool.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            return _build_error_result(error, tool, context)

    def _stream_inline(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Generator[Any]:
        """Run a sync generator on the consumer's thread."""
        pending_items: deque[Any] = deque()
        context.on_progress = pending_items.append
        try:
            output = self.sync_entry_point.invoke(tool, self._admit_call(tool, arguments, context), context)
            if type(output) is GeneratorType:
                collector = GeneratorResultCollector()
                with closing(collector.iter_progress(output)) as items:
                    for item in items:
                        pending_items.append(item)
                        while pending_items:
                            yield pending_items.popleft()
                output = collector.result
            result = _finalize_result(self.response.build_result(output), tool, context)
        except _TOOL_EXCEPTIONS as error:
            result = _build_error_result(error, tool, context)
        yield from (*pending_items, result)

    def _admit_call(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Any:
        """Return the validated arguments of a call that may run."""
        parsed, validated = self._validate_arguments(arguments, context)
        if tool.requires_approval:
            values = collect_argument_values(validated, self.arguments)
            check_approval(tool.requires_approval, ToolCall(context.call_id, tool.name, parsed), values, context)
        return validated

    async def _aadmit_call(self, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Any:
        parsed, validated = self._validate_arguments(arguments, context)
        if tool.requires_approval:
            values = collect_argument_values(validated, self.arguments)
            await acheck_approval(tool.requires_approval, ToolCall(context.call_id, tool.name, parsed), values, context)
        return validated

    def _validate_arguments(self, arguments: Any, context: ToolContext) -> tuple[dict[str, Any], Any]:
        """Return the model's arguments as a dict, and all arguments in the form that the tool takes."""
        parsed = parse_arguments(arguments)
        if self._names_by_alias:
            parsed = restore_property_names(parsed, self._names_by_alias)
        if (bound := self.bound_arguments) is None:
            return parsed, self.arguments.validate(parsed)
        # An approver must not be shown a value that the bound one replaces.
        parsed = {name: value for name, value in parsed.items() if name not in bound.values}
        return parsed, bound.validate(parsed, context)


async def _run_with_timeout(entry_point: EntryPoint, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Any:
    if tool.timeout is None:
        return await _run_entry_point(entry_point, tool, arguments, context)
    try:
        async with asyncio.timeout(tool.timeout) as deadline:
            return await _run_entry_point(entry_point, tool, arguments, context)
    except TimeoutError:
        if not deadline.expired():  # The tool raised it.
            raise
        raise build_timeout_error(tool.name, tool.timeout, is_threaded=not entry_point.signature.is_async) from None


async def _run_entry_point(entry_point: EntryPoint, tool: ExecutableTool, arguments: Any, context: ToolContext) -> Any:
    try:
        if entry_point.signature.is_async:
            return await await_result(entry_point.invoke(tool, arguments, context), context)
        output = await run_in_thread(
            lambda: consume_generator(entry_point.invoke(tool, arguments, context), context),
            may_abandon=tool.timeout is not None,
        )
        return await await_result(output, context) if needs_event_loop(output) else output
    except asyncio.CancelledError:  # A timeout also arrives here as a cancellation.
        context.cancelled = True
        raise


def _build_error_result(error: BaseException, tool: ExecutableTool, context: ToolContext) -> ToolResult:
    for leaf in flatten_exception(error):
        if is_interrupt(leaf):
            raise leaf
    return _finalize_result(ToolResult(report_failure(tool.name, error), is_error=True, exception=error), tool, context)


def _finalize_result(result: ToolResult, tool: ExecutableTool, context: ToolContext) -> ToolResult:
    """Number the sources, apply the length limit, append the observations, and attach the call's id and name."""
    if result.sources:
        result = (context.citations or CitationRegistry()).number_result(result)
    max_characters = tool.max_result_characters
    if not context.observations:
        content = truncate_content(result.content, max_characters)
    else:
        observations = "\n".join(filter(None, context.observations))
        if max_characters is not None:
            # Each part may use what the other leaves, and at least half of the limit.
            remaining_characters = max(max_characters - len(result.content) - 1, max_characters // 2)
            observations = truncate_content(observations, remaining_characters)
            max_characters -= len(observations) + 1
        content = "\n".join(filter(None, [truncate_content(result.content, max_characters), observations]))
    # After an error the model must get another turn, even from a tool that normally ends the run.
    return_direct = (tool.return_direct or result.return_direct) and not result.is_error
    changes: dict[str, Any] = {
        "content": content,
        "call_id": context.call_id,
        "name": tool.name,
        "return_direct": return_direct,
    }
    return type(result)(**vars(result) | changes)  # `dataclasses.replace` would add a fifth to a small call.
