"""The `info` command."""

from typing import Unpack

import click

from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json

_MAX_SHOWN_NAMES = 20


@click.command("info")
@options.add_index_options
@options.json_option
def info_command(as_json: bool, **settings: Unpack[options.IndexOptions]) -> None:
    """Show an index's settings and size."""
    knowledge_base = options.open_index(settings)
    documents = knowledge_base.list_documents()
    summary = {
        "namespace": knowledge_base.namespace,
        "embedder": knowledge_base.embedder.identity,
        "chunk_size": knowledge_base.chunk_size,
        "document_count": len(documents),
        "chunk_count": sum(document.chunk_count for document in documents),
        "folders": knowledge_base.folders(),
        "namespaces": knowledge_base.list_namespaces(),
    }
    if as_json:
        write_json(summary)
        return
    from rag_tools.cli.display import show_table

    rows = [(name.replace("_", " "), _format_value(value)) for name, value in summary.items()]
    show_table(["Property", "Value"], rows, len(rows))


def _format_value(value: object) -> str:
    if not isinstance(value, list):
        return "(default)" if value is None else str(value)
    remainder = f", and {len(value) - _MAX_SHOWN_NAMES} more" if len(value) > _MAX_SHOWN_NAMES else ""
    return ", ".join(value[:_MAX_SHOWN_NAMES]) + remainder or "(none)"
