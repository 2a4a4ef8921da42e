import asyncio
import base64
import copy
import json
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent, ToolCallResult
from llama_index.core.base.llms.types import CitableBlock
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.llms import ImageBlock
from llama_index.core.objects import ObjectIndex
from llama_index.core.tools import FunctionTool
from llama_index.core.tools.calling import acall_tool, call_tool
from llama_index.core.workflow import (
    Context,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)
from pydantic import BaseModel, Field

from rag_tools import (
    Image,
    Passage,
    Tool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    ToolResult,
    UsageError,
    legal_name,
    tool,
)
from rag_tools.adapters import MAX_RESULT_CHARACTERS
from rag_tools_llamaindex import ToolProgress, from_llamaindex, to_llamaindex
from tests.integrations.llamaindex.agent_runs import (
    build_agent_workflow,
    build_function_agent,
    build_non_streaming_agent,
    collect_events,
    create_llm,
    format_react_action,
    format_react_answer,
    resume_with_approval,
    save_checkpoint_at_approval,
)
from tests.support.chat_server import ChatServer, call

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
parametrize_agent_type = pytest.mark.parametrize(
    "build_agent", [build_function_agent, build_non_streaming_agent, build_agent_workflow]
)


class Part(BaseModel):
    title: str
    due: date | None = None
    parts: list[Part] = []


class Plan(Tool):
    name = "plan"
    description = "Count the parts of a plan. " * 60
    parameters_type = Part

    def run(self, part: Part) -> Part:
        return part.parts[0]


@tool
def add(a: int, b: Annotated[int, Field(le=10)] = 1) -> int:
    """Add two numbers."""
    return a + b


@tool
def get_deps(ctx: ToolContext) -> str:
    """Return the deps of the call."""
    return str(ctx.deps)


def build_echo_tool(schema, name="echo"):
    return Tool.from_schema({"name": name, "parameters": schema}, lambda **arguments: arguments)


@parametrize_agent_type
async def test_agent_sends_portable_schema_and_tool_receives_typed_values(build_agent, server, llm):
    plan = Plan()
    exported = to_llamaindex(plan)
    server.add(call("plan", title="all", parts=[{"title": "one", "due": "2030-01-02"}]), "Done.")
    [result] = await collect_events(build_agent([exported], llm).run(user_msg="Plan"), ToolCallResult)
    definition = server.requests[0].tools["plan"]
    assert definition["parameters"] == {**plan.portable_schema, "additionalProperties": False}
    assert definition["description"] == plan.description
    assert result.tool_output.raw_output == Part(title="one", due=date(2030, 1, 2))
    assert json.loads(server.requests[1].tool_replies[0])["due"] == "2030-01-02"
    assert (
        exported.metadata.get_parameters_dict()
        == plan.portable_schema
        == exported.metadata.fn_schema.model_json_schema()
    )


def test_description_over_1024_characters_is_accepted():
    assert len(to_llamaindex(Plan()).metadata.to_openai_tool()["function"]["description"]) > 1024


async def test_llm_keeps_additional_properties(server, llm):
    schema = {"type": "object", "properties": {}, "additionalProperties": {"type": "string"}, "minProperties": 1}
    server.add(call("echo", colour="red"), "Done.")
    await build_function_agent([to_llamaindex(build_echo_tool(schema))], llm).run("Tag it")
    assert server.requests[0].tools["echo"]["parameters"] == schema
    assert server.requests[1].tool_replies == ['{"colour":"red"}']


async def test_strict_option_sends_strict_schema(server):
    llm = create_llm(server, strict=True)
    server.add(call("add", a=1, b=None), "Done.")
    await build_function_agent(to_llamaindex([add], strict=True), llm).run("Add")
    assert server.requests[0].tools["add"]["parameters"]["required"] == ["a", "b"]
    assert server.requests[1].tool_replies == ["2"]


@parametrize_agent_type
async def test_argument_names_do_not_collide_with_parameters(build_agent, server, llm):
    arguments = {name: name.upper() for name in ("self", "ctx", "args", "kwargs", "input", "config", "from", "func")}
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in arguments}}
    server.add(call("echo", arguments), "Done.")
    await build_agent([to_llamaindex(build_echo_tool(schema))], llm).run(user_msg="Echo")
    assert json.loads(server.requests[1].tool_replies[0]) == arguments


