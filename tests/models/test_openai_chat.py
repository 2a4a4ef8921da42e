import asyncio
import functools
import gc
import os
import subprocess
import sys
import time
from urllib.parse import urlsplit

import openai
import pytest

from rag_tools import Agent, ModelError, OpenAIChatModel, UsageError
from rag_tools.models.openai_endpoint import build_client_settings
from tests.support.agent_fixtures import NO_KEEP_ALIVE
from tests.support.chat_server import Chunks, Dropped, Failure, Reply, call


def echo(text: str):
    return text


def build_fragment(name=None, arguments=None, **fields):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return {"tool_calls": [{**fields, "function": function}]}


FIRST_ARGUMENTS, SECOND_ARGUMENTS = '{"text": "a"}', '{"text": "b"}'
CHUNKS_BY_SERVER_VARIANT = {
    "no index": [
        build_fragment("echo", FIRST_ARGUMENTS[:5], id="x"),
        build_fragment(None, FIRST_ARGUMENTS[5:]),
        build_fragment("echo", SECOND_ARGUMENTS, id="y"),
    ],
    "index always 0": [
        build_fragment("echo", FIRST_ARGUMENTS, id="x", index=0),
        build_fragment("echo", SECOND_ARGUMENTS, id="y", index=0),
    ],
    "no ids": [build_fragment("echo", FIRST_ARGUMENTS, index=0), build_fragment("echo", SECOND_ARGUMENTS, index=1)],
    "neither index nor id": [build_fragment("echo", FIRST_ARGUMENTS), build_fragment("echo", SECOND_ARGUMENTS)],
    "one id for all": [
        build_fragment("echo", FIRST_ARGUMENTS, id="x", index=0),
        build_fragment("echo", SECOND_ARGUMENTS, id="x", index=1),
    ],
    "name and id repeated": [
        *(
            build_fragment("echo", fragment, id="x", index=0)
            for fragment in (FIRST_ARGUMENTS[:5], FIRST_ARGUMENTS[5:], "")
        ),
        build_fragment("echo", SECOND_ARGUMENTS, id="y", index=1),
    ],
    "a new id on each fragment": [
        build_fragment("echo", FIRST_ARGUMENTS[:5], id="x", index=0),
        build_fragment("", FIRST_ARGUMENTS[5:], id="z", index=0),
        build_fragment("echo", SECOND_ARGUMENTS, id="y", index=1),
    ],
    "interleaved": [
        build_fragment("echo", id="x", index=1),
        build_fragment("echo", id="y", index=2),
        build_fragment(None, SECOND_ARGUMENTS, index=2),
        build_fragment(None, FIRST_ARGUMENTS, index=1),
    ],
    "name in fragments": [
        build_fragment("ec", id="x", index=0),
        build_fragment("ho", FIRST_ARGUMENTS, index=0),
        build_fragment("echo", SECOND_ARGUMENTS, id="y", index=1),
    ],
    "arguments as objects": [build_fragment("echo", {"text": text}, id=text, index=n) for n, text in enumerate("ab")],
    "empty chunks": [
        {"choices": []},
        {"choices": [{"index": 0}]},
        {"tool_calls": None},
        build_fragment("echo", FIRST_ARGUMENTS),
        build_fragment("echo", SECOND_ARGUMENTS),
    ],
}


@pytest.mark.parametrize("variant", CHUNKS_BY_SERVER_VARIANT)
def test_tool_call_fragments_are_accumulated(server, variant):
    server.add(Chunks(CHUNKS_BY_SERVER_VARIANT[variant], finish_reason="stop"))
    list(Agent(tools=[echo]).stream("Go"))
    assert server.requests[1].tool_replies == ["a", "b"]
    assert len({tool_call["id"] for tool_call in server.requests[1].messages[1]["tool_calls"]}) == 2


