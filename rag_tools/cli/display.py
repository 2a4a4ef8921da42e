"""Tables and passages. Every string is wrapped in a `Text`, so that rich parses no markup in it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rag_tools.cli.plain_output import escape_control_characters, format_single_line

if TYPE_CHECKING:
    from rag_tools.agent import Reply
    from rag_tools.models import Usage
    from rag_tools.tools.passage import Passage

# A pipe has no width; wrapping there would break the lines that another program parses.
_PIPE_WIDTH = 1_000_000


class _Console(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        if not self.is_terminal:
            self.width = _PIPE_WIDTH

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def create_console(*, stderr: bool = False) -> Console:
    return _Console(stderr=stderr)


def show_text(text: str = "", style: str = "") -> None:
    create_console().print(Text(escape_control_characters(text), style))


def show_status(text: str) -> None:
    """Show a status line on standard error, so that it stays out of piped output."""
    create_console(stderr=True).print(Text(format_single_line(text), "dim"))


def show_report(text: str) -> None:
    """Show a preformatted table whose first line is its header."""
    header, _, body = text.partition("\n")
    show_text(header, "bold")
    show_text(body)


def show_table(headers: Sequence[str], rows: Sequence[Sequence[str]], max_row_count: int) -> None:
    """Show the first `max_row_count` rows, and nothing if there are none."""
    if not rows:
        return
    columns = [Column(name, overflow="fold") for name in headers]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows[:max_row_count]:
        table.add_row(*(Text(format_single_line(cell)) for cell in row))
    create_console().print(table)
    show_text(f"and {len(rows) - max_row_count} more, which --json lists\n" if len(rows) > max_row_count else "")


def show_passages(passages: Sequence[Passage]) -> None:
    from rag_tools.tools.citations.formatting import escape_headers

    if not passages:
        show_status("No passage matches.")
    for number, passage in enumerate(passages, 1):
        show_text(format_single_line(f"[{number}] {passage.citation}"), "bold cyan")
        show_text(escape_headers(escape_control_characters(passage.text).strip()) + "\n")


def show_sources(reply: Reply) -> None:
    """List the passages that the answer cites, or all that were retrieved if it cites none."""
    if reply.sources:
        show_text("\nSources", "bold")
    for passage in reply.cited_sources or reply.sources:
        show_text(format_single_line(f"[{passage.number}] {passage.citation} {passage.url or ''}"), "cyan")


def show_usage(usage: Usage) -> None:
    show_status(
        f"Tokens: {usage.input_tokens:,} in ({usage.cached_input_tokens:,} cached), {usage.output_tokens:,} out"
    )
