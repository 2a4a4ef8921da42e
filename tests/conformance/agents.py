"""One tool call through each framework's real agent and OpenAI client, against the scripted server."""

import asyncio
from dataclasses import dataclass, field

import openai
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.llms import ImageBlock
from llama_index.llms.openai import OpenAI

import rag_tools
from rag_tools_langchain import ToolImagesMiddleware
from rag_tools_llamaindex import ApprovalRequest, ToolProgress
from tests.conformance.case import RECEIVED_ARGUMENTS
from tests.support.chat_server import Call

DEPS = {"tenant": "ours"}


@dataclass
class Observation:
    requests: list = field(default_factory=list)
    reply: str = ""
    is_error: bool = False
    values: tuple = ()
    progress: list = field(default_factory=list)
    images: int = 0
    approval_requests: list = field(default_factory=list)
    """The name and the arguments of each call for which the host asked."""


def run_native_agent(tool, url, is_async, decision=None):
    def decide(call):
        approval_requests.append((call.name, call.arguments))
        return decision

    approval_requests = []
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url, api_key="test", max_retries=0)
    agent = rag_tools.Agent(model="gpt-4o", tools=[tool], client=client, deps=DEPS, on_approval=decide)

    async def collect_events():
        async with client:
            return [event async for event in agent.astream("Go")]

    *events, reply = asyncio.run(collect_events()) if is_async else agent.stream("Go")
    [result] = reply.results
    progress = [event.item for event in events if isinstance(event, rag_tools.ToolProgress)]
    return Observation(
        [],
        result.content,
        result.is_error,
        (result.value, result.artifact),
        progress,
        len(result.images),
        approval_requests,
    )


def run_langchain_agent(tool, url, is_async, decision=None):
    async def collect_events(graph_input):
        async with openai.DefaultAsyncHttpxClient() as http_client:
            return [part async for part in build_agent(http_async_client=http_client).astream(graph_input, **options)]

    def build_agent(**client):
        model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="test", max_retries=0, **client)
        return create_agent(model, [tool], middleware=[ToolImagesMiddleware()], checkpointer=checkpointer)

    def run_graph(graph_input):
        return asyncio.run(collect_events(graph_input)) if is_async else [*build_agent().stream(graph_input, **options)]

    checkpointer = None if decision is None else InMemorySaver()
    options = {"config": {"configurable": {"thread_id": "1"}}, "context": DEPS, "stream_mode": ["custom", "values"]}
    parts = run_graph({"messages": [("user", "Go")]})
    interrupts = parts[-1][1].get("__interrupt__", ())
    approval_requests = [(interrupt.value["name"], interrupt.value["args"]) for interrupt in interrupts]
    if interrupts:
        parts = run_graph(Command(resume={"type": "approve" if decision else "reject"}))
    [message] = [message for message in parts[-1][1]["messages"] if isinstance(message, ToolMessage)]
    progress = [item for mode, item in parts if mode == "custom"]
    images = sum(block["type"] == "image" for block in message.content_blocks)
    return Observation(
        [], message.text, message.status == "error", (message.artifact,), progress, images, approval_requests
    )


def run_llamaindex_agent(tool, url, is_async, decision=None):
    """LlamaIndex agents are always async, so `is_async` selects whether the response is streamed."""

    async def collect_events():
        async with openai.DefaultAsyncHttpxClient() as http_client:
            llm = OpenAI(model="gpt-4o", api_base=url, api_key="test", max_retries=0, async_http_client=http_client)
            run = FunctionAgent(tools=[tool], llm=llm, streaming=is_async).run(user_msg="Go", deps=DEPS)
            events = []
            async for event in run.stream_events():
                events.append(event)
                if isinstance(event, ApprovalRequest):
                    run.ctx.send_event(event.approve() if decision else event.deny())
            await run
        return events

    events = asyncio.run(collect_events())
    [output] = [event.tool_output for event in events if isinstance(event, ToolCallResult)]
    progress = [event.item for event in events if isinstance(event, ToolProgress)]
    images = sum(isinstance(block, ImageBlock) for block in output.blocks)
    approval_requests = [(event.tool_name, event.tool_kwargs) for event in events if isinstance(event, ApprovalRequest)]
    return Observation([], output.content, output.is_error, (output.raw_output,), progress, images, approval_requests)


def observe_call(run_agent, tool, arguments, server, is_async):
    """Make the model call `tool` once, by the name in the request."""
    RECEIVED_ARGUMENTS.clear()
    server.requests.clear()
    server.script.clear()
    server.add(lambda request: Call(request.tool_names[0], arguments))
    observation = run_agent(tool, server.url, is_async)
    observation.requests = list(server.requests)
    if len(observation.requests) > 1:
        [observation.reply] = [
            get_message_text(message) for message in observation.requests[1].messages if message["role"] == "tool"
        ]
    return observation


def get_message_text(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
