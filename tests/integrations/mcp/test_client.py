"""`from_mcp` on other people's servers, and in each kind of program."""

import asyncio
import os
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context

from rag_tools import Toolbox, ToolDefinitionError, UsageError
from rag_tools_mcp import from_mcp, to_mcp
from rag_tools_mcp.tools import connection
from tests.integrations.mcp.conftest import serve_http
from tests.integrations.mcp.served_tools import TOOLS

OSLO = {"city": "Oslo"}


def create_server(*definitions, content=(), structured_content=None, next_cursor=None):
    async def list_tools(context, params):
        return types.ListToolsResult(tools=list(definitions), next_cursor=next_cursor)

    async def call_tool(context, params):
        return types.CallToolResult(content=list(content), structured_content=structured_content)

    return Server("plain", on_list_tools=list_tools, on_call_tool=call_tool)


async def test_the_sdks_own_tools_convert():
    server = MCPServer("calculator")

    @server.tool(name="math.add")
    async def add(a: int, b: int, ctx: Context) -> int:
        """Adds."""
        await ctx.report_progress(1, 2)
        return a + b

    async with Client(server) as client:
        for source in (client, client.session):
            (remote,) = await from_mcp(source)
            *progress, result = [item async for item in remote.astream({"a": 2, "b": 3})]
            assert (remote.name, progress, result.content, result.value) == ("math.add", ["1/2"], "5", {"result": 5})
        assert (await remote.acall({"a": "two"})).is_error


async def test_serving_a_remote_tool_again_keeps_its_definition_and_content():
    definition = types.Tool(
        name="listen",
        title="Listen",
        description="Plays a sound.",
        input_schema={"type": "object", "properties": {}},
        annotations=types.ToolAnnotations(read_only_hint=True),
        icons=[types.Icon(src="https://example.com/ear.png", sizes=["48x48"])],
        _meta={"vendor": 1},
    )
    content = [
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="memo://1", text="A memo.")),
        types.ResourceLink(name="notes", uri="memo://2"),
    ]
    async with from_mcp(create_server(definition, content=content)) as tools, Client(to_mcp(tools)) as client:
        assert (await tools[0].acall()).content == "[audio: audio/wav, not shown]\nA memo.\n[link: notes, memo://2]"
        assert (await client.list_tools()).tools == [definition]
        assert (await client.call_tool("listen")).content == content


def test_invalid_schema_is_validated_only_by_the_server():
    invalid = types.Tool(name="loose", input_schema={"type": "object", "properties": {"a": {"required": True}}})
    with from_mcp(create_server(invalid, content=[types.TextContent(text="ran")])) as (remote,):
        assert remote.call({"a": 1}).content == "ran"


def test_a_server_without_tools_gives_none():
    with from_mcp(Server("empty")) as tools:
        assert tools == []


def test_a_list_that_never_ends_is_rejected():
    with pytest.raises(ToolDefinitionError, match="does not end"):
        list(from_mcp(create_server(next_cursor="again")))


def test_a_sync_program_needs_no_block_and_a_toolbox_closes_the_connection(url):
    with Toolbox(from_mcp(url)) as toolbox:
        assert toolbox["weather"].call(OSLO).value["city"] == "Oslo"
    assert "closed" in toolbox["weather"].call(OSLO).content


@pytest.mark.parametrize("transport", ["in process", "http"])
async def test_sync_code_on_the_clients_own_loop_gets_its_results(clients, transport):
    async with clients[transport]() as client:
        toolbox = Toolbox(from_mcp(client))
        assert toolbox["weather"].call(OSLO).value["city"] == "Oslo"
        calls = [{"id": city, "name": "weather", "arguments": {"city": city}} for city in ("Oslo", "Rome")]
        assert [result.value["city"] for result in toolbox.run(calls)] == ["Oslo", "Rome"]


async def test_call_that_bypassed_a_blocked_loop_is_not_sent_twice():
    calls = []

    def record():
        calls.append(1)

    async with Client(to_mcp(record)) as client:
        Toolbox(await from_mcp(client)).run([{"id": id, "name": "record", "arguments": {}} for id in "ab"])
        await client.list_tools()
        await asyncio.sleep(0.05)
    assert len(calls) == 2


