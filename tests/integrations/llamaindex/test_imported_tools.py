import asyncio
import json
import threading
from datetime import date

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import AudioBlock, CitableBlock, ImageBlock, TextBlock
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata, ToolOutput, adapt_to_async_tool
from llama_index.core.workflow import Context, Event, HumanResponseEvent
from llama_index.tools.artifact_editor import ArtifactEditorToolSpec
from llama_index.tools.database import DatabaseToolSpec
from pydantic import BaseModel, Field, SecretStr, field_validator
from sqlalchemy import create_engine, text

from rag_tools import Image, Toolbox, ToolDefinitionError, UsageError
from rag_tools_llamaindex import from_llamaindex, to_llamaindex
from tests.integrations.llamaindex.agent_runs import build_function_agent
from tests.integrations.llamaindex.test_exported_tools import PNG
from tests.support.chat_server import call


@pytest.fixture(params=["sync", "async"])
def call_tool(request):
    def invoke_tool(tool, *args, **kwargs):
        return tool.call(*args, **kwargs) if request.param == "sync" else asyncio.run(tool.acall(*args, **kwargs))

    return invoke_tool


def import_function(function, **options):
    return from_llamaindex(FunctionTool.from_defaults(function, **options))


class Stay(BaseModel):
    city: str
    first_night: date


def book(stay: Stay, nights: int = Field(2, le=30, description="How long")) -> dict:
    """Book a hotel."""
    return {"year": stay.first_night.year, "nights": nights}


STAY = {"city": "Oslo", "first_night": "2030-01-02"}


def test_function_receives_typed_values_and_result_separates_text_from_value(call_tool):
    result = call_tool(import_function(book), {"stay": STAY})
    assert (result.value, result.content) == ({"year": 2030, "nights": 2}, "{'year': 2030, 'nights': 2}")


@pytest.mark.parametrize(
    ("extra", "expected_message"), [({"nights": 99}, "30"), ({"night": 3}, "night: no such argument")]
)
def test_invalid_arguments_are_rejected(call_tool, extra, expected_message):
    result = call_tool(import_function(book), {"stay": STAY, **extra})
    assert result.is_error
    assert "did not run" in result.content
    assert expected_message in result.content


def test_unannotated_function_receives_validated_json(call_tool):
    class Trip(BaseModel):
        origin: str = Field(alias="from")
        stay: Stay
        code: SecretStr
        seats: int = 1

        @field_validator("origin")
        @classmethod
        def uppercase_origin(cls, origin):
            return origin.upper()

    def accept_kwargs(**kwargs):
        return kwargs

    def accept_field_names(origin, stay: dict, code: str, seats):
        return [origin, stay, code, seats]

    arguments = {"from": "osl", "stay": STAY, "code": "1234"}
    assert call_tool(import_function(accept_kwargs, fn_schema=Trip), {**arguments, "more": 1}).value == {
        **arguments,
        "from": "OSL",
        "more": 1,
    }
    assert call_tool(import_function(accept_field_names, fn_schema=Trip), arguments).value == ["OSL", STAY, "1234", 1]


def test_recursive_schema_is_shown_and_enforced(call_tool):
    class Directory(BaseModel):
        name: str
        directories: list[Directory] = []

    def get_first_child(name: str, directories: list[Directory]) -> str:
        return directories[0].name

    tool = import_function(get_first_child, fn_schema=Directory)
    assert tool.schema["properties"]["directories"]["items"] == {"$ref": "#/$defs/Directory"}
    assert call_tool(tool, {"name": "a", "directories": [{"name": "b"}]}).value == "b"
    assert call_tool(tool, {"name": "a", "directories": [{}]}).is_error


class Account(BaseModel):
    tenant: str
    item: str


