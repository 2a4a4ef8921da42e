"""The `list` command."""

from dataclasses import asdict
from typing import Any, Unpack

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json


@click.command("list")
@options.add_index_options
@options.where_option
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help="List at most this many documents.")
@click.option("--offset", metavar="N", type=click.IntRange(min=0), default=0, help="Skip this many documents.")
@options.json_option
def list_command(
    where: dict[str, Any] | None,
    limit: int | None,
    offset: int,
    as_json: bool,
    **settings: Unpack[options.IndexOptions],
) -> None:
    """List the documents in an index."""
    documents = options.open_index(settings).list_documents(where, limit, offset)
    if as_json:
        write_json([asdict(document) for document in documents])
        return
    from rag_tools.cli import display

    rows = [
        (document.source, document.folder or "(added)", str(document.chunk_count), document.title)
        for document in documents
    ]
    display.show_table(["Source", "Directory", "Chunks", "Title"], rows, len(rows))
    if not documents:
        display.show_status("No document matches.")
