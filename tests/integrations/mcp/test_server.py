"""What the official client sees of `to_mcp`."""

import asyncio
import json

import pytest
from mcp import Client, MCPError, types

from rag_tools import (
    KnowledgeBase,
    Passage,
    RAGTool,
    Tool,
    ToolContext,
    ToolDefinitionError,
    ToolResult,
    ToolSelector,
    legal_name,
    tool,
)
from rag_tools_mcp import from_mcp, to_mcp
from tests.integrations.mcp.served_tools import ICON, PIXEL, TOOLS, Report, weather


@pytest.mark.parametrize("transport", ["in process", "http", "http, legacy"])
async def test_any_client_gets_standard_definitions_and_results(clients, transport):
    async with clients[transport]() as client:
        listed = {definition.name: definition for definition in (await client.list_tools()).tools}
        assert listed["weather"].input_schema == weather.schema
        assert listed["weather"].output_schema == weather.response_schema
        assert listed["weather"].icons[0].src == ICON
        assert legal_name("say it/back", "mcp") in listed

        assert (await client.call_tool("weather", {"city": "Oslo"})).structured_content["degrees"] == 4.5
        trees = await client.call_tool("children", {"tree": {"title": "a", "children": [{"title": "b"}]}})
        assert trees.structured_content == {"result": [{"title": "b", "children": []}]}
        picture = await client.call_tool("picture")
        assert (picture.content[1].data, picture.structured_content) == (PIXEL.data, None)


async def test_bad_arguments_and_names_are_errors_that_a_model_can_act_on():
    async with Client(to_mcp(TOOLS)) as client:
        too_many = await client.call_tool("weather", {"city": "Oslo", "days": 99})
        with pytest.raises(MCPError, match="Did you mean weather") as unknown_tool:
            await client.call_tool("waether", {})
    assert too_many.is_error and "days" in too_many.content[0].text and too_many.structured_content is None
    assert unknown_tool.value.code == types.INVALID_PARAMS


async def test_pages_cover_the_catalog_once():
    async with Client(to_mcp(TOOLS, page_size=4)) as client:
        first = await client.list_tools()
        assert len(first.tools) == 4 and first.next_cursor
        assert [tool.name for tool in await from_mcp(client)] == [tool.name for tool in TOOLS]
        with pytest.raises(MCPError, match="cursor"):
            await client.list_tools(cursor="-1")


async def test_the_context_has_deps_the_request_and_the_model():
    class Model:
        async def astream_text(self, messages):
            yield messages[0]["content"].upper()

    async def describe_context(ctx: ToolContext):
        return [ctx.deps, ctx.host.method, [piece async for piece in ctx.stream_chunks("hi")]]

    async with from_mcp(to_mcp(describe_context, deps="tenant 7", model=Model())) as (remote,):
        assert (await remote.acall()).value == ["tenant 7", "tools/call", ["HI"]]


def test_a_server_that_adds_nothing_unwraps():
    assert list(from_mcp(to_mcp(weather))) == [weather]


def test_two_tools_of_one_name_are_rejected():
    with pytest.raises(ToolDefinitionError, match="weather"):
        to_mcp([weather, tool(lambda: 1, name="weather")])


async def test_a_knowledge_base_gives_sources_without_the_servers_paths(tmp_path):
    (directory := tmp_path / "docs").mkdir()
    (directory / "leave.md").write_text("Employees get 25 days of paid leave a year.")
    with KnowledgeBase(tmp_path / "index") as knowledge:
        knowledge.sync(directory, name=str(directory))
        async with Client(to_mcp(knowledge)) as client:
            (search,) = await from_mcp(client)
            result = await search.acall({"query": "paid leave"})
    assert "25 days" in result.content and "25 days" in result.value["passages"][0]["text"]
    assert [passage.source for passage in result.sources] == ["leave.md"]
    assert tmp_path.name not in result.artifact.model_dump_json()