async def test_a_connected_stdio_client_serves_threads_and_never_deadlocks(clients, monkeypatch):
    async with clients["stdio"]() as client:
        with pytest.raises(UsageError, match="await from_mcp"):
            list(from_mcp(client))
        toolbox = Toolbox(await from_mcp(client))
        first_result = await toolbox["process_id"].acall()
        assert (await asyncio.to_thread(toolbox["process_id"].call)).value == first_result.value

        calls = [{"id": id, "name": "weather", "arguments": OSLO} for id in "ab"]
        for result in (toolbox["weather"].call(OSLO), *toolbox.run(calls)):
            assert result.is_error and "acall" in result.content
        # Another library's thread pool hides that the loop is blocked, so the call times out.
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
            patch.setattr(connection, "DISPATCH_TIMEOUT_SECONDS", 0.1)
            assert "acall" in pool.submit(toolbox["weather"].call, OSLO).result().content
        await asyncio.sleep(0)
        assert (await asyncio.to_thread(toolbox["process_id"].call)).value == first_result.value

        toolbox.close()
        assert not (await toolbox["weather"].acall(OSLO)).is_error, "the client is its user's to close"
    assert "closed" in (await toolbox["weather"].acall(OSLO)).content


def test_call_after_a_server_died_fails_and_the_next_one_restarts_it(command):
    with from_mcp(command) as tools:
        toolbox = Toolbox(tools)
        os.kill(first_process_id := toolbox["process_id"].call().value, signal.SIGKILL)
        assert toolbox["hang"].call({"key": "dead"}).is_error
        assert toolbox["process_id"].call().value not in (None, first_process_id)


def test_a_server_that_cannot_be_reached_is_a_clear_error():
    tools = from_mcp(StdioServerParameters(command="no-such-mcp-server"))
    for _ in range(2):
        with pytest.raises(UsageError, match="Could not connect"):
            list(tools)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="Could not connect"):
            list(from_mcp(f"http://127.0.0.1:{closed_port.getsockname()[1]}/mcp"))


async def test_closing_ends_a_running_call():
    async with from_mcp(Client(to_mcp(TOOLS))) as tools:
        items = Toolbox(tools)["hang"].astream({"key": "closing"})
        assert await anext(items) == "started"
    assert (await anext(items)).is_error


@pytest.mark.parametrize(
    ("texts", "structured_content", "expected"),
    [
        (["1 order is open."], {"orders": ["A-7"]}, '1 order is open.\n{"orders": ["A-7"]}'),
        ([], {"orders": []}, '{"orders": []}'),
        (['{\n "orders": ["A-7"]}'], {"orders": ["A-7"]}, '{\n "orders": ["A-7"]}'),
        (["A-7", "B-2"], {"result": ["A-7", "B-2"]}, "A-7\nB-2"),
        (["open"], {"result": "open"}, "open"),
    ],
)
def test_model_reads_structured_content_exactly_once(texts, structured_content, expected):
    definition = types.Tool(name="list_orders", input_schema={"type": "object"})
    content = [types.TextContent(text=text) for text in texts]
    with from_mcp(create_server(definition, content=content, structured_content=structured_content)) as (remote,):
        assert remote.call().content == expected


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", "last"), "last": ("c", None)},
        {None: ("a", "second"), "second": ("bc", ""), "": ("a", "second")},
        {None: ("abc", ""), "": ("abc", "")},
    ],
    ids=["valid cursor", "restarts after the last page", "ignores cursors"],
)
def test_empty_cursor_loses_no_tool(pages):
    async def list_tools(context, params):
        names, next_cursor = pages[params.cursor]
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=next_cursor)

    with from_mcp(Server("paged", on_list_tools=list_tools)) as tools:
        assert [tool.name for tool in tools] == ["a", "b", "c"]


def test_lost_session_is_replaced_and_each_call_runs_once():
    received_numbers = []

    def record(number: int) -> int:
        received_numbers.append(number)
        return number

    app = to_mcp(record).streamable_http_app()
    session_ids, lost_session_ids = set(), set()

    async def forget_sessions(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if session_id := headers.get(b"mcp-session-id"):
            session_ids.add(session_id)
            if session_id in lost_session_ids:
                scope = {**scope, "headers": list((headers | {b"mcp-session-id": uuid.uuid4().hex.encode()}).items())}
        await app(scope, receive, send)

    with serve_http(forget_sessions) as url, from_mcp(Client(url, mode="legacy")) as tools:
        assert tools[0].call({"number": 0}).value == 0
        lost_session_ids |= session_ids
        calls = [{"id": str(number), "name": "record", "arguments": {"number": number}} for number in range(1, 6)]
        assert [result.value for result in Toolbox(tools).run(calls)] == [1, 2, 3, 4, 5]
    assert sorted(received_numbers) == [0, 1, 2, 3, 4, 5]
    assert len(session_ids) == 2


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_child_opens_its_own_connection(url):
    with from_mcp(url) as tools:
        weather = Toolbox(tools)["weather"]
        if (child_id := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(weather.call(OSLO).is_error))
        assert os.waitpid(child_id, 0)[1] == 0
        assert weather.call(OSLO).value["city"] == "Oslo"
