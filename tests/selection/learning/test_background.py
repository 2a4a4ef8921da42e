"""Learning from finished turns."""

import gc
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from rag_tools import SelectionPolicy, ToolSelector
from rag_tools.selection.learning import example_store
from tests.support.sample_catalog import (
    RecordingEmbedder,
    build_assistant_message,
    build_tool_messages,
    build_user_message,
    catalog,
    definition,
)

TOOLS = [*catalog(), definition("svc_9", "Internal endpoint.")]
REQUEST, PARAPHRASE = "How many vacation days do I have left?", "What is my remaining holiday allowance?"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "learned.jsonl"


def finish_turn(policy, text, names, history=(), state=None):
    messages = [*history, build_user_message(text)]
    state = policy.offer(messages, state).state
    policy.learn_from_turn([*messages, build_assistant_message("Done.")], state, names)
    return state


def read_examples(selector, path):
    assert selector.wait_for_learning(60)
    records = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return [(record["query"], record["relevant"]) for record in records]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_finished_turn_is_learned_without_changing_sent_definitions():
    policy = SelectionPolicy(ToolSelector(TOOLS, k=1))
    assert "svc_9" not in policy.offer([build_user_message(PARAPHRASE)]).names
    state = finish_turn(policy, REQUEST, ["find_tools", "svc_9", "unknown"])
    policy.selector.wait_for_learning()
    messages = [build_user_message(REQUEST), build_assistant_message("Done."), build_user_message(PARAPHRASE)]
    offer = policy.offer(messages, state, inline_tools=True)
    assert not offer.prefix_changed and offer.additions[0].names == ["svc_9"]
    assert "vacation" not in json.dumps([offer.additions[0].definitions(), offer.state])


def test_turn_without_ranked_tool_is_not_learned(path):
    policy = SelectionPolicy(ToolSelector(TOOLS, always=["set_timer"], learned=path))
    finish_turn(policy, REQUEST, [])
    finish_turn(policy, REQUEST, ["find_tools", "set_timer"])
    assert read_examples(policy.selector, path) == []


def test_confirmation_is_learned_as_its_request_and_follow_up_is_skipped(path):
    policy = SelectionPolicy(ToolSelector(TOOLS, learned=path))
    request = build_user_message(REQUEST)
    finish_turn(policy, "Yes, please", ["svc_9"], [request, build_assistant_message("Shall I look it up?")])
    finish_turn(policy, "And Anna?", ["get_news"], [request, *build_tool_messages("svc_9")])
    assert read_examples(policy.selector, path) == [(REQUEST, ["svc_9"])]


def test_conversation_cannot_take_over_a_tool_even_across_restarts(path):
    state = None
    for start in (0, 10):
        policy = SelectionPolicy(ToolSelector(TOOLS, learned=path))
        for number in range(start, start + 10):
            state = finish_turn(policy, f"Weather forecast for district {number}", ["send_email"], state=state)
        assert len(read_examples(policy.selector, path)) == 2
    assert policy.selector.select("Write an email to Anna").names[0] == "send_email"
    assert "get_weather" in policy.selector.select("Weather forecast for Oslo", k=2).names
    finish_turn(policy, "Drop Anna a line about lunch", ["send_email"])
    assert len(read_examples(policy.selector, path)) == 3


class BlockingEmbedder(RecordingEmbedder):
    def __init__(self):
        super().__init__()
        self.is_blocked, self.may_continue = threading.Event(), threading.Event()

    def embed_documents(self, texts):
        if REQUEST in texts:
            self.is_blocked.set()
            assert self.may_continue.wait(60)
            raise ConnectionError("The service is down.")
        return super().embed_documents(texts)


def test_slow_or_failing_embedder_does_not_affect_requests(caplog):
    policy = SelectionPolicy(ToolSelector(TOOLS, embedder := BlockingEmbedder(), cache=False))
    finish_turn(policy, REQUEST, ["run_sql"])
    assert embedder.is_blocked.wait(60)
    finish_turn(policy, PARAPHRASE, ["svc_9"])
    assert not policy.selector.wait_for_learning(timeout=0)
    embedder.may_continue.set()
    assert policy.selector.wait_for_learning(60) and "The service is down" in caplog.text
    assert policy.selector.select(PARAPHRASE).names[0] == "svc_9"


LEARN_AND_EXIT_SCRIPT = """
import sys
from rag_tools import ToolSelector
ToolSelector([{"name": "svc_9"}], learned=sys.argv[1]).learn_in_background(sys.argv[2], ["svc_9"], "conversation")
"""


def test_running_selector_follows_other_process_and_edits(path):
    selector = ToolSelector(TOOLS, learned=path)
    command = [sys.executable, "-c", LEARN_AND_EXIT_SCRIPT, str(path), REQUEST]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, timeout=180)
    wait_until(lambda: selector.select(PARAPHRASE).names[0] == "svc_9")
    path.write_text(json.dumps({"query": "Is it spicy? " * 20, "relevant": ["find_recipe"]}) + "\n")
    wait_until(lambda: selector.select(PARAPHRASE).names[0] != "svc_9")


def test_polling_thread_ends_with_its_selector(path):
    earlier_threads = set(threading.enumerate())
    selector = ToolSelector(TOOLS, learned=path)
    (thread,) = (thread for thread in set(threading.enumerate()) - earlier_threads if "learned" in thread.name)
    del selector
    wait_until(lambda: gc.collect() >= 0 and not thread.is_alive())


def test_file_stays_bounded_and_keeps_application_lines(path):
    writer, reader = example_store.ExampleStore(path), example_store.ExampleStore(path)
    writer.add([example_store.LabeledQuery("Curated", ("svc_9",))])
    for start in range(0, 3000, 50):
        numbers = range(start, start + 50)
        writer.add([example_store.LabeledQuery(f"Request {number}", ("svc_9",), str(number)) for number in numbers])
        reader.read_changes()
        assert reader.get_queries("svc_9") == writer.get_queries("svc_9")
    lines = path.read_text().splitlines()
    assert len(lines) <= 1201 and "Curated" in lines[0] and path.stat().st_mode & 0o077 == 0
    assert list(reader.get_queries("svc_9")) == [f"Request {number}" for number in range(2900, 3000)]
