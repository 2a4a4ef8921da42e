import asyncio
import json
import threading
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Agent, Conversation, ModelError, ToolFinished, ToolStarted
from rag_tools.agent.history import HistoryWindow
from tests.support.chat_server import Chunks, Dropped, Failure, call


def finish_task():
    return "done"


def truncate_history(messages, budget, count_tokens):
    return HistoryWindow().fit(messages, budget, count_tokens).apply(messages)


def get_contents(request):
    return [message["content"] for message in request.messages]


def test_conversation_round_trips_through_json(server):
    server.add(call("finish_task"), "First.")
    first = Agent(tools=[finish_task])
    first.chat("One")
    resumed = Conversation(**json.loads(json.dumps(asdict(first.conversation))))
    Agent(tools=[finish_task]).chat("Two", conversation=resumed)
    assert get_contents(server.requests[-1]) == ["One", None, "done", "First.", "Two"]


async def test_cancellation_keeps_finished_results_and_marks_others_interrupted(server):
    cancelled, finished = asyncio.Event(), asyncio.Event()

    async def wait_forever():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def consume_events():
        async for event in agent.astream("Go"):
            if isinstance(event, ToolFinished):
                finished.set()

    server.add([call("wait_forever"), call("finish_task")])
    agent = Agent(tools=[wait_forever, finish_task])
    task = asyncio.create_task(consume_events())
    await asyncio.wait_for(finished.wait(), 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await agent.achat("Next")
    _, _, interrupted, done, _ = get_contents(server.requests[-1])
    assert cancelled.is_set() and "interrupted" in interrupted and done == "done"


async def test_unfinished_stream_does_not_corrupt_next_turn(server):
    server.add(call("finish_task"))
    agent = Agent(tools=[finish_task])
    open_stream = agent.astream("One")
    assert isinstance(await anext(open_stream), ToolStarted)
    await agent.achat("Two")
    assert [event async for event in open_stream][-1].stop_reason == "stop"
    roles = [message["role"] for message in agent.conversation.messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant"]


def test_closing_stream_records_partial_text(server, client):
    closed = threading.Event()
    server.add(Chunks([{"content": "Once upon"}, lambda: closed.wait(10), {"content": " a time"}]))
    agent = Agent(client=client)
    stream = agent.stream("A story")
    next(stream)
    stream.close()
    closed.set()
    agent.chat("Stop")
    assert get_contents(server.requests[-1]) == ["A story", "Once upon", "Stop"]


def test_failed_message_is_recorded_only_if_tools_ran(server, client):
    server.add(Dropped("Half an"), call("finish_task"), Failure(500))
    agent = Agent(tools=[finish_task], client=client)
    for _ in range(2):
        with pytest.raises(ModelError):
            list(agent.stream("Go"))
    agent.chat("Well?")
    assert get_contents(server.requests[-1]) == ["Go", None, "done", "Well?"]


def test_oldest_turns_are_dropped_from_request_only(server):
    server.default = lambda request: "Noted." if request.tool_replies else call("finish_task")
    agent = Agent(instructions="Rules.", tools=[finish_task], history_tokens=400)
    for number in range(12):
        agent.chat(f"Message {number}")
    sent = get_contents(server.requests[-1])
    assert sent[0] == "Rules." and sent[1].startswith("Message") and "Message 11" in sent and "Message 0" not in sent
    assert len(agent.conversation.messages) == 48


def test_oversized_result_is_truncated_in_request_only(server):
    def dump_text():
        return "word " * 50_000

    server.add([call("dump_text"), call("finish_task")])
    reply = Agent(tools=[dump_text, finish_task], history_tokens=2000).chat("Go")
    long_reply, short_reply = server.requests[1].tool_replies
    assert 2000 < len(long_reply) < 8000 and "was cut" in long_reply and short_reply == "done"
    assert len(reply.results[0].content) == 250_000


@given(st.lists(st.lists(st.integers(0, 3000), max_size=3), min_size=1, max_size=6), st.integers(1500, 9000))
def test_truncate_history_keeps_whole_turns_within_budget(turns, budget):
    messages = [{"role": "system", "content": "Rules."}]
    for replies in turns:
        messages.append({"role": "user", "content": "Question"})
        for number, length in enumerate(replies):
            messages.append({"role": "assistant", "tool_calls": [{"id": str(number)}]})
            messages.append({"role": "tool", "tool_call_id": str(number), "content": "x" * length})
    sent = truncate_history(messages, budget, len)
    roles = [message["role"] for message in sent]
    assert roles[:2] == ["system", "user"] and roles[1:] == [message["role"] for message in messages[1 - len(sent) :]]
    assert sum(len(message.get("content", "")) for message in sent) <= budget


def test_empty_answer_and_lone_surrogate_do_not_corrupt_history(server):
    def list_files():
        return "caf\udce9.txt"

    server.add(call("list_files"), "")
    agent = Agent(tools=[list_files])
    assert agent.chat("Is caf\udce9 there?").content == ""
    agent.chat("Well?")
    question, _, result, answer, _ = get_contents(server.requests[-1])
    assert question.startswith("Is caf") and result.startswith("caf") and answer


@pytest.mark.parametrize(("call_count", "word_count"), [(1, 42_000), (40, 2000)])
def test_oversized_results_do_not_evict_earlier_turns(server, call_count, word_count):
    def dump_text():
        return "word " * word_count * 2

    server.add("Hello, Ada.", [call("dump_text")] * call_count, "Summarized.")
    agent = Agent(tools=[dump_text])
    for message in ("I am Ada.", "Read the log.", "Who am I?"):
        agent.chat(message)
    for request in server.requests[2:]:
        texts = get_contents(request)
        assert texts[:3] == ["I am Ada.", "Hello, Ada.", "Read the log."] and "was cut" in texts[4]
        assert 40_000 < sum(agent.count_tokens(text or "") for text in texts) <= agent.history_tokens
    assert texts[-2:] == ["Summarized.", "Who am I?"]
    assert "was cut" not in str(agent.conversation)


def test_oversized_earlier_message_is_shortened_and_keeps_its_attachment():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    contents = ["First", [{"type": "text", "text": "x" * 90_000}, image], "Last"]
    first, pasted, last = truncate_history([{"role": "user", "content": content} for content in contents], 4000, len)
    assert (first["content"], pasted["content"][1], last["content"]) == ("First", image, "Last")
    assert 100 < len(pasted["content"][0]["text"]) < 2500


def test_latest_results_stay_whole_in_a_long_history():
    turn = [{"role": "user", "content": "Question"}, {"role": "tool", "content": "x" * 5000}]
    lengths = [len(message["content"]) for message in truncate_history(turn * 100, 64_000, len)[1::2]]
    assert lengths[-3:] == [5000] * 3 and 1000 < lengths[0] <= 2000 and len(lengths) < 100


def test_keyboard_interrupt_in_a_tool_leaves_a_valid_history(server, api):
    def interrupt():
        raise KeyboardInterrupt

    server.add(call("interrupt"))
    agent = Agent(tools=[interrupt])
    with pytest.raises(KeyboardInterrupt):
        agent.chat("Go")
    agent.chat("Next")
    assert "interrupted" in json.dumps(server.requests[-1])


def test_conversation_without_request_state_continues(server, api):
    tool_call = {"id": "call_a", "type": "function", "function": {"name": "finish_task", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call], "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": "call_a", "content": "done"},
        {"role": "assistant", "content": "Finished."},
    ]
    selection = {"turn": "0", "names": ["finish_task"], "narrowed": {}, "earlier": []}
    Agent(tools=[finish_task], selector=True).chat("Again", conversation=Conversation(messages, selection))
    assert [message["role"] for message in server.requests[0].messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
