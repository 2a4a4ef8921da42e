import asyncio
import copy
import json
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_classic.agents import AgentExecutor, create_react_agent, create_tool_calling_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, ValidationError

from rag_tools import Image, Tool, ToolContext, ToolDefinitionError, ToolError, ToolResult, UsageError, legal_name, tool
from rag_tools_langchain import ToolImagesMiddleware, from_langchain, to_langchain
from tests.support.chat_server import call

AGENT_INPUT = {"messages": [("user", "Go.")]}
THREAD_CONFIG = {"configurable": {"thread_id": "1"}}


class Node(BaseModel):
    title: str
    children: list[Node] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int


class Report(BaseModel):
    city: str
    day: date


@tool
def weather(city: str, days: int = 1) -> Report:
    """The weather in a city."""
    return Report(city=city, day=date(2030, 1, days))


@tool
def count_nodes(tree: Node) -> int:
    """Counts the nodes of a tree."""
    return 1 + sum(map(count_nodes, tree.children))


@tool
def adopt(pet: Annotated[Cat | Dog, Field(discriminator="kind")]) -> str:
    """Adopts a pet."""
    return type(pet).__name__


@tool
def fetch(ctx: ToolContext):
    """Fetches in two steps."""
    ctx.progress("connecting")
    yield "reading"
    return "done"


def format_parameters(source_tool, **options):
    return convert_to_openai_tool(to_langchain(source_tool), **options)["function"]["parameters"]


class TestStandardUnit(ToolsUnitTests):
    tool_constructor = to_langchain(weather)
    tool_invoke_params_example = {"city": "Oslo"}


class TestStandardIntegration(ToolsIntegrationTests):
    tool_constructor = to_langchain(weather)
    tool_invoke_params_example = {"city": "Oslo"}


def test_recursive_model_and_discriminated_union_are_sent_in_portable_dialect(server, llm, invoke):
    tree = {"title": "a", "children": [{"title": "b", "children": [{"title": "c"}]}]}
    server.add([call("count_nodes", tree=tree), call("adopt", pet={"kind": "dog", "tricks": 2})])
    invoke(create_agent(llm, to_langchain([count_nodes, adopt])), AGENT_INPUT)
    first, second = server.requests
    assert first.tools["count_nodes"]["parameters"] == count_nodes.portable_schema
    assert first.tools["adopt"]["parameters"] == adopt.portable_schema
    assert second.tool_replies == ["3", "Dog"]


def test_formatted_schema_is_plain_data_and_supports_strict_mode():
    assert format_parameters(count_nodes) == count_nodes.portable_schema
    assert {type(key) for key in format_parameters(count_nodes)} == {str}
    exported = to_langchain(count_nodes)
    strict = convert_to_openai_tool(exported, strict=True)["function"]["parameters"]
    assert strict["$defs"]["tree"]["additionalProperties"] is False
    assert exported.tool_call_schema == copy.deepcopy(exported.tool_call_schema) == count_nodes.portable_schema
    assert exported.get_input_jsonschema() == count_nodes.schema


def test_non_recursive_references_are_inlined():
    @tool
    def file(report: Annotated[Report, Field(description="The report.")]): ...

    assert "$ref" not in json.dumps(format_parameters(file))
    assert format_parameters(file)["properties"]["report"]["required"] == ["city", "day"]


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"book": {"type": "object", "default": {"title": "Untitled"}}}},
        {"properties": {"title": {"type": "string"}, "default": {"const": {"a": {"title": 1}}}}},
        {"properties": {"$ref": {"type": "string"}}},
        {"properties": {"next": {"$ref": "#"}}, "description": "A chain."},
        {
            "properties": {"a": {"$ref": "#/definitions/A"}},
            "definitions": {"A": {"items": {"$ref": "#/definitions/A"}}},
        },
    ],
)
def test_formatter_preserves_titles_in_values_and_root_references(schema):
    source_tool = Tool.from_schema({"name": "odd", "description": "Odd.", "parameters": {"type": "object", **schema}})
    assert json.loads(json.dumps(format_parameters(source_tool))) == source_tool.portable_schema


