import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.types import Command

from rag_tools import Passage, ToolContext, ToolResult, tool
from rag_tools.adapters import MAX_RESULT_CHARACTERS
from rag_tools_langchain import ToolSelectorMiddleware, from_langchain, selecting_executor, to_langchain
from tests.support.chat_server import call

LARGE_TEXT = "row " * MAX_RESULT_CHARACTERS
FILE_BLOCK = {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf"}
TOOL_CALL = {"type": "tool_call", "name": "dump", "id": "1", "args": {}}
STORED_SOURCE = {
    "text": "Refunds take ten days.",
    "source": "refunds.pdf",
    "folder": "/srv/policies",
    "score": 0.5,
    "page": 2,
    "heading": "Refunds",
    "metadata": {"team": "shop"},
    "title": "Policy",
    "folder_label": "policies",
    "related": False,
    "also_in": "copy.pdf",
}


def import_tool_returning(output):
    return from_langchain(StructuredTool.from_function(lambda: output, name="other", description="Dump."), name="dump")


def return_command(ctx: ToolContext):
    return Command(update={"messages": [ToolMessage(LARGE_TEXT, tool_call_id=ctx.call_id)]})


def return_command_with_dict(ctx: ToolContext):
    return Command(update={"messages": [{"role": "tool", "content": LARGE_TEXT, "tool_call_id": ctx.call_id}]})


def return_message_list(ctx: ToolContext):
    return [ToolMessage(LARGE_TEXT, tool_call_id=ctx.call_id)]


LARGE_TOOLS = {
    "text": tool(name="dump")(lambda: LARGE_TEXT),
    "data": tool(name="dump")(lambda: {"rows": LARGE_TEXT}),
    "imported text": import_tool_returning(LARGE_TEXT),
    "imported blocks": import_tool_returning([{"type": "search_result", "content": LARGE_TEXT}]),
    "command": tool(name="dump")(return_command),
    "command with a dict": tool(name="dump")(return_command_with_dict),
    "message list": tool(name="dump")(return_message_list),
}


def assert_truncated(request):
    content = json.dumps(request.messages[-1]["content"])
    assert MAX_RESULT_CHARACTERS * 0.9 < len(content) < MAX_RESULT_CHARACTERS + 1000
    assert "truncated" in content[-500:].lower()


@pytest.mark.parametrize("kind", LARGE_TOOLS)
def test_large_result_is_truncated_in_agent(server, llm, invoke, kind):
    server.add(call("dump"))
    invoke(create_agent(llm, middleware=[ToolSelectorMiddleware([LARGE_TOOLS[kind]])]), {"messages": ["Dump."]})
    assert_truncated(server.requests[1])


@pytest.mark.parametrize("kind", ["text", "imported blocks"])
def test_large_result_is_truncated_in_executor(server, llm, kind):
    server.add(call("dump"))
    selecting_executor(llm, [LARGE_TOOLS[kind]]).invoke({"input": "Dump."})
    assert_truncated(server.requests[1])


@pytest.mark.parametrize("kind", ["text", "data"])
def test_truncated_result_keeps_whole_value_as_artifact(kind):
    assert to_langchain(LARGE_TOOLS[kind]).invoke(TOOL_CALL).artifact == LARGE_TOOLS[kind].call().value


def test_truncation_keeps_file_blocks():
    exported = to_langchain(import_tool_returning([{"type": "text", "text": LARGE_TEXT}, FILE_BLOCK]))
    text_block, file_block = exported.invoke(TOOL_CALL).content
    assert len(text_block["text"]) <= MAX_RESULT_CHARACTERS and file_block == FILE_BLOCK


def test_result_limit_survives_round_trips():
    unlimited = tool(name="other", max_result_characters=None)(lambda: LARGE_TEXT)
    assert from_langchain(to_langchain(unlimited, name="dump")).call().content == LARGE_TEXT
    limited = from_langchain(StructuredTool.from_function(lambda: LARGE_TEXT, name="dump", description="Dump."))
    limited.max_result_characters = 1000
    assert len(to_langchain(limited).invoke({})) <= 1000


def test_executor_does_not_send_file_as_base64_text(server, llm):
    server.add(call("dump"))
    selecting_executor(llm, [import_tool_returning([FILE_BLOCK])]).invoke({"input": "Dump."})
    assert server.requests[1].tool_replies == ['{"type":"file","mime_type":"application/pdf"}']


def test_sources_are_stored_under_fixed_keys():
    message = ToolMessage("Ten days.", tool_call_id="1", response_metadata={"sources": [STORED_SOURCE]})
    [passage] = from_langchain(message).sources
    assert passage == Passage(**STORED_SOURCE)
    exported = to_langchain(tool(name="dump")(lambda: ToolResult("Ten days.", sources=(passage,))))
    new_fields = {"start_line": None, "end_line": None, "url": None, "page_label": None, "number": 1, "chunk_id": ""}
    assert exported.invoke(TOOL_CALL).response_metadata == {"sources": [STORED_SOURCE | new_fields]}


@pytest.mark.parametrize("sources", [["a.pdf"], [{"url": "a.pdf"}], 7, "a.pdf"])
def test_foreign_sources_metadata_is_ignored(sources):
    assert from_langchain(ToolMessage("", tool_call_id="1", response_metadata={"sources": sources})).sources == ()
