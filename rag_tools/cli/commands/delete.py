"""The `delete` command."""

from typing import Unpack

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json
from rag_tools.errors import UsageError


@click.command("delete")
@click.argument("source", callback=options.reject_empty)
@options.add_index_options
@options.json_option
def delete_command(source: str, as_json: bool, **settings: Unpack[options.IndexOptions]) -> None:
    """Delete an added document from an index.

    A synced file would return at the next sync. Delete or exclude the file, and run `index` again.
    """
    from rag_tools.cli.display import show_text

    knowledge_base = options.open_index(settings)
    deleted_count = knowledge_base.delete(source)
    if not deleted_count:
        # This raises DocumentNotFoundError unless SOURCE is a synced file.
        directory_name = knowledge_base.get_passages(source)[0].folder
        raise UsageError(
            f'"{source}" is synced from "{directory_name}", and would return at the next sync. Delete the file or pass '
            "--exclude, and run `rag-tools index` again."
        )
    if as_json:
        write_json({"source": source, "deleted_count": deleted_count})
    else:
        show_text(f'Deleted "{source}".')
