"""Run the generator or coroutine that a tool's function returns, until it has a result."""

import inspect
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from rag_tools._internal.concurrency import run_in_thread
from rag_tools.tools.context import ToolContext
from rag_tools.tools.result import ToolResult


class GeneratorResultCollector:
    """Separates the items that a generator yields into progress and its result."""

    def __init__(self) -> None:
        self._progress_items: list[Any] = []
        self._explicit_result: Any = None

    @property
    def result(self) -> Any:
        """The return value or the yielded `ToolResult`, or else the joined text, or else the list of items."""
        if self._explicit_result is not None:
            return self._explicit_result
        texts = [item for item in self._progress_items if isinstance(item, str)]
        return "".join(texts) if texts or not self._progress_items else self._progress_items

    def iter_progress(self, generator: Generator[Any, None, Any]) -> Generator[Any]:
        """Run `generator` and yield its progress items."""
        with closing(generator):
            while True:
                try:
                    item = next(generator)
                except StopIteration as stop:
                    if stop.value is not None:
                        self._explicit_result = stop.value
                    return
                if self.add_item(item):
                    yield item

    def add_item(self, item: Any) -> bool:
        """Record a yielded item, and return whether it is progress."""
        if isinstance(item, ToolResult):
            self._explicit_result = item
            return False
        self._progress_items.append(item)
        return True


def needs_event_loop(output: Any) -> bool:
    """Return whether `output` is an awaitable or an async generator."""
    return hasattr(type(output), "__await__") or type(output) is AsyncGeneratorType


def consume_generator(output: Any, context: ToolContext) -> Any:
    """Run a sync generator to its result, or to its next yield after a cancellation. Other values pass through."""
    if type(output) is not GeneratorType:
        return output
    collector = GeneratorResultCollector()
    with closing(collector.iter_progress(output)) as items:
        for item in items:
            context.progress(item)
            if context.cancelled:
                break
    return collector.result


async def await_result(output: Any, context: ToolContext) -> Any:
    """Run an awaitable or a generator of either kind to its result. Other values pass through."""
    while inspect.isawaitable(output):
        output = await output
    if type(output) is GeneratorType:
        return await run_in_thread(consume_generator, output, context)
    if not isinstance(output, AsyncGenerator):
        return output
    collector = GeneratorResultCollector()
    async with aclosing(output):
        async for item in output:
            if collector.add_item(item):
                context.progress(item)
    return collector.result
