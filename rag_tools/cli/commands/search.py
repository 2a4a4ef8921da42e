"""The `search` command."""

from dataclasses import asdict
from typing import Unpack

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json


@click.command("search")
@click.argument("query", nargs=-1, required=True, metavar="QUERY", callback=options.join_words)
@options.add_search_options
@options.json_option
def search_command(query: str, as_json: bool, **settings: Unpack[options.SearchOptions]) -> None:
    """Show cited passages. Needs no chat model."""
    passages = options.open_index(settings, settings["reranker"]).search(query, settings["k"], settings["where"])
    if as_json:
        write_json([asdict(passage) for passage in passages])
    else:
        from rag_tools.cli.display import show_passages

        show_passages(passages)
