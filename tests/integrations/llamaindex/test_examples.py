import io
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.chat_server import call

ROOT = Path(__file__).parents[3]


@pytest.fixture
def run_example(server, monkeypatch, capsys):
    def run_script(name, *arguments, stdin_text=""):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin_text))
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("RAG_TOOLS_MODEL", "a-local-model")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    return run_script


def test_query_engine_example_prints_answer_and_sources(run_example, server):
    server.add(call("handbook", query="How many vacation days?"), "27 days.", "You get 27 days.")
    output = run_example("llamaindex_query_engine.py")
    assert "27 days of paid vacation" in server.requests[1].user_text
    assert server.requests[2].tool_replies == ["27 days."]
    assert output.startswith("You get 27 days.\n  employee-handbook.md: ### Vacation")


def test_rag_class_example_returns_typed_answer(run_example, server):
    server.add(call("handbook", question="How is overtime paid?"), "At 1.25 times.", "Time and a quarter.")
    progress, sections, answer = run_example("llamaindex_rag_class.py").splitlines()
    assert (progress, answer) == ("Reading the handbook: How is overtime paid?", "Time and a quarter.")
    assert "Working hours" in sections
    assert '"answer":"At 1.25 times."' in server.requests[2].tool_replies[0]


@pytest.mark.parametrize(("model_name", "expected_api"), [("a-local-model", "openai"), ("gpt-6-sol", "responses")])
def test_chatbot_example_cites_sources_and_keeps_history(model_name, expected_api, run_example, server, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_MODEL", model_name)
    server.add(call("search_documents", query="vacation days"), "27 days [1].", "Five carry over.")
    output = run_example(
        "llamaindex_chatbot.py", str(ROOT / "data/documents"), stdin_text="My vacation days?\nAnd unused ones?\n"
    )
    assert "27 days [1].\n  [1] employee-handbook.md" in output
    assert "Five carry over." in output
    assert server.requests[0].api == expected_api
    assert server.requests[2].messages[1]["content"] == "My vacation days?"


def test_example_without_model_names_environment_variable(run_example, monkeypatch):
    monkeypatch.delenv("RAG_TOOLS_MODEL")
    with pytest.raises(SystemExit, match="Set RAG_TOOLS_MODEL"):
        run_example("llamaindex_chatbot.py", "docs")
