"""Splits the text of a PDF page into positioned fragments."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from rag_tools.documents.readers.layout.fragments import LINE_END_HYPHEN, MIN_GAP, Fragment, Page
from rag_tools.documents.readers.pdf.annotations import Annotations
from rag_tools.documents.readers.pdf.inline_formatting import mark_characters
from rag_tools.documents.readers.pdf.page_text import Font, PageText
from rag_tools.documents.readers.pdf.right_to_left import RIGHT_TO_LEFT_PATTERN, Glyph, is_right_to_left, order_glyphs

_WORD_PATTERN = re.compile(rf"[^\s{LINE_END_HYPHEN}]+{LINE_END_HYPHEN}?|{LINE_END_HYPHEN}")
_CHARACTER_PATTERN = re.compile(r"\S")
_MAX_SKEW_DEGREES = 5
_STAMP_MARGIN_FRACTION = 0.08  # Of the page width.
_MIN_PROSE_CHARACTERS = 45
# In font sizes.
_MAX_PROSE_CHARACTER_WIDTH = 0.5
_MIN_CHARACTER_WIDTH = 0.42  # A low estimate of the mean.
_MAX_BASELINE_SHIFT = 0.7


class _Span(NamedTuple):
    """A range of indexes into the page's text, with the position and font of its first character."""

    start: int
    end: int
    left: float
    baseline: float
    font: Font


def extract_page(page: Any, annotations: Annotations) -> Page:
    """Return the text of `page`, in coordinates that make its main direction upright. Margin stamps are left out."""
    page_text = PageText(page.get_textpage())
    if not page_text.text:
        return Page([], 1.0, tuple(annotations.texts))
    characters = mark_characters(page, page_text, annotations)
    lines = list(_find_lines(page_text, characters))
    character_counts: Counter[int] = Counter()
    for start, end, font in lines:
        character_counts[_round_angle(font.angle)] += end - start
    frame = _Frame(page.get_bbox(), max(character_counts, key=character_counts.__getitem__, default=0))
    fragments: list[Fragment] = []
    extra_lines = []
    for start, end, font in lines:
        if _round_angle(font.angle) != frame.angle:
            x = frame.convert_point(*page_text.get_origin(start))[0] / frame.width
            if _STAMP_MARGIN_FRACTION < x < 1 - _STAMP_MARGIN_FRACTION:
                extra_lines.append("".join(characters[start:end]))
        elif RIGHT_TO_LEFT_PATTERN.search(page_text.text, start, end):
            fragments += order_glyphs(_get_glyphs(page_text, characters, frame, range(start, end)), font)
        elif fragment := _convert_prose_line(page_text, characters, frame, range(start, end), font):
            fragments.append(fragment)
        else:
            fragments += _split_line(page_text, characters, frame, range(start, end), font)
    if is_right_to_left(page_text.text):
        fragments = [item._replace(left=frame.width - item.right, right=frame.width - item.left) for item in fragments]
    fragments = [
        Fragment(*item[:-1], order)
        for order, item in enumerate(fragments)
        if item.text and math.isfinite(item.left + item.right + item.baseline)
    ]
    return Page(fragments, frame.height, (*extra_lines, *annotations.texts))


class _Frame:
    """Converts page coordinates, so that text at `angle` runs along x, and y grows downward from its top edge."""

    def __init__(self, box: tuple[float, float, float, float], angle: int) -> None:
        self.angle = angle
        self._cosine, self._sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        self._x_offset = self._y_offset = 0.0
        x_values, y_values = zip(*(self.convert_point(x, y) for x in box[::2] for y in box[1::2]), strict=True)
        self._x_offset, self._y_offset = min(x_values), min(y_values)
        self.width, self.height = max(max(x_values) - self._x_offset, 1.0), max(max(y_values) - self._y_offset, 1.0)

    def convert_point(self, x: float, y: float) -> tuple[float, float]:
        return x * self._cosine + y * self._sine - self._x_offset, x * self._sine - y * self._cosine - self._y_offset

    def convert_extent(self, box: tuple[float, float, float, float]) -> tuple[float, float]:
        """Return where `box` starts and ends in the direction of the text."""
        first, second = self.convert_point(*box[:2])[0], self.convert_point(*box[2:])[0]
        return (first, second) if first <= second else (second, first)


