"""Reads PowerPoint presentations: one section per slide, under its title, with the speaker notes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lxml import etree

from rag_tools.documents.readers.common.archive import open_archive
from rag_tools.documents.readers.common.outline import FileText, Outline, format_hidden_warning
from rag_tools.documents.readers.common.tables import Row, format_table, set_cell
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.drawings import extract_graphic_lines, extract_shape_text, remove_hidden_shapes
from rag_tools.documents.readers.office.hyperlinks import mark_hyperlinks
from rag_tools.documents.readers.office.package import TRUE_VALUES, Package


def read_pptx(path: Path) -> FileText:
    """Return the visible slides. The title is that of the first slide."""
    outline = Outline()
    hidden_slide_numbers = []
    with open_archive(path, Package) as package:
        main_part, presentation = package.parse_main_part("presentation")
        for slide_number, reference in enumerate(presentation.iterfind("{*}sldIdLst/{*}sldId"), 1):
            part = package.get_relationships(main_part)[get_attribute(reference, "id")].part
            slide = package.parse_xml(part)
            if slide.get("show", "1") in TRUE_VALUES:
                outline.start_page(slide_number)
                _add_slide(package, part, slide, outline)
            else:
                hidden_slide_numbers.append(slide_number)
    file_text = outline.build_file_text(warning=format_hidden_warning("slide", hidden_slide_numbers))
    return replace(file_text, title=next((section.heading for section in file_text.sections if section.page == 1), ""))


def _add_slide(package: Package, part: str, slide: etree._Element, outline: Outline) -> None:
    mark_hyperlinks(package, part, slide)
    shapes = list(remove_hidden_shapes(slide).iter("{*}sp", "{*}pic", "{*}graphicFrame"))
    title = next((shape for shape in shapes if _get_placeholder_type(shape) in ("title", "ctrTitle")), None)
    if title is not None:
        outline.add_heading(1, extract_shape_text(title))
    for shape in shapes:
        if get_local_name(shape) == "pic":
            outline.add_paragraph(next(shape.iter("{*}cNvPr"), shape).get("descr", ""))
        elif get_local_name(shape) == "graphicFrame":
            outline.add_lines(extract_graphic_lines(package, part, shape))
            for table in shape.iter("{*}tbl"):
                outline.add_lines(format_table(_extract_rows(table)))
        elif shape is not title and _get_placeholder_type(shape) != "sldNum":
            outline.add_paragraph(extract_shape_text(shape))
    for notes_part in package.find_related_parts(part, "notesSlide"):
        for shape in remove_hidden_shapes(package.parse_xml(notes_part)).iter("{*}sp"):
            if _get_placeholder_type(shape) in ("body", "") and (text := extract_shape_text(shape)):
                outline.add_paragraph(f"Notes: {text}")


def _get_placeholder_type(shape: etree._Element) -> str:
    placeholder = next(shape.iter("{*}ph"), None)
    return "" if placeholder is None else placeholder.get("type", "")


def _extract_rows(table: etree._Element) -> Iterator[Row]:
    previous_row: Row = {}
    for row_element in table.iterchildren("{*}tr"):
        row: Row = {}
        for column, cell in enumerate(row_element.iterchildren("{*}tc")):
            if cell.get("hMerge") not in TRUE_VALUES:
                text = previous_row.get(column, "") if cell.get("vMerge") in TRUE_VALUES else extract_shape_text(cell)
                set_cell(row, column, text, int(cell.get("gridSpan", 1)))
        yield row
        previous_row = row
