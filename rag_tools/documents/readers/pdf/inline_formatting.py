"""Infers the superscripts, subscripts and strikethrough of a PDF page from its geometry, and marks its links."""

import ctypes
import re
from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw

from rag_tools.documents.readers.common.formatting import Formatting
from rag_tools.documents.readers.common.links import LINK_START, format_link_end
from rag_tools.documents.readers.pdf.annotations import Annotations, Link, Stroke
from rag_tools.documents.readers.pdf.page_text import BASELINE_TOLERANCE_POINTS, PageText

# Only numbers are checked for scripts: a PDFium call per character would dominate the reading time.
_SCRIPT_CANDIDATE_PATTERN = re.compile(r"[-−–+]?\d+|(?<=\d)[a-z]\b")
_MAX_STROKE_HEIGHT_POINTS = 2.5
_MIN_STROKE_WIDTH_POINTS = 3.0
# These are fractions of the font size of the surrounding text.
_MAX_SCRIPT_SIZE = 0.9
_MIN_SCRIPT_SHIFT, _MAX_SCRIPT_SHIFT = 0.08, 0.65
_MAX_SCRIPT_DISTANCE = 1.2
_MIN_STROKE_ELEVATION, _MAX_STROKE_ELEVATION = 0.15, 0.5
_MAX_STROKE_OVERHANG = 0.6


def mark_characters(page: Any, page_text: PageText, annotations: Annotations) -> list[str]:
    """Return the output for each index of the text. Markers are attached to the characters, so indexes stay valid."""
    characters = list(page_text.text)
    _mark_scripts(page_text, characters)
    for stroke in (*annotations.strikeouts, *_find_strokes(page)):
        for index in _find_struck_indexes(page_text, stroke):
            if characters[index] not in "\r\n" and not characters[index].startswith(Formatting.STRIKETHROUGH.value[0]):
                characters[index] = Formatting.STRIKETHROUGH.mark_text(characters[index])
    for link in annotations.links:
        _mark_link(page_text, characters, link)
    return characters


def _mark_link(page_text: PageText, characters: list[str], link: Link) -> None:
    end_marker = format_link_end(link.url)
    if not end_marker or link.url.partition(":")[2].strip("/") in page_text.text:
        return
    first, last = page_text.find_index_at(link.left + 2, link.y), page_text.find_index_at(link.right - 2, link.y)
    if first is not None and last is not None and first <= last:
        indexes = [index for index in range(first, last + 1) if characters[index].strip()] or [first]
        characters[indexes[0]] = LINK_START + characters[indexes[0]]
        characters[indexes[-1]] += end_marker


def _mark_scripts(page_text: PageText, characters: list[str]) -> None:
    """Mark raised and lowered numbers, and remove the line breaks that PDFium infers around them."""
    text = page_text.text
    marked_end = 0
    for match in _SCRIPT_CANDIDATE_PATTERN.finditer(text):
        if match.start() < marked_end:
            continue
        start, end = match.end() - 1, match.end()
        baseline = page_text.get_origin(start)[1]
        if start > match.start() and page_text.has_baseline(match.start(), baseline):
            start = match.start()
        while start > match.start() and page_text.has_baseline(start - 1, baseline):
            start -= 1
        base_index = start - 1
        while base_index >= 0 and text[base_index].isspace():
            base_index -= 1
        if base_index < marked_end or not (script := _classify_script(page_text, base_index, start, baseline)):
            continue
        while end < len(text) and not text[end].isspace() and page_text.has_baseline(end, baseline):
            end += 1
        characters[base_index + 1 : start] = [""] * (start - base_index - 1)
        characters[start:end] = map(script.mark_text, characters[start:end])
        base_baseline = page_text.get_origin(base_index)[1]
        if text[end : end + 2] == "\r\n" and end + 2 < len(text) and page_text.has_baseline(end + 2, base_baseline):
            characters[end : end + 2] = ["", "" if text[end + 2] in " .,;:)" else " "]
        marked_end = end


def _classify_script(page_text: PageText, base_index: int, index: int, baseline: float) -> Formatting | None:
    """Return the script formatting of the character at `index` relative to the one at `base_index`, or None."""
    base_x, base_baseline = page_text.get_origin(base_index)
    shift = baseline - base_baseline
    if abs(shift) < BASELINE_TOLERANCE_POINTS:
        return None
    base_size = page_text.get_font(base_index).size
    if (
        _MIN_SCRIPT_SHIFT * base_size < abs(shift) < _MAX_SCRIPT_SHIFT * base_size
        and 0 < page_text.get_origin(index)[0] - base_x < _MAX_SCRIPT_DISTANCE * base_size
        and page_text.get_font(index).size < _MAX_SCRIPT_SIZE * base_size
    ):
        return Formatting.SUPERSCRIPT if shift > 0 else Formatting.SUBSCRIPT
    return None


def _find_strokes(page: Any) -> Iterator[Stroke]:
    """Yield the thin horizontal paths of `page`."""
    handle = page.raw
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for index in range(raw.FPDFPage_CountObjects(handle)):
        page_object = raw.FPDFPage_GetObject(handle, index)
        if (
            raw.FPDFPageObj_GetType(page_object) == raw.FPDF_PAGEOBJ_PATH
            and raw.FPDFPageObj_GetBounds(page_object, left, bottom, right, top)
            and top.value - bottom.value <= _MAX_STROKE_HEIGHT_POINTS
            and right.value - left.value >= _MIN_STROKE_WIDTH_POINTS
        ):
            yield Stroke(left.value, right.value, (top.value + bottom.value) / 2)


def _find_struck_indexes(page_text: PageText, stroke: Stroke) -> range:
    """Return the text that `stroke` crosses from end to end. An underline or a table border crosses none."""
    inset = min(2.5, (stroke.right - stroke.left) / 2)
    first = page_text.find_index_at(stroke.left + inset, stroke.y)
    last = None if first is None else page_text.find_index_at(stroke.right - inset, stroke.y)
    if first is None or last is None:
        return range(0)
    (x, baseline), size = page_text.get_origin(first), page_text.get_font(first).size
    is_struck = (
        _MIN_STROKE_ELEVATION * size < stroke.y - baseline < _MAX_STROKE_ELEVATION * size
        and abs(x - stroke.left) < _MAX_STROKE_OVERHANG * size
        and page_text.get_origin(last)[0] < stroke.right
        and page_text.has_baseline(last, baseline)
    )
    return range(first, last + 1) if is_struck else range(0)