async def test_a_selector_is_served_as_find_tools_and_call_tool():
    topics = ["invoices", "flights", "recipes", "podcasts", "parcels"]
    filler = [Tool.from_schema({"name": f"list_{topic}", "description": f"List {topic}"}) for topic in topics]
    async with Client(to_mcp(ToolSelector([*TOOLS, *filler], always=["picture"]))) as client:
        assert [definition.name for definition in (await client.list_tools()).tools] == [
            "find_tools",
            "call_tool",
            "picture",
        ]

        found = await client.call_tool("find_tools", {"query": "the weather in a city"})
        best = json.loads(found.content[0].text)["tools"][0]
        assert (best["name"], best["inputSchema"]) == ("weather", weather.schema)

        result = await client.call_tool("call_tool", {"name": "weather", "arguments": '{"city": "Oslo"}'})
        assert result.structured_content["city"] == "Oslo"

        progress = []

        async def record_progress(done, total, message):
            progress.append(message)

        await client.call_tool(
            "call_tool", {"name": "count", "arguments": {"up_to": 2}}, progress_callback=record_progress
        )
        assert progress == ["step 0", "step 1"]

        for request in ({"name": "picture"}, {"name": "nothing"}, {"name": "weather"}, {}):
            assert (await client.call_tool("call_tool", request)).is_error


@pytest.mark.parametrize("exception", [SystemExit(3), asyncio.CancelledError()])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_tool_that_exits_or_is_cancelled_from_within_does_not_end_the_server(exception, mode):
    async def fail():
        raise exception

    async with Client(to_mcp([fail, weather]), mode=mode) as client:
        assert (await client.call_tool("fail")).is_error
        assert not (await client.call_tool("weather", {"city": "Oslo"})).is_error


async def test_nan_never_breaks_the_declared_schema():
    def mean() -> float:
        return float("nan")

    def words() -> list[str]:
        return ["NaN"]

    async with Client(to_mcp([mean, words])) as client:
        result = await client.call_tool("mean")
        assert result.is_error and "NaN" in result.content[0].text
        assert (await client.call_tool("words")).structured_content == {"result": ["NaN"]}


async def test_text_result_of_a_tool_with_an_output_schema_is_accepted_by_clients():
    def find_order() -> dict:
        return ToolResult("No order matches.")

    def get_report() -> Report:
        return ToolResult("No station there.")

    async with Client(to_mcp([find_order, get_report])) as client:
        order, report = [await remote.acall() for remote in await from_mcp(client)]
    assert (order.content, order.value, order.is_error) == ("No order matches.", None, False)
    assert report.is_error and "No station there." in report.content


async def test_value_beside_explicit_content_is_not_shown_to_the_model():
    async with Client(to_mcp(tool(lambda: ToolResult("Saved.", {"row_id": 7}), name="save"))) as client:
        result = await (await from_mcp(client))[0].acall()
    assert (result.content, result.value) == ("Saved.", {"row_id": 7})


async def test_selector_server_lists_retrieval_tools(tmp_path):
    with KnowledgeBase(tmp_path) as knowledge:
        async with Client(to_mcp(ToolSelector([*TOOLS, RAGTool(knowledge)]))) as client:
            listed = {tool.name: tool.is_retrieval for tool in await from_mcp(client)}
    assert listed == {"find_tools": False, "call_tool": False, "search_documents": True}


async def test_paths_in_passage_metadata_stay_on_the_server():
    path = "/srv/private/leave.md"
    passage = Passage("25 days.", path, metadata={"source": path, "file_path": path, "route": "/help/leave"})
    async with Client(to_mcp(RAGTool(lambda query: [passage]))) as client:
        result = await (await from_mcp(client))[0].acall({"query": "leave"})
    assert result.sources[0].metadata == {"source": "leave.md", "file_path": "leave.md", "route": "/help/leave"}
    assert "private" not in result.artifact.model_dump_json()
