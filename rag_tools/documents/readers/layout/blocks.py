"""Converts the lines of one column to text lines and tables."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from rag_tools.documents.readers.common.links import remove_links
from rag_tools.documents.readers.common.tables import Row, can_be_header, is_amount
from rag_tools.documents.readers.layout.fragments import LINE_END_HYPHEN, Fragment, Interval, merge_intervals

# In font sizes.
_MAX_WRAPPED_LINE_SPACING = 1.5
_MAX_WORD_GAP = 2.5
_MAX_ROW_SPACING = 4.0
_MIN_COLUMN_GAP = 0.3
_ROW_TOLERANCE = 0.45
_MAX_SINGLE_CELL_ROWS = 2
_MAX_HEADER_LINES = 4
_MAX_REPEATED_VALUE_WORDS = 6
_HEADING_NUMBER_PATTERN = re.compile(r"(?:\S+ )?(?:[\d.]+|[A-Z][\d.]*|[IVX]+)[.:)]?")
_LIST_MARKER_PATTERN = re.compile(r"[^\w$€£#%№]|o|[(\[]?\w{1,3}[.)\]]|\d+(?:\.\d+)+\.")


class TextLine(NamedTuple):
    """A line outside a table. `prominence` is 0 if the line cannot be a heading."""

    text: str
    prominence: float
    font_size: float
    baseline: float


class Table(NamedTuple):
    """The rows of a table. `header` is empty if the table shows none, and may be from the previous page."""

    rows: list[Row]
    header: Row
    columns: list[Interval]


class _Cell(NamedTuple):
    """One fragment, or several that wrap within a table cell."""

    fragments: list[Fragment]
    left: float
    right: float

    @property
    def text(self) -> str:
        return " ".join(item.text for item in self.fragments).replace(f"{LINE_END_HYPHEN} ", LINE_END_HYPHEN)


type _CellRow = list[_Cell]


def build_blocks(lines: list[list[Fragment]]) -> Iterator[TextLine | Table]:
    """Yield the content of `lines` from top to bottom."""
    lines = [
        _close_word_gaps(line, lines[max(index - 1, 0) : index + 2]) if len(line) > 1 else line
        for index, line in enumerate(lines)
    ]
    if all(len(line) == 1 for line in lines):
        yield from map(_join_fragments, lines)
        return
    rows = _group_rows(_merge_wrapped_lines(lines))
    index = 0
    while index < len(rows):
        end_index, columns = _find_table_end(rows, index)
        if table := _build_table(rows[index:end_index], columns):
            yield table
            index = end_index
        else:
            yield from _convert_to_lines(rows[index])
            index += 1


def format_rows(table: Table) -> Iterator[str]:
    """Yield each row as it is printed, followed by its values with their column names.

    The printed row is kept because the columns are inferred from positions, and so that it can be quoted.
    """
    for row in table.rows:
        if table.header and row != table.header and (len(row) > 1 or 0 not in row):
            pairs = [
                f"{table.header[column]}: {_abbreviate_value(text)}"
                for column, text in row.items()
                if column in table.header
            ]
            yield " ".join(row.values()) + (f" ({' | '.join(pairs)})" if pairs else "")
        else:
            yield (" | " if len(row) > 2 else " ").join(row.values())


def _close_word_gaps(line: list[Fragment], nearby_lines: list[list[Fragment]]) -> list[Fragment]:
    """Join the fragments that are separated only by the wide spaces of justified text."""
    joined = line[:1]
    for fragment in line[1:]:
        previous = joined[-1]
        if _is_word_gap(previous, fragment, [other for other in nearby_lines if other is not line]):
            text, is_bold = f"{previous.text} {fragment.text}", previous.is_bold and fragment.is_bold
            font_size = min(previous.font_size, fragment.font_size)
            joined[-1] = previous._replace(text=text, right=fragment.right, font_size=font_size, is_bold=is_bold)
        else:
            joined.append(fragment)
    return joined


def _is_word_gap(before: Fragment, after: Fragment, adjacent_lines: list[list[Fragment]]) -> bool:
    """Return whether the gap is narrow, a line of the same paragraph covers it, and no adjacent line shares it."""
    is_covered = any(
        item.left < before.right
        and after.left < item.right
        and abs(item.baseline - after.baseline) < _MAX_WRAPPED_LINE_SPACING * after.font_size
        for line in adjacent_lines
        for item in line
    )
    is_shared = any(
        left.right < after.left and before.right < right.left
        for line in adjacent_lines
        for left, right in pairwise(line)
    )
    return after.left - before.right < _MAX_WORD_GAP * after.font_size and is_covered and not is_shared


def _abbreviate_value(text: str) -> str:
    words = remove_links(text).split()
    return " ".join(
        words if len(words) <= _MAX_REPEATED_VALUE_WORDS else [*words[: _MAX_REPEATED_VALUE_WORDS - 2], "…"]
    )


def _join_fragments(fragments: list[Fragment]) -> TextLine:
    text = " ".join(item.text for item in fragments)
    # Side by side, only a number and a title make a heading.
    is_single_phrase = len(fragments) == 1 or (
        len(fragments) == 2 and _HEADING_NUMBER_PATTERN.fullmatch(fragments[0].text)
    )
    prominence = min(item.prominence for item in fragments) if is_single_phrase else 0
    return TextLine(text, prominence, fragments[0].font_size, fragments[0].baseline)


def _convert_to_lines(row: _CellRow) -> Iterator[TextLine]:
    """Yield the cells one after the other. A cell of one line, such as a list marker, joins the next cell's line."""
    line: list[Fragment] = []
    for cell in row:
        line.append(cell.fragments[0])
        if len(cell.fragments) > 1:
            yield _join_fragments(line)
            yield from (_join_fragments([item]) for item in cell.fragments[1:])
            line = []
    if line:
        yield _join_fragments(line)


