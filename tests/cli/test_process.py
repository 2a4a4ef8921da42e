"""Tests that need a real process: its streams, signals, terminal and imports."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from rag_tools import Document, KnowledgeBase
from rag_tools.cli.plain_output import escape_control_characters
from tests.support.chat_server import ChatServer, Chunks, call

COMMAND = [sys.executable, "-m", "rag_tools.cli"]
MARKUP = "[bold red]alert[/] :smile: \x1b]0;title\x07 \x9b2J \u202e"

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and a pseudo-terminal")


@contextmanager
def start_process(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *arguments], **pipes | options) as process:
        watchdog = threading.Timer(90, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_help_imports_no_heavy_library():
    log = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "serve" in log.stdout
    assert not re.search(r"\| +(pydantic|numpy|rich|openai|mcp)$", log.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments",
    [
        ["serch"],
        ["search"],
        ["search", " "],
        ["search", "leave", "-k", "0"],
        ["search", "leave", "--where", "year"],
        ["search", "leave", "--where", "{year"],
        ["search", "leave", "--index", ""],
        ["ask", "leave", "--base-url", ""],
        ["index", "missing"],
        ["index", "docs", "--index", "shop.py"],
        ["select", "rain"],
    ],
)
def test_usage_error_is_reported_on_one_line(run_failing_cli, default_index, arguments):
    run_failing_cli(*arguments)


@given(st.text())
def test_control_characters_are_escaped(text):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", escape_control_characters(text))
    assert escape_control_characters(escape_control_characters(text)) == escape_control_characters(text)


def test_markup_in_documents_and_answers_is_not_interpreted(run_cli):
    with KnowledgeBase(".rag-tools") as knowledge:
        knowledge.add([Document(id=MARKUP, text=f"Alerts: {MARKUP}")])
    with ChatServer(call("search_documents", query=MARKUP), MARKUP) as server:
        ask_result = run_cli("ask", "alerts", "--model", "m", "--base-url", server.url)
    for result in (
        ask_result,
        run_cli("search", "alerts"),
        run_cli("search", "alerts", "--json"),
        run_cli("index", MARKUP),
    ):
        output = result.out + result.err
        assert "[bold red]alert[/] :smile:" in output and not set(output) & set("\x1b\x07\x9b\u202e")


@posix
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_closed_pipe_exits_silently(default_index, options):
    with start_process("search", "leave", *options) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def build_stalled_stream(release):
    return Chunks([{"content": "Thinking"}, lambda: release.wait(90), {"content": " too long"}])


@posix
def test_ctrl_c_during_streaming_exits_silently(default_index):
    release = threading.Event()
    with (
        ChatServer(build_stalled_stream(release)) as server,
        start_process("ask", "Hi", "--model=m", "--base-url", server.url) as process,
    ):
        assert process.stdout.read(8) == b"Thinking"
        process.send_signal(signal.SIGINT)
        stderr_and_status = (process.stderr.read(), process.wait())
        release.set()
    assert stderr_and_status == (b"", 130)


@posix
def test_ctrl_c_does_not_wait_for_a_hung_tool():
    Path("stuck.py").write_text("import threading\ndef wait():\n    yield 'waiting'\n    threading.Event().wait()\n")
    with (
        ChatServer(call("wait")) as server,
        start_process("ask", "Hi", "--model=m", "--base-url", server.url, "--tools", "stuck:wait") as process,
    ):
        assert b"waiting\n" in iter(process.stderr.readline, b"")
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_tool_calling_exit_does_not_end_chat():
    Path("script.py").write_text("def leave():\n    exit(3)\n")
    with (
        ChatServer(call("leave"), "It failed.", "Still here.") as server,
        start_process("chat", "--model=m", "--base-url", server.url, "--tools", "script:leave", text=True) as process,
    ):
        assert process.communicate("first\nsecond\n")[0].split() == ["It", "failed.", "Still", "here."]
        assert process.returncode == 0


@posix
def test_interactive_chat_survives_ctrl_c_and_tool_exception(default_index):
    release, screen = threading.Event(), bytearray()
    master_fd, terminal = os.openpty()

    def wait_for_output(text):
        start = len(screen)
        while not re.search(text, screen[start:], re.DOTALL):
            screen.extend(os.read(master_fd, 4096))

    with ChatServer(build_stalled_stream(release), call("crash"), "It failed.") as server:
        arguments = ["chat", "--model=m", "--base-url", server.url, "--tools", "shop:tools"]
        with start_process(*arguments, stdin=terminal, stdout=terminal, stderr=terminal) as process:
            os.close(terminal)
            wait_for_output(b"> ")
            os.write(master_fd, b"first\n")
            wait_for_output(b"Thinking")
            process.send_signal(signal.SIGINT)
            wait_for_output(b"Stopped.*> ")
            release.set()
            os.write(master_fd, b"second\n")
            wait_for_output(b"It failed.*> ")
            os.write(master_fd, b"/exit\n")
            assert process.wait() == 0
    os.close(master_fd)
    assert b"a bug" in screen and b"Traceback" not in screen and server.refusals == []


async def test_serve_offers_index_and_finds_user_tools(default_index):
    arguments = [*COMMAND[1:], "serve", "--tools", "shop:tools", "--find-tools"]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        tool_names = [item.name for item in (await client.list_tools()).tools]
        assert tool_names == ["find_tools", "call_tool", "search_documents", "list_documents", "read_document"]
        assert "25 days" in (await client.call_tool("search_documents", {"query": "leave"})).content[0].text
        search_result = await client.call_tool("find_tools", {"query": "how many are in the warehouse"})
        assert search_result.structured_content["tools"][0]["name"] == "stock"


@pytest.mark.parametrize("interrupt", [False, pytest.param(True, marks=posix)])
def test_serve_writes_only_the_protocol_to_standard_output(interrupt):
    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": initialize_params},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "stock", "arguments": {"item": "bell"}}},
    ]
    with start_process("serve", "--tools", "shop:tools", text=True) as process:
        process.stdin.writelines(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        process.stdin.flush()
        replies = [json.loads(process.stdout.readline()) for _ in range(2)]
        process.send_signal(signal.SIGINT) if interrupt else process.stdin.close()
        remaining_output, log = process.stdout.read(), process.stderr.read()
        assert process.wait() == (-signal.SIGINT if interrupt else 0)
    assert replies[1]["result"]["structuredContent"] == {"item": "bell", "count": 3}
    assert remaining_output == "" and "Traceback" not in log
    assert all(f"printed {origin}" in log for origin in ("on import", "by a subprocess", "by a tool"))
    assert not Path(".rag-tools").exists()
