"""Splits a page into columns of text. The columns of a table are not split, because its rows belong together."""

from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from rag_tools.documents.readers.layout.fragments import Fragment, Interval, group_lines, merge_intervals

type _Line = list[Fragment]

_MAX_SPLIT_DEPTH = 8
_MAX_GUTTERS = 500
_MAX_TESTED_GUTTERS = 20
_MIN_PROSE_LINES = 3
# In font sizes.
_MIN_GUTTER_WIDTH = 0.6
_MIN_PROSE_WIDTH = 9.0


class _Gutter(NamedTuple):
    """A vertical strip without text, from line `start_index` up to but excluding line `end_index`."""

    left: float
    right: float
    start_index: int
    end_index: int


def split_columns(fragments: list[Fragment], depth: int = 0) -> Iterator[list[_Line]]:
    """Yield the regions of a page in reading order. Each is a list of lines to read from top to bottom."""
    lines = group_lines(fragments)
    gutters = _find_gutters(lines) if lines and depth < _MAX_SPLIT_DEPTH else []
    for gutter in sorted(gutters, key=lambda gutter: gutter.start_index - gutter.end_index)[:_MAX_TESTED_GUTTERS]:
        band, x = lines[gutter.start_index : gutter.end_index], (gutter.left + gutter.right) / 2
        if _separates_columns(band, x):
            for region in (
                [item for line in lines[: gutter.start_index] for item in line],
                [item for line in band for item in line if item.left < x],
                [item for line in band for item in line if item.left >= x],
                [item for line in lines[gutter.end_index :] for item in line],
            ):
                yield from split_columns(region, depth + 1)
            return
    yield lines


def _find_gutters(lines: list[_Line]) -> list[_Gutter]:
    """Extend each gap between fragments upward and downward, as far as no text crosses it."""
    min_width = _MIN_GUTTER_WIDTH * median(line[0].font_size for line in lines)
    gutters: list[_Gutter] = []
    open_gutters: list[_Gutter] = []
    # Two lines at a time, because the lines of two columns need not share their baselines.
    for index, (line, next_line) in enumerate(pairwise(lines)):
        if len(line) == len(next_line) == 1 and line[0].left < next_line[0].right and next_line[0].left < line[0].right:
            continue
        covered = merge_intervals(((item.left, item.right) for item in (*line, *next_line)), min_width)
        open_gutters = [gutter for gutter in open_gutters if gutter.end_index > index + 1]
        for (_, left), (right, _) in pairwise(covered):
            if len(gutters) < _MAX_GUTTERS and not any(
                left < other.right and other.left < right for other in open_gutters
            ):
                gap, lower_count = _extend_gap((left, right), lines[index + 2 :], min_width)
                gap, upper_count = _extend_gap(gap, lines[:index][::-1], min_width)
                gutters.append(_Gutter(*gap, index - upper_count, index + 2 + lower_count))
                open_gutters.append(gutters[-1])
    return gutters


def _extend_gap(gap: Interval, lines: list[_Line], min_width: float) -> tuple[Interval, int]:
    """Return the part of `gap` that stays free over the first of `lines`, and the number of those lines."""
    left, right = gap
    for index, line in enumerate(lines):
        new_left, new_right = left, right
        for item in line:
            if item.left < new_right and new_left < item.right:
                # A column is flush left, so the free part next to it is preferred.
                if new_right - item.right >= min_width:
                    new_left = item.right
                else:
                    new_right = item.left
        if new_right - new_left < min_width:
            return (left, right), index
        left, right = new_left, new_right
    return (left, right), len(lines)


def _separates_columns(band: list[_Line], gutter: float) -> bool:
    left_lines = [part for line in band if (part := [item for item in line if item.left < gutter])]
    right_lines = [part for line in band if (part := [item for item in line if item.left >= gutter])]
    min_line_count = min(len(left_lines), len(right_lines))
    left_edge, right_edge = [line[-1] for line in left_lines], [line[0] for line in right_lines]
    if _is_prose(left_edge) and _is_prose(right_edge):
        return True
    # Otherwise, the page's content must have one side after the other.
    ordered = sorted((item for line in band for item in line), key=attrgetter("order"))
    switch_count = sum((first.left < gutter) != (second.left < gutter) for first, second in pairwise(ordered))
    if min_line_count < 2 or switch_count > max(1, min_line_count // 3):
        return False
    # Some programs write a table or a form column by column.
    shared_line_count = len(left_lines) + len(right_lines) - len(band)
    is_aligned = shared_line_count >= 0.8 * min_line_count
    return not (is_aligned and (_are_values(left_edge) or _are_values(right_edge) or _are_labels(left_edge)))


def _is_prose(fragments: list[Fragment]) -> bool:
    """Return whether `fragments` are lines that mostly fill one width, and continue each other's sentences."""
    if len(fragments) < _MIN_PROSE_LINES:
        return False
    full_width = sorted(item.right - item.left for item in fragments)[len(fragments) * 3 // 4]
    full_count = sum(
        item.right - item.left >= max(0.8 * full_width, _MIN_PROSE_WIDTH * item.font_size) for item in fragments
    )
    continuation_count = sum(item.text[0].isalpha() and not item.text[0].isupper() for item in fragments)
    return full_count * 2 >= len(fragments) and continuation_count * 3 >= len(fragments)


def _are_values(fragments: list[Fragment]) -> bool:
    """Return whether most `fragments` are single words or numbers."""
    short_count = sum(
        " " not in item.text and item.right - item.left < _MIN_PROSE_WIDTH * item.font_size for item in fragments
    )
    return short_count * 3 >= len(fragments) * 2


def _are_labels(fragments: list[Fragment]) -> bool:
    return sum(item.text.endswith(":") for item in fragments) * 2 > len(fragments)