RESERVED_NAMES = [
    "config",
    "callbacks",
    "args",
    "kwargs",
    "self",
    "run_manager",
    "runtime",
    "tool_call_id",
    "type",
    "from",
]


def test_reserved_argument_names_are_delivered(server, llm, invoke):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in RESERVED_NAMES}}
    echo = Tool.from_schema(
        {"name": "echo", "description": "Echo.", "parameters": schema}, lambda **arguments: arguments
    )
    sent = {name: name.upper() for name in RESERVED_NAMES}
    server.add(call("echo", sent))
    invoke(create_agent(llm, [to_langchain(echo)]), AGENT_INPUT)
    assert server.requests[0].tools["echo"]["parameters"] == schema
    assert json.loads(server.requests[1].tool_replies[0]) == sent


@given(st.dictionaries(st.sampled_from(RESERVED_NAMES) | st.text(min_size=1), st.integers() | st.text() | st.none()))
def test_arbitrary_arguments_reach_function_unchanged(arguments):
    echo = Tool.from_schema({"name": "echo", "parameters": {"type": "object"}}, lambda **arguments: arguments)
    message = to_langchain(echo).invoke({"type": "tool_call", "name": "echo", "id": "1", "args": arguments})
    assert message.artifact == arguments


def test_invalid_name_is_sent_as_alias(server, llm, invoke):
    read = tool(name="files.read")(lambda: "text")
    server.add(call(legal_name("files.read")))
    invoke(create_agent(llm, [to_langchain(read)]), AGENT_INPUT)
    assert server.requests[1].tool_replies == ["text"]
    assert from_langchain(to_langchain(read)) is read


def test_typed_value_becomes_artifact(server, llm, invoke):
    server.add(call("weather", city="Oslo"))
    message = invoke(create_agent(llm, [to_langchain(weather)]), AGENT_INPUT)["messages"][2]
    assert message.artifact == Report(city="Oslo", day=date(2030, 1, 1))
    assert server.requests[1].tool_replies == ['{"city":"Oslo","day":"2030-01-01"}']


def test_unserializable_artifact_does_not_fail_checkpoint(server, llm, invoke):
    lock = tool(name="lock")(lambda: ToolResult("locked", artifact={"id": 7, "handle": threading.Lock()}))
    server.add(call("lock"))
    state = invoke(create_agent(llm, [to_langchain(lock)], checkpointer=InMemorySaver()), AGENT_INPUT, THREAD_CONFIG)
    assert state["messages"][2].artifact == {"id": 7, "handle": "<lock>"}


def test_return_direct_ends_run(server, llm, invoke):
    server.add(call("finish"))
    state = invoke(
        create_agent(llm, [to_langchain(tool(name="finish", return_direct=True)(lambda: "bye"))]), AGENT_INPUT
    )
    assert (state["messages"][-1].content, len(server.requests)) == ("bye", 1)


def test_failures_become_error_messages_without_exception_text(server, llm, invoke):
    @tool
    def risky(failure: Literal["reported", "crash"]):
        raise ToolError("No such city.") if failure == "reported" else RuntimeError("password=hunter2")

    server.add([call("risky", failure="reported"), call("risky", failure="crash"), call("risky", failure="other")])
    state = invoke(create_agent(llm, [to_langchain(risky)]), AGENT_INPUT)
    reported, crashed, invalid = server.requests[1].tool_replies
    assert "No such city." in reported and "hunter2" not in crashed and '"reported", "crash"' in invalid
    assert [message.status for message in state["messages"][2:5]] == ["error"] * 3


