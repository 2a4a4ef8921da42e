"""Reads OpenDocument files: text by heading, presentations by slide and spreadsheets by sheet."""

from dataclasses import replace
from pathlib import Path

from lxml import etree

from rag_tools.documents.readers.common.archive import Archive, open_archive
from rag_tools.documents.readers.common.outline import FileText, Outline, format_hidden_warning
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.html import add_html, convert_html_to_text
from rag_tools.documents.readers.opendocument.content import Content
from rag_tools.documents.readers.opendocument.spreadsheet import read_spreadsheet


def read_opendocument(path: Path) -> FileText:
    """Return the file's sections. Its content decides which kind of document it is."""
    with open_archive(path, Archive) as archive:
        content = Content(archive)
        match get_local_name(content.body):
            case "spreadsheet":
                return read_spreadsheet(content)
            case "presentation" | "drawing":
                return _read_presentation(content)
        return _read_text_document(content)


def _read_text_document(content: Content) -> FileText:
    outline = Outline()
    add_html(content.convert_children(content.body), outline)
    margin_lines = convert_html_to_text("".join(map(content.convert_children, content.master_pages))).split("\n")
    outline.start_page(None)
    outline.add_lines(dict.fromkeys(filter(None, margin_lines)))
    return outline.build_file_text()


def _read_presentation(content: Content) -> FileText:
    outline = Outline()
    hidden_slide_numbers = []
    for slide_number, slide in enumerate(content.body.iterchildren("{*}page"), 1):
        if content.is_hidden(slide):
            hidden_slide_numbers.append(slide_number)
        else:
            outline.start_page(slide_number)
            _add_slide(content, slide, outline)
    file_text = outline.build_file_text(warning=format_hidden_warning("slide", hidden_slide_numbers))
    return replace(file_text, title=next((section.heading for section in file_text.sections if section.page == 1), ""))


def _add_slide(content: Content, slide: etree._Element, outline: Outline) -> None:
    title = next((shape for shape in slide if get_attribute(shape, "class") == "title"), None)
    if title is not None:
        outline.add_heading(1, convert_html_to_text(content.convert_element(title)))
    for shape in slide:
        if get_local_name(shape) == "notes":
            if notes := convert_html_to_text(content.convert_element(shape)):
                outline.add_paragraph(f"Notes: {notes}")
        elif shape is not title and get_attribute(shape, "class") != "page-number":
            outline.add_paragraph(convert_html_to_text(content.convert_element(shape)))
