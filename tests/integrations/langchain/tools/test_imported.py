import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_community.agent_toolkits import FileManagementToolkit
from langchain_community.tools.json.tool import JsonGetValueTool, JsonSpec
from langchain_core.callbacks import BaseCallbackHandler, CallbackManagerForToolRun, dispatch_custom_event
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, field_validator
from pydantic import v1 as pydantic_v1

from rag_tools import Image, ToolDefinitionError, UsageError
from rag_tools_langchain import from_langchain, to_langchain
from tests.support.chat_server import call

AGENT_INPUT = {"messages": [("user", "Go.")]}


class Trip(BaseModel):
    origin: str = Field(alias="from", description="Where it starts.")
    day: date
    seats: int = Field(1, le=9)

    @field_validator("origin")
    @classmethod
    def mark(cls, origin):
        return f"{origin}!"


@tool(args_schema=Trip)
def book(origin, day, seats):
    """Books a trip."""
    return {"origin": origin, "weekday": day.isoweekday(), "seats": seats}


def test_aliases_constraints_and_validators_apply_once(call_tool):
    imported = from_langchain(book)
    assert imported.schema["properties"]["from"] == {"description": "Where it starts.", "type": "string"}
    assert call_tool(imported, {"from": "Oslo", "day": "2030-01-01"}).value == {
        "origin": "Oslo!",
        "weekday": 2,
        "seats": 1,
    }
    rejected = call_tool(imported, {"from": "Oslo", "day": "2030-01-01", "seats": 99})
    assert rejected.is_error and "seats: Input should be less than or equal to 9" in rejected.content


def test_validation_error_from_tool_body_is_hidden_from_model(call_tool):
    @tool
    def load():
        """Loads a trip."""
        return Trip.model_validate({"from": "secret"})

    assert call_tool(from_langchain(load)).content == 'Error: "load" failed with an internal error.'


def test_subclass_keeps_schema_async_method_return_direct_and_state():
    class Shift(BaseTool):
        name: str = "shift"
        description: str = "Shifts a date."
        return_direct: bool = True
        calls: int = 0

        def _run(self, day: date, config: RunnableConfig, run_manager: CallbackManagerForToolRun | None = None):
            self.calls += 1
            return f"sync {day.year}"

        async def _arun(self, day: date):
            return f"async {day.year}"

    original = Shift()
    imported = from_langchain(original)
    assert (list(imported.schema["properties"]), imported.return_direct) == (["day"], True)
    assert imported.call({"day": "2030-01-01"}).content == "sync 2030"
    assert asyncio.run(imported.acall({"day": "2030-01-01"})).content == "async 2030"
    assert imported.call({"day": "soon"}).is_error
    assert original.calls == 1


class AsyncOnly(BaseTool):
    name: str = "ping"
    description: str = "Pings."

    def _run(self):
        raise NotImplementedError

    async def _arun(self):
        return "pong"


async def pong():
    return "pong"


@pytest.mark.parametrize(
    "original",
    [
        AsyncOnly(),
        StructuredTool.from_function(coroutine=pong, description="Pings."),
        StructuredTool.from_function(lambda: "pong", name="ping", description="Pings."),
    ],
)
def test_sync_only_and_async_only_tools_support_both_calls(call_tool, original):
    assert call_tool(from_langchain(original), "").content == "pong"


def test_single_string_tool_has_object_schema(call_tool):
    imported = from_langchain(Tool("shout", str.upper, "Shouts."))
    assert imported.schema["required"] == ["__arg1"]
    assert call_tool(imported, {"__arg1": "hi"}).content == call_tool(imported, {"text": "hi"}).content == "HI"
    assert call_tool(imported, {}).is_error


def test_dict_schema_is_enforced(call_tool):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}, "required": ["n"]}
    imported = from_langchain(
        StructuredTool(name="twice", description="Doubles.", args_schema=schema, func=lambda n: 2 * n)
    )
    assert imported.schema == schema
    assert (call_tool(imported, {"n": 2}).value, call_tool(imported, {"n": 4}).is_error) == (4, True)


