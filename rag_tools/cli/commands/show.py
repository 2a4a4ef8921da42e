"""The `show` command."""

from dataclasses import asdict
from typing import Unpack

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json


@click.command("show")
@click.argument("source")
@options.add_index_options
@click.option("--folder", "directory_name", metavar="NAME", help="Its directory, if several have that SOURCE.")
@options.json_option
def show_command(
    source: str, directory_name: str | None, as_json: bool, **settings: Unpack[options.IndexOptions]
) -> None:
    """Show a document's indexed text."""
    document = options.open_index(settings).get_document(source, directory_name)
    if as_json:
        write_json(asdict(document))
    else:
        from rag_tools.cli.display import show_text

        show_text(document.text)
