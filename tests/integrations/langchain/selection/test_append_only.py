from itertools import pairwise
from typing import Literal
from zoneinfo import available_timezones

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver

from rag_tools import tool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from tests.integrations.langchain.chat_models import build_chat_model
from tests.integrations.langchain.recording_tools import WEATHER_QUERY
from tests.support.chat_server import Failure, call

THREAD = {"configurable": {"thread_id": "1"}}
TOPICS = [WEATHER_QUERY, "Send an email to Ann", "Translate this text to French", "What is Apple's stock price?"]
INLINE_MODELS = ["gpt-6-sol", "claude-sonnet-5-6"]


@tool
def get_local_time(zone: Literal[*sorted(available_timezones())]) -> str:
    """Get the current local time in a time zone."""
    return f"Noon in {zone}"


@tool
def tune_piano() -> str:
    """Book a technician who tunes a piano."""
    return "Booked."


def ask(invoke, agent, text, **options):
    return invoke(agent, {"messages": [("user", text)]}, THREAD, **options)["messages"]


@pytest.mark.parametrize("model_name", INLINE_MODELS)
@pytest.mark.parametrize("options", [{}, {"output_version": "v1", "streaming": True}], ids=["plain", "streamed"])
def test_each_request_extends_the_previous_one(server, tools, invoke, model_name, options):
    checkpointer = InMemorySaver()

    def restart_agent():
        return create_agent(
            build_chat_model(server, model_name, **options),
            [*tools, *to_langchain([get_local_time, tune_piano])],
            system_prompt="Be brief.",
            middleware=[ToolSelectorMiddleware(k=2, enum_top_k=3)],
            checkpointer=checkpointer,
        )

    agent = restart_agent()
    for topic in TOPICS[:2]:
        ask(invoke, agent, topic)
    server.add(call("find_tools", query="tune a piano"), call("tune_piano"), "Done.")
    assert ask(invoke, agent, TOPICS[2])[-2].content == "Booked."
    for city, zone in [("Tokyo", "Asia/Tokyo"), ("Lima", "America/Lima")]:
        server.add(call("get_local_time", zone=zone), "Noon.")
        assert ask(invoke, restart_agent(), f"What is the local time in {city}?")[-2].content == f"Noon in {zone}"
        assert zone in str(server.requests[-1].tools["get_local_time"])

    assert all(request.extends(previous) for previous, request in pairwise(server.requests))
    assert len(server.requests[-1].tool_names) > len(server.requests[0].tool_names)
    assert not server.refusals


@pytest.mark.parametrize(
    ("model_name", "options"),
    [("scripted", {}), ("claude-sonnet-4-6", {}), *((name, {"inline_tools": False}) for name in INLINE_MODELS)],
)
def test_tool_list_grows_at_its_end_without_additions(server, llm, tools, invoke, model_name, options):
    middleware = [ToolSelectorMiddleware(k=2, **options)]
    agent = create_agent(
        build_chat_model(server, model_name), tools, middleware=middleware, checkpointer=InMemorySaver()
    )
    for topic in TOPICS:
        ask(invoke, agent, topic)
    tool_lists = [request["tools"] for request in server.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(tool_lists))
    assert len(tool_lists[-1]) > len(tool_lists[0])
    assert not server.refusals


@pytest.mark.parametrize("model_name", INLINE_MODELS)
@pytest.mark.parametrize("options", [{}, {"output_version": "v1"}], ids=["plain", "v1"])
def test_withdrawn_tool_does_not_run_and_request_is_accepted(server, invoke, model_name, options):
    selection = ToolSelectorMiddleware([tune_piano, get_local_time], allow_for=lambda runtime: runtime.context["tools"])
    model = build_chat_model(server, model_name, **options)
    agent = create_agent(model, middleware=[selection], checkpointer=InMemorySaver())
    server.add(call("tune_piano"), "Done.", call("tune_piano"), "Sorry.")
    ask(invoke, agent, "Tune my piano", context={"tools": ["tune_piano", "get_local_time"]})
    assert ask(invoke, agent, "Tune it again", context={"tools": ["get_local_time"]})[-2].status == "error"
    assert "tune_piano" not in server.requests[-1].tool_names
    assert server.requests[-1].extends(server.requests[-2])
    assert not server.refusals


@pytest.mark.parametrize("model_name", ["scripted", *INLINE_MODELS])
def test_found_tool_survives_a_summary_in_mid_turn(server, tools, invoke, model_name):
    summary = SummarizationMiddleware(
        FakeListChatModel(responses=["Notes."]), trigger=("messages", 5), keep=("messages", 2)
    )
    middleware = [summary, ToolSelectorMiddleware([tune_piano, get_local_time], k=2)]
    agent = create_agent(build_chat_model(server, model_name), tools, middleware=middleware)
    server.add(call("find_tools", query="tune a piano"), call("find_tools", query="email"), call("tune_piano"), "Done.")
    messages = ask(invoke, agent, WEATHER_QUERY)
    assert "Notes." in messages[0].text
    assert messages[-2].content == "Booked."
    assert not server.refusals


@pytest.mark.parametrize("order", [1, -1], ids=["fallback_first", "selection_first"])
def test_fallback_to_another_provider_gets_the_selected_tools(server, llm, tools, invoke, order):
    middleware = [ModelFallbackMiddleware(llm), ToolSelectorMiddleware([tune_piano], k=2)][::order]
    agent = create_agent(
        build_chat_model(server, "gpt-6-sol"), tools, middleware=middleware, checkpointer=InMemorySaver()
    )
    ask(invoke, agent, WEATHER_QUERY)
    server.add(Failure(500, "Down."), "Done.")
    assert ask(invoke, agent, "Tune my piano")[-1].text == "Done."
    assert server.requests[-1].api == "openai"
    assert "tune_piano" in server.requests[-1].tool_names
