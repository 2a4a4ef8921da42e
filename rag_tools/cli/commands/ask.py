"""The `ask` command."""

from typing import Unpack

import click

from rag_tools.cli import options
from rag_tools.cli.answering import MODEL_SETUP_HINT, AgentOptions, add_agent_options, build_agent, stream_answer


@click.command("ask")
@click.argument("question", nargs=-1, required=True, metavar="QUESTION", callback=options.join_words)
@add_agent_options
def ask_command(question: str, **settings: Unpack[AgentOptions]) -> None:
    """Answer a question from the index and your tools.

    Without a model, it shows the passages that a model would answer from.
    """
    from rag_tools.cli import display
    from rag_tools.cli.tool_loading import load_rag_tool

    if settings["model"] or not options.needs_index(settings["location"], settings["tool_sources"]):
        stream_answer(build_agent(settings), question)
        return
    result = load_rag_tool(settings).call({"query": question})
    if result.exception is not None:
        raise result.exception
    display.show_passages(result.sources)
    display.show_status(f"No model is set. For a written answer, {MODEL_SETUP_HINT}")