def test_images_middleware_moves_image_blocks_to_user_message(server, llm, invoke):
    chart = tool(name="chart")(lambda: ["A chart.", Image("aGk=")])
    server.add([call("chart"), call("weather", city="Oslo")])
    state = invoke(create_agent(llm, to_langchain([chart, weather]), middleware=[ToolImagesMiddleware()]), AGENT_INPUT)
    assert state["messages"][2].content[1] == {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    assert [message["role"] for message in server.requests[1].messages[2:]] == ["tool", "tool", "user"]
    assert server.requests[1].messages[-1]["content"][1]["image_url"]["url"] == "data:image/png;base64,aGk="


def test_progress_reaches_custom_stream(server, llm):
    server.add(call("fetch"))
    assert list(create_agent(llm, [to_langchain(fetch)]).stream(AGENT_INPUT, stream_mode="custom")) == [
        "connecting",
        "reading",
    ]


async def test_async_progress_arrives_in_order_before_tool_returns(server, llm):
    item_received = asyncio.Event()

    @tool
    async def slow(ctx: ToolContext):
        ctx.progress("started")
        await asyncio.wait_for(item_received.wait(), 20)
        for number in range(20):
            ctx.progress(number)
        return "done"

    agent = create_agent(llm, [to_langchain(slow)])
    events = (event["data"] async for event in agent.astream_events(AGENT_INPUT) if event["event"] == "on_custom_event")
    for stream in (agent.astream(AGENT_INPUT, stream_mode="custom"), events):
        server.add(call("slow"), "Done.")
        item_received.clear()
        items = []
        async for item in stream:
            items.append(item)
            item_received.set()
        assert items == ["started", *range(20)]
        assert server.requests[-1].tool_replies == ["done"]


def test_run_context_is_deps_and_runtime_is_host(server, llm, invoke):
    @dataclass
    class Session:
        user: str

    contexts = []

    @tool
    def whoami(ctx: ToolContext):
        contexts.append(ctx)
        return ctx.deps.user

    server.add(call("whoami"), "Done.")
    state = invoke(
        create_agent(llm, [to_langchain(whoami)], context_schema=Session), AGENT_INPUT, context=Session("admin")
    )
    assert server.requests[0].tools["whoami"]["parameters"]["properties"] == {}
    assert server.requests[1].tool_replies == ["admin"]
    assert isinstance(contexts[0].host, ToolRuntime) and contexts[0].host.state["messages"][0].content == "Go."
    assert contexts[0].call_id == state["messages"][2].tool_call_id


def test_deps_outside_graph_come_from_config_or_conversion(invoke):
    @tool
    def whoami(ctx: ToolContext):
        return ctx.deps

    exported = to_langchain(whoami, deps="fixed")
    assert invoke(exported, {"rag_tools_runtime": {"context": "forged"}}) == "fixed"
    assert invoke(exported, {}, {"configurable": {"deps": "this call"}}) == "this call"


def test_tool_streams_from_model_option(server, llm, invoke):
    @tool
    def summarize(ctx: ToolContext):
        yield from ctx.stream_chunks("Summarize.", instructions="Be brief.")

    server.add("Short and sweet.")
    assert invoke(to_langchain(summarize, model=llm), {}) == "Short and sweet."
    assert [message["content"] for message in server.requests[0].messages] == ["Be brief.", "Summarize."]


def test_callbacks_receive_inputs_without_runtime(server, llm, invoke):
    events = []

    class Tracer(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, *, inputs, tags, **_):
            events.append((serialized["name"], inputs, "ours" in tags))

        def on_custom_event(self, name, data, **_):
            events.append((name, data))

        def on_tool_end(self, output, **_):
            events.append(output.content)

    server.add(call("fetch"))
    invoke(create_agent(llm, [to_langchain(fetch, tags=["ours"])]), AGENT_INPUT, {"callbacks": [Tracer()]})
    assert events == [("fetch", {}, True), ("progress", "connecting"), ("progress", "reading"), "done"]


@pytest.mark.parametrize("options", [{}, {"timeout": 30}])
def test_interrupt_pauses_run_until_resume(server, llm, invoke, options):
    pay = tool(name="pay", **options)(lambda: f"paid, says {interrupt('Pay?')}")
    agent = create_agent(llm, [to_langchain(pay)], checkpointer=InMemorySaver())
    server.add(call("pay"))
    assert invoke(agent, AGENT_INPUT, THREAD_CONFIG)["__interrupt__"][0].value == "Pay?"
    invoke(agent, Command(resume="the owner"), THREAD_CONFIG)
    assert server.requests[1].tool_replies == ["paid, says the owner"]


def test_invalid_resume_value_keeps_interrupt_pending(server, llm):
    pay = tool(name="pay")(lambda: f"paid {interrupt('Pay?', response_schema=Dog).tricks}")
    agent = create_agent(llm, [to_langchain(pay)], checkpointer=InMemorySaver())
    server.add(call("pay"))
    agent.invoke(AGENT_INPUT, THREAD_CONFIG)
    with pytest.raises(ValidationError):
        agent.invoke(Command(resume={"kind": "dog"}), THREAD_CONFIG)
    agent.invoke(Command(resume={"kind": "dog", "tricks": 2}), THREAD_CONFIG)
    assert server.requests[1].tool_replies == ["paid 2"]


def test_returned_command_updates_graph(server, llm, invoke):
    @tool
    def note(ctx: ToolContext):
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=ctx.call_id), ("user", "Thanks.")]})

    server.add(call("note"))
    invoke(create_agent(llm, [to_langchain(note)]), AGENT_INPUT)
    assert [message["content"] for message in server.requests[1].messages[2:]] == ["noted", "Thanks."]