def _merge_wrapped_lines(lines: list[list[Fragment]]) -> list[_Cell]:
    """Merge fragments that follow each other both in the page's content and downward."""
    has_neighbor = {item.order: len(line) > 1 for line in lines for item in line}
    runs: list[list[Fragment]] = []
    for fragment in sorted((item for line in lines for item in line), key=attrgetter("order")):
        if runs and _is_next_line(runs[-1][-1], fragment):
            runs[-1].append(fragment)
        else:
            runs.append([fragment])
    cells = []
    for run, next_run in pairwise([*runs, runs[-1]]):
        # The content returns upward for the next cell. Otherwise the run's last line is the first cell of a row.
        is_followed_by_cell = (
            next_run[0].left > run[-1].right
            and next_run[0].baseline < run[-1].baseline - _ROW_TOLERANCE * run[-1].font_size
        )
        starts_row = has_neighbor[run[-1].order] and next_run[0].left > run[-1].right and not is_followed_by_cell
        if len(run) > 1 and starts_row and not run[-1].text[0].islower():
            cells += [_build_cell(run[:-1]), _build_cell(run[-1:])]
        else:
            cells.append(_build_cell(run))
    return cells


def _is_next_line(upper: Fragment, lower: Fragment) -> bool:
    return (
        _ROW_TOLERANCE * upper.font_size < lower.baseline - upper.baseline < _MAX_WRAPPED_LINE_SPACING * upper.font_size
        and lower.left < upper.right
        and upper.left < lower.right
        and not (upper.text.endswith(":") and lower.text.endswith(":"))
        and not (is_amount(upper.text) and is_amount(lower.text))
    )


def _build_cell(fragments: list[Fragment]) -> _Cell:
    return _Cell(fragments, min(item.left for item in fragments), max(item.right for item in fragments))


def _group_rows(cells: list[_Cell]) -> list[_CellRow]:
    """Group the cells that are side by side."""
    rows: list[_CellRow] = []
    bottom = 0.0
    for cell in sorted(cells, key=lambda cell: cell.fragments[0].baseline):
        first = cell.fragments[0]
        is_beside = rows and first.baseline <= bottom + _ROW_TOLERANCE * first.font_size
        # Fragments on one baseline may overlap, such as an accent and its letter.
        if is_beside and not any(_is_above(other, cell) for other in rows[-1]):
            rows[-1].append(cell)
            bottom = max(bottom, cell.fragments[-1].baseline)
        else:
            rows.append([cell])
            bottom = cell.fragments[-1].baseline
    merged_rows: list[_CellRow] = []
    for row in rows:
        row.sort(key=attrgetter("left"))
        if not (merged_rows and _extend_row(merged_rows[-1], row)):
            merged_rows.append(row)
    return merged_rows


def _is_above(upper: _Cell, lower: _Cell) -> bool:
    shift = lower.fragments[0].baseline - upper.fragments[0].baseline
    return (
        upper.left < lower.right and lower.left < upper.right and shift > _ROW_TOLERANCE * upper.fragments[0].font_size
    )


def _extend_row(row: _CellRow, next_row: _CellRow) -> bool:
    """Append `next_row` to the cells of `row` if it continues some of them in mid-sentence. Returns whether it did."""
    if len(next_row) >= len(row) or not all(cell.text[0].islower() or cell.text[0] == "(" for cell in next_row):
        return False
    targets = [
        [index for index, cell in enumerate(row) if _is_next_line(cell.fragments[-1], other.fragments[0])]
        for other in next_row
    ]
    if any(len(indexes) != 1 for indexes in targets):
        return False
    for (index,), cell in zip(targets, next_row, strict=True):
        row[index] = _build_cell(row[index].fragments + cell.fragments)
    return True