@pytest.mark.parametrize("options", [{}, {"fn_schema": Account}])
def test_partial_params_are_hidden_and_cannot_be_overridden(call_tool, options):
    def get_item(tenant: str, item: str) -> str:
        return f"{tenant}/{item}"

    tool = import_function(get_item, partial_params={"tenant": "ours"}, **options)
    assert list(tool.schema["properties"]) == tool.schema["required"] == ["item"]
    assert call_tool(tool, {"item": "tent", "tenant": "other"}).content == "ours/tent"


class Reverse(BaseTool):
    metadata = ToolMetadata("Reverse a text.", "reverse", return_direct=True)

    def __call__(self, text):
        return ToolOutput("reverse", text[::-1], raw_input={}, raw_output=threading.current_thread(), is_error=not text)


@pytest.mark.parametrize("adapt", [lambda tool: tool, adapt_to_async_tool])
def test_tool_subclass_keeps_schema_and_flags(call_tool, adapt):
    tool = from_llamaindex(adapt(Reverse()))
    result = call_tool(tool, {"input": "abc"})
    assert (result.content, result.return_direct, tool.schema["required"]) == ("cba", True, ["input"])
    empty = call_tool(tool, {"input": ""})
    assert (empty.is_error, empty.content) == (True, "(no output)")


async def test_sync_tool_subclass_does_not_block_event_loop():
    assert (await from_llamaindex(Reverse()).acall({"input": "a"})).value is not threading.current_thread()


def test_call_and_acall_use_matching_function_and_callback():
    async def return_async():
        return "async"

    tool = import_function(lambda: "sync", name="both", async_fn=return_async, callback=lambda value: f"<{value}>")
    assert (tool.call().content, asyncio.run(tool.acall()).content) == ("<sync>", "<async>")


def test_sync_calls_of_async_tool_share_event_loop():
    async def get_loop():
        return asyncio.get_running_loop()

    tool = import_function(get_loop)
    assert tool.call().value is tool.call().value is not None


def test_custom_json_schema_is_enforced(call_tool):
    class Metadata(ToolMetadata):
        def get_parameters_dict(self):
            return {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}

    tool = from_llamaindex(FunctionTool(lambda n: n * 2, Metadata("Double.", "double")))
    assert (call_tool(tool, {"n": 2}).value, call_tool(tool, {"n": 0}).is_error) == (4, True)


def test_blocks_convert_to_text_images_and_sources(call_tool, tmp_path):
    (tmp_path / "dot.png").write_bytes(PNG)
    url = "http://127.0.0.1:9/never-fetched.png"
    blocks = [
        TextBlock(text="Dots"),
        ImageBlock(image=PNG),
        ImageBlock(path=tmp_path / "dot.png"),
        ImageBlock(url=Image.from_bytes(PNG).uri),
        ImageBlock(url=url),
        CitableBlock(title="Guide", source="guide.md", content="Dots are small."),
        AudioBlock(audio=b"RIFF!", format="wav"),
    ]
    tool = import_function(lambda: blocks, name="dots")
    result = call_tool(tool)
    assert result.images == (*[Image.from_bytes(PNG)] * 3, Image(url=url))
    assert [(source.source, source.text) for source in result.sources] == [("guide.md", "Dots are small.")]
    assert result.content.startswith("Dots\nGuide (guide.md):\nDots are small.\n[The tool also returned audio")
    tool.name = "renamed"
    assert to_llamaindex(tool)().blocks == blocks


async def increment(ctx: Context, by: int) -> int:
    """Count up."""
    state = await ctx.store.get("state")
    await ctx.store.set("state", {**state, "count": state.get("count", 0) + by})
    ctx.write_event_to_stream(Event(counted=by))
    return state.get("count", 0) + by


def test_standalone_context_uses_deps_as_state(call_tool):
    tool, deps, events = import_function(increment), {"count": 1}, []
    assert list(tool.schema["properties"]) == ["by"]
    assert call_tool(tool, {"by": 2, "ctx": "forged"}, deps, on_progress=events.append).value == 3
    assert (deps, events[0].counted) == ({"count": 3}, 2)


