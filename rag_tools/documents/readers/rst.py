"""Reads reStructuredText. Headings and tables are extracted, comments removed, and other text kept as written.

docutils is not used: it drops the content of every directive that it does not know, which is most of a Sphinx manual.
"""

import re
import textwrap
from itertools import pairwise
from pathlib import Path

from rag_tools.documents.readers.common.decoding import read_text
from rag_tools.documents.readers.common.outline import FileText, Outline, spread_line_numbers
from rag_tools.documents.readers.common.tables import Row, build_row, format_table
from rag_tools.documents.readers.common.text_cursor import TextCursor
from rag_tools.documents.readers.delimited import parse_rows

_STRUCTURE_PATTERN = re.compile(
    r"""^(?<![^\n]\n)(?:
      (?P<grid_table>[ ]*+\+-[-+]*+\n(?:[ ]*+[+|].*\n)++)
    | (?P<simple_table>(?P<border>[ ]*+=++(?:[ ]++=++)++\n)(?:(?!(?P=border)).+\n)++(?P=border)
        (?:(?:(?!(?P=border)).+\n)++(?P=border))?)
    | (?P<indent>[ ]*+)\.\.[ ](?P<directive>list|csv)-table::(?P<caption>.*)\n(?P<body>(?:(?P=indent)[ ].*\n|\n)++)
    | (?:(?P<overline>[!-/:-@\[-`{-~])(?P=overline){2,}+\n[ ]*+)?
        (?P<title>\S.*)\n(?P<underline>[!-/:-@\[-`{-~])(?P=underline){2,}+\n
    )""",
    re.MULTILINE | re.VERBOSE,
)
# A comment is explicit markup that is not a footnote, link target, substitution or directive.
_COMMENT_PATTERN = re.compile(r"\.\.(?: +(?![ \[_|]|[\w.:+-]+ ?::(?: |$)).*)?")
_LITERAL_BLOCK_START_PATTERN = re.compile(r"\.\. +(?:code|code-block|sourcecode|parsed-literal) ?::.*|(?!\.\. ).*::")


def read_rst(path: Path) -> FileText:
    """Return the file's sections, split at its section titles."""
    outline = Outline()
    lines = [line.rstrip() for line in read_text(path, outline.add_warning).expandtabs().split("\n")]
    line_numbers = _find_uncommented_line_numbers(lines)
    text = "".join(f"{lines[number - 1]}\n" for number in line_numbers)
    level_by_adornment: dict[tuple[str, str], int] = {}
    cursor = TextCursor(text, line_numbers)
    for match in _STRUCTURE_PATTERN.finditer(text):
        if match["title"]:
            outline.add_paragraph(*cursor.consume_text(match.start()))
            level = level_by_adornment.setdefault((match["overline"], match["underline"]), len(level_by_adornment) + 1)
            outline.add_heading(level, match["title"].replace("``", ""), cursor.consume_text(match.end())[1])
        elif rows := _parse_table(match):
            source, source_line_numbers = cursor.consume_text(match.start())
            outline.add_paragraph(source + (match["caption"] or "").strip(), source_line_numbers)
            table_lines = list(format_table(rows, has_header=True))
            table_line_numbers = cursor.consume_text(match.start() + len(match[0].rstrip()))[1]
            outline.add_lines(table_lines, spread_line_numbers(table_line_numbers, len(table_lines)))
    outline.add_paragraph(*cursor.consume_text(len(text)))
    return outline.build_file_text()


def _find_uncommented_line_numbers(lines: list[str]) -> list[int]:
    """Return the 1-based numbers of the lines outside comments. A literal block has no comments."""
    line_numbers: list[int] = []
    index = 0
    can_start_comment = True  # False inside a paragraph, where a line may begin with two dots.
    while index < len(lines):
        content = lines[index].lstrip()
        end_index = index + 1
        if can_start_comment and content.startswith("..") and _COMMENT_PATTERN.fullmatch(content):
            # An empty comment before a blank line has no body.
            if content != ".." or any(lines[end_index : end_index + 1]):
                end_index = _find_block_end(lines, index)
        else:
            if "::" in content and _LITERAL_BLOCK_START_PATTERN.fullmatch(content):
                end_index = _find_block_end(lines, index)
            line_numbers += range(index + 1, end_index + 1)
            can_start_comment = not content or content.startswith(".. ")
        index = end_index
    return line_numbers


def _find_block_end(lines: list[str], start_index: int) -> int:
    """Return the index after the last line that is indented under `lines[start_index]`."""
    indentation = " " * (len(lines[start_index]) - len(lines[start_index].lstrip()) + 1)
    end_index = start_index + 1
    for index in range(end_index, len(lines)):
        if lines[index].startswith(indentation):
            end_index = index + 1
        elif lines[index]:
            break
    return end_index


def _parse_table(match: re.Match[str]) -> list[Row]:
    """Return the rows of a table. Returns none if it has no header or has merged cells, so that it stays as drawn."""
    if match["grid_table"]:
        return _parse_grid_table(match["grid_table"].split("\n")[:-1])
    if match["simple_table"]:
        return _parse_simple_table(match["simple_table"].split("\n")[:-1])
    options, _, body = match["body"].partition("\n\n")
    body = textwrap.dedent(body)
    if header := re.search(r":header: *(.+)", options):
        body = f"{header[1]}\n{body}"
    elif not re.search(r":header-rows: *[1-9]", options):
        return []
    if match["directive"] == "csv":
        return list(map(build_row, parse_rows(body, ",")))
    return [build_row(re.split(r"\n {2,3}-(?=\s)", row)) for row in re.split(r"(?m)^[*-] +-", body) if row.strip()]


def _parse_grid_table(lines: list[str]) -> list[Row]:
    border_offsets = [corner.start() for corner in re.finditer(r"\+", lines[0])]
    if not any("+=" in line for line in lines) or any(len(line) != len(lines[0]) for line in lines):
        return []
    rows = []
    row_lines: list[str] = []
    for line in lines[1:]:
        border_characters = {line[offset] for offset in border_offsets}
        if border_characters == {"+"} and not line.strip("+-= "):
            cells = (" ".join(text[left + 1 : right] for text in row_lines) for left, right in pairwise(border_offsets))
            rows.append(build_row(cells))
            row_lines = []
        elif border_characters == {"|"}:
            row_lines.append(line)
        else:
            return []
    return [] if row_lines else rows


def _parse_simple_table(lines: list[str]) -> list[Row]:
    column_offsets = [match.start() for match in re.finditer("=+", lines[0])]
    if lines.count(lines[0]) != 3 or lines[2] != lines[0]:
        return []
    rows: list[Row] = []
    for line in (lines[1], *lines[3:-1]):
        offsets = [offset for offset in column_offsets if offset < len(line)]
        if any(line[offset - 1] != " " for offset in offsets[1:]):
            return []
        row = build_row(line[left:right] for left, right in pairwise([*offsets, len(line)]))
        if 0 in row or len(rows) < 2:
            rows.append(row)
        else:  # An empty first cell continues the previous row.
            rows[-1].update({column: f"{rows[-1].get(column, '')} {text}".strip() for column, text in row.items()})
    return rows
