"""The bridge between sync and async code: background event loops, and awaitable calls in threads."""

import asyncio
import concurrent.futures
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from rag_tools._internal.fork_safety import ProcessLocal
from rag_tools._internal.thread_pool import start_in_thread

# A signal that arrives just as a wait begins, or any signal on Windows, is handled only when the wait ends.
_SIGNAL_CHECK_INTERVAL_SECONDS = 0.2

type Emit[T] = Callable[[T], None]

# The event loops that wait in `run_sync` for the current code, each with the lock that is held until the wait ends.
_waiting_loops: ContextVar[tuple[tuple[asyncio.AbstractEventLoop, threading.Lock], ...]] = ContextVar(
    "waiting_loops", default=()
)


class _BackgroundLoops:
    """Long-lived event loops. Code that blocks one of them in `run_sync` continues on the next one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loops: list[asyncio.AbstractEventLoop] = []

    def get_loop(self, blocked_loops: Iterable[asyncio.AbstractEventLoop]) -> asyncio.AbstractEventLoop:
        with self._lock:
            # A loop only ever waits for a later one, so that two loops cannot wait for each other.
            index = max((self._loops.index(loop) + 1 for loop in blocked_loops if loop in self._loops), default=0)
            if index == len(self._loops):
                loop = asyncio.new_event_loop()
                threading.Thread(target=self._run_loop, args=(loop,), name="rag-tools-loop", daemon=True).start()
                self._loops.append(loop)
            return self._loops[index]

    @staticmethod
    def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
        while True:
            # asyncio stops a loop on these exceptions. The caller receives them from its task, so the loop restarts.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()


_background_loops = ProcessLocal(_BackgroundLoops)


def find_running_loop() -> asyncio.AbstractEventLoop | None:
    """Return the current thread's running event loop, or None."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_loop_blocked(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether `loop` is waiting in `run_sync` for the current code, so that waiting for it would deadlock."""
    return any(waiting_loop is loop and pending.locked() for waiting_loop, pending in _waiting_loops.get())


