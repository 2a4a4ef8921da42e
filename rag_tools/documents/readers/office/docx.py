"""Reads Word documents from their XML. python-docx omits text boxes, footnotes and tracked insertions."""

from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from rag_tools.documents.readers.common.archive import open_archive
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.common.tables import Row, format_table, set_cell
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.docx_numbering import compute_paragraph_numbers
from rag_tools.documents.readers.office.docx_runs import normalize_runs
from rag_tools.documents.readers.office.docx_styles import Stylesheet, parse_outline_level
from rag_tools.documents.readers.office.drawings import extract_graphic_lines
from rag_tools.documents.readers.office.hyperlinks import mark_hyperlinks
from rag_tools.documents.readers.office.package import Package

_CHARACTER_BY_TAG = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOTE_TYPE_BY_TAG = {"footnoteReference": "footnote", "endnoteReference": "endnote"}
_NON_TEXT_TAGS = [
    f"{{*}}{name}" for name in (*_CHARACTER_BY_TAG, *_NOTE_TYPE_BY_TAG, "txbxContent", "docPr", "graphicData")
]


def read_docx(path: Path) -> FileText:
    """Return the body's sections, followed by one with the page headers and footers. Comments are left out."""
    with open_archive(path, Package) as package:
        return _DocumentReader(package).read_document()


