"""Pins each LlamaIndex internal that _private_api.py uses. A failure names the one that a new release has changed."""

import threading

import pytest
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import ToolCall
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import Document, TextNode
from llama_index.core.tools import FunctionTool, ToolOutput
from llama_index.core.workflow import Context

from rag_tools_llamaindex import _private_api
from rag_tools_llamaindex.workflow_step import WorkflowStep
from tests.integrations.llamaindex.agent_runs import build_agent_workflow, build_function_agent
from tests.support.chat_server import Call


@pytest.fixture(params=[build_function_agent, build_agent_workflow])
def run_in_tool_call(request, server, llm):
    """Return a function that awaits `inspect_step()` inside a real tool call, and returns the workflow and result."""

    async def run_workflow(inspect_step, arguments="{}"):
        results = []

        async def probe():
            results.append(await inspect_step())

        server.add(Call("probe", arguments, id="call_7"), "Done.")
        workflow = request.param([FunctionTool.from_defaults(probe)], llm)
        await workflow.run(user_msg="Go", deps="run deps")
        return workflow, results[0]

    return run_workflow


async def test_get_step_event_returns_tool_call(run_in_tool_call):
    async def get_event():
        return _private_api.get_step_event()

    _, event = await run_in_tool_call(get_event)
    assert (type(event), event.tool_id) == (ToolCall, "call_7")
    assert _private_api.get_step_event() is None


async def test_get_start_event_holds_run_keywords(run_in_tool_call):
    async def get_deps():
        return _private_api.get_start_event(Context.get_step_context()).get("deps")

    assert (await run_in_tool_call(get_deps))[1] == "run deps"


async def test_get_workflow_returns_running_workflow(run_in_tool_call):
    async def get_workflow():
        return _private_api.get_workflow(Context.get_step_context())

    expected, actual = await run_in_tool_call(get_workflow)
    assert actual is expected


async def test_scratchpad_keeps_raw_arguments(run_in_tool_call):
    async def find_arguments():
        step = WorkflowStep.get_current()
        return await step.find_malformed_arguments(await step.get_agent())

    assert (await run_in_tool_call(find_arguments, "[1"))[1] == "[1"


def test_has_async_retrieve_detects_default_method():
    class SyncRetriever(BaseRetriever):
        def _retrieve(self, query_bundle):
            return []

    assert not _private_api.has_async_retrieve(SyncRetriever())
    assert _private_api.has_async_retrieve(VectorStoreIndex([], embed_model=MockEmbedding(4)).as_retriever())


async def test_bypass_default_executor_moves_function_and_callback():
    def get_thread_name(*_):
        return threading.current_thread().name

    tool = FunctionTool.from_defaults(lambda: get_thread_name(), name="probe", callback=get_thread_name)
    output = await _private_api.bypass_default_executor(tool).acall()
    assert not output.raw_output.startswith("asyncio")
    assert not output.content.startswith("asyncio")
    assert (await tool.acall()).raw_output.startswith("asyncio")


def test_has_assigned_id_detects_default_id():
    assert not _private_api.has_assigned_id(Document(text="text"))
    assert _private_api.has_assigned_id(Document(text="text", doc_id="key"))


def test_has_stored_identity_detects_retrieved_node():
    index = VectorStoreIndex([TextNode(text="text")], embed_model=MockEmbedding(4))
    assert _private_api.has_stored_identity(index.as_retriever().retrieve("text")[0].node)
    assert not _private_api.has_stored_identity(TextNode(text="text"))


def test_copy_chat_engine_replaces_memory(llm):
    engine = SimpleChatEngine.from_defaults(llm=llm, chat_history=[ChatMessage(role="user", content="Hello")])
    assert _private_api.copy_chat_engine(engine).chat_history == []
    assert len(engine.chat_history) == 1


def test_construct_output_equals_the_constructor():
    fields = {"blocks": [TextBlock(text="3")], "tool_name": "add", "raw_input": {}, "raw_output": 3, "is_error": True}
    error = ValueError()
    assert _private_api.construct_output(ToolOutput, dict(fields), {"_exception": error}) == ToolOutput(
        **fields, exception=error
    )


async def test_run_id_and_work_item_id_are_set(run_in_tool_call):
    async def get_ids():
        return _private_api.get_run_id(Context.get_step_context()), _private_api.get_work_item_id()

    (_, first_ids), (_, second_ids) = await run_in_tool_call(get_ids), await run_in_tool_call(get_ids)
    assert first_ids[0] != second_ids[0]
    assert isinstance(first_ids[1], str)


@pytest.mark.parametrize("streaming", [True, False])
async def test_message_replacing_agent_sends_the_replacement(streaming, server, llm):
    class ReplacingAgent(_private_api.MessageReplacingAgent):
        def _replace_messages(self, messages, tools):
            return [ChatMessage("Replaced")]

    server.add("Done.")
    await ReplacingAgent(llm=llm, streaming=streaming).run("Go")
    assert server.requests[0].user_text == "Replaced"
