import json
from itertools import pairwise

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.workflow import Context
from llama_index.llms.anthropic import Anthropic

from rag_tools import Tool, ToolSelector
from rag_tools_llamaindex import SelectingAgent, ToolSelectorRetriever
from tests.integrations.llamaindex.agent_runs import create_responses_llm, serialize_messages
from tests.integrations.llamaindex.test_selection import DESCRIPTIONS
from tests.support.chat_server import Reply, call

TURNS = {
    "Send an email to Ann": "send_email",
    "Book a flight from Oslo to Rome": "book_flight",
    "What is the share price of Acme?": "stock_price",
}


@pytest.fixture(scope="module")
def selector():
    definitions = [{"name": name, "description": text, "parameters": {}} for name, text in DESCRIPTIONS.items()]
    return ToolSelector([Tool.from_schema(definition, lambda: "ok") for definition in definitions], k=1)


def create_anthropic_llm(server):
    headers = {"Connection": "close"}
    return Anthropic(
        "claude-sonnet-5-6", base_url=server.origin, api_key="test", max_retries=0, default_headers=headers
    )


def create_memory():
    return ChatMemoryBuffer.from_defaults(token_limit=10_000)


def add_turn(server, tool_name):
    # LlamaIndex sends a thinking block back only if it has text.
    server.add(Reply(calls=[call(tool_name)], reasoning="Use a tool."), Reply("Done.", reasoning="Answer."))


async def run_turns(agent, server, memory):
    for text, tool_name in TURNS.items():
        add_turn(server, tool_name)
        await agent.run(text, memory=memory)
        assert server.requests[-1].tool_replies[-1] == "ok"


def find_prefix_changes(requests):
    return [index for index, (previous, request) in enumerate(pairwise(requests), 1) if not request.extends(previous)]


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("strict", [True, False])
async def test_responses_requests_extend_each_other(streaming, strict, selector, server):
    llm, memory = create_responses_llm(server, strict=strict), create_memory()
    agent = SelectingAgent(selector, llm=llm, streaming=streaming, strict=strict, system_prompt="Be brief.")
    await run_turns(agent, server, memory)
    server.add(call("find_tools", query="order a taxi"), call("order_taxi"), "Done.")
    await agent.run("Send an email again", memory=memory)
    assert server.requests[-1].tool_replies[-1] == "ok"
    assert "book_flight" not in server.requests[0].tool_names
    assert find_prefix_changes(server.requests) == []
    assert "additional_tools" not in serialize_messages(memory)


async def test_responses_requests_extend_each_other_after_a_restart(selector, server):
    memory_json, context_json = "[]", None
    for text, tool_name in TURNS.items():
        agent = SelectingAgent(selector, llm=create_responses_llm(server))
        context = Context(agent) if context_json is None else Context.from_dict(agent, json.loads(context_json))
        memory = create_memory()
        memory.set([ChatMessage.model_validate(message) for message in json.loads(memory_json)])
        server.add(call(tool_name), "Done.")
        await agent.run(text, ctx=context, memory=memory)
        memory_json, context_json = serialize_messages(memory), json.dumps(context.to_dict())
    assert [message["content"] for message in server.requests[-1].messages if message["role"] == "tool"] == ["ok"] * 3
    assert find_prefix_changes(server.requests) == []


async def test_agent_workflow_requests_extend_each_other(selector, server):
    await run_turns(
        AgentWorkflow([SelectingAgent(selector, llm=create_responses_llm(server))]), server, create_memory()
    )
    assert find_prefix_changes(server.requests) == []


async def test_withdrawn_tool_does_not_run(selector, server):
    agent, memory = SelectingAgent(selector, llm=create_responses_llm(server)), create_memory()
    await run_turns(agent, server, memory)
    server.add(call("book_flight"), "Done.")
    await agent.run("Book another flight", memory=memory, allow=["send_email"])
    assert "book_flight" not in server.requests[-1].tool_names
    assert server.requests[-1].tool_replies[-1].startswith("Error")


async def test_list_grows_at_its_end_without_inline_tools(selector, server):
    agent = SelectingAgent(selector, llm=create_responses_llm(server), inline_tools=False)
    await run_turns(agent, server, create_memory())
    assert find_prefix_changes(server.requests) == [2, 4]
    for previous, request in pairwise(server.requests):
        assert request.tool_names[: len(previous.tool_names)] == previous.tool_names


@pytest.mark.parametrize("uses_retriever", [False, True])
async def test_claude_accepts_a_growing_list_and_keeps_valid_thinking(uses_retriever, selector, server):
    llm, memory = create_anthropic_llm(server), create_memory()
    if uses_retriever:
        agent = FunctionAgent(tool_retriever=ToolSelectorRetriever(selector), llm=llm)
    else:
        agent = SelectingAgent(selector, llm=llm)
    await run_turns(agent, server, memory)
    add_turn(server, "send_email")
    await agent.run("Send an email to Bob", memory=memory)
    assert find_prefix_changes(server.requests) == [2, 4]
    assert json.dumps(server.requests[-1]["messages"]).count('"signature"') == 3
    assert serialize_messages(memory).count('"signature"') == 8
