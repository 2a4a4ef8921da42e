"""Writes a streaming answer: as rendered Markdown on a terminal, and otherwise as it is."""

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment

from rag_tools.cli.display import create_console
from rag_tools.cli.plain_output import escape_control_characters

# rich drops HTML, so a placeholder such as <name> must be parsed as text.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("reference")


class AnswerWriter:
    """On a terminal, finished blocks are printed once, and only the last block is redrawn as it grows."""

    def __init__(self) -> None:
        self._console = create_console()
        self._console.file = self._console.file  # Keeps this stream while `sys.stdout` is redirected.
        self._renders_markdown = self._console.is_terminal and not self._console.is_dumb_terminal
        self._pending_text = ""
        self._live: Live | None = None

    def write(self, text: str) -> None:
        text = escape_control_characters(text)
        if not self._renders_markdown:
            self._console.file.write(text)
            self._console.file.flush()
            self._pending_text = text or self._pending_text
            return
        self._pending_text += text
        if self._live is None:
            self._live = Live(
                console=self._console,
                get_renderable=lambda: _EscapedMarkdown(self._pending_text),
                transient=True,
                refresh_per_second=12,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        if "\n" in text:
            self._print_finished_blocks()

    def close(self) -> None:
        """End the current line. More text may follow."""
        text, self._pending_text = self._pending_text, ""
        if self._live is not None:
            self._live.stop()
            self._live = None
            self._console.print(_EscapedMarkdown(text))
        elif text and not text.endswith("\n"):
            self._console.file.write("\n")

    def _print_finished_blocks(self) -> None:
        # An unfinished line could still turn out to continue the previous block.
        *finished_lines, last_line = self._pending_text.split("\n")
        tokens = _PARSER.parse("\n".join(finished_lines))
        if block_start := max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0):
            self._pending_text = "\n".join([*finished_lines[block_start:], last_line])
            self._console.print(_EscapedMarkdown("\n".join(finished_lines[:block_start])))
            self._console.print()


class _EscapedMarkdown(Markdown):
    """Shows link addresses as text, and escapes the control characters that character references decode to."""

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for renderable in super().__rich_console__(console, options):
            for segment in [renderable] if isinstance(renderable, Segment) else console.render(renderable, options):
                yield segment._replace(text=escape_control_characters(segment.text))
