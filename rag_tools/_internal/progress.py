"""The progress bar for long operations."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(description: str, *, is_enabled: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Show a transient bar if stderr is a terminal, and yield `update(done, total)`."""
    if not (is_enabled and sys.stderr and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn(description, markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn("{task.completed}/{task.total}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        # The streams belong to the application, whose other threads may be writing to them.
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