@given(st.dictionaries(st.text(min_size=1), st.integers(-9, 9) | st.text()), st.text(min_size=1).filter(str.strip))
def test_conversion_preserves_arbitrary_names_and_arguments(arguments, name):
    original = build_echo_tool({"type": "object", "additionalProperties": True}, name)
    exported = to_llamaindex(original)
    assert exported.metadata.to_openai_tool()["function"]["name"] == exported.metadata.name == legal_name(name)
    assert exported(**arguments).raw_output == arguments
    assert from_llamaindex(exported) is original


async def test_illegal_names_dispatch_through_aliases(server, llm):
    names = ["files.read", "files read", "x" * 70 + "a", "x" * 70 + "b"]
    tools = [Tool.from_schema({"name": name}, lambda name=name: name) for name in names]
    server.add(lambda request: [call(name) for name in request.tool_names], "Done.")
    await build_function_agent(to_llamaindex(tools), llm).run("Read")
    assert sorted(server.requests[1].tool_replies) == sorted(names)


@parametrize_agent_type
@pytest.mark.parametrize("arguments", ['{"path": "/tm', "[1]", "7"])
async def test_malformed_arguments_are_rejected(build_agent, arguments, server, llm):
    removed_paths = []

    @tool
    def remove(path: str = "/") -> None:
        removed_paths.append(path)

    server.add(call("remove", arguments), "Sorry.")
    await build_agent([to_llamaindex(remove)], llm).run(user_msg="Remove it")
    assert removed_paths == []
    assert "did not run" in server.requests[1].tool_replies[0]


@pytest.mark.parametrize("arguments", ["", "null"])
async def test_empty_arguments_run_tool_without_parameters(arguments, server, llm):
    server.add(call("get_deps", arguments), "Done.")
    await build_function_agent([to_llamaindex(get_deps)], llm).run("Who?")
    assert server.requests[1].tool_replies == ["None"]


async def test_errors_are_flagged_and_exception_text_is_hidden(server, llm):
    @tool
    def fail(is_tool_error: bool) -> str:
        raise ToolError("Try a city.") if is_tool_error else RuntimeError("password=hunter2")

    server.add(call("fail", is_tool_error=True), call("fail", is_tool_error=False), call("add", a=1, b=99), "Sorry.")
    results = await collect_events(build_function_agent(to_llamaindex([fail, add]), llm).run("Go"), ToolCallResult)
    assert [result.tool_output.is_error for result in results] == [True] * 3
    assert isinstance(results[1].tool_output.exception, RuntimeError)
    assert "Try a city." in server.requests[1].tool_replies[0]
    assert "hunter2" not in json.dumps(server.requests)
    assert "10" in server.requests[3].tool_replies[0]


@parametrize_agent_type
async def test_return_direct_ends_run_except_after_error(build_agent, server, llm):
    @tool(return_direct=True)
    def return_number(number: int) -> dict:
        return {"number": number}

    server.add([call("return_number", number="x"), call("add", a=1)], call("return_number", number=4))
    response = await build_agent(to_llamaindex([return_number, add]), llm).run(user_msg="Go")
    assert (str(response), response.raw) == ('{"number":4}', {"number": 4})
    assert len(server.requests[1].tool_replies) == 2


async def test_result_can_set_return_direct(server, llm):
    @tool
    def guess(number: int) -> ToolResult:
        return ToolResult(f"Guessed {number}", return_direct=number == 7)

    exported = to_llamaindex(guess)
    server.add(call("guess", number=1), call("guess", number=7))
    assert str(await build_function_agent([exported], llm).run("Guess")) == "Guessed 7"
    assert exported.metadata.return_direct is False


def test_output_separates_text_artifact_images_and_sources():
    sources = (Passage("Sales rose.", "sales.md"),)
    images = (Image.from_bytes(PNG), Image(url="http://127.0.0.1:9/chart.png"))

    @tool
    def draw_chart() -> ToolResult:
        return ToolResult("A chart", images=images, sources=sources, artifact={"rows": 3})

    output = to_llamaindex(draw_chart)()
    inline, linked = [block for block in output.blocks if isinstance(block, ImageBlock)]
    assert (output.content, output.raw_output) == ("A chart", {"rows": 3})
    assert (inline.resolve_image().read(), str(linked.url)) == (PNG, images[1].url)
    assert (from_llamaindex(output).sources, from_llamaindex(output).images) == (sources, images)


def yield_progress():
    yield "one"
    yield "two"
    return "result"


async def report_progress(ctx: ToolContext):
    ctx.progress("one")
    await asyncio.to_thread(ctx.progress, "two")
    return "result"


