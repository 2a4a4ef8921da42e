"""Sessions, approval prompts and Markdown in `chat`."""

import io
import re
import stat
import sys
from pathlib import Path

import pytest

from tests.support.chat_server import ChatServer, call

REFUND_MODULE = '''
from pathlib import Path
from rag_tools import tool


@tool(requires_approval=True)
def refund(order_id: str):
    """Refund an order."""
    Path("refunded").write_text(order_id)
'''


class TerminalInput(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run_with_model(run_cli, monkeypatch):
    def run(server, input_stream, *arguments):
        monkeypatch.setattr(sys, "stdin", input_stream)
        return run_cli(*arguments, "--model", "local", "--base-url", server.url)

    return run


def test_session_continues_after_a_restart(run_with_model, default_index):
    arguments = ("chat", "--session", "session.json", "--instructions", "Answer in French.")
    with ChatServer("Bonjour.", "Oui.") as server:
        first_result = run_with_model(server, io.StringIO("/help\nHello\n"), *arguments)
        run_with_model(server, io.StringIO("Still there?\n"), *arguments)
    assert "/clear" in first_result.out
    assert "Tokens: 10 in (4 cached), 5 out" in first_result.err
    system_prompt, *history = (message["content"] for message in server.requests[1].messages)
    assert system_prompt.endswith("Answer in French.")
    assert history == ["Hello", "Bonjour.", "Still there?"]
    assert stat.S_IMODE(Path("session.json").stat().st_mode) == 0o600


def test_session_does_not_overwrite_another_file(run_with_model, default_index):
    with ChatServer() as server:
        result = run_with_model(server, io.StringIO("Hello\n"), "chat", "--session", "docs/refunds.txt")
    assert result.status == 1 and "not a chat session" in result.err
    assert Path("docs/refunds.txt").read_text() == "Refunds are paid within 14 days."


@pytest.mark.parametrize(
    ("input_stream", "is_approved"),
    [(TerminalInput("y\n"), True), (TerminalInput("\n"), False), (io.StringIO("y\n"), False)],
)
def test_tool_that_requires_approval_asks_at_a_terminal(run_with_model, input_stream, is_approved):
    Path("shop.py").write_text(REFUND_MODULE)
    with ChatServer(call("refund", order_id="A-7"), "Done.") as server:
        result = run_with_model(server, input_stream, "ask", "Refund A-7", "--tools", "shop:refund")
    assert ('Run refund {"order_id": "A-7"}? [y/N]' in result.err) == input_stream.isatty()
    assert Path("refunded").exists() == is_approved


def test_terminal_renders_markdown_without_running_escape_sequences(run_with_model, default_index, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    answer = (
        "Use **bold** <name> &#x202e; \x1b]0;title\x07\n\n```python\nprint(1)\n```\n\nSee [it](https://a.example/).\n"
    )
    with ChatServer(answer) as server:
        output = run_with_model(server, io.StringIO(), "ask", "How?").out
    assert "\x1b[1mbold" in output and "\x1b]" not in output and "\u202e" not in output
    text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output)
    assert all(part in text for part in ("<name>", "print(1)", "https://a.example/"))
    assert "```" not in text and "**" not in text
