import asyncio
import gc
import subprocess
import sys
import threading
from contextlib import aclosing

import pytest

from rag_tools._internal.concurrency import (
    bind_to_loop,
    is_loop_blocked,
    iterate_in_thread,
    iterate_sync,
    run_in_thread,
    run_on_loop,
    run_sync,
    stream_from_tasks,
)


async def get_loop():
    return asyncio.get_running_loop()


def test_keyboard_interrupt_just_after_scheduling_cancels_the_task(monkeypatch):
    started, cancelled = threading.Event(), threading.Event()

    async def wait_forever():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    def schedule_then_interrupt(*arguments):
        monkeypatch.undo()
        loop.call_soon_threadsafe(*arguments)
        assert started.wait(30)
        raise KeyboardInterrupt

    loop = run_sync(get_loop())
    monkeypatch.setattr(loop, "call_soon_threadsafe", schedule_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_sync(wait_forever())
    assert cancelled.wait(30)


def test_keyboard_interrupt_before_a_step_starts_leaves_no_unawaited_coroutine(monkeypatch):
    async def generate_numbers():
        yield 1

    def raise_interrupt(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(run_sync(get_loop()), "call_soon_threadsafe", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(iterate_sync(generate_numbers()))
    gc.collect()


def test_nested_run_sync_uses_another_loop_and_reports_the_blocked_one():
    async def check_blocked(loop):
        return is_loop_blocked(loop), loop is asyncio.get_running_loop()

    async def call_run_sync():
        loop = asyncio.get_running_loop()
        return run_sync(check_blocked(loop)), is_loop_blocked(loop)

    assert run_sync(call_run_sync()) == ((True, False), False)


async def test_a_thread_can_run_and_iterate_on_a_given_loop():
    loop = asyncio.get_running_loop()

    async def yield_loop():
        yield asyncio.get_running_loop()

    assert await run_in_thread(lambda: run_sync(get_loop(), loop=loop)) is loop
    assert await run_in_thread(lambda: list(iterate_sync(yield_loop(), loop=loop))) == [loop]
    assert await run_in_thread(lambda: run_sync(run_on_loop(get_loop(), loop))) is loop


async def test_run_sync_refuses_the_loop_that_it_blocks():
    with pytest.raises(RuntimeError, match="blocks"):
        run_sync(asyncio.Future(), loop=asyncio.get_running_loop())


async def test_hung_calls_block_neither_other_calls_nor_the_default_executor():
    release = threading.Event()
    hung_calls = [asyncio.ensure_future(run_in_thread(release.wait)) for _ in range(600)]
    await asyncio.sleep(0)
    try:
        async with asyncio.timeout(60):
            assert await run_in_thread(int, "1") == 1
            assert await asyncio.to_thread(int, "2") == 2
    finally:
        release.set()
        await asyncio.gather(*hung_calls)


def test_exit_waits_for_a_short_cancelled_call_but_not_for_a_hung_one():
    script = """
import asyncio, threading, time
from rag_tools._internal.concurrency import run_in_thread
async def main():
    for function in (threading.Event().wait, lambda: (time.sleep(0.5), print("finished"))):
        started = threading.Event()
        task = asyncio.ensure_future(run_in_thread(lambda: (started.set(), function())))
        await run_in_thread(started.wait)
        task.cancel()
asyncio.run(main())
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stdout) == (0, "finished\n")


async def test_producer_error_follows_its_items_and_cancels_other_producers():
    items, cancelled = [], asyncio.Event()

    async def emit_then_fail(emit):
        await run_in_thread(emit, (1, 2))
        raise ValueError("failed")

    async def wait_forever(emit):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(ValueError, match="failed"):
        async for item in stream_from_tasks(emit_then_fail, wait_forever):
            items.append(item)
    assert items == [(1, 2)]
    assert cancelled.is_set()


async def test_stopping_iteration_in_a_thread_closes_the_generator():
    resume, closed, visited = threading.Event(), threading.Event(), []

    def generate_numbers():
        try:
            for number in range(5):
                visited.append(number)
                yield number
                resume.wait(30)
        finally:
            closed.set()

    async with aclosing(iterate_in_thread(generate_numbers())) as numbers:
        assert await anext(numbers) == 0
    resume.set()
    assert await run_in_thread(closed.wait, 30)
    assert visited == [0, 1]


async def test_result_of_a_thread_that_finishes_at_once_follows_its_callbacks(monkeypatch):
    wrap_future = asyncio.wrap_future

    def wrap_finished_future(future):
        future.result()
        return wrap_future(future)

    monkeypatch.setattr(asyncio, "wrap_future", wrap_finished_future)
    events = []
    await run_in_thread(bind_to_loop(events.append), "progress")
    assert events == ["progress"]