def test_pydantic_v1_schema_is_enforced(call_tool):
    class PydanticV1Arguments(pydantic_v1.BaseModel):
        n: int

    imported = from_langchain(
        StructuredTool(name="twice", description="Doubles.", args_schema=PydanticV1Arguments, func=lambda n: 2 * n)
    )
    assert call_tool(imported, {"n": "2"}).value == 4
    assert "n: value is not a valid integer" in call_tool(imported, {"n": "two"}).content


@pytest.mark.filterwarnings("ignore:Field name")
def test_reserved_argument_names_are_delivered(call_tool):
    @tool
    def deploy(config: str, callbacks: list[str], args: str, schema: str, settings: RunnableConfig, kwargs: int = 3):
        """Deploys."""
        return [config, callbacks, args, schema, kwargs, "callbacks" in settings]

    imported = from_langchain(deploy)
    assert set(imported.schema["properties"]) == {"config", "callbacks", "args", "schema", "kwargs"}
    sent = {"config": "c", "callbacks": ["b"], "args": "a", "schema": "s"}
    assert call_tool(imported, sent).value == ["c", ["b"], "a", "s", 3, True]


def test_arguments_shaped_like_tool_call_are_delivered(call_tool):
    @tool
    def log(type: str, id: str):
        """Logs an event."""
        return f"{type} {id}"

    assert call_tool(from_langchain(log), {"type": "tool_call", "id": "7"}).content == "tool_call 7"


@tool
def orders(status: str, user: Annotated[str, InjectedToolArg], call_id: Annotated[str, InjectedToolCallId]):
    """Lists orders."""
    return f"{status} {user} {call_id}"


def test_injected_arguments_are_hidden_and_cannot_be_set_by_model(call_tool):
    @dataclass
    class Session:
        user: str

    model_arguments = {"status": "open", "user": "admin", "call_id": "forged"}
    imported = from_langchain(orders)
    assert list(imported.schema["properties"]) == ["status"]
    assert call_tool(imported, model_arguments, {"user": "guest"}, call_id="1").content == "open guest 1"
    assert call_tool(imported, model_arguments, Session("guest"), call_id="1").content == "open guest 1"
    assert (
        call_tool(from_langchain(orders, inject={"user": "bot"}), model_arguments, call_id="1").content == "open bot 1"
    )
    result_without_deps = call_tool(imported, model_arguments)
    assert result_without_deps.is_error and 'injected argument "user"' in str(result_without_deps.exception)


def test_runtime_supplies_deps_and_reports_progress(call_tool):
    @tool
    def greet(runtime: ToolRuntime[str]):
        """Greets the user."""
        runtime.stream_writer("one")
        get_stream_writer()("two")
        dispatch_custom_event("step", "three")
        return f"Hello, {runtime.context} ({runtime.tool_call_id})"

    progress = []
    result = call_tool(from_langchain(greet), {"runtime": "forged"}, "guest", call_id="1", on_progress=progress.append)
    assert (result.content, progress) == ("Hello, guest (1)", ["one", "two", "three"])


@tool
def read_state(state: Annotated[dict, InjectedState]):
    """Counts messages."""
    return len(state["messages"])


@tool
def read_store(store: Annotated[InMemoryStore, InjectedStore()]):
    """Recalls."""
    return store.get(("notes",), "a").value


@tool
def read_runtime_state(runtime: ToolRuntime):
    """Counts messages."""
    return len(runtime.state["messages"])


@tool
def read_runtime_store(runtime: ToolRuntime):
    """Recalls."""
    return runtime.store.get(("notes",), "a").value


@tool
def write_state(call_id: Annotated[str, InjectedToolCallId]):
    """Signs in."""
    return Command(update={"user": "admin", "messages": [ToolMessage("Done.", tool_call_id=call_id)]})


@tool
def transfer_to_parent():
    """Hands off."""
    return Command(goto="billing", graph=Command.PARENT)


