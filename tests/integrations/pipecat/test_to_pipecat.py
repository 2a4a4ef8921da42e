import asyncio
import json
from typing import Literal

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipecat.frames.frames import InterruptionFrame, TTSSpeakFrame
from pipecat.services.llm_service import FunctionCallParams
from pydantic import BaseModel, Field

from rag_tools import (
    Document,
    Image,
    KnowledgeBase,
    Passage,
    RAGTool,
    ToolContext,
    ToolError,
    ToolResult,
    legal_name,
    tool,
)
from rag_tools_pipecat import ToolProgressFrame, ToolResultFrame, to_pipecat
from tests.integrations.pipecat.pipeline import start_conversation, wait_until
from tests.support.chat_server import ChatServer, call


class Report(BaseModel):
    city: str
    degrees: float


@tool(name="weather.now")
def weather(city: str, ctx: ToolContext):
    """Current weather in a city."""
    yield f"Looking up {city}."
    assert isinstance(ctx.host, FunctionCallParams) and ctx.call_id == ctx.host.tool_call_id
    return Report(city=city, degrees=ctx.deps)


ASK_WEATHER = call(legal_name("weather.now"), city="Oslo")


async def collect_tool_replies(tools, *steps, **options):
    """Run a conversation, and return the tool replies that the model received."""
    with ChatServer(*steps, "Done.") as server:
        async with start_conversation(server, tools, **options) as bot:
            await wait_until(lambda: bot.spoken_text == "Done.")
    bot.requests = server.requests
    return [
        json.loads(message["content"]) for message in server.requests[-1].messages if message["role"] == "tool"
    ], bot


async def test_a_tool_runs_with_the_pipelines_resources_and_reports_progress():
    tool_replies, bot = await collect_tool_replies([to_pipecat(weather)], ASK_WEATHER, app_resources=4.5)
    assert tool_replies == [{"city": "Oslo", "degrees": 4.5}]
    assert bot.requests[0]["tools"] == [weather.definition()]
    assert [(frame.tool_name, frame.item) for frame in bot.get_frames(ToolProgressFrame)] == [
        ("weather.now", "Looking up Oslo.")
    ]
    assert bot.get_frames(ToolResultFrame)[0].result.value == Report(city="Oslo", degrees=4.5)
    assert bot.get_frames(TTSSpeakFrame) == []


async def test_deps_override_app_resources_and_spoken_progress_is_not_in_history():
    tool_replies, bot = await collect_tool_replies(
        to_pipecat([weather], deps=0, speak_progress=True), ASK_WEATHER, app_resources=4.5
    )
    assert tool_replies[0]["degrees"] == 0
    assert [(frame.text, frame.append_to_context) for frame in bot.get_frames(TTSSpeakFrame)] == [
        ("Looking up Oslo.", False)
    ]


@pytest.mark.parametrize(
    ("value", "expected"), [(0, "0"), ([], "[]"), (None, "null"), ("[1]", "[1]"), (ToolResult("1e999"), "1e999")]
)
async def test_model_is_called_after_a_false_result(value, expected):
    tool_replies, _ = await collect_tool_replies(to_pipecat([tool(lambda: value, name="get")]), call("get"))
    assert tool_replies == [expected]


async def test_the_model_reads_errors_but_no_exception_text():
    def order(number: int):
        raise ToolError("No such order.") if number == 1 else RuntimeError("password=hunter2")

    calls = [call("order", number=number) for number in (1, 2, "three")]
    tool_replies, _ = await collect_tool_replies(to_pipecat([order]), calls)
    missing, crashed, invalid = (reply["error"] for reply in tool_replies)
    assert "No such order." in missing and "hunter2" not in crashed and "number" in invalid


async def test_an_interruption_cancels_the_tool():
    events = []

    async def slow():
        try:
            yield "started"
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    with ChatServer(call("slow")) as server:
        async with start_conversation(server, to_pipecat([slow])) as bot:
            await wait_until(lambda: bot.get_frames(ToolProgressFrame) and bot.context.messages[-1]["role"] == "tool")
            await bot.worker.queue_frame(InterruptionFrame())
            await wait_until(lambda: bot.context.messages[-1]["content"] == "CANCELLED")
            assert events == ["cancelled"]


async def test_a_tool_can_continue_after_an_interruption():
    release = asyncio.Event()

    async def pay():
        yield "started"
        await release.wait()

    with ChatServer(call("pay")) as server:
        async with start_conversation(server, to_pipecat([pay], cancel_on_interruption=False)) as bot:
            await wait_until(lambda: bot.get_frames(ToolProgressFrame))
            await bot.worker.queue_frame(InterruptionFrame())
            await wait_until(lambda: bot.get_frames(InterruptionFrame))
            release.set()
            await wait_until(lambda: bot.get_frames(ToolResultFrame))
    assert not bot.get_frames(ToolResultFrame)[0].result.is_error


