"""Reads CSV and TSV files, and detects their delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import read_text
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.common.tables import build_row, format_table

# The csv module's limit of 128 KB per cell is process-wide, so it is only ever raised here.
csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_TEXT_BYTES))

_EXCEL_DELIMITER_HINT_PATTERN = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
# In order of preference. The comma is last, because it also occurs in decimals and prose.
_DELIMITERS = "\t;|,"
_SAMPLE_CHARACTERS = 64_000
_SAMPLE_ROWS = 100


def read_delimited(path: Path) -> FileText:
    """Return one line per row, with its column names."""
    outline = Outline()
    text = read_text(path, outline.add_warning)
    if hint := _EXCEL_DELIMITER_HINT_PATTERN.match(text):
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _score_delimiter(text[:_SAMPLE_CHARACTERS], candidate))
    outline.add_lines(format_table(map(build_row, parse_rows(text, delimiter))))
    return outline.build_file_text()


def parse_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Yield the cells of each row. A quote that does not enclose a cell is literal text."""
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    line_index = 0
    column_count = 0
    while line_index < len(lines):
        first_index = line_index
        remaining_lines = map(lines.__getitem__, range(first_index, len(lines)))
        reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                end_index = first_index + reader.line_num
                if end_index - line_index > 1 and _are_tsv_rows(
                    lines[line_index:end_index], column_count or len(cells)
                ):
                    break
                yield cells
                line_index, column_count = end_index, len(cells)
            else:
                return
        except csv.Error:
            pass
        # The record at line_index has a stray quote. Split that line alone, and resume after it.
        yield _split_line(lines[line_index], delimiter)
        line_index += 1


def _are_tsv_rows(lines: list[str], column_count: int) -> bool:
    """Return whether each line is a complete TSV row, so that two stray quotes only look like a multiline cell."""
    return column_count > 1 and all(len(_split_line(line, "\t")) == column_count for line in lines if line != "\n")


def _split_line(line: str, delimiter: str) -> list[str]:
    separator = re.escape(delimiter)
    cell_pattern = rf'(?: *"((?:[^"]|"")*+)" *|([^{separator}]*)){separator}'
    cells = re.findall(cell_pattern, line.removesuffix("\n") + delimiter)
    return [quoted.replace('""', '"') or unquoted for quoted, unquoted in cells]


def _score_delimiter(sample: str, delimiter: str) -> tuple[bool, int]:
    """Return whether all rows have the same cell count, and how many rows have the most common one.

    `csv.Sniffer` is not used, because it fails on a title row.
    """
    cell_counts = Counter(len(row) for row in islice(parse_rows(sample, delimiter), _SAMPLE_ROWS) if row)
    has_unsplit_rows = bool(cell_counts.pop(1, 0))
    is_rectangular = len(cell_counts) == 1 and not has_unsplit_rows
    return is_rectangular, max(cell_counts.values(), default=0 if delimiter == "," else -1)
