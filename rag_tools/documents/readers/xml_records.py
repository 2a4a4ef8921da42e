"""Reads XML as text. A value keeps the name of its element or attribute, and a record stays on one line."""

import re
from collections.abc import Iterator
from html import unescape
from pathlib import Path

from lxml import etree

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import read_text
from rag_tools.documents.readers.common.outline import MAX_HEADING_CHARACTERS, FileText, Outline
from rag_tools.documents.readers.common.xml_names import get_local_name
from rag_tools.documents.readers.html import add_html, convert_html_to_text

_ESCAPED_HTML_PATTERN = re.compile(r"</(?:p|div|a|span|b|i|em|strong|li|td|h[1-6])>|<br\s*/?>|<img\s")
_PARAGRAPH_NAMES = frozenset(["p", "para", "simpara", "paragraph"])
_MAX_RECORD_ELEMENTS = 50
_MAX_RECORD_CHARACTERS = 600


def read_xml(path: Path) -> FileText:
    """Return the file's text, under the `title` elements as headings. External entities are never loaded."""
    outline = Outline()
    text = read_text(path, outline.add_warning)
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities="internal", remove_comments=True, remove_pis=True, recover=True
    )
    root = etree.fromstring(text.lstrip().encode("utf-8", "replace") or b" ", parser)
    if errors := [error for error in parser.error_log if error.level_name == "FATAL"]:
        if "depth" in errors[0].message:
            raise limits.build_nesting_error()
        # A recovered tree lacks the text around the error.
        outline.add_warning(f"not valid XML at line {errors[0].line}; read as plain text")
        outline.add_paragraph(text)
    elif get_local_name(root) == "html":
        return outline.build_file_text(add_html(text, outline, is_web_page=True))
    else:
        _add_element(root, 0, outline)
    return outline.build_file_text()


def _add_element(element: etree._Element, depth: int, outline: Outline) -> None:
    name = get_local_name(element)
    if not len(element) and _ESCAPED_HTML_PATTERN.search(element.text or ""):
        outline.add_paragraph(convert_html_to_text(element.text or ""))
        return
    if _has_text(element) or _is_record(element):
        record = " | ".join(_format_fields(element, ""))
        outline.add_paragraph(f"{name}: {record}" if record and not _has_text(element) else record)
        return
    title = next(element.iterchildren("{*}title"), None)
    heading = "" if title is None else _get_text(title)
    has_heading = 0 < len(heading) <= MAX_HEADING_CHARACTERS
    if has_heading:
        outline.add_heading(depth, heading)
    if attributes := " | ".join(_format_attributes(element, "")):
        outline.add_paragraph(f"{name}: {attributes}")
    for child in element.iterchildren("*"):
        if not (has_heading and child is title):
            _add_element(child, depth + 1, outline)


def _has_text(element: etree._Element) -> bool:
    """Return whether `element` is a value, or prose with inline markup."""
    return any(text and not text.isspace() for text in (element.text, *(child.tail for child in element)))


def _is_record(element: etree._Element) -> bool:
    """Return whether `element` is small, and holds neither prose nor a list of other records."""
    character_count = 0
    for index, descendant in enumerate(element.iter("*")):
        character_count += len(descendant.text or "")
        is_prose = get_local_name(descendant) in _PARAGRAPH_NAMES or _ESCAPED_HTML_PATTERN.search(descendant.text or "")
        if is_prose or index > _MAX_RECORD_ELEMENTS or character_count > _MAX_RECORD_CHARACTERS:
            return False
    record_tags = [child.tag for child in element.iterchildren("*") if len(child) or len(child.attrib) > 1]
    return len(record_tags) == len(set(record_tags))


def _format_fields(element: etree._Element, key: str) -> Iterator[str]:
    """Yield "key: value" pairs. `key` is the path of `element` within its record, and "" for the record itself."""
    name = get_local_name(element)
    if _has_text(element):
        yield _get_text(element) if name in _PARAGRAPH_NAMES else f"{key or name}: {_get_text(element)}"
        yield from _format_attributes(element, key)
        return
    yield from _format_attributes(element, key)
    for child in element.iterchildren("*"):
        yield from _format_fields(child, f"{key}.{get_local_name(child)}".removeprefix("."))


def _format_attributes(element: etree._Element, key: str) -> Iterator[str]:
    for name, value in element.items():
        if value.strip() and "XMLSchema-instance}" not in name:
            yield f"{key}.{name.rpartition('}')[2]}: {' '.join(value.split())}".removeprefix(".")


def _get_text(element: etree._Element) -> str:
    # Feeds escape their text twice, and an entity from an external DTD is left as a reference.
    text = " ".join("".join(element.itertext()).split())
    return re.sub(r"&#?\w+;", lambda match: unescape(match[0]), text)
