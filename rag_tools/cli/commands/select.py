"""The `select` command."""

from typing import TYPE_CHECKING

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json

if TYPE_CHECKING:
    from rag_tools.embeddings.embedder import Embedder


@click.command("select")
@click.argument("query", nargs=-1, required=True, metavar="QUERY", callback=options.join_words)
@options.build_tools_option(required=True)
@options.tool_count_option
@options.always_option
@click.option("--enum-top-k", metavar="N", type=click.IntRange(min=1), help="Narrow each enum to this many values.")
@options.embedder_option
@options.json_option
def select_command(
    query: str,
    tool_sources: tuple[str, ...],
    k: int,
    always: tuple[str, ...],
    enum_top_k: int | None,
    embedder: Embedder | None,
    as_json: bool,
) -> None:
    """Show which tools a request gets, and why."""
    from rag_tools.cli.display import show_report
    from rag_tools.cli.tool_loading import build_selector, load_tools

    selection = build_selector(load_tools(tool_sources), embedder, always, k).select(query, enum_top_k=enum_top_k)
    if as_json:
        write_json(selection.to_dict())
    else:
        show_report(selection.explain())