class _DocumentReader:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._part, self._root = package.parse_main_part("document")
        self._stylesheet = Stylesheet(package, self._part)
        self._paragraphs_with_non_text: set[etree._Element] = set()
        self._notes = {
            (get_local_name(note), get_attribute(note, "id")): note
            for root in self._parse_related_parts("footnotes", "endnotes")
            for note in root
        }

    def read_document(self) -> FileText:
        outline = Outline()
        heading_levels = self._find_heading_levels(self._prepare_part(self._part, self._root))
        for block in _iter_children(self._root, "p", "tbl"):
            if get_local_name(block) == "tbl":
                self._add_table(block, outline)
                continue
            text, anchored_lines = self._extract_paragraph(block)
            if (level := heading_levels.get(block)) is None:
                outline.add_paragraph(text)
            else:
                outline.add_heading(level, text)
            if anchored_lines:
                outline.add_lines(anchored_lines)
        outline.start_page(None)
        margin_lines = (
            line for root in self._parse_related_parts("header", "footer") for line in self._extract_lines(root)
        )
        outline.add_lines(dict.fromkeys(line for line in margin_lines if not line.isdigit()))  # Omits page numbers.
        return outline.build_file_text()

    def _parse_related_parts(self, *kinds: str) -> Iterator[etree._Element]:
        for part in self._package.find_related_parts(self._part, *kinds):
            yield self._prepare_part(part, self._package.parse_xml(part))

    def _prepare_part(self, part: str, root: etree._Element) -> etree._Element:
        numbers = compute_paragraph_numbers(self._package, self._part, root, self._stylesheet)
        normalize_runs(root, self._stylesheet)
        mark_hyperlinks(self._package, part, root)
        for paragraph, number in numbers.items():
            if number and (text_element := next(paragraph.iter("{*}t"), None)) is not None:
                text_element.text = f"{number} {text_element.text or ''}"
        # One search of the part is much faster than one search per paragraph.
        for element in root.iter(*_NON_TEXT_TAGS):
            self._paragraphs_with_non_text.update(element.iterancestors("{*}p"))
        return root

    def _find_heading_levels(self, root: etree._Element) -> dict[etree._Element | None, int | None]:
        """Return the heading level of each paragraph that has a style or an outline level."""
        levels: dict[etree._Element | None, int | None] = {}
        for setting in root.iter("{*}pStyle", "{*}outlineLvl"):
            value, properties = get_attribute(setting, "val"), setting.getparent()
            paragraph = None if properties is None else properties.getparent()
            is_style = get_local_name(setting) == "pStyle"
            levels[paragraph] = (
                self._stylesheet.get_style(value).heading_level if is_style else parse_outline_level(value)
            )
        return levels

    def _extract_paragraph(self, paragraph: etree._Element) -> tuple[str, list[str]]:
        """Return the paragraph's text, and the lines of the text boxes, graphics and notes anchored in it."""
        if paragraph not in self._paragraphs_with_non_text:
            return "".join([element.text or "" for element in paragraph.iter("{*}t")]).strip(), []
        fragments = []
        anchored_lines: list[str] = []
        walker = etree.iterwalk(paragraph, ("start",), tag=["{*}t", *_NON_TEXT_TAGS])
        for _, element in walker:
            name = get_local_name(element)
            if name == "t":
                fragments.append(element.text or "")
            elif name in _CHARACTER_BY_TAG:
                fragments.append(_CHARACTER_BY_TAG[name])
            elif name == "txbxContent":
                anchored_lines.extend(self._extract_lines(element))
                walker.skip_subtree()
            elif name == "docPr":
                anchored_lines.append(element.get("descr", ""))
            elif name == "graphicData":
                if element.get("uri", "").endswith(("chart", "diagram")):
                    anchored_lines.extend(extract_graphic_lines(self._package, self._part, element))
            elif (note := self._notes.pop((_NOTE_TYPE_BY_TAG[name], get_attribute(element, "id")), None)) is not None:
                anchored_lines.append(f"{_NOTE_TYPE_BY_TAG[name].capitalize()}: {' '.join(self._extract_lines(note))}")
        return "".join(fragments).strip(), list(filter(None, anchored_lines))

    def _extract_lines(self, container: etree._Element) -> Iterator[str]:
        for block in _iter_children(container, "p", "tbl"):
            if get_local_name(block) == "tbl":
                yield from format_table(self._extract_rows(block), _detect_header(block))
            else:
                text, anchored_lines = self._extract_paragraph(block)
                yield from filter(None, [text, *anchored_lines])

    def _add_table(self, table: etree._Element, outline: Outline) -> None:
        rows = list(_iter_children(table, "tr"))
        if len(rows) > 1 and any(len(list(_iter_children(row, "tc"))) > 1 for row in rows):
            outline.add_lines(format_table(self._extract_rows(table), _detect_header(table)))
        else:  # A single row or column is a layout frame around ordinary paragraphs.
            outline.add_lines(self._extract_lines(table))

    def _extract_rows(self, table: etree._Element) -> Iterator[Row]:
        previous_row: Row = {}
        for row_element in _iter_children(table, "tr"):
            row: Row = {}
            column = int(get_attribute(row_element.find("{*}trPr/{*}gridBefore"), "val") or 0)
            for cell in _iter_children(row_element, "tc"):
                span, text = 1, " ".join(self._extract_lines(cell))
                for properties in cell.iterchildren("{*}tcPr"):
                    for setting in properties.iterchildren("{*}gridSpan", "{*}vMerge"):
                        if get_local_name(setting) == "gridSpan":
                            span = int(get_attribute(setting, "val"))
                        elif get_attribute(setting, "val") != "restart":
                            text = text or previous_row.get(column, "")
                set_cell(row, column, text, span)
                column += span
            yield row
            previous_row = row


def _iter_children(parent: etree._Element, *names: str) -> Iterator[etree._Element]:
    """Yield the children with one of the local `names`, also inside wrappers such as content controls."""
    for child in parent:
        name = get_local_name(child)
        if name in names:
            yield child
        elif not name.endswith("Pr"):
            yield from _iter_children(child, *names)


def _detect_header(table: etree._Element) -> bool | None:
    """Return whether the formatting shows that the first row is a header, or None if it does not tell."""
    first_row = next(_iter_children(table, "tr"), table)
    cells = list(_iter_children(first_row, "tc"))
    if len(cells) > 1 and first_row.find("{*}trPr/{*}tblHeader") is not None:
        return True
    bold_flags = [cell.find(".//{*}r/{*}rPr/{*}b") is not None for cell in cells]
    return False if bold_flags == [True, False] else None  # A form, with labels in the first column.