def test_standalone_context_reports_unsupported_operations(call_tool):
    async def request_approval(ctx: Context) -> str:
        return (await ctx.wait_for_event(HumanResponseEvent)).response

    storing_result, waiting_result = (
        call_tool(import_function(increment), {"by": 1}),
        call_tool(import_function(request_approval)),
    )
    assert (storing_result.is_error, waiting_result.is_error) == (True, True)
    assert "context=" in storing_result.content
    assert "inside a LlamaIndex agent" in waiting_result.content


async def test_context_option_keeps_state_between_calls(llm):
    async def count_visits(ctx: Context) -> int:
        await ctx.store.set("visits", await ctx.store.get("visits", default=0) + 1)
        return await ctx.store.get("visits")

    tool = from_llamaindex(FunctionTool.from_defaults(count_visits), context=Context(FunctionAgent(llm=llm)))
    assert [(await tool.acall()).value for _ in range(2)] == [1, 2]
    assert tool.runs_only_in is None


async def test_reexported_tool_receives_workflow_context(server, llm):
    tool = from_llamaindex(FunctionTool.from_defaults(increment), name="tally")
    server.add(call("tally", by=2), call("tally", by=3), "Five.")
    await build_function_agent([to_llamaindex(tool)], llm).run("Count")
    assert server.requests[2].tool_replies == ["5"]


def test_to_langchain_rejects_tool_that_requires_context():
    from rag_tools_langchain import to_langchain

    with pytest.raises(ToolDefinitionError, match=r'"increment".*LlamaIndex'):
        to_langchain(import_function(increment))


def test_only_unchanged_wrapper_unwraps():
    original = FunctionTool.from_defaults(book)
    assert to_llamaindex(from_llamaindex(original)) is original
    assert to_llamaindex(from_llamaindex([original])) == [original]
    changed = from_llamaindex(original)
    changed.description = "Reserve a room."
    assert to_llamaindex(changed).metadata.description == "Reserve a room."
    assert to_llamaindex(from_llamaindex(original, timeout=5)) is not original


def test_invalid_imports_raise_named_errors():
    class Opaque(BaseModel, arbitrary_types_allowed=True):
        lock: threading.Thread

    with pytest.raises(ToolDefinitionError, match='"opaque"'):
        import_function(lambda lock: 1, name="opaque", fn_schema=Opaque)
    with pytest.raises(ToolDefinitionError, match="name="):
        from_llamaindex(FunctionTool(book, ToolMetadata("No name.")))
    with pytest.raises(UsageError, match="cannot convert 'book'"):
        from_llamaindex("book")


def test_database_tool_spec_runs(call_tool, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    with engine.begin() as connection:
        connection.execute(text("create table stock (item text, count int)"))
        connection.execute(text("insert into stock values ('tent', 4)"))
    toolbox = Toolbox(from_llamaindex(DatabaseToolSpec(engine=engine)))
    assert call_tool(toolbox["list_tables"]).value == ["stock"]
    assert "CREATE TABLE stock" in call_tool(toolbox["describe_tables"], {"tables": '["stock"]'}).content
    rows = call_tool(toolbox["load_data"], {"query": "select * from stock"})
    assert rows.content == rows.sources[0].text == "tent, 4"
    engine.dispose()


def test_artifact_editor_tool_spec_runs(call_tool):
    class Note(BaseModel):
        title: str
        tags: list[str] = []

    toolbox = Toolbox(from_llamaindex(ArtifactEditorToolSpec(Note)))
    call_tool(toolbox["create_artifact"], {"title": "Draft"})
    patch = {"operations": [{"op": "replace", "path": "/title", "value": "Final"}]}
    assert not call_tool(toolbox["apply_patch"], json.dumps({"patch": patch})).is_error
    assert call_tool(toolbox["get_current_artifact"]).value == {"title": "Final", "tags": []}