def _round_angle(angle: int) -> int:
    right_angle = round(angle / 90) * 90
    return right_angle % 360 if abs(angle - right_angle) <= _MAX_SKEW_DEGREES else angle


def _find_lines(page_text: PageText, characters: list[str]) -> Iterator[tuple[int, int, Font]]:
    """Yield the start index, end index and first font of each line that PDFium infers, without its outer whitespace."""
    line_ends = [match.start() for match in re.finditer("\r\n", page_text.text) if characters[match.start()]]
    start = 0
    for end in (*line_ends, len(characters)):
        source = page_text.text[start:end]
        if source.strip():
            first = end - len(source.lstrip())
            yield first, start + len(source.rstrip()), page_text.get_font(first)
        start = end + 2


def _convert_prose_line(
    page_text: PageText, characters: list[str], frame: _Frame, line: range, font: Font
) -> Fragment | None:
    """Return a long line that is too dense to have a gap, or None. This saves a PDFium call per word."""
    if len(line) < _MIN_PROSE_CHARACTERS or not page_text.is_one_object(line.start, line.stop):
        return None
    left, baseline = frame.convert_point(*page_text.get_origin(line.start))
    right = frame.convert_extent(page_text.get_box(line.stop - 1))[1]
    if not 0 < right - left < _MAX_PROSE_CHARACTER_WIDTH * font.size * len(line):
        return None
    return Fragment("".join(characters[line.start : line.stop]).strip(), left, right, baseline, font.size, font.is_bold)


def _split_line(
    page_text: PageText, characters: list[str], frame: _Frame, line: range, font: Font
) -> Iterator[Fragment]:
    """Split a line at gaps, and where PDFium has joined text from different baselines."""
    spans = list(_find_spans(page_text, frame, _WORD_PATTERN.finditer(page_text.text, line.start, line.stop), font))
    for span in spans:
        last_baseline = frame.convert_point(*page_text.get_origin(span.end - 1))[1]
        if abs(last_baseline - span.baseline) > _MAX_BASELINE_SHIFT * span.font.size:
            # PDFium may join the cells of a column into one word, as if they were vertical writing.
            tokens = _CHARACTER_PATTERN.finditer(page_text.text, line.start, line.stop)
            spans = list(_find_spans(page_text, frame, tokens, font))
            break
    for start, end, left, baseline, first_font in spans:
        # The smaller size of both ends, so that a drop capital does not make a heading. A script does not count.
        last_font = page_text.get_font(end - 1) if characters[end - 1] == page_text.text[end - 1] else first_font
        size, is_bold = min(first_font.size, last_font.size), first_font.is_bold and last_font.is_bold
        right = max(frame.convert_extent(page_text.get_box(end - 1))[1], left)
        yield Fragment("".join(characters[start:end]).strip(), left, right, baseline, size, is_bold)


def _find_spans(page_text: PageText, frame: _Frame, tokens: Iterator[re.Match[str]], font: Font) -> Iterator[_Span]:
    """Group the `tokens` that follow each other closely on one baseline. `font` is that of the first."""
    start, end = next(tokens).span()
    left, baseline = frame.convert_point(*page_text.get_origin(start))
    token_start, token_left = start, left
    for token in tokens:
        x, y = frame.convert_point(*page_text.get_origin(token.start()))
        # A token's right edge costs another PDFium call, so it is looked up only if a gap is possible.
        may_have_gap = x - token_left > (_MIN_CHARACTER_WIDTH * (end - token_start) + MIN_GAP) * font.size
        if (
            abs(y - baseline) > _MAX_BASELINE_SHIFT * font.size
            or x < token_left - font.size
            or (may_have_gap and x - frame.convert_extent(page_text.get_box(end - 1))[1] > MIN_GAP * font.size)
        ):
            yield _Span(start, end, left, baseline, font)
            start, left, baseline, font = token.start(), x, y, page_text.get_font(token.start())
        token_start, end = token.span()
        token_left = x
    yield _Span(start, end, left, baseline, font)


def _get_glyphs(page_text: PageText, characters: list[str], frame: _Frame, line: range) -> list[Glyph]:
    return [
        Glyph(
            characters[index],
            *frame.convert_extent(page_text.get_box(index)),
            frame.convert_point(*page_text.get_origin(index))[1],
        )
        for index in line
        if characters[index] not in "\r\n"
    ]