def _find_table_end(rows: list[_CellRow], start_index: int) -> tuple[int, list[Interval]]:
    """Return the index after the rows from `start_index` that share their columns, and those columns."""
    if len(rows[start_index]) < 2:
        return start_index, []
    font_size = rows[start_index][0].fragments[0].font_size
    end_index, columns, table_columns = start_index, list[Interval](), list[Interval]()
    for index in range(start_index, len(rows)):
        row = rows[index]
        extended = merge_intervals([*columns, *((cell.left, cell.right) for cell in row)], _MIN_COLUMN_GAP * font_size)
        if index > start_index:
            spacing = row[0].fragments[0].baseline - max(cell.fragments[-1].baseline for cell in rows[index - 1])
            starts = [left for left, _ in extended]
            joins_columns = len({bisect_right(starts, left) for left, _ in columns}) < len(columns)
            joins_cells = len({bisect_right(starts, cell.left) for cell in row}) < len(row)
            is_distant = spacing > _MAX_ROW_SPACING * font_size or index - end_index > _MAX_SINGLE_CELL_ROWS
            is_new_table = index > start_index + 2 and _is_new_header(row, rows[index - 1])
            if joins_columns or joins_cells or is_distant or is_new_table:
                break
        columns = extended
        if len(row) > 1:
            end_index, table_columns = index + 1, columns
    return end_index, table_columns


def _is_new_header(row: _CellRow, previous_row: _CellRow) -> bool:
    is_distinct = len(previous_row) == 1 or not _is_bold(previous_row)
    return len(row) > 1 and _is_bold(row) and is_distinct and not any(is_amount(cell.text) for cell in row)


def _is_bold(row: _CellRow) -> bool:
    return all(cell.fragments[0].is_bold for cell in row)


def _build_table(cell_rows: list[_CellRow], columns: list[Interval]) -> Table | None:
    """Return the table, or None if `cell_rows` are too few or are a list."""
    if len(cell_rows) < 2 or len(columns) < 2:
        return None
    if len(columns) == 2 and all(_LIST_MARKER_PATTERN.fullmatch(row[0].text) for row in cell_rows[:2]):
        return None
    starts = [left for left, _ in columns]
    rows: list[Row] = []
    for cells in cell_rows:
        rows.append({})
        for cell in cells:
            column = bisect_right(starts, cell.left) - 1
            rows[-1][column] = f"{rows[-1].get(column, '')} {cell.text}".lstrip()
    header = rows[0] if _is_header(rows, cell_rows, len(columns)) else {}
    if (line_count := _count_header_lines(rows, cell_rows)) > 1:
        merged = {
            column: " ".join(row[column] for row in rows[:line_count] if column in row)
            for column in range(len(columns))
        }
        merged_rows = [{column: text for column, text in merged.items() if text}, *rows[line_count:]]
        if _is_header(merged_rows, [cell_rows[0], *cell_rows[line_count:]], len(columns)):
            header, rows = merged_rows[0], merged_rows
    return Table(rows, header, columns) if header or len(rows) > 2 or len(columns) > 2 else None


def _count_header_lines(rows: list[Row], cell_rows: list[_CellRow]) -> int:
    """Return the number of closely spaced rows without digits above the first row of amounts, or 0."""
    for index, row in enumerate(rows[: _MAX_HEADER_LINES + 1]):
        if any(map(is_amount, row.values())):
            return index
        first = cell_rows[index][0].fragments[0]
        spacing = first.baseline - cell_rows[index - 1][0].fragments[-1].baseline
        is_data = row.keys() == {0} or any(character.isdigit() for text in row.values() for character in text)
        # A full row under a full row is the first row of data.
        is_complete = len(row) == len(rows[0]) == len(rows[-1]) and not all(
            text[0] == "(" or text[0].islower() for text in row.values()
        )
        if index and (is_data or is_complete or spacing > _MAX_WRAPPED_LINE_SPACING * first.font_size):
            break
    return 0


def _is_header(rows: list[Row], cell_rows: list[_CellRow], column_count: int) -> bool:
    """Require positive evidence: the first row alone is bold, or it has names above a column of amounts."""
    header, body_rows = rows[0], rows[1:30]
    if (
        len(header) * 2 <= column_count
        or any(text.endswith(":") for text in header.values())
        or not can_be_header(rows[:30])
    ):
        return False
    if _is_bold(cell_rows[0]):
        return not all(map(_is_bold, cell_rows[1:4])) or _has_amount_column(header, body_rows)
    is_form = cell_rows[0][0].fragments[0].is_bold
    return not is_form and len(body_rows) >= (2 if column_count > 2 else 3) and _has_amount_column(header, body_rows)


def _has_amount_column(header: Row, body_rows: list[Row]) -> bool:
    for column, name in header.items():
        values = [row[column] for row in body_rows if column in row]
        if len(values) >= 2 and not is_amount(name) and sum(map(is_amount, values)) >= 0.8 * len(values):
            return True
    return False
