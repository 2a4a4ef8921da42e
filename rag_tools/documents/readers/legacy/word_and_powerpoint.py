"""Reads .doc and .ppt files with office-oxide, which leaves out hidden and deleted text."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import office_oxide

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.html_writer import format_run, wrap_element
from rag_tools.documents.readers.common.outline import FileText, Outline, format_hidden_warning
from rag_tools.documents.readers.html import add_html, convert_html_to_text
from rag_tools.errors import ReadError

type _Node = dict[str, Any]

_IMAGE_DATA_PATTERN = re.compile(r'"data":\[[\d,]*+\]')
_SCRIPT_TAG_BY_ALIGNMENT = {"superscript": "sup", "subscript": "sub"}
_LIST_TYPE_BY_STYLE = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def read_doc(path: Path) -> FileText:
    """Return the body's sections, followed by one with the page headers and footers. Comments are left out."""
    outline = Outline()
    sections = _parse_sections(path, "doc")
    add_html("".join(_convert_nodes(section.get("elements")) for section in sections), outline)
    margins = (
        margin for section in sections for name, margin in section.items() if name.endswith(("header", "footer"))
    )
    lines = convert_html_to_text("".join(_convert_nodes(margin.get("content")) for margin in margins if margin)).split(
        "\n"
    )
    outline.start_page(None)
    outline.add_lines(dict.fromkeys(line for line in lines if line and not line.isdigit()))  # Omits page numbers.
    return outline.build_file_text()


def read_ppt(path: Path) -> FileText:
    """Return the visible slides, with their speaker notes. The title is that of the first slide."""
    outline = Outline()
    hidden_slide_numbers = []
    for slide_number, slide in enumerate(_parse_sections(path, "ppt"), 1):
        if slide.get("hidden"):
            hidden_slide_numbers.append(slide_number)
            continue
        outline.start_page(slide_number)
        add_html(_convert_nodes(sorted(slide.get("elements", ()), key=lambda node: node["type"] != "heading")), outline)
        add_html(_convert_note("Notes", slide.get("speaker_notes")), outline)
    file_text = outline.build_file_text(warning=format_hidden_warning("slide", hidden_slide_numbers))
    return replace(file_text, title=next((section.heading for section in file_text.sections if section.page == 1), ""))


def _parse_sections(path: Path, file_format: Literal["doc", "ppt"]) -> list[_Node]:
    try:
        with office_oxide.Document.from_bytes(path.read_bytes(), file_format) as document:
            tree = document.to_ir_json()
    except office_oxide.OfficeOxideError as error:
        # The library has one exception type.
        if "encrypt" in str(error).lower() or "password" in str(error).lower():
            raise ReadError(limits.PASSWORD_MESSAGE) from error
        raise
    # The bytes of images are JSON arrays, which would take ten times their size as Python lists.
    sections: list[_Node] = json.loads(_IMAGE_DATA_PATTERN.sub('"data":null', tree))["sections"]
    return sections


def _convert_nodes(nodes: Iterable[_Node] | None) -> str:
    return "".join(map(_convert_node, nodes or ()))


def _convert_node(node: _Node) -> str:
    match node.get("type"):
        case "text":
            script_tag = _SCRIPT_TAG_BY_ALIGNMENT.get(node.get("vertical_align", ""), "")
            run = format_run(node["text"], is_struck=bool(node.get("strikethrough")), script_tag=script_tag)
            return wrap_element("a", run, href=node["hyperlink"]) if node.get("hyperlink") else run
        case "line_break":
            return "<br>"
        case "heading":
            return wrap_element(f"h{min(max(node['level'], 1), 6)}", _convert_nodes(node.get("content")))
        case "list":
            return _convert_list(node)
        case "table":
            return wrap_element("table", "".join(map(_convert_row, node["rows"])))
        case "footnote" | "endnote":
            # The library returns comments as notes with this marker.
            return "" if node.get("marker") == "comment" else _convert_note(node["type"].capitalize(), node["content"])
        case "image":
            return wrap_element("p", format_run(node.get("alt_text") or ""))
    content = node.get("content")
    return wrap_element("div", format_run(content) if isinstance(content, str) else _convert_nodes(content))


def _convert_note(label: str, paragraphs: list[_Node] | None) -> str:
    content = " ".join(_convert_nodes(node.get("content")) or _convert_node(node) for node in paragraphs or ())
    return wrap_element("div", f"{label}: {content}") if content.strip() else ""


def _convert_list(node: _Node) -> str:
    items = "".join(
        wrap_element(
            "li", _convert_nodes(item.get("content")) + (_convert_list(item["nested"]) if item.get("nested") else "")
        )
        for item in node["items"]
    )
    list_type = _LIST_TYPE_BY_STYLE.get(node.get("style", ""))
    return wrap_element("ol" if node.get("ordered") else "ul", items, start=node.get("start_number"), type=list_type)


def _convert_row(row: _Node) -> str:
    cells = (
        wrap_element(
            "td", _convert_nodes(cell.get("content")), colspan=cell.get("col_span"), rowspan=cell.get("row_span")
        )
        for cell in row.get("cells", ())
    )
    return wrap_element("tr", "".join(cells))
