"""Reads Excel workbooks: one section per sheet, with values as Excel shows them.

Sheets are streamed from their XML. Workbook libraries allocate the bounding rectangle of the cells, so one cell in a
far corner costs them gigabytes.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lxml import etree
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries

from rag_tools.documents.readers.common.archive import open_archive
from rag_tools.documents.readers.common.formatting import Formatting, mark_run
from rag_tools.documents.readers.common.links import mark_link
from rag_tools.documents.readers.common.outline import FileText, Outline, format_hidden_warning
from rag_tools.documents.readers.common.tables import Row
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.drawings import extract_graphic_lines, extract_shape_text, remove_hidden_shapes
from rag_tools.documents.readers.office.package import FALSE_VALUES, TRUE_VALUES, Package
from rag_tools.documents.readers.office.sheets import (
    CellStyle,
    MergedRange,
    Sheet,
    add_sheet,
    build_cell_style,
    get_builtin_format,
    strike_cell,
)

_CHARACTER_ESCAPE_PATTERN = re.compile("_x([0-9A-Fa-f]{4})_")
_SCRIPT_BY_ALIGNMENT = {"superscript": Formatting.SUPERSCRIPT, "subscript": Formatting.SUBSCRIPT}
_parse_column_index = cache(column_index_from_string)


_DEFAULT_CELL_STYLE = CellStyle()


def read_xlsx(path: Path) -> FileText:
    """Return the visible sheets, each with its rows, displayed notes, text boxes and charts."""
    outline = Outline()
    hidden_sheet_numbers = []
    with open_archive(path, Package) as package:
        workbook = _Workbook(package)
        for sheet_number, reference in enumerate(workbook.root.iterfind("{*}sheets/{*}sheet"), 1):
            if reference.get("state", "visible") != "visible":
                hidden_sheet_numbers.append(sheet_number)
            elif relationship := package.get_relationships(workbook.part).get(get_attribute(reference, "id")):
                sheet = workbook.parse_sheet(relationship.part)
                add_sheet(sheet, sheet_number, reference.get("name", ""), outline)
                outline.add_lines(_extract_displayed_notes(package, relationship.part, sheet))
                outline.add_lines(_extract_drawing_lines(package, relationship.part))
    return outline.build_file_text(warning=format_hidden_warning("sheet", hidden_sheet_numbers))


class _Workbook:
    """The shared strings and cell styles that a workbook's sheets refer to."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self.part, self.root = package.parse_main_part("workbook")
        self._shared_strings = [
            _extract_rich_text(item)
            for part in package.find_related_parts(self.part, "sharedStrings")
            for item in package.iter_elements(part, "si")
        ]
        is_1904 = any(settings.get("date1904") in TRUE_VALUES for settings in self.root.iterchildren("{*}workbookPr"))
        self._styles: dict[str | None, CellStyle] = {
            str(index): style
            for part in package.find_related_parts(self.part, "styles")
            for index, style in enumerate(_parse_cell_styles(package.parse_xml(part), is_1904=is_1904))
        }

    def parse_sheet(self, part: str) -> Sheet:
        sheet = Sheet()
        filter_ranges = []
        row_number = 0
        read_link_urls = cache(self._package.read_link_urls)
        for element in self._package.iter_elements(part, "col", "row", "mergeCell", "autoFilter", "hyperlink"):
            name = get_local_name(element)
            if name == "row":
                row_number = int(element.get("r", row_number + 1))
                if _is_hidden(element, "ht"):
                    sheet.hidden_rows.add(row_number)
                if row := self._parse_row(element, sheet.is_column_hidden):
                    sheet.rows[row_number] = row
            elif name == "col" and _is_hidden(element, "width"):
                columns = slice(int(element.get("min", 0)), int(element.get("max", 0)) + 1)
                sheet.is_column_hidden[columns] = b"\1" * len(sheet.is_column_hidden[columns])
            elif name == "mergeCell":
                left, top, right, bottom = _parse_range(element)
                sheet.merged_ranges_by_first_row.setdefault(top, []).append(MergedRange(left, right - left + 1, bottom))
            elif name == "hyperlink":
                left, top, _, _ = _parse_range(element)
                if text := sheet.rows.get(top, {}).get(left):
                    sheet.rows[top][left] = mark_link(text, read_link_urls(part).get(get_attribute(element, "id"), ""))
            elif name == "autoFilter" and next(element.iterancestors("{*}customSheetView"), None) is None:
                filter_ranges += _get_filtered_rows(element)
        if sheet.hidden_rows:
            for table_part in self._package.find_related_parts(part, "table"):
                for auto_filter in self._package.parse_xml(table_part).iter("{*}autoFilter"):
                    filter_ranges += _get_filtered_rows(auto_filter)
            # A filter hides rows only temporarily.
            sheet.hidden_rows = {row for row in sheet.hidden_rows if not any(row in rows for rows in filter_ranges)}
        return sheet

    def _parse_row(self, element: etree._Element, is_column_hidden: bytearray) -> Row:
        row: Row = {}
        column = 0
        for cell in element:
            address = cell.get("r")
            column = _parse_column_index(address.rstrip("0123456789")) if address else column + 1
            if len(cell) and not is_column_hidden[column]:
                style = self._styles.get(cell.get("s"), _DEFAULT_CELL_STYLE)
                if text := self._format_cell(cell, style):
                    row[column] = strike_cell(text) if style.is_struck else text
        return row

    def _format_cell(self, cell: etree._Element, style: CellStyle) -> str:
        cell_type = cell.get("t", "n")
        if style.hides_numbers if cell_type == "n" else style.hides_text:
            return ""
        content = cell[-1]
        if cell_type == "inlineStr":
            return _extract_rich_text(content)
        value = content.text if str(content.tag).endswith("v") else cell.findtext("{*}v")
        if not value:  # A formula that has never been calculated.
            return f"={formula}" if (formula := cell.findtext("{*}f")) and cell_type == "n" else ""
        if cell_type == "s":
            return self._shared_strings[int(value)]
        if cell_type == "n":
            return style.format_number(float(value))
        return ("FALSE" if value == "0" else "TRUE") if cell_type == "b" else " ".join(value.split())


