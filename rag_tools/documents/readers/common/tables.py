"""Formats table rows as self-contained lines: "Item: Tent | Price: 40".

A chunk may hold any few rows of a long table, so every row repeats the column names.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise

from rag_tools.documents.readers.common.links import remove_links

Row = dict[int, str]
"""The non-empty cells of a row by column index, in order. An empty row may separate two tables."""

MAX_SPAN = 64
_HEADER_LOOKAHEAD_ROWS = 30
_MAX_MEAN_COLUMN_NAME_CHARACTERS = 75
# Years are excluded, because they are often column names.
_AMOUNT_PATTERN = re.compile(r"(?!(19|20)\d\d$)[-+−(]?[$€£¥]? ?\d[\d.,' ]*[%$€£¥]?\)?")
_NUMBER_PATTERN = re.compile(r"\d+")
_YEAR_PATTERN = re.compile(r"(?:19|20)\d\d")
# An email address, a URL, a check box, a colon between a label and its value, or a long identifier or phone number.
_DATA_VALUE_PATTERN = re.compile(r"[^@\s]+@\w[^@\s]*|https?://\S+|[☐☑☒:]|(?!(?:19|20)\d\d)(?:[-+()./ ]*\d){7,}")
_MISSING_VALUES = frozenset(["n/a", "na", "#n/a", "nan", "none", "null", "tbc", "tbd", "unknown", "--"])


class SpannedCell(str):
    """The text of a merged cell in a column after its first. It can name that column, but is not another value."""


class AmountCell(str):
    """The text of a cell that the file stores as a number, such as "5 kg". Header detection treats it as data."""


def build_row(cells: Iterable[str]) -> Row:
    """Return `cells` as a row, with whitespace collapsed."""
    return {column: text for column, cell in enumerate(cells) if (text := " ".join(cell.split()))}


def set_cell(row: Row, column: int, text: str, span: int = 1) -> None:
    """Store `text` in `span` columns of `row`, starting at `column`, unless it is blank."""
    if text := " ".join(text.split()):
        row[column] = text
        if span > 1:
            row.update(dict.fromkeys(range(column + 1, column + min(span, MAX_SPAN)), SpannedCell(text)))


def format_table(rows: Iterable[Row], has_header: bool | None = None) -> Iterator[str]:
    """Yield one line per row. `has_header` says whether the first row is the header; None detects it."""
    header: Row = {}
    for is_filled, block in groupby(rows, bool):
        if not is_filled:
            continue
        first_rows = list(islice(block, _HEADER_LOOKAHEAD_ROWS))
        header_index = _find_header_index(first_rows, header) if has_header is None else None
        if has_header and not header:
            header_index = 0
        if header_index is None and not has_header and _is_wider_table(first_rows, header):
            header = {}
        if header_index is not None:
            header = first_rows[header_index]
            body_index = header_index + 1
            if _has_subheader(first_rows[header_index:]):
                header = _merge_header_rows(header, first_rows[body_index])
                body_index += 1
            yield from (_format_row(row, {}) for row in first_rows[:body_index])
            first_rows = first_rows[body_index:]
        yield from (_format_row(row, header) for row in chain(first_rows, block))


def _format_row(row: Row, header: Row) -> str:
    cells = [
        f"{header[column]}: {text}" if column in header else text
        for column, text in row.items()
        if type(text) is not SpannedCell
    ]
    # A lone merged cell belongs to no single column, and printed reports repeat the header on every page.
    if header and (len(cells) == 1 < len(row) or row == header):
        return _format_row(row, {})
    return " | ".join(cells)


def _find_header_index(rows: list[Row], previous_header: Row) -> int | None:
    """Return the index of the first row that is about as full as the table, if it can be a header."""
    cell_counts = list(map(_count_cells, rows))
    typical_cell_count = sorted(cell_counts)[len(cell_counts) * 3 // 4]
    if max(cell_counts) == 1:  # A single column, or only a title and notes.
        return 0 if not previous_header and len(rows) > 2 and len(rows[0]) == 1 and _is_header_like(rows[0]) else None
    for index, (row, cell_count) in enumerate(zip(rows, cell_counts, strict=True)):
        is_sparse = cell_count * 2 <= typical_cell_count
        if cell_count < 2 or _is_label_row(row) or (is_sparse and not _has_subheader(rows[index:])):
            continue
        return index if can_be_header(rows[index:]) and _is_new_table(rows[index:], previous_header) else None
    return None


def _count_cells(row: Row) -> int:
    return sum(type(text) is not SpannedCell for text in row.values())


def is_amount(text: str) -> bool:
    return type(text) is AmountCell or _AMOUNT_PATTERN.fullmatch(text) is not None


def _is_label_row(row: Row) -> bool:
    """Return whether `row` is a label and its value, such as "Exported:" and "1 May"."""
    first_cell, *other_cells = row.values()
    return first_cell.endswith(":") and not all(text.endswith(":") for text in other_cells)


def can_be_header(rows: list[Row]) -> bool:
    """Return whether the first of `rows` looks like column names, and not like the rows below it."""
    first_row = rows[0]
    body_rows = [row for row in rows[1:] if row != first_row]
    is_form = any(len(row) > 1 and sum(text.endswith(":") for text in row.values()) * 2 > len(row) for row in body_rows)
    if is_form or not _is_header_like(first_row):
        return False
    # Several dates or codes in one row can name columns, as in a timetable.
    cells = {column: remove_links(text) for column, text in first_row.items() if type(text) is not SpannedCell}
    shapes = [_compute_shape(text) for text in cells.values()]
    for (column, text), shape in zip(cells.items(), shapes, strict=True):
        values = [row[column] for row in body_rows if column in row]
        if shapes.count(shape) == 1 and _DATA_VALUE_PATTERN.fullmatch(text):
            return False
        if values.count(text) >= 2 and values.count(text) * 4 >= len(values):
            return False
        is_code = shapes.count(shape) == 1 and "0" in shape and not _YEAR_PATTERN.fullmatch(text)
        if is_code and sum(_compute_shape(value) == shape for value in values[:5]) * 2 > len(values[:5]):
            return False
    return True


def _compute_shape(text: str) -> str:
    """Replace each number with 0, so that "SKU-17" equals "SKU-4"."""
    return _NUMBER_PATTERN.sub("0", text)


def _is_wider_table(rows: list[Row], header: Row) -> bool:
    """Return whether most `rows` have at least twice as many cells as `header`, which then does not name them."""
    return bool(header) and sum(_count_cells(row) >= 2 * _count_cells(header) for row in rows) * 2 > len(rows)


def _is_header_like(row: Row) -> bool:
    texts = list(row.values())
    if sum(map(len, texts)) > _MAX_MEAN_COLUMN_NAME_CHARACTERS * len(texts) or _is_label_row(row):
        return False
    amounts = list(filter(is_amount, texts))
    if len(amounts) * 5 <= len(texts):
        return True
    # Ascending integers after the label columns, such as sizes or week numbers.
    return (
        len(amounts) >= 3
        and amounts == texts[-len(amounts) :]
        and all(map(str.isdecimal, amounts))
        and all((len(left), left) < (len(right), right) for left, right in pairwise(amounts))
    )


def _is_new_table(rows: list[Row], previous_header: Row) -> bool:
    """Return whether `rows`, which follow an empty row, start a table instead of continuing the previous one."""
    first_row = rows[0]
    if _count_cells(first_row) >= 2 * _count_cells(previous_header):
        return True
    if len(rows) < 2 or any(map(is_amount, first_row.values())):
        return False
    if len(first_row.keys() - previous_header.keys()) * 2 > len(first_row):
        return True
    return _has_subheader(rows) or all(_has_names_above_amounts(first_row, row) for row in rows[1:3])


def _has_subheader(rows: list[Row]) -> bool:
    """Return whether the first row names groups of columns, and the second row the columns within them."""
    if len(rows) < 3 or _count_cells(rows[1]) < 2 or any(map(is_amount, rows[1].values())):
        return False
    upper_row, lower_row, data_row = rows[:3]
    if any(type(text) is SpannedCell and type(lower_row.get(column)) is str for column, text in upper_row.items()):
        return True
    last_ungrouped_column = max(lower_row.keys() - upper_row.keys(), default=-1)
    return last_ungrouped_column > min(upper_row) and _has_names_above_amounts(lower_row, data_row)


def _has_names_above_amounts(header: Row, data_row: Row) -> bool:
    """Return whether `data_row` has amounts, and `header` has text other than "n/a" above each of them."""
    names = [header.get(column, "") for column, text in data_row.items() if is_amount(text)]
    return bool(names) and all(len(name) > 1 and name.lower() not in _MISSING_VALUES for name in names)


def _merge_header_rows(upper_row: Row, lower_row: Row) -> Row:
    header = {}
    group_name = ""
    for column in sorted(upper_row.keys() | lower_row.keys()):
        group_name = upper_row.get(column, group_name)
        header[column] = " ".join(dict.fromkeys(filter(None, [group_name, lower_row.get(column)])))
    return header
