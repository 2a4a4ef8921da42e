"""Each request of a conversation extends the previous one."""

import json
import random
from dataclasses import asdict
from itertools import pairwise

import pytest

from rag_tools import Agent, Conversation, Image, SelectionPolicy, Tool, ToolSelector
from tests.support.chat_server import Failure, call
from tests.support.sample_catalog import catalog, definition


def read_text(word_count: int):
    return "word " * word_count


def take_photo():
    return Image("QUJD")


def reload(conversation):
    return Conversation(**json.loads(json.dumps(asdict(conversation))))


def count_changed_prefixes(server):
    return sum(not request.extends(previous) for previous, request in pairwise(server.requests))


@pytest.fixture(scope="module")
def selector():
    paint = definition("paint", "Paint a wall.", colour={"enum": ["red", "green", "blue", "white"]})
    return ToolSelector([Tool.from_schema(entry, lambda **arguments: "ran") for entry in (*catalog(), paint)], k=2)


@pytest.mark.parametrize(
    ("model", "is_append_only"),
    [("openai:gpt-6-sol", True), ("anthropic:claude-sonnet-5-6", True), ("anthropic:claude-sonnet-4-6", False)],
)
def test_new_topics_searches_enums_and_restarts(server, selector, model, is_append_only):
    turns = {
        "What is the weather in Oslo?": [call("get_weather"), call("take_photo")],
        "Paint the wall green": [call("paint", colour="green")],
        "Now paint it blue": [call("paint", colour="blue")],
        "Send an email": [call("find_tools", query="call a cab"), call("order_taxi")],
    }
    conversation = Conversation()
    for text, steps in turns.items():
        server.add(*steps, "Done.")
        agent = Agent(model, "Rules.", [take_photo], SelectionPolicy(selector, enum_top_k=1))
        assert not any(result.is_error for result in agent.chat(text, conversation=conversation).results)
        assert steps[-1].name in server.requests[-1].tool_names
        conversation = reload(conversation)
    assert (count_changed_prefixes(server) == 0) is is_append_only


def test_tool_that_allow_withdraws_is_not_shown_and_does_not_run(server, api, selector):
    agent = Agent(selector=selector)
    agent.chat("What is the weather in Oslo?")
    agent.chat("Order a taxi")
    server.add(call("order_taxi"))
    reply = agent.chat("Order another taxi", allow=lambda tool: tool.name != "order_taxi")
    assert ["order_taxi" in request.tool_names for request in server.requests] == [False, True, False, False]
    assert reply.results[0].is_error


def test_new_tool_without_a_selector_is_appended(server, api):
    agent = Agent(tools=[take_photo, read_text])
    agent.chat("One", allow=["read_text"])
    agent.chat("Two")
    agent.chat("Three", conversation=reload(agent.conversation))
    assert server.requests[2].tool_names == ["read_text", "take_photo"]
    assert count_changed_prefixes(server) == (api == "openai")


def test_failed_request_leaves_no_misplaced_addition(server, api, selector):
    agent = Agent(selector=selector)
    server.add("Rain.", Failure(400))
    agent.chat("What is the weather in Oslo?")
    with pytest.raises(Exception, match="Scripted failure"):
        agent.chat("Order a taxi")
    agent.chat("Send an email")
    assert api == "openai" or server.requests[2].extends(server.requests[0])


def test_history_is_cut_rarely_and_the_cut_is_accepted(server, api):
    generator, conversation = random.Random(0), Conversation()
    agent = Agent(instructions="Rules.", tools=[read_text], history_tokens=8000)
    for number in range(30):
        server.add(call("read_text", word_count=generator.randrange(300)), "Done.")
        agent.chat(f"Message {number}", conversation=conversation)
        conversation = reload(conversation)
    assert 1 <= count_changed_prefixes(server) <= 4
    assert "Message 0" not in json.dumps(server.requests[-1]) and len(conversation.messages) == 120


def test_shortened_result_does_not_change_afterwards(server, api):
    agent = Agent(tools=[read_text], history_tokens=8000)
    server.add("word " * 500, call("read_text", word_count=20_000), call("read_text", word_count=5))
    for text in ("One", "Two", "Three", "Four"):
        agent.chat(text)
    assert "was cut" in server.requests[2].tool_replies[0] and count_changed_prefixes(server) == 0


def test_state_is_ignored_after_the_user_removes_messages(server, api):
    agent = Agent(tools=[read_text], history_tokens=1000)
    server.add("One.", call("read_text", word_count=2000))
    agent.chat("One")
    agent.chat("Two")
    del agent.conversation.messages[2:]
    agent.chat("Three")
    assert len(server.requests[-1].messages) == 3