def _parse_cell_styles(stylesheet: etree._Element, *, is_1904: bool) -> Iterator[CellStyle]:
    codes = {int(item.get("numFmtId", 0)): item.get("formatCode", "") for item in stylesheet.iterfind("{*}numFmts/*")}
    struck_font_ids = {str(index) for index, font in enumerate(stylesheet.iterfind("{*}fonts/*")) if _is_struck(font)}
    for style in stylesheet.iterfind("{*}cellXfs/{*}xf"):
        format_id = int(style.get("numFmtId", 0))
        code = codes.get(format_id, get_builtin_format(format_id))
        yield build_cell_style(code, is_struck=style.get("fontId") in struck_font_ids, is_1904=is_1904)


def _is_struck(font: etree._Element) -> bool:
    return any(setting.get("val") not in FALSE_VALUES for setting in font.iterchildren("{*}strike"))


def _is_hidden(element: etree._Element, size_attribute: str) -> bool:
    """Return whether a row or column is hidden, other than temporarily in a collapsed group."""
    is_hidden = element.get("hidden") in TRUE_VALUES or element.get(size_attribute) == "0"
    return is_hidden and element.get("outlineLevel", "0") == "0"


def _parse_range(element: etree._Element) -> tuple[int, int, int, int]:
    left, top, right, bottom = range_boundaries(element.get("ref", "A1"))
    return left or 0, top or 0, right or 0, bottom or 0


def _get_filtered_rows(auto_filter: etree._Element) -> list[range]:
    """Return the range of data rows of a filter that has criteria. Returns no range for one without."""
    if auto_filter.find("{*}filterColumn/*") is None:
        return []
    _, top, _, bottom = _parse_range(auto_filter)
    return [range(top + 1, bottom + 1)]


def _extract_rich_text(item: etree._Element) -> str:
    if len(item) == 1 and not len(item[0]):
        text = item[0].text or ""
    else:
        etree.strip_elements(item, "{*}rPh")  # Japanese phonetic guides, which would repeat each word.
        text = "".join(map(_extract_run_text, item.iter("{*}t")))
    if "_x" in text:
        text = _CHARACTER_ESCAPE_PATTERN.sub(lambda match: chr(int(match[1], 16)), text)
    return " ".join(text.split())


def _extract_run_text(text_element: etree._Element) -> str:
    text = text_element.text or ""
    if (font := next(text_element.itersiblings("{*}rPr", preceding=True), None)) is None:
        return text
    alignment = next((setting.get("val", "") for setting in font.iterchildren("{*}vertAlign")), "")
    return mark_run(text, is_struck=_is_struck(font), script=_SCRIPT_BY_ALIGNMENT.get(alignment))


def _extract_displayed_notes(package: Package, sheet_part: str, sheet: Sheet) -> Iterator[str]:
    """Yield the notes that are set to show on the sheet. Pop-up notes and threaded comments are left out."""
    displayed_addresses = set()
    for part in package.find_related_parts(sheet_part, "vmlDrawing"):
        # Excel's VML is not always well-formed XML.
        drawing = etree.fromstring(package.read_bytes(part), etree.XMLParser(recover=True, resolve_entities=False))
        for note in () if drawing is None else drawing.iterfind(".//{*}ClientData[@ObjectType='Note']"):
            row, column = int(note.findtext("{*}Row") or 0) + 1, int(note.findtext("{*}Column") or 0) + 1
            if note.find("{*}Visible") is not None and not (row in sheet.hidden_rows or sheet.is_column_hidden[column]):
                displayed_addresses.add(f"{get_column_letter(column)}{row}")
    for part in package.find_related_parts(sheet_part, "comments"):
        for comment in package.parse_xml(part).iter("{*}comment"):
            if comment.get("ref") in displayed_addresses:
                yield f"Note on {comment.get('ref')}: {_extract_rich_text(comment)}"


def _extract_drawing_lines(package: Package, sheet_part: str) -> Iterator[str]:
    for part in package.find_related_parts(sheet_part, "drawing"):
        drawing = remove_hidden_shapes(package.parse_xml(part))
        yield from extract_shape_text(drawing).splitlines()
        yield from extract_graphic_lines(package, part, drawing)