def run_sync[T](awaitable: Awaitable[T], *, loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Run async code from sync code, even if an event loop is running in this thread.

    Args:
        awaitable: The coroutine or other awaitable to run. A keyboard interrupt cancels it.
        loop: Another thread's event loop to run it on. The default is a long-lived background loop, so that clients
            that are bound to a loop keep working between calls.

    Returns:
        The result of `awaitable`.

    Raises:
        RuntimeError: If `loop` is closed, or is blocked by this call.
    """
    return _run_and_wait(lambda: awaitable, loop)


def _run_and_wait[T](create_awaitable: Callable[[], Awaitable[T]], loop: asyncio.AbstractEventLoop | None) -> T:
    # A plain lock, because KeyboardInterrupt can be raised inside a future's own locking, or before it is returned.
    pending = threading.Lock()
    pending.acquire()
    waiting_loops = tuple(entry for entry in _waiting_loops.get() if entry[1].locked())
    if (current_loop := find_running_loop()) is not None:
        waiting_loops += ((current_loop, pending),)
    blocked_loops = [waiting_loop for waiting_loop, _ in waiting_loops]
    if loop in blocked_loops:
        raise RuntimeError("run_sync cannot wait for an event loop that it blocks. Use await instead.")
    target_loop = loop or _background_loops.get().get_loop(blocked_loops)
    tasks: list[asyncio.Task[T]] = []

    async def run_awaitable() -> T:
        _waiting_loops.set(waiting_loops)
        return await create_awaitable()

    def start_task() -> None:
        tasks.append(target_loop.create_task(run_awaitable()))
        tasks[0].add_done_callback(lambda _: pending.release())

    try:
        target_loop.call_soon_threadsafe(start_task)
        while not pending.acquire(timeout=_SIGNAL_CHECK_INTERVAL_SECONDS):
            if target_loop.is_closed() and pending.locked():
                raise RuntimeError("Event loop is closed")
    except BaseException:
        with suppress(RuntimeError):  # The loop is closed.
            target_loop.call_soon_threadsafe(lambda: tasks and tasks[0].cancel())
        raise
    pending.release()
    return tasks[0].result()


def iterate_sync[T](items: AsyncIterator[T], *, loop: asyncio.AbstractEventLoop | None = None) -> Generator[T]:
    """Iterate over `items` from sync code, on `loop` as in `run_sync`. Closing the generator closes `items`."""
    end = object()
    step_lock = asyncio.Lock()  # A step that was cancelled must unwind before `items` can be closed.

    async def run_step(step: Callable[[], Awaitable[Any]]) -> Any:
        async with step_lock:
            return await step()

    # Each coroutine is created on the loop. One created here would never be awaited after an early KeyboardInterrupt.
    try:
        while (item := _run_and_wait(lambda: run_step(lambda: anext(items, end)), loop)) is not end:
            yield item
    finally:
        # At interpreter exit the loop's thread no longer runs, so waiting for it would hang.
        if hasattr(items, "aclose") and threading.main_thread().is_alive() and not (loop and loop.is_closed()):
            _run_and_wait(partial(run_step, items.aclose), loop)


async def run_on_loop[T](awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop) -> T:
    """Await `awaitable` on `loop`, which may belong to another thread. Cancellation is passed on."""

    async def run_awaitable() -> T:
        return await awaitable

    if loop is asyncio.get_running_loop():
        return await awaitable
    # A wrapper that is cancelled before it starts would leave a coroutine unawaited.
    coroutine = awaitable if asyncio.iscoroutine(awaitable) else run_awaitable()
    result: T = await _await_in_order(asyncio.run_coroutine_threadsafe(coroutine, loop))
    return result


async def run_in_thread[T, *Ts](function: Callable[[*Ts], T], *args: *Ts, may_abandon: bool = False) -> T:
    """Call a blocking function in the library's thread pool, with the caller's context variables.

    Use it instead of `asyncio.to_thread`, which occupies the application's default executor.

    Args:
        function: The function to call.
        *args: Its arguments.
        may_abandon: Whether the interpreter may exit at once while the function is running. Otherwise exit waits
            for up to `EXIT_TIMEOUT_SECONDS`.

    Returns:
        The result of `function`.
    """
    context = copy_context()

    def call_in_context() -> T:
        try:
            return context.run(function, *args)
        except StopIteration as error:  # An asyncio future cannot hold StopIteration.
            raise RuntimeError("the function raised StopIteration") from error

    return await _await_in_order(start_in_thread(call_in_context, wait_at_exit=not may_abandon))


async def _await_in_order[T](future: concurrent.futures.Future[T]) -> T:
    """Await another thread's future, after the callbacks that the thread has already scheduled on this loop."""
    wrapped_future = asyncio.wrap_future(future)
    if wrapped_future.done():  # Awaiting it would not yield to the loop, so the result would overtake them.
        await asyncio.sleep(0)
    return await wrapped_future


def bind_to_loop[T](callback: Callable[[T], object]) -> Emit[T]:
    """Return a function that any thread can call, and that calls `callback` on the currently running event loop."""
    loop, loop_thread_id = asyncio.get_running_loop(), threading.get_ident()

    def call_on_loop(item: T) -> None:
        if threading.get_ident() == loop_thread_id:
            callback(item)
        else:
            with suppress(RuntimeError):  # The loop closed while an abandoned thread kept running.
                loop.call_soon_threadsafe(callback, item)

    return call_on_loop


async def stream_from_tasks[T](*producers: Callable[[Emit[T]], Awaitable[object]]) -> AsyncGenerator[T]:
    """Run each producer as a task, and yield the items that the producers emit until all have finished.

    A producer's exception is raised after the items emitted before it. An exception, or closing the generator,
    cancels the unfinished tasks and waits for them.

    Args:
        *producers: Async functions that take an `emit` function, which any thread can call.
    """
    queue: asyncio.Queue[tuple[T] | asyncio.Future[object]] = asyncio.Queue()
    emit: Emit[T] = bind_to_loop(lambda item: queue.put_nowait((item,)))
    tasks = [asyncio.ensure_future(producer(emit)) for producer in producers]
    for task in tasks:
        task.add_done_callback(queue.put_nowait)
    try:
        for _ in tasks:
            while isinstance(entry := await queue.get(), tuple):
                yield entry[0]
            entry.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def iterate_in_thread[T](items: Iterable[T]) -> AsyncGenerator[T]:
    """Iterate over a blocking iterable from async code. One thread reads ahead without limit.

    A blocking read cannot be interrupted: if the consumer stops early, the thread stops at its next item, and closes
    the iterator if that is a generator.
    """
    stopped = threading.Event()

    def read_items(emit: Emit[T]) -> None:
        iterator = iter(items)
        try:
            for item in iterator:
                if stopped.is_set():
                    return
                emit(item)
        finally:
            if isinstance(iterator, Generator):
                iterator.close()

    async def produce_items(emit: Emit[T]) -> None:
        try:
            await run_in_thread(read_items, emit, may_abandon=True)
        finally:
            stopped.set()

    return stream_from_tasks(produce_items)
