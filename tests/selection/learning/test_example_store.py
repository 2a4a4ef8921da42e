import os
import subprocess
import sys
from pathlib import Path

import pytest

from rag_tools import Tool, ToolSelector, UsageError
from tests.support.sample_catalog import DESCRIPTIONS, RecordingEmbedder, build_user_message, catalog, definition

TOOLS = [*catalog(), definition("svc_9", "Internal endpoint.")]
EXAMPLE = ("How many vacation days do I have left?", ["svc_9"])
PARAPHRASE = "What is my remaining holiday allowance?"


def test_learned_example_generalizes_to_paraphrase():
    selector = ToolSelector(TOOLS)
    assert selector.select(PARAPHRASE).names[0] != "svc_9"
    selector.learn([EXAMPLE])
    assert selector.select(PARAPHRASE).names[0] == "svc_9"


def test_declared_examples_affect_ranking_and_are_not_sent():
    tool_with_examples = Tool.from_schema(TOOLS[-1], examples=[EXAMPLE[0]])
    selection = ToolSelector([*catalog(), tool_with_examples]).select(PARAPHRASE)
    assert selection.names[0] == "svc_9"
    assert "vacation" not in str(selection.definitions())


def test_learn_accepts_messages_and_mappings():
    selector = ToolSelector(TOOLS)
    selector.learn(
        [([build_user_message(EXAMPLE[0])], "svc_9"), {"query": "Is it spicy?", "relevant": ["find_recipe"]}]
    )
    assert selector.select(PARAPHRASE).names[0] == "svc_9"


def test_tools_without_examples_still_rank_first():
    selector = ToolSelector(TOOLS)
    topics = ["flights", "hotels", "music", "the weather", "shares", "recipes", "taxis", "parcels", "email", "money"]
    selector.learn([(f"Can you please help me find something new about {topic}?", ["get_news"]) for topic in topics])
    assert selector.select("Can you please help me find a hotel?").names[0] == "find_hotel"
    assert [selector.select(text).names[0] for text in DESCRIPTIONS.values()] == list(DESCRIPTIONS)


def test_single_outlier_example_still_matches():
    selector, query = ToolSelector(TOOLS), "Is it freezing over there?"
    selector.learn([(query, ["svc_9"]), *((f"Restart server {number}", ["svc_9"]) for number in range(60))])
    assert selector.select(query).names[0] == "svc_9"


def test_tools_without_examples_still_rank_first_with_high_cosine_embedder():
    selector = ToolSelector(TOOLS, RecordingEmbedder("high cosines", 0.1))
    selector.learn([EXAMPLE, *((f"Restart server {number}", ["svc_9"]) for number in range(9))])
    assert [selector.select(text).names[0] for text in DESCRIPTIONS.values()] == list(DESCRIPTIONS)


def test_examples_persist_only_with_learned_file(tmp_path):
    path = tmp_path / "state" / "learned.jsonl"
    first_selector = ToolSelector(TOOLS, learned=path)
    first_selector.learn([EXAMPLE])
    assert ToolSelector(TOOLS, learned=path).select(PARAPHRASE).scores == pytest.approx(
        first_selector.select(PARAPHRASE).scores, 1e-3
    )
    assert ToolSelector(TOOLS).select(PARAPHRASE).names[0] != "svc_9"
    assert path.stat().st_mode & 0o077 == 0


def test_learned_file_lock_and_new_directories_are_owner_only(tmp_path):
    previous_umask = os.umask(0o022)
    try:
        ToolSelector(TOOLS, learned=tmp_path / "app" / "state" / "learned.jsonl").learn([EXAMPLE])
    finally:
        os.umask(previous_umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes.pop("learned.jsonl.lock", 0o600) == 0o600
    assert modes == {"app": 0o700, "state": 0o700, "learned.jsonl": 0o600}


FORK_DURING_LEARN_SCRIPT = """
import os, signal, sys, threading
from rag_tools import ToolSelector
from tests.support.sample_catalog import RecordingEmbedder, catalog, definition

is_embedding, may_continue = threading.Event(), threading.Event()

class BlockingEmbedder(RecordingEmbedder):
    def embed_documents(self, texts):
        if "Block here" in texts:
            is_embedding.set()
            may_continue.wait()
        return super().embed_documents(texts)

selector = ToolSelector(catalog(), BlockingEmbedder(), learned=sys.argv[1])
thread = threading.Thread(target=selector.learn, args=([("Block here", ["set_timer"])],))
thread.start()
is_embedding.wait()
if os.fork() == 0:
    signal.alarm(60)
    selector.add(definition("svc_9"))
    selector.learn([("How many vacation days are left?", ["svc_9"])])
    print(selector.select("How many vacation days are left?").names[0], flush=True)
    os._exit(0)
os.wait()
may_continue.set()
thread.join()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_child_forked_during_learn_can_add_learn_and_select(tmp_path):
    path = tmp_path / "learned.jsonl"
    command = [sys.executable, "-c", FORK_DURING_LEARN_SCRIPT, str(path)]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=True, timeout=180
    )
    assert process.stdout.split() == ["svc_9"]
    assert len(path.read_text().splitlines()) == 2


def test_stored_examples_apply_to_tool_added_later(tmp_path):
    ToolSelector(TOOLS, learned=tmp_path / "learned.jsonl").learn([EXAMPLE])
    selector = ToolSelector(catalog(), learned=tmp_path / "learned.jsonl")
    selector.add(TOOLS[-1])
    assert selector.select(PARAPHRASE).names[0] == "svc_9"


def test_load_examples_skips_truncated_jsonl_line(tmp_path, caplog):
    path = tmp_path / "learned.jsonl"
    path.write_text('{"query": "Half a li')
    ToolSelector(TOOLS, learned=path).learn([EXAMPLE])
    assert ToolSelector(TOOLS, learned=path).select(PARAPHRASE).names[0] == "svc_9"
    assert "Line 1" in caplog.text


@pytest.mark.parametrize(
    ("invalid_example", "message"), [(("Rain?", ["get_wether"]), "get_weather"), ("Rain?", "labeled query")]
)
def test_invalid_example_leaves_selector_and_file_unchanged(tmp_path, invalid_example, message):
    selector = ToolSelector(TOOLS, learned=tmp_path / "learned.jsonl")
    original_scores = selector.select(PARAPHRASE).scores
    with pytest.raises(UsageError, match=message):
        selector.learn([EXAMPLE, invalid_example])
    assert selector.select(PARAPHRASE).scores == original_scores
    assert not (tmp_path / "learned.jsonl").exists()


def test_oldest_examples_are_evicted():
    selector, reference_selector = ToolSelector(TOOLS), ToolSelector(TOOLS)
    newer_examples = [(f"Restart server {number}", ["svc_9"]) for number in range(100)]
    selector.learn([EXAMPLE])
    selector.learn(newer_examples)
    reference_selector.learn(newer_examples)
    assert selector.select(EXAMPLE[0]).scores == pytest.approx(reference_selector.select(EXAMPLE[0]).scores, 1e-3)


def test_example_for_several_tools_moves_each_less_than_an_example_for_one():
    def get_scores(tool_names):
        selector = ToolSelector(TOOLS)
        selector.learn([("Is it freezing over there?", tool_names)])
        choices = selector.select("Is it freezing over there?", k=len(TOOLS)).choices
        return {choice.name: choice.score for choice in choices}

    assert get_scores(["svc_9", "get_news", "find_hotel"])["svc_9"] < get_scores(["svc_9"])["svc_9"] / 2
