"""Positioned text, and the geometry that the layout steps share."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

MIN_GAP = 0.8
"""The horizontal distance, in font sizes, that separates two columns and not two words."""

LINE_END_HYPHEN = "\ufffe"
"""PDFium replaces a hyphen and the line break after it with this character."""

_BOLD_SIZE_FACTOR = 1.12  # Bold text is as prominent as regular text that is this much larger.
_MAX_BASELINE_SHIFT = 0.45  # In font sizes.

type Interval = tuple[float, float]


class Fragment(NamedTuple):
    """Words on one baseline without a gap between them. Coordinates increase in the directions of reading.

    Attributes:
        order: The position in the page's content, which is often the reading order.
    """

    text: str
    left: float
    right: float
    baseline: float
    font_size: float
    is_bold: bool = False
    order: int = 0

    @property
    def prominence(self) -> float:
        """The font size, raised for bold text."""
        return round(self.font_size * _BOLD_SIZE_FACTOR, 1) if self.is_bold else self.font_size


class Page(NamedTuple):
    """The content of one page.

    Attributes:
        fragments: The text in the page's main direction.
        height: The height in the units of `fragments`.
        extra_lines: Text that has no position in the reading order, such as form values.
        label: The printed page number, or "".
        is_recognized: Whether the text is from OCR, whose font sizes are too imprecise to tell headings.
    """

    fragments: list[Fragment]
    height: float
    extra_lines: tuple[str, ...] = ()
    label: str = ""
    is_recognized: bool = False


def group_lines(fragments: Iterable[Fragment]) -> list[list[Fragment]]:
    """Group `fragments` by baseline, from top to bottom. Each line is sorted by `left`."""
    lines: list[list[Fragment]] = []
    for fragment in sorted(fragments, key=attrgetter("baseline")):
        first = lines[-1][0] if lines else None
        if first and fragment.baseline - first.baseline <= _MAX_BASELINE_SHIFT * min(
            fragment.font_size, first.font_size
        ):
            lines[-1].append(fragment)
        else:
            lines.append([fragment])
    for line in lines:
        line.sort(key=attrgetter("left"))
    return lines


def merge_intervals(intervals: Iterable[Interval], min_gap: float) -> list[Interval]:
    """Return the union of `intervals`, sorted, with gaps narrower than `min_gap` closed."""
    merged: list[Interval] = []
    for left, right in sorted(intervals):
        if merged and left - merged[-1][1] < min_gap:
            merged[-1] = (merged[-1][0], max(merged[-1][1], right))
        else:
            merged.append((left, right))
    return merged