@parametrize_agent_type
@pytest.mark.parametrize("function", [yield_progress, report_progress])
async def test_progress_events_precede_result(build_agent, function, server, llm):
    server.add(call(function.__name__), "Done.")
    handler = build_agent([to_llamaindex(function)], llm).run(user_msg="Go")
    *progress, result = await collect_events(handler, ToolProgress | ToolCallResult)
    assert [(event.tool_name, event.tool_id, event.item) for event in progress] == [
        (function.__name__, result.tool_id, item) for item in ("one", "two")
    ]
    assert server.requests[1].tool_replies == ["result"]


async def test_parallel_sync_calls_run_concurrently_with_own_ids(server, llm):
    barrier = threading.Barrier(2, timeout=20)

    @tool
    def wait_at_barrier(ctx: ToolContext) -> str:
        barrier.wait()
        return ctx.call_id if isinstance(ctx.host, Context) else "no host"

    server.add([call("wait_at_barrier"), call("wait_at_barrier")], "Done.")
    results = await collect_events(
        build_function_agent([to_llamaindex(wait_at_barrier)], llm).run("Meet"), ToolCallResult
    )
    assert [result.tool_output.content for result in results] == [result.tool_id for result in results]


@parametrize_agent_type
async def test_deps_precedence_is_run_conversion_store_state(build_agent, server, llm):
    async def get_tool_reply(exported, stored_deps=None, **run_options):
        agent = build_agent([exported], llm, initial_state={"from": "state"})
        ctx = Context(agent)
        await ctx.store.set("deps", stored_deps)
        server.add(call("get_deps"), "Done.")
        await agent.run(user_msg="Who?", ctx=ctx, **run_options)
        return server.requests[-1].tool_replies[0]

    unserializable_deps = threading.Lock()
    assert await get_tool_reply(to_llamaindex(get_deps, deps="bound"), "stored", deps=unserializable_deps) == str(
        unserializable_deps
    )
    assert await get_tool_reply(to_llamaindex(get_deps, deps="bound"), "stored") == "bound"
    assert await get_tool_reply(to_llamaindex(get_deps), "stored") == "stored"
    assert await get_tool_reply(to_llamaindex(get_deps)) == "{'from': 'state'}"


def summarize(ctx: ToolContext) -> str:
    return "|".join(ctx.stream_chunks("Long text", instructions="Shorten"))


async def asummarize(ctx: ToolContext) -> str:
    return "|".join([chunk async for chunk in ctx.stream_chunks("Long text", instructions="Shorten")])


@pytest.mark.parametrize("function", [summarize, asummarize])
async def test_stream_chunks_uses_llm_of_active_agent(function, server, llm):
    with ChatServer(call(function.__name__), "Short text", "Done.") as editor_server:
        editor_llm = create_llm(editor_server)
        desk = FunctionAgent(name="desk", description="Routes.", llm=llm)
        editor = FunctionAgent(name="editor", description="Edits.", tools=[to_llamaindex(function)], llm=editor_llm)
        server.add(call("handoff", to_agent="editor", reason="text"))
        await AgentWorkflow([desk, editor], root_agent="desk").run(user_msg="Shorten it")
    assert [message["content"] for message in editor_server.requests[1].messages] == ["Shorten", "Long text"]
    assert editor_server.requests[2].tool_replies == ["Short |text"]


@parametrize_agent_type
async def test_approval_resumes_from_checkpoint(build_agent, server, llm):
    payments = []

    @tool
    async def pay(amount: int, ctx: ToolContext) -> str:
        event = await ctx.host.wait_for_event(HumanResponseEvent, InputRequiredEvent(prefix="Pay?"))
        payments.append(amount)
        return event.response

    server.add(call("plan", title="a", parts=[{"title": "b"}]), call("pay", amount=5), "Paid.")
    checkpoint = await save_checkpoint_at_approval(build_agent(to_llamaindex([Plan(), pay]), llm).run(user_msg="Pay"))
    assert payments == []
    assert str(await resume_with_approval(build_agent(to_llamaindex([Plan(), pay]), llm), *checkpoint)) == "Paid."
    assert (payments, server.requests[-1].tool_replies) == ([5], ["yes"])


async def test_react_agent_reads_exact_schema_and_runs_tool(server, llm):
    server.add(format_react_action("add", a=2, b=3), format_react_action("get_deps"), format_react_answer("Five."))
    assert str(await ReActAgent(tools=to_llamaindex([add, get_deps]), llm=llm).run("Add", deps="guest")) == "Five."
    assert f"Tool Args: {json.dumps(add.schema)}" in server.requests[0].messages[0]["content"]
    assert [request.user_text for request in server.requests[1:]] == ["Observation: 5", "Observation: guest"]