def test_tool_runs_in_plain_agent_executor(server, llm, invoke):
    tools = to_langchain([count_nodes, fetch])
    prompt = ChatPromptTemplate([("human", "{input}"), ("placeholder", "{agent_scratchpad}")])
    server.add([call("count_nodes", tree={"title": "a"}), call("fetch"), call("count_nodes")])
    invoke(AgentExecutor(agent=create_tool_calling_agent(llm, tools, prompt), tools=tools), {"input": "Go."})
    assert server.requests[0].tools["count_nodes"]["parameters"] == count_nodes.portable_schema
    assert server.requests[1].tool_replies[:2] == ["1", "done"]
    assert "tree: Field required" in server.requests[1].tool_replies[2]


@pytest.mark.parametrize(
    ("name", "text", "observation"),
    [
        ("weather", "Oslo", '"city":"Oslo"'),
        ("weather", '{"city": "Oslo", "days": 2}', "2030-01-02"),
        ("weather", '```json\n{"city": "Oslo"}\n```', '"city":"Oslo"'),
        ("fetch", "None", "done"),
        ("adopt", '{"kind": "cat"}', "Cat"),
    ],
)
def test_react_input_string_is_parsed(server, llm, name, text, observation):
    tools = to_langchain([weather, fetch, adopt])
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input} {agent_scratchpad}")
    server.add(f"Action: {name}\nAction Input: {text}", "Final Answer: Done.")
    AgentExecutor(agent=create_react_agent(llm, tools, prompt), tools=tools).invoke({"input": "Go."})
    assert observation in server.requests[1].user_text.partition("Observation:")[2]


def test_only_unmodified_tool_is_unwrapped():
    assert from_langchain(to_langchain(weather)) is weather
    renamed = to_langchain(weather)
    renamed.name, renamed.return_direct = "forecast", True
    imported = from_langchain(renamed)
    assert (imported.name, imported.return_direct, imported.schema) == ("forecast", True, weather.schema)
    assert imported.call({"city": "Oslo"}).value == Report(city="Oslo", day=date(2030, 1, 1))
    assert from_langchain(to_langchain(fetch, tags=["traced"])) is not fetch


def test_modified_tool_keeps_deps_progress_and_errors(call_tool):
    @tool
    def guarded(ctx: ToolContext):
        ctx.progress("checking")
        raise ToolError(f"Not for {ctx.deps}.")

    progress = []
    result = call_tool(from_langchain(to_langchain(guarded, name="renamed")), {}, "guests", on_progress=progress.append)
    assert (result.content, result.is_error, progress) == ("Error: Not for guests.", True, ["checking"])


def test_invalid_input_raises_error_naming_cause():
    stateful = tool(name="remember")(lambda: "")
    stateful.runs_only_in = "LlamaIndex"
    with pytest.raises(ToolDefinitionError, match=r"remember.*LlamaIndex"):
        to_langchain([weather, stateful])
    with pytest.raises(ToolDefinitionError, match='Two tools are named "weather"'):
        to_langchain([weather, weather])
    with pytest.raises(ToolDefinitionError, match="not a Tool"):
        to_langchain("weather")
    with pytest.raises(UsageError, match="no option 'dependencies'"):
        to_langchain(weather, dependencies=1)
