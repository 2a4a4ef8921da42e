import asyncio
import contextvars
import functools
import signal
import subprocess
import sys
import threading
from collections.abc import Generator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.errors import GraphInterrupt
from langgraph.types import Command
from pydantic import BaseModel

from rag_tools import Image, ModelError, Toolbox, ToolContext, ToolError, ToolResult, tool

TIMEOUT_SECONDS = 20


class Report(BaseModel):
    degrees: int


async def call_all_entry_points(tested_tool, arguments=None):
    """Return the progress items and the result from call, acall, stream and astream."""
    progress, async_progress = [], []
    result = tested_tool.call(arguments, on_progress=progress.append)
    async_result = await tested_tool.acall(arguments, on_progress=async_progress.append)
    *streamed, stream_result = tested_tool.stream(arguments)
    *astreamed, astream_result = [item async for item in tested_tool.astream(arguments)]
    return [(progress, result), (async_progress, async_result), (streamed, stream_result), (astreamed, astream_result)]


def yield_then_return(ctx: ToolContext) -> Generator[str, None, Report]:
    ctx.progress("a")
    yield "b"
    return {"degrees": 4}


def yield_text():
    yield "a"
    yield "b"


async def yield_result():
    yield "a"
    yield "b"
    yield ToolResult(value=Report(degrees=4))


async def report_progress(ctx: ToolContext):
    ctx.progress("a")
    ctx.progress("b")
    ctx.observe("seen")
    return "done"


def report_progress_from_thread(ctx: ToolContext):
    ctx.progress("a")
    ctx.progress("b")
    return "done"


@pytest.mark.parametrize("timeout", [None, TIMEOUT_SECONDS])
@pytest.mark.parametrize(
    ("function", "content"),
    [
        (yield_then_return, '{"degrees":4}'),
        (yield_text, "ab"),
        (yield_result, '{"degrees":4}'),
        (report_progress, "done\nseen"),
        (report_progress_from_thread, "done"),
    ],
)
async def test_all_entry_points_give_the_same_progress_and_result(function, content, timeout):
    for progress, result in await call_all_entry_points(tool(function, timeout=timeout)):
        assert (progress, result.content) == (["a", "b"], content)


def test_progress_arrives_while_the_tool_is_still_running():
    received = threading.Event()

    @tool
    def wait_for_consumer(ctx: ToolContext):
        ctx.progress("started")
        return received.wait(TIMEOUT_SECONDS)

    stream = wait_for_consumer.stream()
    assert next(stream) == "started"
    received.set()
    assert next(stream).value is True


@pytest.mark.parametrize(
    "error", [RuntimeError("key sk-123"), StopIteration("sk-123"), TimeoutError("sk-123"), SystemExit("sk-123")]
)
@pytest.mark.parametrize("timeout", [None, TIMEOUT_SECONDS])
async def test_an_exception_is_logged_and_kept_but_hidden_from_the_model(error, timeout, caplog):
    @tool(timeout=timeout, return_direct=True)
    def raise_error():
        raise error

    for _, result in await call_all_entry_points(raise_error):
        assert (result.content, result.return_direct) == ('Error: "raise_error" failed with an internal error.', False)
        assert repr(result.exception.__cause__ or result.exception) == repr(error)
    assert "sk-123" in caplog.text


async def test_a_tool_error_reaches_the_model():
    @tool
    def raise_tool_error():
        yield "trying"
        raise ToolError("No such city.")

    for progress, result in await call_all_entry_points(raise_tool_error):
        assert (progress, result.is_error, result.content) == (["trying"], True, "Error: No such city.")


@pytest.mark.parametrize(
    ("value", "content"),
    [("plain", "plain"), (None, "null"), ({"é": np.arange(2)}, '{"é":[0,1]}'), ([float("nan")], '["NaN"]')],
)
def test_results_are_json_and_strings_stay_plain(value, content):
    assert tool(lambda: value, name="give").call().content == content


def test_unserializable_result_is_an_error():
    assert tool(lambda: threading.Lock(), name="give").call().is_error


def test_unsupported_return_type_skips_validation():
    @tool
    def jump() -> Command:
        return Command(goto="next")

    assert jump.call().value == Command(goto="next")


def test_images_are_separate_from_text():
    result = tool(lambda: ["A chart", Image.from_bytes(b"png")], name="draw").call()
    assert (result.content, result.images[0].uri) == ("A chart", "data:image/png;base64,cG5n")


async def test_a_timeout_cancels_an_async_tool():
    cleaned = []

    @tool(timeout=0.01)
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(True)

    for _, result in await call_all_entry_points(hang):
        assert result.content == 'Error: "hang" timed out after 0.01 seconds.'
    assert len(cleaned) == 4


