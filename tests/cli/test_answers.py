import io
import json
from pathlib import Path

import pytest
from rich.text import Text

from tests.support.chat_server import ChatServer, Chunks, Failure, call


def get_model_arguments(server):
    return "--model", "scripted", "--base-url", server.url


def test_ask_without_model_shows_passages_and_setup_hint(run_cli, run_failing_cli, default_index):
    result = run_cli("ask", "How much leave do I get?")
    assert result.status == 0 and "[1] leave.md" in result.out and "25 days" in result.out
    assert "--model" in result.err
    assert run_cli("ask", "How much leave do I get?", "--tools", "shop:tools") == result
    assert "--model" in run_failing_cli("chat")


def test_ask_answers_from_the_index_with_sources(run_cli, default_index):
    with ChatServer(call("search_documents", query="leave"), "You get 25 days [1].") as server:
        result = run_cli("ask", "How much leave?", *get_model_arguments(server), "--where", "source=leave.md")
    assert result.out == "You get 25 days [1].\n\nSources\n[1] leave.md, lines 1-3, Leave\n"
    assert "25 days" in server.requests[1].tool_replies[0]


def test_ask_runs_user_tools_without_an_index(run_cli, monkeypatch):
    with ChatServer(call("stock", item="bell"), "Three.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("RAG_TOOLS_MODEL", "scripted")
        result = run_cli("ask", "Any bells?", "--tools", "shop:tools")
    assert server.requests[0].tool_names == ["stock", "crash"]
    assert json.loads(server.requests[1].tool_replies[0]) == {"item": "bell", "count": 3}
    assert result.out == "Three.\n" and "Counting" in result.err


def test_large_catalog_is_narrowed(run_cli, default_index):
    definitions = [{"name": f"report_{number}", "description": f"Sales report {number}"} for number in range(30)]
    Path("tools.json").write_text(json.dumps(definitions))
    with ChatServer() as server:
        result = run_cli(
            "ask",
            "Is it in the warehouse?",
            *get_model_arguments(server),
            "--tools",
            "shop:tools",
            "--tools",
            "tools.json",
        )
    offered_names = server.requests[0].tool_names
    assert {"stock", "search_documents", "find_tools"} <= set(offered_names) and len(offered_names) < 10
    assert "only describes" in result.err


def test_chat_keeps_history_until_cleared(run_cli, default_index, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("one\n\ntwo\n/clear\nthree\n/exit\nfour\n"))
    with ChatServer("A.", "B.", "C.") as server:
        result = run_cli("chat", *get_model_arguments(server))
    assert (result.status, result.out.split()) == (0, ["A.", "B.", "C."])
    assert [[message["content"] for message in request.messages[1:]] for request in server.requests] == [
        ["one"],
        ["one", "A.", "two"],
        ["three"],
    ]


@pytest.mark.parametrize("command", [["ask", "Hello?"], ["chat"]])
def test_api_error_is_reported_on_one_line(run_failing_cli, default_index, monkeypatch, command):
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello?\n"))
    with ChatServer(Failure(401, "Incorrect API key.")) as server:
        assert "key" in run_failing_cli(*command, *get_model_arguments(server))


def test_answer_wraps_between_words_on_a_terminal(run_cli, default_index, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "20"}.items():
        monkeypatch.setenv(name, value)
    with ChatServer(Chunks([{"content": "Leave is paid in fu"}, {"content": "ll for six weeks."}])) as server:
        output = run_cli("ask", "Is leave paid?", *get_model_arguments(server)).out
    lines = Text.from_ansi(output).plain.splitlines()
    assert [line.strip() for line in lines[-2:]] == ["Leave is paid in", "full for six weeks."]


def test_users_retrieval_tool_is_offered_from_a_large_catalog(run_cli):
    Path("library.py").write_text(
        "from rag_tools import RAGTool\n"
        "tools = [{'name': f'weather_{number}'} for number in range(30)]\n"
        "tools.append(RAGTool(lambda query: [], name='zq', description='Zq.'))\n"
    )
    with ChatServer() as server:
        run_cli("ask", "Weather in Oslo?", *get_model_arguments(server), "--tools", "library:tools")
    assert "zq" in server.requests[0].tool_names and len(server.requests[0].tool_names) < 10