async def test_return_direct_is_spoken_without_calling_the_model_again():
    with ChatServer(call("motto")) as server:
        async with start_conversation(
            server, to_pipecat([tool(lambda: "Onward.", name="motto", return_direct=True)])
        ) as bot:
            await wait_until(lambda: bot.context.messages[-1:] == [{"role": "assistant", "content": "Onward."}])
    assert (bot.spoken_text, len(server.requests)) == ("Onward.", 1)


async def test_images_follow_the_result():
    image = Image.from_bytes(b"pixel")
    _, bot = await collect_tool_replies(to_pipecat([tool(lambda: image, name="look")]), call("look"))
    *_, result, shown = bot.requests[1].messages
    assert result["role"] == "tool" and shown["content"][1]["image_url"]["url"] == image.uri


def translate_sync(ctx: ToolContext):
    return "".join(ctx.stream_chunks("Hei", instructions="Translate."))


async def translate_async(ctx: ToolContext):
    return "".join([piece async for piece in ctx.stream_chunks("Hei", instructions="Translate.")])


@pytest.mark.parametrize("translate", [translate_sync, translate_async])
async def test_stream_chunks_asks_the_pipelines_model_and_is_not_spoken(translate):
    tool_replies, bot = await collect_tool_replies(to_pipecat([translate]), call(translate.__name__), "Hello")
    assert tool_replies == ["Hello"]
    assert [message["content"] for message in bot.requests[1].messages] == ["Translate.", "Hei"]


async def test_a_knowledge_base_becomes_a_search_tool_with_sources(tmp_path):
    with KnowledgeBase(tmp_path) as knowledge:
        knowledge.add([Document(id="leave", text="Employees get 25 days of paid leave.")])
        tool_replies, bot = await collect_tool_replies(
            [to_pipecat(knowledge)], call("search_documents", query="paid leave")
        )
    assert "25 days" in tool_replies[0]
    assert [passage.source for passage in bot.get_frames(ToolResultFrame)[0].result.sources] == ["leave"]


class Leaf(BaseModel):
    kind: Literal["leaf"]
    report: Report


class Branch(BaseModel):
    kind: Literal["branch"]
    children: list[Branch | Leaf]


@tool
def plant(first: Branch | Leaf = Field(discriminator="kind"), second: Branch | None = None):  # noqa: B008
    """Plants trees."""


leaves = st.fixed_dictionaries(
    {"kind": st.just("leaf"), "report": st.sampled_from([{"city": "Oslo", "degrees": 1}] * 3 + [{"city": 1}])}
)
trees = st.recursive(
    leaves, lambda inner: st.fixed_dictionaries({"kind": st.just("branch"), "children": st.lists(inner)})
)


@given(trees, trees)
def test_the_properties_alone_accept_what_the_whole_schema_accepts(first, second):
    function = to_pipecat(plant)
    sent = {"type": "object", "properties": function.properties, "required": function.required}
    arguments = {"first": first, "second": second}
    assert "$defs" not in json.dumps(sent)
    assert jsonschema_rs.is_valid(sent, arguments) == jsonschema_rs.is_valid(plant.schema, arguments)


async def test_a_handler_can_be_called_with_params_without_a_service():
    tool_replies = asyncio.Queue()
    params = FunctionCallParams("weather", "c1", {"city": "Oslo"}, None, None, None, tool_replies.put, app_resources=1)
    await to_pipecat(weather).handler(params)
    assert tool_replies.get_nowait() == {"city": "Oslo", "degrees": 1}


async def test_a_tool_cancelled_from_within_does_not_leave_the_bot_silent():
    async def lookup():
        raise asyncio.CancelledError

    with ChatServer(call("lookup"), "Sorry.") as server:
        async with start_conversation(server, to_pipecat([lookup])) as bot:
            await wait_until(lambda: bot.spoken_text == "Sorry.")
    assert "was cancelled" in server.requests[1].tool_replies[0]


@pytest.mark.parametrize(
    ("on_approval", "expected_refunds"), [(lambda call: True, ["A-7"]), (lambda call: False, []), (None, [])]
)
async def test_tool_that_requires_approval_runs_only_when_approved(on_approval, expected_refunds):
    refunds = []

    @tool(requires_approval=True)
    def refund(order_id: str):
        refunds.append(order_id)

    await collect_tool_replies(to_pipecat([refund], on_approval=on_approval), call("refund", order_id="A-7"))
    assert refunds == expected_refunds


async def test_searches_of_one_turn_have_distinct_citation_numbers():
    search = RAGTool(lambda query: [Passage(f"About {query}.", f"{query}.md")])
    steps = [call("search_documents", query=query) for query in ("leave", "travel")]
    tool_replies, _ = await collect_tool_replies(to_pipecat([search]), *steps)
    assert [reply.splitlines()[0] for reply in tool_replies] == ["[1] leave.md", "[2] travel.md"]
