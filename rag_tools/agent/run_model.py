"""The model as one run and its tools call it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from rag_tools._internal.concurrency import find_running_loop, is_loop_blocked, iterate_sync
from rag_tools.models.protocol import ModelRequest, ModelResponse, Usage
from rag_tools.models.tool_calling_model import ToolCallingModel
from rag_tools.tools.context import Messages


class RunModel(ToolCallingModel):
    """Forwards requests to a model, and records the usage of each.

    Args:
        model: The model.
        send_request: Its method that sends a request.
        usages: The list to which each response's usage is appended.
        loop: The event loop of the run, if it has one.
    """

    def __init__(
        self,
        model: ToolCallingModel,
        send_request: Callable[[ModelRequest], AsyncGenerator[str | ModelResponse]],
        usages: list[Usage],
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.name, self.provider = model.name, model.provider
        self._send_request, self._usages, self._loop = send_request, usages, loop

    async def astream_response(self, request: ModelRequest) -> AsyncGenerator[str | ModelResponse]:
        """Send one request."""
        async with aclosing(self._send_request(request)) as items:
            async for item in items:
                if isinstance(item, ModelResponse):
                    self._usages.append(item.usage)
                yield item

    def stream_text(self, messages: Messages, **options: Any) -> Iterator[str]:
        """Stream text for a sync tool on the run's event loop, to which a user's async client is bound."""
        loop = self._loop
        if loop is not None and (find_running_loop() is loop or is_loop_blocked(loop)):
            loop = None  # Waiting for the loop would deadlock.
        return iterate_sync(self.astream_text(messages, **options), loop=loop)
