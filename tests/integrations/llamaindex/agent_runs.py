"""Functions that build and run LlamaIndex agents."""

import json

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI, OpenAIResponses


def create_llm(server, **options):
    # The class has no close method, so keep-alive connections would outlive the test's event loop.
    headers = {"Connection": "close"}
    return OpenAI("gpt-4o-mini", api_base=server.url, api_key="test", max_retries=0, default_headers=headers, **options)


def create_responses_llm(server, model="gpt-6-sol", **options):
    headers = {"Connection": "close"}
    return OpenAIResponses(
        model, api_base=server.url, api_key="test", max_retries=0, default_headers=headers, **options
    )


def build_function_agent(tools, llm, **options):
    return FunctionAgent(tools=tools, llm=llm, **options)


def build_non_streaming_agent(tools, llm, **options):
    return FunctionAgent(tools=tools, llm=llm, streaming=False, **options)


def build_agent_workflow(tools, llm, **options):
    return AgentWorkflow([FunctionAgent(tools=tools, llm=llm)], **options)


def serialize_messages(memory):
    return json.dumps([message.model_dump(mode="json") for message in memory.get_all()])


def format_react_action(name, /, **arguments):
    return f"Thought: I need a tool.\nAction: {name}\nAction Input: {json.dumps(arguments)}"


def format_react_answer(text):
    return f"Thought: I can answer.\nAnswer: {text}"


async def collect_events(handler, event_type):
    events = [event async for event in handler.stream_events() if isinstance(event, event_type)]
    await handler
    return events


async def save_checkpoint_at_approval(handler):
    """Cancel the run when it requests input, and return its Context as JSON text and its memory."""
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            context_json = json.dumps(handler.ctx.to_dict())
            memory = await handler.ctx.store.get("memory")
            await handler.cancel_run()
            return context_json, memory
    raise AssertionError("The run emitted no InputRequiredEvent.")


async def resume_with_approval(agent, context_json, memory):
    """Resume a checkpoint and respond "yes". LlamaIndex omits the memory from its JSON, so it is restored here."""
    handler = agent.run(ctx=Context.from_dict(agent, json.loads(context_json)))
    await handler.ctx.store.set("memory", memory)
    handler.ctx.send_event(HumanResponseEvent(response="yes"))
    return await handler
