"""Runs the tool calls of one model response concurrently, and reports their events."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rag_tools._internal.concurrency import (
    Emit,
    run_sync,
    stream_from_tasks,
)
from rag_tools.agent.events import ToolFinished, ToolProgress, ToolStarted
from rag_tools.agent.settings import RunSettings
from rag_tools.agent.toolset import OfferedTools
from rag_tools.models.protocol import Message
from rag_tools.tools.call import ApprovalCallback, ToolCall
from rag_tools.tools.context import ChatModel
from rag_tools.tools.execution.approval import serialize_approvals
from rag_tools.tools.result import ToolResult, as_json_data

type ToolEvent = ToolStarted | ToolProgress | ToolFinished


class ToolCallBatch:
    """The calls of one response. `results_by_id` fills as they finish, even if the events are no longer read."""

    def __init__(self, tools: OfferedTools, calls: Sequence[ToolCall], settings: RunSettings, model: ChatModel) -> None:
        self.results_by_id: dict[str | None, ToolResult] = {}
        self._tools, self._calls = tools, calls
        self._settings, self._model = settings, model
        self._semaphore = asyncio.Semaphore(tools.toolbox.concurrency)

    def stream_events(self) -> AsyncGenerator[ToolEvent]:
        """Run the calls and yield their events. Closing the generator cancels the unfinished calls."""
        on_approval = serialize_approvals(self._settings.on_approval)
        return stream_from_tasks(*(partial(self._run_call, call, on_approval) for call in self._calls))

    def run_blocking(self) -> None:
        """Run the calls without reporting events. A single call runs in this thread."""
        if len(self._calls) > 1:
            run_sync(self._discard_events())
            return
        (call,), settings = self._calls, self._settings
        if not isinstance(result := self._tools.resolve_call(call), ToolResult):
            result = result.call(call.arguments, on_approval=settings.on_approval, **self._build_options(call))
        self.results_by_id[call.id] = result

    async def _discard_events(self) -> None:
        async for _ in self.stream_events():
            pass

    async def _run_call(self, call: ToolCall, on_approval: ApprovalCallback | None, emit: Emit[ToolEvent]) -> None:
        tool_or_error = self._tools.resolve_call(call)
        call = replace(call, name=tool_or_error.name)
        async with self._semaphore:
            emit(ToolStarted(call))
            if isinstance(tool_or_error, ToolResult):
                result = tool_or_error
            else:
                result = await tool_or_error.acall(
                    call.arguments,
                    on_progress=lambda item: emit(ToolProgress(call, item)),
                    on_approval=on_approval,
                    **self._build_options(call),
                )
            self.results_by_id[call.id] = result
            emit(ToolFinished(call, result))

    def _build_options(self, call: ToolCall) -> dict[str, Any]:
        return {"call_id": call.id, "deps": self._settings.deps, "host": self._settings.host, "model": self._model}


def build_tool_message(result: ToolResult, max_image_count: int) -> Message:
    """Return the message for `result`, as `ModelRequest` describes it."""
    images = [image for image in result.images if image.is_supported][:max_image_count]
    # The text has a note for each image that is not sent.
    message = replace(result, images=tuple(image for image in result.images if image not in images)).message()
    fields = {
        "images": [image.uri for image in images],
        "is_error": result.is_error,
        "search_results": as_json_data(result.search_result_blocks),
    }
    return message | {name: value for name, value in fields.items() if value}