async def test_all_llamaindex_entry_points_call_tool(server, llm):
    @tool
    async def shout(text: str, mode: Literal["upper"] = "upper") -> str:
        return text.upper()

    exported = to_llamaindex(shout)
    server.add(call("shout", text="f"))
    outputs = [exported("a"), exported.call(text="b"), await exported.acall("c", "upper")]
    outputs += [call_tool(exported, {"text": "d"}), await acall_tool(exported, {"text": "e"})]
    outputs += [await llm.apredict_and_call([exported], "Shout"), exported.fn("g"), await exported.async_fn(text="h")]
    assert "".join(map(str, outputs)) == "ABCDEFGH"
    with pytest.raises(UsageError, match='"shout" takes 2 arguments'):
        exported("a", "upper", "more")


async def test_calls_emit_instrumentation_spans():
    spans = SimpleSpanHandler()
    get_dispatcher().add_span_handler(spans)
    try:
        to_llamaindex(add).call(a=1)
        await to_llamaindex(add).acall(a=1)
        await from_llamaindex(FunctionTool.from_defaults(lambda: 1, name="one")).acall()
    finally:
        get_dispatcher().span_handlers.remove(spans)
    names = [span.id_.partition("-")[0] for span in spans.completed_spans]
    assert names == ["ExportedTool.call", "ExportedTool.acall", "FunctionTool.acall"]


def test_modified_wrapper_does_not_unwrap_to_original():
    renamed = to_llamaindex(add)
    renamed.metadata.name, renamed.metadata.return_direct = "plus", True
    plus = from_llamaindex(renamed)
    assert (plus.name, plus.return_direct, plus.call({"a": 1}).value, add.name) == ("plus", True, 2, "add")
    assert from_llamaindex(to_llamaindex(get_deps, deps="bound")).call().content == "bound"
    partial_tool = to_llamaindex(add)
    partial_tool.partial_params = {"b": 5}
    assert list(from_llamaindex(partial_tool).schema["properties"]) == ["a"]
    assert from_llamaindex(partial_tool).call({"a": 1, "b": 2}).value == 6


def test_invalid_exports_raise_named_errors():
    graph_tool = tool(lambda: 1, name="graph_tool")
    graph_tool.runs_only_in = "LangGraph"
    with pytest.raises(ToolDefinitionError, match=r'"graph_tool".*LangGraph'):
        to_llamaindex(graph_tool)
    with pytest.raises(ToolDefinitionError, match='"handoff"'):
        to_llamaindex(tool(lambda: 1, name="handoff"))
    with pytest.raises(ToolDefinitionError, match='Two tools are named "add"'):
        to_llamaindex([add, add])
    with pytest.raises(UsageError, match="no option 'k'"):
        to_llamaindex(add, k=3)


async def test_image_only_result_has_placeholder_text(server, llm):
    server.add(call("dot"), "A dot.")
    await build_function_agent([to_llamaindex(tool(lambda: Image.from_bytes(PNG), name="dot"))], llm).run("Draw")
    assert server.requests[1].tool_replies == ["[image]"]


def test_exported_tool_can_be_indexed_and_copied():
    exported = to_llamaindex(add)
    index = ObjectIndex.from_objects([exported], index_cls=VectorStoreIndex, embed_model=MockEmbedding(4))
    assert index.as_retriever().retrieve("sum") == [exported]
    assert copy.copy(exported)(a=1).raw_output == copy.deepcopy(exported)(a=1).raw_output == 2


async def test_custom_workflow_provides_context_and_deps():
    def describe_context(ctx: ToolContext) -> str:
        return f"{ctx.deps} {type(ctx.host).__name__}"

    class CustomWorkflow(Workflow):
        @step
        async def call_tool(self, event: StartEvent) -> StopEvent:
            exported = to_llamaindex(describe_context)
            return StopEvent([exported().content, (await exported.acall()).content])

    assert await CustomWorkflow().run(deps="guest") == ["guest Context"] * 2


@pytest.mark.parametrize("has_other_blocks", [False, True])
def test_oversized_result_is_truncated(has_other_blocks):
    text = "word " * MAX_RESULT_CHARACTERS
    value = (
        [CitableBlock(title="Log", source="log.txt", content=text), ImageBlock(image=PNG)] if has_other_blocks else text
    )
    output = to_llamaindex(FunctionTool.from_defaults(lambda: value, name="read_log"), deps=1)()
    assert MAX_RESULT_CHARACTERS / 2 < len(output.content) <= MAX_RESULT_CHARACTERS
    assert [block.block_type for block in output.blocks] == (["text", "image"] if has_other_blocks else ["text"])
    assert output.raw_output == value
