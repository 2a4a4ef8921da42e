"""Reads .xls workbooks with xlrd, which tells what is hidden and how each number is formatted."""

import io
from pathlib import Path
from typing import Any

import xlrd

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.links import mark_link
from rag_tools.documents.readers.common.outline import FileText, Outline, format_hidden_warning
from rag_tools.documents.readers.office.sheets import (
    CellStyle,
    MergedRange,
    Sheet,
    add_sheet,
    build_cell_style,
    get_builtin_format,
    strike_cell,
)
from rag_tools.errors import ReadError


def read_xls(path: Path) -> FileText:
    """Return the visible sheets."""
    outline = Outline()
    hidden_sheet_numbers = []
    with _open_workbook(path) as workbook:
        styles = [_convert_style(workbook, style) for style in workbook.xf_list]
        for sheet_number in range(1, workbook.nsheets + 1):
            source = workbook.sheet_by_index(sheet_number - 1)
            if source.visibility:
                hidden_sheet_numbers.append(sheet_number)
            else:
                add_sheet(_convert_sheet(source, styles), sheet_number, source.name, outline)
    return outline.build_file_text(warning=format_hidden_warning("sheet", hidden_sheet_numbers))


def _open_workbook(path: Path) -> Any:
    try:
        return xlrd.open_workbook(
            file_contents=path.read_bytes(),
            logfile=io.StringIO(),
            formatting_info=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,  # Some exporters write sector tables that Excel accepts and xlrd does not.
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):  # The library has one exception type.
            raise ReadError(limits.PASSWORD_MESSAGE) from error
        raise


def _convert_style(workbook: Any, style: Any) -> CellStyle:
    number_format = workbook.format_map.get(style.format_key)
    code = (number_format and number_format.format_str) or get_builtin_format(style.format_key)
    is_struck = style.font_index < len(workbook.font_list) and workbook.font_list[style.font_index].struck_out
    return build_cell_style(code, is_struck=bool(is_struck), is_1904=bool(workbook.datemode))


def _convert_sheet(source: Any, styles: list[CellStyle]) -> Sheet:
    sheet = Sheet()
    sheet.hidden_rows = {index + 1 for index, row in source.rowinfo_map.items() if row.hidden and not row.outline_level}
    for index, column in source.colinfo_map.items():
        sheet.is_column_hidden[index + 1] = bool(column.hidden and not column.outline_level)
    for top, bottom, left, right in source.merged_cells:
        sheet.merged_ranges_by_first_row.setdefault(top + 1, []).append(MergedRange(left + 1, right - left, bottom))
    for row_index in range(source.nrows):
        row = {}
        for column_index, cell in enumerate(source.row(row_index)):
            if cell.value == "" or sheet.is_column_hidden[column_index + 1]:
                continue
            style = styles[cell.xf_index] if 0 <= cell.xf_index < len(styles) else CellStyle()
            if text := _format_cell(cell, style):
                if link := source.hyperlink_map.get((row_index, column_index)):
                    text = mark_link(text, link.url_or_path if link.type == "url" else "")
                row[column_index + 1] = strike_cell(text) if style.is_struck else text
        if row:
            sheet.rows[row_index + 1] = row
    return sheet


def _format_cell(cell: Any, style: CellStyle) -> str:
    if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return "" if style.hides_numbers else style.format_number(cell.value)
    if style.hides_text:
        return ""
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return "TRUE" if cell.value else "FALSE"
    text = xlrd.error_text_from_code.get(cell.value, "") if cell.ctype == xlrd.XL_CELL_ERROR else cell.value
    return " ".join(text.split())
