"""What `ask` and `chat` share: their options, their agent and the display of an answer."""

import json
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from typing import TYPE_CHECKING

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import escape_control_characters, write_diagnostic
from rag_tools.errors import ModelError

if TYPE_CHECKING:
    from rag_tools.agent import Agent, Reply
    from rag_tools.tools import Tool, ToolCall

# A model chooses well among this many tools, so there is no need to embed them.
_MAX_TOOLS_WITHOUT_SELECTOR = 20
MODEL_SETUP_HINT = (
    "name a model with --model or RAG_TOOLS_MODEL, such as openai:gpt-6-sol or anthropic:claude-sonnet-5-6, "
    "and set OPENAI_API_KEY or ANTHROPIC_API_KEY, or --base-url for an OpenAI-compatible server."
)
_INSTRUCTIONS = "Answer in Markdown. Use the tools where they help."
_CITATION_INSTRUCTIONS = (
    " Search the user's documents before you answer a question, answer from the passages found, and cite them by "
    "number, like [1]. If they do not hold the answer, say so."
)


class AgentOptions(options.SearchOptions):
    """The values of the options that `add_agent_options` adds."""

    tool_sources: tuple[str, ...]
    model: str | None
    base_url: str | None
    instructions: str | None


def add_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with the options that configure an agent."""
    for option in (
        click.option("--instructions", metavar="TEXT", help="Further instructions for the model."),
        click.option(
            "--base-url",
            metavar="URL",
            callback=options.reject_empty,
            help="An OpenAI-compatible endpoint.  [default: OPENAI_BASE_URL]",
        ),
        click.option(
            "--model", metavar="NAME", envvar="RAG_TOOLS_MODEL", help="The chat model.  [default: RAG_TOOLS_MODEL]"
        ),
        options.build_tools_option(required=False),
        options.add_search_options,
    ):
        command = option(command)
    return command


def build_agent(settings: AgentOptions, index_tools: list[Tool] | None = None) -> Agent:
    """Return an agent with the tools of `--tools`, and `index_tools`, by default those of `--index`."""
    if not settings["model"]:
        raise ModelError(f"No chat model is set: {MODEL_SETUP_HINT}")
    from rag_tools import Agent
    from rag_tools.cli.tool_loading import build_selector, load_index_tools, load_tools
    from rag_tools.models import resolve_model

    if index_tools is None:
        index_tools = load_index_tools(settings, settings["tool_sources"])
    tools = [*index_tools, *load_tools(settings["tool_sources"], will_run=True)]
    selector = None
    if len(tools) > _MAX_TOOLS_WITHOUT_SELECTOR:
        selector = build_selector(tools, settings["embedder"], always=[tool.name for tool in index_tools])
    instructions = _INSTRUCTIONS + (_CITATION_INSTRUCTIONS if index_tools else "")
    if settings["instructions"]:
        instructions += f"\n\n{settings['instructions']}"
    model = resolve_model(settings["model"], base_url=settings["base_url"])
    # Piped input holds questions, so nobody can be asked, and a tool that requires approval does not run.
    return Agent(model, instructions, tools, selector, on_approval=_prompt_for_approval if sys.stdin.isatty() else None)


def _prompt_for_approval(call: ToolCall) -> bool:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    sys.stderr.write(escape_control_characters(f"Run {call.name} {arguments}? [y/N] "))
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def stream_answer(agent: Agent, question: str) -> Reply:
    """Stream the answer and its sources to standard output, and tool events to standard error."""
    from rag_tools.agent import Reply, ToolFinished, ToolProgress, ToolStarted
    from rag_tools.cli import display
    from rag_tools.cli.answer_writer import AnswerWriter

    writer = AnswerWriter()
    # What a tool prints is not part of the answer.
    with closing(writer), redirect_stdout(sys.stderr), closing(agent.stream(question)) as events:
        for event in events:
            if isinstance(event, str):
                writer.write(event)
                continue
            writer.close()
            match event:
                case ToolStarted(call=call):
                    display.show_status(f"{call.name} {call.arguments}")
                case ToolProgress(item=item):
                    display.show_status(str(item))
                case ToolFinished(result=result) if result.is_error:
                    display.show_status(result.content)
                case Reply():
                    reply = event
    if reply.stop_reason in ("length", "content_filter", "max_steps"):
        write_diagnostic("warning", f"The answer was cut short ({reply.stop_reason}).")
    display.show_sources(reply)
    return reply
