"""The `index` command."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from rag_tools._internal.progress import show_progress
from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json

if TYPE_CHECKING:
    from rag_tools.knowledge import SyncReport

_MAX_SKIPPED_ROWS = 20


@click.command("index")
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.add_index_options
@click.option("--name", help="The directory's name in the index.  [default: its path]")
@click.option("--include", metavar="GLOB", multiple=True, help="Index only the files that match. May be repeated.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out the files that match. May be repeated.")
@click.option("--watch", is_flag=True, help="Keep running, and sync whenever a file changes.")
@click.option("--chunk-size", metavar="N", type=click.IntRange(min=1), help="A passage's target length, in characters.")
@click.option("--rebuild", is_flag=True, help="Embed everything again if the index was built with other settings.")
@click.option("--force", is_flag=True, help="Sync even if that removes every document of the directory.")
@options.json_option
def index_command(
    directory: Path,
    name: str | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    watch: bool,
    chunk_size: int | None,
    rebuild: bool,
    force: bool,
    as_json: bool,
    **settings: Unpack[options.IndexOptions],
) -> None:
    """Sync a directory into an index.

    Only files that changed since the last run are read. It is safe to interrupt, and the next run resumes.
    """
    from rag_tools.cli import display

    sync_options: dict[str, Any] = {"include": include or None, "exclude": exclude or None, "force": force}
    with show_progress("Indexing") as update_progress:
        knowledge_base = options.open_index(settings, create=True, rebuild=rebuild, chunk_size=chunk_size)
        report = knowledge_base.sync(
            directory, name, on_progress=lambda progress: update_progress(progress.done, progress.total), **sync_options
        )
    _show_report(report, as_json)
    if watch:
        on_sync = partial(_show_changes, as_json=as_json)
        with knowledge_base.watch_directory(directory, name, on_sync=on_sync, **sync_options) as watcher:
            display.show_status(f'Watching "{directory}". Ctrl-C stops.')
            watcher.wait()


def _show_changes(report: SyncReport, as_json: bool) -> None:
    if report.added or report.updated or report.removed or report.unread_files:
        _show_report(report, as_json)


def _show_report(report: SyncReport, as_json: bool) -> None:
    if as_json:
        write_json(asdict(report))
        return
    from rag_tools.cli import display

    display.show_table(["Not read in full", "Reason"], list(report.skipped.items()), _MAX_SKIPPED_ROWS)
    categories = ("added", "updated", "removed", "unchanged", "skipped")
    display.show_text(", ".join(f"{len(getattr(report, category))} {category}" for category in categories), "bold")
