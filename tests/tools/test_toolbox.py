import asyncio
import re
import threading

import anthropic.types
import mcp.types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessageFunctionToolCall, ChatCompletionToolMessageParam
from openai.types.responses import ResponseFunctionToolCall
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from rag_tools import Image, Tool, Toolbox, ToolDefinitionError, ToolResult, UsageError, legal_name, tool


def search(text: str):
    """Search."""
    return f"found {text}"


CHAT = {"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"text": "x"}'}}
RESPONSES = {"id": "item", "call_id": "c", "type": "function_call", "name": "search", "arguments": '{"text": "x"}'}
ANTHROPIC = {"id": "c", "type": "tool_use", "name": "search", "input": {"text": "x"}}


@pytest.mark.parametrize(
    "call",
    [
        *(CHAT, RESPONSES, ANTHROPIC),
        ChatCompletionMessageFunctionToolCall(**CHAT),
        ResponseFunctionToolCall(**RESPONSES),
        anthropic.types.ToolUseBlock(**ANTHROPIC),
    ],
)
def test_calls_of_every_provider_are_executed(call):
    [result] = Toolbox([search]).run([{"type": "text", "text": "Let me look."}, call])
    assert (result.content, result.call_id, result.name) == ("found x", "c", "search")


def test_mcp_call_is_executed():
    [result] = Toolbox([search]).run([mcp.types.CallToolRequestParams(name="search", arguments={"text": "x"})])
    assert mcp.types.CallToolResult.model_validate(result.message("mcp")).content[0].text == "found x"


@pytest.mark.parametrize("images", [(), (Image.from_bytes(b"png"), Image(url="https://example.com/a.png"))])
@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("openai", ChatCompletionToolMessageParam),
        ("responses", FunctionCallOutput),
        ("anthropic", anthropic.types.ToolResultBlockParam),
        ("mcp", mcp.types.CallToolResult),
    ],
)
def test_replies_have_the_providers_shape(format, expected, images):
    message = ToolResult("text", call_id="c", images=images).message(format)
    TypeAdapter(expected).validate_python(message)
    assert "text" in str(message)
    assert ("cG5n" in str(message)) == (bool(images) and format != "openai")


def test_definitions_have_the_providers_shape():
    toolbox = Toolbox([tool(search, icon="https://example.com/i.png")])
    common_fields, schema = {"name": "search", "description": "Search."}, toolbox["search"].schema
    assert toolbox.definitions() == [{"type": "function", "function": {**common_fields, "parameters": schema}}]
    assert toolbox.definitions("responses") == [
        {"type": "function", **common_fields, "parameters": schema, "strict": False}
    ]
    assert toolbox.definitions("anthropic") == [{**common_fields, "input_schema": schema}]
    assert mcp.types.Tool.model_validate(toolbox.definitions("mcp")[0]).icons[0].src == "https://example.com/i.png"
    with pytest.raises(UsageError, match="gemini"):
        toolbox.definitions("gemini")


tool_names = st.text(min_size=1, max_size=200).filter(str.strip) | st.sampled_from(
    ["files.read", "files_read", "my tool", "x" * 64 + "a", "x" * 64 + "b", "name\n"]
)


@given(st.lists(tool_names, unique=True, max_size=6), st.sampled_from(["anthropic", "mcp"]))
def test_aliases_are_legal_unique_stable_and_dispatch_back(names, format):
    toolbox = Toolbox([tool(lambda: "ran", name=name) for name in names])
    aliases = [definition["name"] for definition in toolbox.definitions(format)]
    name_pattern = r"[\w.-]{1,128}" if format == "mcp" else r"[\w-]{1,64}"
    assert all(re.fullmatch(name_pattern, alias, re.ASCII) for alias in aliases)
    assert aliases == [legal_name(name, format) for name in names]
    assert [(result.name, result.content) for result in toolbox.run([{"name": alias} for alias in aliases])] == [
        (name, "ran") for name in names
    ]


def test_an_unknown_tool_gets_close_matches_and_the_rest_run():
    misspelled, nameless, valid = Toolbox([search]).run([{"id": "1", "name": "serach"}, {"id": "2"}, CHAT])
    assert (misspelled.is_error, misspelled.call_id, nameless.is_error, valid.is_error) == (True, "1", True, False)
    assert (misspelled.is_unknown_tool, valid.is_unknown_tool) == (True, False)
    assert "Did you mean search?" in misspelled.content


def test_duplicate_names_and_non_tools_are_rejected():
    for tools, cause in [([search, search], "Two tools"), ([3], "not a Tool"), ([Tool.make("x")], "set_callable")]:
        with pytest.raises(ToolDefinitionError, match=cause):
            Toolbox(tools)


async def test_sync_tools_run_concurrently_without_blocking_the_loop():
    barrier = threading.Barrier(13, timeout=20)
    toolbox = Toolbox([tool(lambda n: [barrier.wait(), n][1], name="meet")])
    running = asyncio.create_task(toolbox.arun([{"name": "meet", "arguments": {"n": n}} for n in range(12)]))
    await asyncio.to_thread(barrier.wait)
    assert [result.value for result in await running] == list(range(12))


@pytest.mark.parametrize("concurrency", [1, 3])
def test_concurrency_is_bounded(concurrency):
    active, peaks = set(), []

    async def work(n: int):
        active.add(n)
        await asyncio.sleep(0)
        peaks.append(len(active))
        active.remove(n)

    Toolbox([work], concurrency=concurrency).run([{"name": "work", "arguments": {"n": n}} for n in range(9)])
    assert max(peaks) == concurrency


def test_progress_names_its_call():
    def count():
        yield "one"

    progress = []
    calls = [{"id": "a", "name": "count"}, {"id": "b", "name": "count"}]
    Toolbox([count]).run(calls, on_progress=lambda call, item: progress.append((call.id, item)))
    assert sorted(progress) == [("a", "one"), ("b", "one")]


async def test_every_tool_is_closed_even_if_one_raises():
    closed = []

    class Closable(Tool):
        name = "quiet"

        def run(self): ...

        async def close(self):
            closed.append(self.name)

    class FailsToClose(Closable):
        name = "loud"

        def close(self):
            raise OSError("stuck")

    with pytest.raises(OSError, match="stuck"), Toolbox([Closable(), FailsToClose()]):
        pass
    async with Toolbox([Closable()]):
        pass
    assert closed == ["quiet", "quiet"]