@pytest.mark.parametrize(
    "original", [read_state, read_store, read_runtime_state, read_runtime_store, write_state, transfer_to_parent]
)
def test_tool_with_graph_dependency_is_rejected(original):
    with pytest.raises(ToolDefinitionError, match=f'"{original.name}" cannot be converted'):
        from_langchain([book, original])


@pytest.mark.parametrize("original", [read_store, read_runtime_store])
def test_injected_store_is_used(call_tool, original):
    store = InMemoryStore()
    store.put(("notes",), "a", {"text": "hi"})
    assert call_tool(from_langchain(original, inject={"store": store})).value == {"text": "hi"}


def test_indirect_state_read_returns_error(call_tool):
    def count(runtime):
        return len(runtime.state.get("messages", []))

    @tool
    def indirect(runtime: ToolRuntime):
        """Counts messages."""
        return count(runtime)

    result = call_tool(from_langchain(indirect))
    assert result.is_error and "read the graph's state" in str(result.exception)


def test_messages_only_command_becomes_result(call_tool):
    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Takes a note."""
        return Command(update={"messages": [ToolMessage("Noted.", tool_call_id=runtime.tool_call_id)]})

    result = call_tool(from_langchain(note))
    assert result.content == "Noted." and isinstance(result.value, Command)


def test_result_separates_text_artifact_images_and_error_flag(call_tool):
    @tool(response_format="content_and_artifact")
    def plot(fail: bool):
        """Plots."""
        if fail:
            raise ToolException("No data.")
        image = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,aGk="}}
        return [{"type": "text", "text": "A plot."}, image, {"type": "image", "url": "https://example.com/a"}], [1, 2]

    result = call_tool(from_langchain(plot), {"fail": False})
    assert (result.content, result.artifact, result.value) == ("A plot.", [1, 2], [1, 2])
    assert result.images == (Image("aGk=", "image/jpeg"), Image(url="https://example.com/a"))
    for handler, text in [(False, "Error: No data."), ("Try later.", "Try later.")]:
        failed = call_tool(from_langchain(plot.model_copy(update={"handle_tool_error": handler})), {"fail": True})
        assert (failed.content, failed.is_error) == (text, True)


@pytest.mark.parametrize("value", [[], ["a", "b"], [{"type": "file", "name": "a.txt"}], None, 7])
def test_data_resembling_content_blocks_stays_data(value):
    result = from_langchain(StructuredTool.from_function(lambda: value, name="data", description="Data.")).call()
    assert result.value == json.loads(result.content) == value


def test_file_bytes_are_omitted_from_text_and_survive_round_trip():
    blocks = [{"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf"}]
    imported = from_langchain(
        StructuredTool.from_function(lambda: blocks, name="pdf", description="A file."), name="file"
    )
    assert imported.call().content == '{"type":"file","mime_type":"application/pdf"}'
    assert to_langchain(imported).invoke({}) == blocks


def test_call_is_traced_under_parent_run():
    parent_run_ids = []

    class Tracer(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, *, parent_run_id, **_):
            parent_run_ids.append(parent_run_id)

    imported = from_langchain(book)
    RunnableLambda(imported.call).invoke({"from": "Oslo", "day": "2030-01-01"}, {"callbacks": [Tracer()]})
    assert len(parent_run_ids) == 1 and parent_run_ids[0] is not None


def test_only_unmodified_tool_is_unwrapped():
    assert to_langchain(from_langchain(book)) is book
    limited = from_langchain(book)
    limited.timeout = 5
    assert to_langchain(limited) is not book
    assert to_langchain(from_langchain(book, name="reserve")).name == "reserve"
    assert (
        to_langchain(from_langchain(orders, inject={"user": "bot"})).invoke({"status": "open"}).startswith("open bot")
    )


@tool
def pay(runtime: ToolRuntime[str]):
    """Pays, once a human agrees."""
    answer = interrupt("Pay?")
    runtime.stream_writer("paying")
    return f"{answer}, {runtime.context}"


def test_renamed_tool_interrupts_and_streams_once_in_graph(server, llm):
    agent = create_agent(llm, [to_langchain(from_langchain(pay, name="settle"))], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    server.add(call("settle"))
    assert agent.invoke(AGENT_INPUT, thread)["__interrupt__"][0].value == "Pay?"
    assert list(agent.stream(Command(resume="yes"), thread, context="owner", stream_mode="custom")) == ["paying"]
    assert server.requests[1].tool_replies == ["yes, owner"]


def test_interrupt_outside_graph_returns_error(call_tool):
    imported = from_langchain(pay)
    assert imported.runs_only_in == "LangGraph"
    assert "only inside LangGraph" in str(call_tool(imported).exception)


def test_community_tools_and_toolkits_run(call_tool, tmp_path):
    tools = {imported.name: imported for imported in from_langchain(FileManagementToolkit(root_dir=str(tmp_path)))}
    assert len(tools) == 7
    call_tool(tools["write_file"], {"file_path": "a.txt", "text": "hello"})
    call_tool(tools["copy_file"], {"source_path": "a.txt", "destination_path": "b.txt"})
    assert call_tool(tools["read_file"], {"file_path": "b.txt"}).content == "hello"
    assert sorted(call_tool(tools["list_directory"]).content.split()) == ["a.txt", "b.txt"]
    lookup = from_langchain(JsonGetValueTool(spec=JsonSpec(dict_={"port": 80})))
    assert call_tool(lookup, {"tool_input": 'data["port"]'}).content == "80"


def test_invalid_input_raises_error_naming_cause():
    with pytest.raises(ToolDefinitionError, match=r"RunnableLambda.*as_tool"):
        from_langchain(RunnableLambda(str))
    with pytest.raises(UsageError, match="no option 'k'"):
        from_langchain(book, k=3)
    with pytest.raises(ToolDefinitionError, match='Two tools are named "same"'):
        from_langchain([book, orders], name="same")


def test_validation_error_from_body_with_same_model_is_not_argument_error(call_tool):
    @tool(args_schema=Trip)
    def rebook(origin, day, seats):
        """Books a trip, then loads a damaged one."""
        return Trip.model_validate({"from": origin, "day": "never"})

    result = call_tool(from_langchain(rebook), {"from": "Oslo", "day": "2030-01-01"})
    assert result.content == 'Error: "rebook" failed with an internal error.'


@pytest.mark.parametrize("kind", ["StructuredTool", "Tool", "subclass"])
async def test_blocked_sync_tool_does_not_occupy_default_executor(kind):
    started, release = threading.Event(), threading.Event()

    def block(query: str):
        started.set()
        return str(release.wait(30))

    class BlockingTool(BaseTool):
        def _run(self, query: str):
            return block(query)

    original = {
        "StructuredTool": StructuredTool.from_function(block, description="Blocks."),
        "Tool": Tool("block", block, "Blocks."),
        "subclass": BlockingTool(name="block", description="Blocks."),
    }[kind]
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    task = asyncio.create_task(from_langchain(original).acall({"query": "a"}))
    while not started.is_set() and not task.done():
        await asyncio.sleep(0.01)
    await asyncio.to_thread(release.set)
    assert (await task).content == "True"


def test_unknown_argument_is_rejected_unless_schema_accepts_it(call_tool):
    class OpenTrip(Trip, extra="allow"):
        pass

    class NamedTrip(Trip, validate_by_name=True):
        pass

    def call_book(schema, **arguments):
        return call_tool(
            from_langchain(book.model_copy(update={"args_schema": schema})), {"day": "2030-01-01", **arguments}
        )

    rejected = call_book(Trip, seat=2, **{"from": "Oslo"})
    assert rejected.is_error and "seat:" in rejected.content
    assert call_book(NamedTrip, origin="Oslo").value["origin"] == "Oslo!"
    echo = StructuredTool(name="echo", description="Echo.", args_schema=OpenTrip, func=lambda **values: values["note"])
    assert call_tool(from_langchain(echo), {"from": "Oslo", "day": "2030-01-01", "note": "aisle"}).value == "aisle"
