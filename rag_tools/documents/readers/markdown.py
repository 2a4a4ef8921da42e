"""Reads Markdown. Headings and tables are extracted, hidden content removed, and other text kept as written."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress, repeat
from pathlib import Path
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token

from rag_tools.documents.readers.common.decoding import normalize_newlines, read_text
from rag_tools.documents.readers.common.formatting import Formatting
from rag_tools.documents.readers.common.outline import FileText, Outline, spread_line_numbers
from rag_tools.documents.readers.common.tables import build_row, format_table
from rag_tools.documents.readers.common.text_cursor import TextCursor
from rag_tools.documents.readers.front_matter import parse_front_matter
from rag_tools.documents.readers.html import convert_html_to_text, is_hidden_start_tag

_BLOCK_PARSER = MarkdownIt().enable("table").disable("inline")
_INLINE_PARSER = MarkdownIt()
_MAX_HEADING_SOURCE_CHARACTERS = 500

_FRONT_MATTER_PATTERN = re.compile(
    r"(---|\+\+\+) *\n((?:#.*\n|\n)*+[\w-]+ *[:=].*\n(?:.*\n)*?)(?:\1|\.\.\.) *(?:\n|\Z)"
)
# Text without a match has no heading or table, and is not parsed.
_STRUCTURE_HINT_PATTERN = re.compile(r"[#|]|<table|\n {0,3}[-=]")
_TITLE_PATTERN = re.compile(r"^title *[:=](.+)", re.MULTILINE)
_DATA_URL_PATTERN = re.compile(r"data:[\w/+.-]{1,80};base64,[A-Za-z0-9+/=]{100,}")
_HTML_TABLE_PATTERN = re.compile(r" {0,3}<table(?:(?!</?table).)*+</table>", re.DOTALL)
_BLANK_LINE_PATTERN = re.compile(r"\n[ \t]*\n|\Z")
_HIDDEN_CONTENT_SOURCE = r"""
      (?P<html_comment><!--)
    | (?P<mdx_comment>\{/\*(?=[\s\w]))
    | (?P<link_comment>\[(?<![^\n]\[)[^\]\n]++\]:[ ]*+(?:\#|<>)[ ]++[("'].*)
    | <(?P<tag>[a-zA-Z][\w-]*+)\s(?=[^<>]*?(?:hidden|display|visibility))[^<>]*+>
"""
_HIDDEN_CONTENT_PATTERN = re.compile(_HIDDEN_CONTENT_SOURCE, re.VERBOSE)
# Also matches escapes and code spans, so that a search skips over them.
_INLINE_SYNTAX_PATTERN = re.compile(
    _HIDDEN_CONTENT_SOURCE + r"| \\. | (?P<ticks>`++)(?:(?:[^`\n]|\n(?![ \t]*\n)|(?!(?P=ticks)(?!`))`++)*+(?P=ticks))?",
    re.VERBOSE,
)
_MARKER_BY_HTML_TAG = {
    tag: marker
    for name, formatting in [("sup", Formatting.SUPERSCRIPT), ("sub", Formatting.SUBSCRIPT)]
    + [(name, Formatting.STRIKETHROUGH) for name in ("s", "del", "strike")]
    for tag, marker in zip((f"<{name}>", f"</{name}>"), formatting.value, strict=True)
}


class _Block(NamedTuple):
    """A markdown-it block token, with its range as character offsets."""

    type: str
    start: int
    end: int
    heading_level: int
    heading_source: str


def read_markdown(path: Path) -> FileText:
    """Return the file's sections."""
    outline = Outline()
    return convert_markdown(read_text(path, outline.add_warning), outline)


def convert_markdown(text: str, outline: Outline) -> FileText:
    """Return the sections of a whole document. Front matter is kept as text, and also supplies fields and the title."""
    fields: dict[str, Any] = {}
    title, first_line = "", 1
    if match := _FRONT_MATTER_PATTERN.match(text):
        first_line += match[0].count("\n")
        outline.add_paragraph(match[2], range(2, first_line + 1))
        try:
            fields = parse_front_matter(match[2], is_toml=match[1] == "+++")
        except ValueError as error:
            outline.add_warning(f"its front matter is {error}, so it was read as text and not as metadata")
        title_match = _TITLE_PATTERN.search(match[2])
        title = title_match[1].strip(" \"'") if title_match else ""
        text, title = text[match.end() :], fields["title"] if isinstance(fields.get("title"), str) else title
    add_markdown(text, outline, first_line)
    return replace(outline.build_file_text(title), front_matter=fields)


def add_markdown(text: str, outline: Outline, first_line: int | None = None) -> None:
    """Add the Markdown `text` to `outline`. `first_line` is the number of its first line in the file, if known."""
    # A no-break space after "#", as pasted from a web page, would not start a heading.
    text = _DATA_URL_PATTERN.sub("", normalize_newlines(text)).replace("\xa0", " ")
    line_numbers = () if first_line is None else range(first_line, first_line + text.count("\n") + 1)
    text, visible_line_numbers = _remove_ranges(text, _find_hidden_ranges(text), line_numbers)
    cursor = TextCursor(text, visible_line_numbers)
    for block in _parse_blocks(text) if _STRUCTURE_HINT_PATTERN.search(text) else ():
        if block.start < cursor.offset:
            continue
        if 0 < len(block.heading_source) <= _MAX_HEADING_SOURCE_CHARACTERS:
            outline.add_paragraph(*cursor.consume_text(block.start))
            heading = _strip_inline_markup(block.heading_source)
            outline.add_heading(block.heading_level, heading, cursor.consume_text(block.end)[1])
        elif block.type == "table_open" and not text[block.start : block.end].lstrip().startswith(">"):
            outline.add_paragraph(*cursor.consume_text(block.start))
            _add_pipe_table(*cursor.consume_text(block.end), outline)
        elif block.type == "html_block" and (table := _HTML_TABLE_PATTERN.match(text, block.start)):
            outline.add_paragraph(*cursor.consume_text(block.start))
            _add_html_table(*cursor.consume_text(table.end()), outline)
    outline.add_paragraph(*cursor.consume_text(len(text)))


def _parse_blocks(text: str) -> list[_Block]:
    line_offsets = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    blocks = []

    def collect_blocks(tokens: list[Token]) -> None:
        for index, token in enumerate(tokens):
            if token.map is None:
                continue
            start, end = line_offsets[token.map[0]], line_offsets[token.map[1]]
            if token.type == "heading_open" and token.level == 0:
                blocks.append(_Block(token.type, start, end, int(token.tag[1]), tokens[index + 1].content))
            elif token.type in ("table_open", "html_block", "fence", "code_block"):
                blocks.append(_Block(token.type, start, end, 0, ""))

    collect_blocks(_BLOCK_PARSER.parse(text, {"consume_tokens": collect_blocks}))
    return blocks


def _flush_tokens(state: StateBlock, start_line: int, end_line: int, is_silent: bool) -> bool:
    """A block rule that matches nothing. It frees finished tokens, which take over 100 times the memory of the text."""
    if state.level == 0:
        state.env["consume_tokens"](state.tokens)
        state.tokens.clear()
    return False


_BLOCK_PARSER.block.ruler.before("table", "flush_tokens", _flush_tokens)


def _add_pipe_table(source: str, line_numbers: Sequence[int], outline: Outline) -> None:
    # From the source lines, because the parser's tokens omit the cells beyond the header's last column.
    header_line, _, *body_lines = source.rstrip().split("\n")
    header, *rows = (build_row(escapedSplit(line.strip().removeprefix("|"))) for line in (header_line, *body_lines))
    # The parser also counts a paragraph that directly follows the table as rows.
    row_count = max((index for index, line in enumerate(body_lines, 1) if "|" in line), default=0)
    lines = chain(format_table([header, *rows[:row_count]], has_header=bool(header)), body_lines[row_count:])
    # The delimiter row and empty rows produce no line.
    outline.add_lines(lines, list(compress(line_numbers, chain([header, None], rows[:row_count], repeat(True)))))


def _add_html_table(source: str, line_numbers: Sequence[int], outline: Outline) -> None:
    text = convert_html_to_text(source)
    outline.add_paragraph(text, spread_line_numbers(line_numbers, text.count("\n") + 1))


def _strip_inline_markup(source: str) -> str:
    """Return the text of a heading without links, emphasis and HTML tags."""
    return "".join(
        token.content if token.type in ("text", "code_inline", "image") else _MARKER_BY_HTML_TAG.get(token.content, "")
        for token in _INLINE_PARSER.parseInline(source.replace("\n", " "))[0].children or []
    )


def _find_hidden_ranges(text: str) -> list[tuple[int, int]]:
    """Return the start and end offsets of comments and hidden HTML elements, except inside code."""
    if not _HIDDEN_CONTENT_PATTERN.search(text):
        return []
    blocks = _parse_blocks(text)
    ranges = []
    offset = 0
    while match := _INLINE_SYNTAX_PATTERN.search(text, offset):
        offset = match.end()
        index = bisect_right(blocks, match.start(), key=lambda block: block.start) - 1
        block_type = blocks[index].type if index >= 0 and match.start() < blocks[index].end else ""
        if block_type in ("fence", "code_block"):
            offset = blocks[index].end
        elif end := _find_hidden_content_end(match, is_html_block=block_type == "html_block"):
            ranges.append((match.start(), end))
            offset = end
    return ranges


def _remove_ranges(text: str, ranges: list[tuple[int, int]], line_numbers: Sequence[int]) -> tuple[str, Sequence[int]]:
    """Return `text` without the `ranges` of offsets, and the `line_numbers` of the lines that remain."""
    if not ranges:
        return text, line_numbers
    parts = []
    kept_line_numbers = list(line_numbers[:1])
    offset, line_index = 0, 1
    for start, end in (*ranges, (len(text), len(text))):
        parts.append(text[offset:start])
        kept_line_numbers += line_numbers[line_index : line_index + parts[-1].count("\n")]
        line_index += text.count("\n", offset, end)
        offset = end
    return "".join(parts), kept_line_numbers


def _find_hidden_content_end(match: re.Match[str], *, is_html_block: bool) -> int | None:
    """Return the end offset of the hidden content that starts at `match`, or None if `match` hides nothing."""
    text = match.string
    if match["link_comment"]:
        return match.end()
    if match["html_comment"] or match["mdx_comment"]:
        terminator = "-->" if match["html_comment"] else "*/}"
        is_inline = match["html_comment"] and not is_html_block  # Must end within its paragraph.
        blank_line = _BLANK_LINE_PATTERN.search(text, match.end()) if is_inline else None
        index = text.find(terminator, match.start() + 2, blank_line.start() if blank_line else len(text))
        return index + len(terminator) if index >= 0 else None
    if not (match["tag"] and is_hidden_start_tag(match[0])):
        return None
    depth = 0
    for tag in re.compile(rf"<(/?){match['tag']}(?=[\s>])[^<>]*(?<!/)>", re.IGNORECASE).finditer(text, match.start()):
        depth += -1 if tag[1] else 1
        if depth == 0 and not match[0].endswith("/>"):
            return tag.end()
    return match.end()
