"""Marks the text of hyperlinks in Word and PowerPoint parts with their URLs."""

import re
from collections.abc import Iterable, Iterator

from lxml import etree

from rag_tools.documents.readers.common.links import mark_link
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.package import Package

_HYPERLINK_FIELD_PATTERN = re.compile(r'\s*HYPERLINK\s+"([^"]+)"')


def mark_hyperlinks(package: Package, part: str, root: etree._Element) -> None:
    """Mark the links under `root`, the root element of `part`."""
    elements = list(root.iter("{*}hyperlink", "{*}hlinkClick", "{*}fldSimple", "{*}instrText"))
    urls = package.read_link_urls(part) if elements else {}
    field_paragraphs = []
    for element in elements:
        name, url = get_local_name(element), urls.get(get_attribute(element, "id"), "")
        if name == "hyperlink":
            anchor = get_attribute(element, "anchor")
            _mark_texts(element.iter("{*}t"), f"{url}#{anchor}" if url and anchor else url)
        elif name == "hlinkClick":
            _mark_texts(next(element.iterancestors("{*}r"), element).iterchildren("{*}t"), url)
        elif name == "fldSimple":
            _mark_texts(element.iter("{*}t"), _parse_field_url(get_attribute(element, "instr")))
        elif "HYPERLINK" in (element.text or ""):
            field_paragraphs.append(next(element.iterancestors("{*}p"), element))
    for paragraph in dict.fromkeys(field_paragraphs):
        for text_element, instruction in _iter_field_results(paragraph):
            _mark_texts([text_element], _parse_field_url(instruction))


def _iter_field_results(paragraph: etree._Element) -> Iterator[tuple[etree._Element, str]]:
    """Yield each text element inside a field, with the instruction of the outermost field."""
    instructions: list[str] = []
    for element in paragraph.iter("{*}fldChar", "{*}instrText", "{*}t"):
        name, field_event = get_local_name(element), get_attribute(element, "fldCharType")
        if field_event == "begin":
            instructions.append("")
        elif instructions and field_event == "end":
            instructions.pop()
        elif instructions and name == "instrText":
            instructions[-1] += element.text or ""
        elif instructions and name == "t":
            yield element, instructions[0]


def _parse_field_url(instruction: str) -> str:
    return match[1] if (match := _HYPERLINK_FIELD_PATTERN.match(instruction)) else ""


def _mark_texts(text_elements: Iterable[etree._Element], url: str) -> None:
    for element in text_elements:
        element.text = mark_link(element.text or "", url)
