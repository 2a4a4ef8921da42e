"""The behavior that the three APIs share."""

import json
import traceback
from dataclasses import asdict

import anthropic
import openai
import pytest

from rag_tools import Agent, Conversation, Image, ModelError, Passage, RAGTool, ToolContext, ToolError
from rag_tools.models import Usage
from tests.support.agent_fixtures import MODEL_NAMES_BY_API, NO_KEEP_ALIVE
from tests.support.chat_server import Dropped, Failure, Reply, call


def echo(text: str = "default"):
    return text


def build_client(api, server, *, is_async):
    settings = {"api_key": "secret-key-123", "max_retries": 0, "default_headers": NO_KEEP_ALIVE}
    if api == "anthropic":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=server.origin, **settings)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=server.url, **settings)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_parallel_calls_reasoning_and_usage(server, api, is_async, is_streamed):
    calls = [call("echo", text="å"), call("echo", text="b"), call("echo")]
    server.add(Reply("Let me see.", calls, reasoning="First think."), Reply("All done.", reasoning="Then answer."))
    agent = Agent(instructions="Be brief.", tools=[echo], client=build_client(api, server, is_async=is_async))
    events = list(agent.stream("Go")) if is_streamed else [agent.chat("Go")]
    reply = events[-1]
    assert (reply.content, reply.reasoning, reply.stop_reason) == ("All done.", "Then answer.", "stop")
    assert reply.usage == Usage(input_tokens=20, output_tokens=10, cached_input_tokens=8)
    assert server.requests[1].tool_replies == ["å", "b", "default"]
    assert "First think." in json.dumps(server.requests[1])
    if is_streamed:
        assert [event for event in events if isinstance(event, str)] == ["Let ", "me ", "see.", "All ", "done."]


def test_reasoning_survives_a_restart_in_a_store_that_sorts_keys(server, api):
    server.add(Reply(calls=[call("echo", {"text": "a"})], reasoning="One."), Reply("Done.", reasoning="Two."))
    first = Agent(tools=[echo])
    first.chat("Go")
    stored = json.dumps(asdict(first.conversation), sort_keys=True)
    Agent(tools=[echo]).chat("More", conversation=Conversation(**json.loads(stored)))
    assert "One." in json.dumps(server.requests[2]) and "Two." in json.dumps(server.requests[2])
    assert server.requests[2].prompt[: len(server.requests[1].prompt)] == server.requests[1].prompt


def test_edited_answer_is_sent_as_edited(server, api):
    server.add("The password is swordfish.", "Fine.")
    agent = Agent()
    agent.chat("One")
    agent.chat("Two")
    agent.conversation.messages[1]["content"] = "[removed]"
    agent.chat("Three")
    assert "swordfish" not in json.dumps(server.requests[-1]) and "[removed]" in json.dumps(server.requests[-1])


def test_conversation_continues_on_every_other_api(server):
    conversation, tool_call = Conversation(), call("echo", text="a")
    for name in [*MODEL_NAMES_BY_API.values()] * 2:
        server.add(Reply(calls=[type(tool_call)("echo", {"text": name}, id="functions.echo:0")]), "Done.")
        Agent(name, tools=[echo]).chat("Go", conversation=conversation)
        assert server.requests[-1].tool_replies == [name]
    assert sum(message["role"] == "tool" for message in server.requests[-1].messages) == 6
    assert "provider_data" not in json.dumps(server.requests)


def test_images_of_users_and_tools_are_sent_and_svg_is_not(server, api):
    def draw():
        return ["Two drawings.", Image("UE5H"), Image("U1ZH", "image/svg+xml")]

    server.add(call("draw"))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,VVNS"}}
    document = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,UERG"}}
    Agent(tools=[draw]).chat([{"type": "text", "text": "Copy this."}, image, document])
    body = json.dumps(server.requests[1])
    assert all(data in body for data in ("VVNS", "UERG", "UE5H", "image/svg+xml, not shown")) and "U1ZH" not in body


def test_invalid_and_truncated_calls_do_not_run_or_break_the_history(server, api):
    server.add(
        [call("no such tool!"), call("echo", '{"text": "a')], Reply(calls=[call("echo", "")], finish_reason="length")
    )
    reply = list(Agent(tools=[echo]).stream("Go"))[-1]
    assert [result.is_error for result in reply.results] == [True] * 3 and reply.stop_reason == "stop"


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_response_with_only_reasoning_does_not_break_the_history(server, api, reason):
    server.add(Reply(reasoning="Hm.", finish_reason=reason), "Here.")
    agent = Agent()
    assert agent.chat("One").stop_reason == reason
    assert agent.chat("Two").content == "Here."


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("step", "expected_message"),
    [
        (Failure(401, "Incorrect API key: secret-key-123"), "rejected the API key.*(OPENAI|ANTHROPIC)_API_KEY"),
        (Failure(429, "Slow down."), r"rate limit.*\(HTTP 429: Slow down\)"),
        (Dropped("Half an"), "connection dropped"),
        (Dropped("Half an", cleanly=True), "no complete answer"),
    ],
)
def test_failure_is_a_model_error_without_the_key(server, api, is_async, step, expected_message):
    server.add(step)
    with pytest.raises(ModelError, match=expected_message) as caught:
        list(Agent(client=build_client(api, server, is_async=is_async)).stream("Hello"))
    assert "secret-key" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.status_code == getattr(step, "status", None)


@pytest.mark.parametrize("api", ["openai", "responses"], indirect=True)
def test_key_that_is_an_illegal_header_value_is_not_in_the_traceback(server, api):
    client = build_client(api, server, is_async=False).with_options(api_key="secret-key-123\n")
    with pytest.raises(ModelError) as caught:
        Agent(client=client).chat("Hello")
    assert "secret-key" not in "".join(traceback.format_exception(caught.value))


def test_tools_and_rag_tool_call_the_model(server, api):
    def summarize(ctx: ToolContext):
        return "".join(ctx.stream_chunks("inner", instructions="Shorten.", max_tokens=50))

    rag = RAGTool(lambda query: [Passage("Cats purr.", "cats.md")], model=MODEL_NAMES_BY_API[api])
    server.add(call("summarize"), "one two", call(rag.name, query="cats"), "They purr [1].", "Purring [1].")
    reply = Agent(tools=[summarize, rag]).chat("Go")
    assert reply.results[0].content == "one two" and reply.results[1].content.startswith("They purr [1].")
    assert server.requests[1]["max_output_tokens" if api == "responses" else "max_tokens"] == 50
    assert reply.usage.output_tokens == 20 and "cache_control" not in server.requests[1]


def test_search_results_and_errors_use_anthropics_blocks_only_there(server, api):
    blocks = [{"type": "search_result", "source": "a.md", "title": "A", "content": [{"type": "text", "text": "Fact."}]}]

    def search():
        return blocks

    def fail():
        raise ToolError("No.")

    server.add([call("search"), call("fail")])
    Agent(tools=[search, fail]).chat("Go")
    if api == "anthropic":
        found, failed = server.requests[1]["messages"][-1]["content"]
        assert found["content"] == blocks and failed["is_error"] and "is_error" not in found
    else:
        assert "Fact." in server.requests[1].tool_replies[0]
        assert not any(name in json.dumps(server.requests[1]) for name in ("search_result", "is_error"))
