"""The cells of a worksheet, which the readers of XLSX, XLS and ODS files all fill."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rag_tools.documents.readers.common.formatting import Formatting
from rag_tools.documents.readers.common.outline import Outline
from rag_tools.documents.readers.common.tables import MAX_SPAN, Row, format_table, set_cell
from rag_tools.documents.readers.office.number_formats import NumberFormatter, build_number_formatter, format_general

_EAST_ASIAN_DATE_FORMAT_IDS = (*range(27, 37), *range(50, 59))
_MAX_COLUMN_INDEX = 18_278  # Column ZZZ.


class CellStyle(NamedTuple):
    """The parts of a cell's style that affect its text."""

    format_number: NumberFormatter = format_general
    is_struck: bool = False
    hides_numbers: bool = False
    hides_text: bool = False


class MergedRange(NamedTuple):
    """Merged cells, without their first row."""

    first_column: int
    column_count: int
    last_row: int


@dataclass
class Sheet:
    """The content of a worksheet. Row and column numbers start at 1."""

    rows: dict[int, Row] = field(default_factory=dict)
    merged_ranges_by_first_row: dict[int, list[MergedRange]] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    is_column_hidden: bytearray = field(default_factory=lambda: bytearray(_MAX_COLUMN_INDEX + 1))


def get_builtin_format(format_id: int) -> str:
    """Return the number format code that Excel predefines for `format_id`, or ""."""
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    return "yyyy-mm-dd" if format_id in _EAST_ASIAN_DATE_FORMAT_IDS else BUILTIN_FORMATS.get(format_id, "")


def build_cell_style(code: str, *, is_struck: bool, is_1904: bool) -> CellStyle:
    """Return the style with the number format `code`."""
    formatter = build_number_formatter(code, is_1904)
    return CellStyle(formatter, is_struck, hides_numbers=code in (";;", ";;;", ";;;@"), hides_text=code == ";;;")


def strike_cell(text: str) -> str:
    """Apply the cell font's strikethrough, unless the text has runs that set their own."""
    return text if Formatting.STRIKETHROUGH.value[0] in text else Formatting.STRIKETHROUGH.mark_text(text)


def add_sheet(sheet: Sheet, sheet_number: int, name: str, outline: Outline) -> None:
    """Add the visible rows of `sheet` to `outline`, as a page under the heading `name`."""
    outline.start_page(sheet_number)
    outline.add_heading(2, name, keep_if_empty=False)
    outline.add_lines(format_table(_iter_visible_rows(sheet)))


def _iter_visible_rows(sheet: Sheet) -> Iterator[Row]:
    """Yield the visible rows, with a merged cell's text in each row that it covers, and an empty row for each gap."""
    open_merges: list[tuple[MergedRange, str]] = []
    previous_row_number = 0
    for row_number, row in sheet.rows.items():
        if any(number not in sheet.hidden_rows for number in range(previous_row_number + 1, row_number)):
            yield {}
        previous_row_number = row_number
        open_merges = [(merge, text) for merge, text in open_merges if merge.last_row >= row_number][:MAX_SPAN]
        open_merges += [
            (merge, row[merge.first_column])
            for merge in sheet.merged_ranges_by_first_row.get(row_number, ())
            if merge.first_column in row
        ]
        if row_number not in sheet.hidden_rows:
            for merge, text in open_merges:
                set_cell(row, merge.first_column, text, merge.column_count)
            yield dict(sorted(row.items())) if open_merges else row