def test_reasoning_and_signatures_are_sent_back_but_not_streamed(server):
    signature = {"google": {"thought_signature": "abc"}}
    server.add(
        Chunks(
            [
                {"reasoning_content": "Hm."},
                build_fragment("echo", FIRST_ARGUMENTS, id="x", index=0, extra_content=signature),
            ]
        ),
        "Ok",
    )
    texts = [event for event in Agent(tools=[echo]).stream("Go") if isinstance(event, str)]
    sent = server.requests[1].messages[1]
    assert (texts, sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == (["Ok"], "Hm.", signature)


def test_refusal_is_content_and_truncation_sets_stop_reason(server):
    server.add(Chunks([{"refusal": "I cannot."}]), Reply("Half", finish_reason="length"))
    agent = Agent()
    assert list(agent.stream("One"))[-1].content == "I cannot."
    assert agent.chat("Two").stop_reason == "length"


@pytest.mark.parametrize("client_class", [openai.AzureOpenAI, openai.AsyncAzureOpenAI])
def test_azure_client_requests_its_deployment(server, monkeypatch, client_class):
    monkeypatch.delenv("OPENAI_BASE_URL")
    client = client_class(
        azure_endpoint=server.url.removesuffix("/v1"),
        api_key="key",
        api_version="2024-10-21",
        default_headers=NO_KEEP_ALIVE,
    )
    list(Agent("chat-eu", client=client).stream("Hello"))
    assert server.requests[0].path == "/openai/deployments/chat-eu/chat/completions?api-version=2024-10-21"
    assert server.requests[0].headers["api-key"] == "key"


def test_azure_deployment_url_works_as_base_url(server):
    url = server.url.replace("/v1", "/openai/deployments/chat-eu?api-version=2024-10-21")
    Agent(OpenAIChatModel("chat-eu", base_url=url, api_key="key")).chat("Hello")
    assert server.requests[0].path == "/openai/deployments/chat-eu/chat/completions?api-version=2024-10-21"
    assert server.requests[0].headers["api-key"] == "key"


@pytest.mark.parametrize(
    ("step", "expected_message"),
    [
        (Failure(401, "Incorrect API key: secret-key-123"), "rejected the API key.*OPENAI_API_KEY"),
        (Failure(404, "No such model."), "Check the model's name"),
        (Failure(429, "Slow down."), "rate limit.*Slow down"),
        (Failure(400, "Context\nlength exceeded."), "Context length exceeded"),
        (Failure(503), "HTTP 503"),
        (Dropped("Half an"), "connection dropped"),
        (Dropped("Half an", cleanly=True), "no complete answer"),
        (Chunks([{"content": "Half"}, {"error": {"message": "Overloaded"}}]), "aborted.*Overloaded"),
    ],
)
def test_model_error_is_one_line_with_status_and_without_key(server, client, step, expected_message):
    server.add(step)
    with pytest.raises(ModelError, match=expected_message) as caught:
        list(Agent(client=client).stream("Hello"))
    assert "secret-key" not in str(caught.value) and "\n" not in str(caught.value)
    assert caught.value.status_code == getattr(step, "status", None)


def test_call_in_dropped_stream_does_not_run(server):
    ran = []
    server.add(Chunks([build_fragment("record_call", "{}", id="x", index=0)], finish_reason=None))

    def record_call():
        ran.append(True)

    with pytest.raises(ModelError):
        list(Agent(tools=[record_call]).stream("Go"))
    assert not ran


def test_transient_rate_limit_is_retried(server):
    server.add(Failure(429), "Here.")
    assert Agent().chat("Hello").content == "Here."


def test_missing_settings_are_named():
    with pytest.raises(ModelError, match="RAG_TOOLS_MODEL"):
        Agent().chat("Hello")
    with pytest.raises(ModelError, match="OPENAI_API_KEY"):
        Agent("m").chat("Hello")
    with pytest.raises(ModelError, match="must begin with http"):
        Agent(OpenAIChatModel("m", base_url="nowhere/v1")).chat("Hello")


@pytest.mark.parametrize("base_url", ["http://127.0.0.1:port/v1", "http://[::1/v1", "http:///v1", ""])
def test_invalid_base_url_is_rejected(monkeypatch, base_url):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    with pytest.raises(ModelError, match=r"base URL must|OPENAI_BASE_URL is empty"):
        build_client_settings("key", None, "/chat/completions", ModelError)


def test_key_and_url_are_stripped_of_whitespace(server):
    Agent(OpenAIChatModel(base_url=f" {server.url}\n", api_key="secret\n")).chat("Hello")
    assert server.requests[0].headers["authorization"] == "Bearer secret"
    with pytest.raises(ModelError, match="Copy it again"):
        Agent(OpenAIChatModel(api_key="secret\u200b")).chat("Hello")


def test_truncated_call_does_not_run_with_defaults(server):
    def delete(pattern: str = "*"):
        return pattern

    server.add(Reply(calls=[call("delete", pattern="a"), call("delete", "")], finish_reason="length"))
    complete, truncated = Agent(tools=[delete]).chat("Go").results
    assert complete.content == "a" and "did not run" in truncated.content


def test_options_are_sent_only_where_they_apply(server, client):
    model = OpenAIChatModel(client=client, parallel_tool_calls=False, stream_options={"include_usage": True}, top_k=3)
    Agent(model).chat("Hello")
    list(Agent(model, tools=[echo], tool_choice="any").stream("Hello"))
    plain, streamed = server.requests
    assert plain.keys() == {"model", "messages", "stream", "top_k"}
    assert streamed["stream_options"] and (streamed["parallel_tool_calls"], streamed["tool_choice"]) == (
        False,
        "required",
    )


def test_sdk_request_options_are_passed(server, client):
    server.add(call("echo", text="a"), "Ok")
    options = {"extra_headers": {"x-team": "7"}, "extra_body": {"top_k": 3}}
    assert list(Agent(tools=[echo], client=client, options=options).stream("Go"))[-1].content == "Ok"
    last = server.requests[1]
    assert (last.headers["x-team"], last["top_k"], last.tool_replies) == ("7", 3, ["a"])


@pytest.mark.parametrize("on_class", [True, False])
def test_tracer_wrapping_create_sees_every_request(server, client, monkeypatch, on_class):
    owner = type(client.chat.completions) if on_class else client.chat.completions
    create, traced_messages = owner.create, []

    @functools.wraps(create)
    def create_traced(*arguments, **request):
        traced_messages.append(request["messages"])
        return create(*arguments, **request)

    monkeypatch.setattr(owner, "create", create_traced)
    server.add("Ok")
    assert Agent(client=client).chat("Hello").content == "Ok"
    assert traced_messages == [[{"role": "user", "content": "Hello"}]]


def test_invalid_settings_are_rejected(server):
    async def get_instructions():
        return "Be brief."

    with pytest.raises(UsageError, match="cannot be async"):
        Agent(instructions=get_instructions).chat("Hello")
    with pytest.raises(UsageError, match="tool's name"):
        Agent(tools=[echo], tool_choice=echo).chat("Hello")


def test_think_block_is_separated_from_the_answer(server, client):
    chunks = Chunks([{"content": text} for text in ("\n<th", "ink>Skip [2].</", "think>\n\nYes", " [1].")])
    server.add(chunks, "<think>Hm.</think>No.", chunks)
    agent = Agent(client=client)
    *texts, reply = agent.stream("One")
    assert (texts, reply.content, reply.reasoning) == (["Yes", " [1]."], "Yes [1].", "Skip [2].")
    assert agent.chat("Two").content == "No."
    assert [message["content"] for message in agent.conversation.messages] == ["One", "Yes [1].", "Two", "No."]
    assert "".join(OpenAIChatModel(client=client).stream_text([{"role": "user", "content": "Go"}])) == "Yes [1]."


def test_think_block_is_sent_back_during_the_tool_loop(server):
    server.add(Reply("<think>Echo it.</think>", [call("echo", text="a")]), "Ok")
    assert [event for event in Agent(tools=[echo]).stream("Go") if isinstance(event, str)] == ["Ok"]
    assert server.requests[1].messages[1]["content"] == "<think>Echo it.</think>"


FORK_SCRIPT = """
import os, sys
import openai
from rag_tools import Agent

agent = Agent(client=getattr(openai, sys.argv[1])(api_key="key") if sys.argv[1] else None)
agent.chat("parent")
if os.fork() == 0:
    agent.chat("child")
    os._exit(0)
os.wait()
agent.chat("parent")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("client_class_name", ["", "OpenAI", "AsyncOpenAI"])
def test_forked_child_opens_its_own_connection(server, client_class_name):
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK_SCRIPT, client_class_name], check=True, timeout=180)
    before_fork, in_child, after_fork = (request.client_port for request in server.requests)
    assert before_fork == after_fork != in_child


def wait_until_disconnected(server):
    deadline = time.monotonic() + 30
    while server.connections:
        assert time.monotonic() < deadline, "a connection is still open"
        time.sleep(0.01)


def test_default_client_is_closed_with_its_loop_or_its_agent(server, recwarn):
    agent = Agent()
    asyncio.run(agent.achat("One"))
    wait_until_disconnected(server)
    agent.chat("Two")
    assert len(server.connections) == 1
    del agent
    gc.collect()
    wait_until_disconnected(server)
    # The collection also finalizes sockets that earlier tests' frameworks left open, so match this server's address.
    remote_address = f"raddr=('127.0.0.1', {urlsplit(server.url).port})"
    assert [warning for warning in recwarn if remote_address in str(warning.message)] == []


def test_streamed_reasoning_details_are_joined_and_sent_back_with_the_answer(server):
    block, encrypted = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "abc"}
    details = [block | {"text": "One "}, block | {"text": "two."}, block | {"signature": "sig"}, encrypted]
    deltas = [{"reasoning": detail.get("text"), "reasoning_details": [detail]} for detail in details]
    server.add(Chunks([*deltas, {"content": "Yes.", "reasoning_content": ""}]))
    agent = Agent()
    assert list(agent.stream("One"))[-1].reasoning == "One two."
    agent.chat("Two")
    assert server.requests[1].messages[1] == {
        "role": "assistant",
        "content": "Yes.",
        "reasoning": "One two.",
        "reasoning_content": "",
        "reasoning_details": [block | {"text": "One two.", "signature": "sig"}, encrypted],
    }


def test_web_search_needs_a_search_model(server):
    Agent("gpt-5-search-api", tools=[{"type": "web_search"}]).chat("News?")
    assert server.requests[0]["web_search_options"] == {} and "tools" not in server.requests[0]
    with pytest.raises(UsageError, match="openai:gpt-6-sol"):
        Agent("gpt-6-sol", tools=[{"type": "web_search"}]).chat("News?")


def test_rejected_tools_name_the_responses_api(server):
    with pytest.raises(ModelError, match='name it "openai:gpt-6-sol"'):
        Agent("gpt-6-sol", tools=[echo]).chat("Go")
    server.refusals.pop()
