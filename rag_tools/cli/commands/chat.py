"""The `chat` command."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from rag_tools.cli.answering import AgentOptions, add_agent_options, build_agent, stream_answer
from rag_tools.cli.plain_output import write_diagnostic
from rag_tools.errors import ModelError

if TYPE_CHECKING:
    from rag_tools.agent import Agent

_HELP_TEXT = """\
/help    show this list
/clear   start a new conversation
/exit    exit, as does Ctrl-D
Ctrl-C   stop an answer"""


@click.command("chat")
@add_agent_options
@click.option(
    "--session",
    "session_path",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Continue the conversation in this file, and save it there after each answer.",
)
def chat_command(session_path: Path | None, **settings: Unpack[AgentOptions]) -> None:
    """Chat with a model that has the index and your tools.

    Type /help in the chat for its commands.
    """
    from rag_tools.cli import display
    from rag_tools.cli.session_file import load_session, save_session

    agent = build_agent(settings)
    if session_path:
        agent.conversation = load_session(session_path)
        save_session(session_path, agent.conversation)  # An unwritable path fails before the first question.
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        display.show_status("Type a question, or /help.")
    for line in _prompt_for_lines() if is_interactive else map(str.strip, sys.stdin):
        if line in ("/exit", "/quit"):
            break
        try:
            _handle_line(agent, line, is_interactive)
        finally:
            if session_path:
                save_session(session_path, agent.conversation)


def _handle_line(agent: Agent, line: str, is_interactive: bool) -> None:
    from rag_tools.cli import display

    if line == "/help":
        display.show_text(_HELP_TEXT)
    elif line == "/clear":
        agent.conversation.clear()
    elif line:
        try:
            display.show_usage(stream_answer(agent, line).usage)
        except (ModelError, KeyboardInterrupt) as error:
            if not is_interactive:  # A person can retry, but a script needs the exit status.
                raise
            if isinstance(error, ModelError):
                write_diagnostic("error", str(error))
            else:
                display.show_status("Stopped.")
        display.show_text()


def _prompt_for_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 - gives `input` line editing and history; Windows has its own
    try:
        while True:
            yield input("> ").strip()
    except EOFError:
        return
    finally:
        sys.stdout.write("\n")