def test_timed_out_thread_is_reported_and_does_not_block_exit():
    script = (
        "import threading; from rag_tools import tool\n"
        "print(tool(lambda: threading.Event().wait(), name='hang', timeout=0.01).call().content)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "may still finish" in process.stdout


async def test_cancellation_passes_through_and_stops_a_generator_at_its_next_yield():
    started, stopped = asyncio.Event(), threading.Event()

    @tool
    def yield_forever():
        try:
            while not stopped.wait(0.001):
                yield "."
        finally:
            stopped.set()

    task = asyncio.create_task(yield_forever.acall(on_progress=lambda item: started.set()))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(stopped.wait, TIMEOUT_SECONDS)


def test_closing_a_stream_cancels_the_tool():
    cleaned = []

    @tool
    async def yield_forever():
        try:
            yield "."
            await asyncio.Event().wait()
        finally:
            cleaned.append(True)

    stream = yield_forever.stream()
    next(stream)
    stream.close()
    assert cleaned == [True]


@pytest.mark.parametrize("error", [GraphInterrupt(), KeyboardInterrupt()])
def test_interrupts_propagate_and_the_background_loop_survives(error):
    @tool
    async def pause(stop: bool):
        if stop:
            raise error
        return "ran"

    with pytest.raises(type(error)):
        pause.call({"stop": True})
    assert pause.call({"stop": False}).value == "ran"


def test_a_signal_handler_can_still_end_the_program_during_a_call():
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    try:
        with pytest.raises(SystemExit):
            tool(lambda: signal.raise_signal(signal.SIGTERM), name="busy").call()
    finally:
        signal.signal(signal.SIGTERM, previous)


async def test_sync_tools_run_inline_or_in_a_thread_with_the_callers_variables():
    user = contextvars.ContextVar("user")
    user.set("caller")
    inspect_thread = tool(lambda: [threading.get_ident(), user.get()], name="where")
    assert inspect_thread.call().value == [threading.get_ident(), "caller"]
    thread, value = (await inspect_thread.acall()).value
    assert (thread == threading.get_ident(), value) == (False, "caller")


async def test_async_tools_called_synchronously_share_one_loop():
    @tool
    async def get_loop_id():
        return id(asyncio.get_running_loop())

    assert get_loop_id.call().value == get_loop_id.call().value != id(asyncio.get_running_loop())


def test_reentry_does_not_deadlock():
    @tool
    async def countdown(n: int) -> int:
        if n == 0:
            return 0
        calls = [{"name": "relay", "arguments": {"n": n - 1}}] * 2
        return 1 + Toolbox([relay]).run(calls)[0].value + countdown.call({"n": 0}).value

    @tool
    def relay(n: int) -> int:
        return countdown.call({"n": n}).value

    assert tool(countdown.function, timeout=TIMEOUT_SECONDS).call({"n": 3}).value == 3


async def test_stream_chunks_uses_the_model_or_explains_how_to_pass_one():
    class EchoModel:
        def stream_text(self, messages, **options):
            yield from (message["content"] for message in messages)

    @tool
    def ask(ctx: ToolContext):
        yield from ctx.stream_chunks("b", instructions="a")

    assert ask.call(model=EchoModel()).content == "ab"
    error = ask.call().exception
    assert isinstance(error, ModelError)
    assert "model=" in str(error)


async def test_sync_decorator_around_a_coroutine_runs_in_a_thread():
    async def answer():
        return "done"

    blocking = tool(functools.wraps(answer)(lambda: asyncio.run(answer())))
    assert (await blocking.acall()).content == "done"


async def test_an_async_generator_under_a_sync_decorator_still_streams():
    async def count():
        yield "one"

    *progress, result = tool(functools.wraps(count)(lambda: count())).stream()
    assert (progress, result.content) == (["one"], "one")


def test_a_task_group_hides_neither_a_tool_error_nor_an_interrupt():
    @tool
    async def fan_out(ctx: ToolContext):
        async def fail(error):
            raise error

        async with asyncio.TaskGroup() as group:
            for error in ctx.deps:
                group.create_task(fail(error))

    assert fan_out.call(deps=[ToolError("No such city.")]).content == "Error: No such city."
    assert "secret" not in fan_out.call(deps=[ToolError("No such city."), KeyError("secret")]).content
    with pytest.raises(GraphInterrupt):
        fan_out.call(deps=[GraphInterrupt()])


@pytest.mark.parametrize("timeout", [None, TIMEOUT_SECONDS])
async def test_cancelled_future_inside_a_tool_gives_an_error_result(timeout):
    @tool(timeout=timeout)
    async def fetch():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    for _, result in await call_all_entry_points(fetch):
        assert (result.is_error, result.content) == (True, 'Error: "fetch" was cancelled before it gave a result.')


@pytest.mark.parametrize("value", ["x" * 2_000_000, {"rows": ["x" * 1000] * 2000}], ids=["text", "json"])
async def test_long_content_is_truncated_and_the_value_is_not(value):
    for _, result in await call_all_entry_points(tool(lambda: value, name="dump")):
        assert len(result.content) == 250_000
        assert "[Truncated: the result has 2,0" in result.content[-200:]
        assert result.value == value


def test_length_limit_is_per_tool_and_covers_errors():
    def dump(size: int):
        return "x" * size

    def fail():
        raise ToolError("x" * 5000)

    assert tool(dump, max_result_characters=1000).call({"size": 1000}).content == "x" * 1000
    assert "limit is 1,000" in tool(dump, max_result_characters=1000).call({"size": 1001}).content
    assert tool(dump, max_result_characters=None).call({"size": 300_000}).content == "x" * 300_000
    assert len(tool(fail, max_result_characters=1000).call().content) == 1000


@given(st.integers(0, 1000), st.integers(1, 1000), st.integers(250, 1000))
def test_content_and_observations_share_the_length_limit(content_size, observation_size, limit):
    @tool(max_result_characters=limit)
    def dump(ctx: ToolContext):
        ctx.observe("#" * observation_size)
        return "@" * content_size

    content = dump.call().content
    assert len(content) <= limit
    assert ("#" in content, "@" in content) == (True, content_size > 0)
    assert ("Truncated" in content) == (content_size + bool(content_size) + observation_size > limit)
