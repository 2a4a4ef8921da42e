"""Reads RTF with anydoc. Only its local parser, `to_document`, is used.

anydoc reports bold and italic text, which are of no use here, but not hidden, deleted or raised text. So the control
words are exchanged before parsing: bold then means hidden, and italic means superscript.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import anydoc

from rag_tools.documents.readers.common.html_writer import format_run, wrap_element
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.html import add_html
from rag_tools.errors import ReadError

_REPLACEMENT_BY_CONTROL_WORD = {
    b"b": b"ignored",
    b"i": b"ignored",
    b"v": b"b",
    b"deleted": b"b",
    b"super": b"i",
    b"nosupersub": b"i0",
}
_CONTROL_WORD_PATTERN = re.compile(rb"\\(?:\\|(b|i|v|deleted|super|nosupersub)(?![a-z])|bin(\d{1,10}) ?)")
# anydoc finds headings by their outline level, which some programs leave out of the heading styles.
_HEADING_STYLE_PATTERN = re.compile(rb"(\{\\s\d+(?:[^{};]|\{[^{}]*\}){0,2000}?) ?[Hh]eading ([1-9]);\}")
_LIST_TYPE_BY_MARKER = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def read_rtf(path: Path) -> FileText:
    """Return the file's sections."""
    outline = Outline()
    add_rtf(path.read_bytes(), outline)
    return outline.build_file_text()


def add_rtf(source: bytes, outline: Outline) -> None:
    """Add an RTF document to `outline`, with its footnotes at the end."""
    source = source[source.find(b"{") :]
    if not source.rstrip(b"\0\x1a \t\r\n").endswith(b"}"):
        outline.add_warning("damaged: its end is missing")
    source = _HEADING_STYLE_PATTERN.sub(
        lambda match: b"%b\\outlinelevel%d heading %b;}" % (match[1], int(match[2]) - 1, match[2]), source
    )
    try:
        document = anydoc.to_document(_exchange_control_words(source), "rtf")
    except anydoc.ResourceLimitError as error:
        raise ReadError(f"too large or nested too deeply: it is over the parser's limit {error.limit}") from error
    notes = (
        wrap_element(
            "p", f"{note.kind.capitalize()}: " + " ".join(_convert_inlines(block.content) for block in note.blocks)
        )
        for note in document.notes
    )
    add_html(_convert_blocks(document.blocks) + "".join(notes), outline)


def _exchange_control_words(source: bytes) -> bytes:
    parts = []
    offset = 0
    while match := _CONTROL_WORD_PATTERN.search(source, offset):
        end = match.end() + int(match[2] or 0)  # Binary data is copied as it is.
        replacement = b"\\" + _REPLACEMENT_BY_CONTROL_WORD[match[1]] if match[1] else source[match.start() : end]
        parts += [source[offset : match.start()], replacement]
        offset = end
    return b"".join([*parts, source[offset:]])


def _convert_blocks(blocks: Iterable[anydoc.Block] | None) -> str:
    return "".join(map(_convert_block, blocks or ()))


def _convert_block(block: anydoc.Block) -> str:
    if block.list is not None:
        return _convert_list(block.list)
    if block.table is not None:
        return wrap_element("table", "".join(map(_convert_row, block.table.grid)))
    content = _convert_inlines(block.content) + _convert_blocks(block.blocks) + format_run(block.text or "")
    return wrap_element(f"h{block.level}" if block.kind == "heading" else "div", content)


def _convert_list(source: anydoc.List) -> str:
    if any(item.marker_label for item in source.items):  # Such as "2.1".
        return "".join(
            _convert_blocks(item.blocks).replace(">", f">{format_run(item.marker_label or '')} ", 1)
            for item in source.items
        )
    items = "".join(wrap_element("li", _convert_blocks(item.blocks)) for item in source.items)
    tag = "ul" if source.marker == "bullet" else "ol"
    return wrap_element(tag, items, start=source.start, type=_LIST_TYPE_BY_MARKER.get(source.marker))


def _convert_row(slots: list[anydoc.CellSlot]) -> str:
    cells = (
        wrap_element("td", _convert_blocks(cell.blocks), colspan=cell.col_span, rowspan=cell.row_span)
        for slot in slots
        if (cell := slot.cell) is not None
    )
    return wrap_element("tr", "".join(cells))


def _convert_inlines(inlines: Iterable[anydoc.Inline] | None) -> str:
    return "".join(map(_convert_inline, inlines or ()))


def _convert_inline(inline: anydoc.Inline) -> str:
    if inline.target is not None:
        return wrap_element("a", _convert_inlines(inline.content), href=inline.target.value)
    if (style := inline.style) is not None:
        is_hidden, script_tag = style.bold, "sup" if style.italic else ""
        return "" if is_hidden else format_run(inline.text or "", is_struck=style.strike, script_tag=script_tag)
    return "<br>" if inline.kind == "line_break" else format_run(inline.text or inline.alt or "")
