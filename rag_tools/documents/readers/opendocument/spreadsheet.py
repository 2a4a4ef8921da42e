"""Reads the sheets of an OpenDocument spreadsheet. Cells store their displayed text, and runs of equal cells once."""

from itertools import islice

from lxml import etree

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.outline import FileText, Outline, format_hidden_warning
from rag_tools.documents.readers.common.tables import MAX_SPAN, AmountCell, Row
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.html import convert_html_to_text
from rag_tools.documents.readers.office.sheets import MergedRange, Sheet, add_sheet, strike_cell
from rag_tools.documents.readers.opendocument.content import Content, parse_count

_CELL_OVERHEAD_CHARACTERS = 20  # Counted per repeated cell, so that tiny cells reach the size limit early too.


def read_spreadsheet(content: Content) -> FileText:
    """Return the visible sheets, each with its rows and text boxes."""
    outline = Outline()
    hidden_sheet_numbers = []
    for sheet_number, table in enumerate(content.body.iterchildren("{*}table"), 1):
        if content.is_hidden(table):
            hidden_sheet_numbers.append(sheet_number)
            continue
        add_sheet(_parse_sheet(content, table), sheet_number, get_attribute(table, "name"), outline)
        for shape in table.iter("{*}frame", "{*}custom-shape"):
            if not any(get_attribute(row, "visibility") == "collapse" for row in shape.iterancestors("{*}table-row")):
                outline.add_paragraph(convert_html_to_text(content.convert_element(shape)))
    return outline.build_file_text(warning=format_hidden_warning("sheet", hidden_sheet_numbers))


def _parse_sheet(content: Content, table: etree._Element) -> Sheet:
    sheet = Sheet()
    column = row_number = 1
    repeated_characters = 0
    for element in table.iter("{*}table-column", "{*}table-row"):
        if get_local_name(element) == "table-column":
            columns = slice(column, column := column + parse_count(element, "number-columns-repeated"))
            if _is_hidden(element):
                sheet.is_column_hidden[columns] = b"\1" * len(sheet.is_column_hidden[columns])
            continue
        repeat_count = parse_count(element, "number-rows-repeated")
        if not _is_hidden(element):  # Hidden rows take no number, so that they leave no gap in a table.
            row = _parse_row(content, element, sheet, row_number)
            if row and (repeat_count > 1 or len(row) > len(element)):
                repeated_characters += repeat_count * sum(
                    len(text) + _CELL_OVERHEAD_CHARACTERS for text in row.values()
                )
                limits.check_size(repeated_characters, limits.MAX_TEXT_BYTES, "its text")
            sheet.rows.update((row_number + index, dict(row)) for index in range(repeat_count if row else 0))
            row_number += repeat_count
        else:
            _shorten_merged_ranges(sheet, row_number, repeat_count)
    return sheet


def _shorten_merged_ranges(sheet: Sheet, row_number: int, hidden_row_count: int) -> None:
    """Remove hidden rows from the merged ranges of the last rows, so that these do not cover other rows instead."""
    for ranges in islice(reversed(sheet.merged_ranges_by_first_row.values()), MAX_SPAN):
        ranges[:] = [
            merge._replace(last_row=max(merge.last_row - hidden_row_count, row_number - 1))
            if merge.last_row >= row_number
            else merge
            for merge in ranges
        ]


def _is_hidden(element: etree._Element) -> bool:
    """Return whether a row or column is hidden, other than temporarily by a filter or in a collapsed group."""
    groups = element.iterancestors("{*}table-row-group", "{*}table-column-group")
    return get_attribute(element, "visibility") == "collapse" and next(groups, None) is None


def _parse_row(content: Content, element: etree._Element, sheet: Sheet, row_number: int) -> Row:
    row: Row = {}
    end_column = 1
    for cell in element:
        column, end_column = end_column, end_column + parse_count(cell, "number-columns-repeated")
        if not len(cell) or get_local_name(cell) != "table-cell" or not (text := _format_cell(content, cell)):
            continue
        columns = range(column, min(end_column, len(sheet.is_column_hidden)))
        row.update((index, text) for index in columns if not sheet.is_column_hidden[index])
        column_count, row_count = parse_count(cell, "number-columns-spanned"), parse_count(cell, "number-rows-spanned")
        if column_count > 1 or row_count > 1:
            merge = MergedRange(column, column_count, row_number + row_count - 1)
            sheet.merged_ranges_by_first_row.setdefault(row_number, []).append(merge)
    return row


def _format_cell(content: Content, cell: etree._Element) -> str:
    paragraphs = list(cell.iterchildren("{*}p"))
    if any(map(len, paragraphs)):
        text = convert_html_to_text("".join(map(content.convert_element, paragraphs)))
    else:
        text = " ".join(paragraph.text or "" for paragraph in paragraphs)
    if not (text := " ".join(text.split())):
        return ""
    value_type = get_attribute(cell, "value-type")
    if value_type == "date":  # The displayed date may be ambiguous.
        text = get_attribute(cell, "date-value").replace("T", " ").removesuffix(" 00:00:00") or text
    if content.get_properties(cell).get("text-line-through-style", "none") != "none":
        return strike_cell(text)
    return AmountCell(text) if value_type in ("currency", "percentage") else text
