import json
import sys

import anthropic
import pytest

from rag_tools import Agent, MissingExtraError, ModelError, Tool
from rag_tools.models import AnthropicModel
from tests.support.chat_server import Chunks, Reply

MODEL = "anthropic:claude-sonnet-5-6"


def echo(text: str):
    return text


def test_prompt_caching_is_on_by_default(server):
    Agent(MODEL, "Rules.").chat("Go")
    Agent(AnthropicModel("claude-sonnet-5-6", cache_control=None), "Rules.").chat("Go")
    cached, uncached = server.requests
    assert cached["cache_control"] == cached["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in json.dumps(uncached)


def test_chat_options_and_tool_choice_are_translated(server):
    options = {"max_completion_tokens": 64_000, "stop": "END", "parallel_tool_calls": False, "temperature": 0}
    model = AnthropicModel("claude-sonnet-4-6", f"{server.url}/", "key", reasoning_effort="low", betas=["some-beta"])
    assert Agent(model, tools=[echo], tool_choice="echo", options=options).chat("Go").stop_reason == "stop"
    request = server.requests[0]
    assert (request["max_tokens"], request["stop_sequences"], request["temperature"]) == (64_000, ["END"], 0)
    assert request["tool_choice"] == {"type": "tool", "name": "echo", "disable_parallel_tool_use": True}
    assert request["output_config"] == {"effort": "low"} and request.headers["anthropic-beta"] == "some-beta"


def test_rejected_forced_choice_names_the_next_step(server):
    with pytest.raises(ModelError, match="ask for the tool in the message"):
        Agent(MODEL, tools=[echo], tool_choice="required").chat("Go")
    server.refusals.pop()


def test_paused_built_in_tool_is_continued(server):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}}
    server.add(Reply("Searching. ", items=[search], finish_reason="pause_turn"), "It rains.")
    reply = list(Agent(MODEL, tools=[{"type": "web_search"}]).stream("Weather?"))[-1]
    assert (reply.content, reply.stop_reason) == ("Searching. It rains.", "stop")
    assert search in server.requests[1]["messages"][1]["content"]
    assert server.requests[0]["tools"] == [{"type": "web_search_20250305", "name": "web_search"}]


def test_only_thinking_under_a_changed_prefix_is_dropped(server):
    server.default = lambda request: Reply("Ok.", reasoning=f"About {request.user_text}")
    agent = Agent(MODEL, "First rules.")
    agent.chat("one")
    agent.instructions = "Other rules."
    agent.chat("two")
    agent.chat("three")
    body = json.dumps(server.requests[2])
    assert "About one" not in body and "About two" in body and server.requests[2].extends(server.requests[1])


def test_server_rejects_thinking_under_a_changed_prefix(server):
    settings, question = {"model": "claude-sonnet-5-6", "max_tokens": 9}, {"role": "user", "content": "Go"}
    with anthropic.Anthropic(base_url=server.origin, api_key="key") as client:
        answer = {"role": "assistant", "content": client.messages.create(messages=[question], **settings).content}
        with pytest.raises(anthropic.BadRequestError):
            client.messages.create(messages=[question, answer, question], system="New.", **settings)
    assert "bound to a different conversation" in server.refusals.pop()


def test_strict_tools_stay_within_the_request_limit(server):
    tools = [Tool.from_schema({"name": f"tool_{number}"}, lambda: "") for number in range(25)]
    Agent(MODEL, tools=tools, strict=True).chat("Go")
    assert [tool["strict"] for tool in server.requests[0]["tools"]] == [True] * 20 + [False] * 5


def test_error_event_is_a_model_error(server):
    server.add(Chunks([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]))
    with pytest.raises(ModelError, match="Overloaded"):
        list(Agent(MODEL).stream("Go"))


def test_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(MissingExtraError, match=r"rag-tools\[anthropic\]"):
        AnthropicModel("claude-sonnet-5-6")


def test_invalid_base_url_is_rejected():
    with pytest.raises(ModelError, match="must begin with http"):
        Agent(AnthropicModel("claude-sonnet-5-6", "nowhere", "key")).chat("Go")
