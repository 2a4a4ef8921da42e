"""Removes running headers, running footers and page numbers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from rag_tools.documents.readers.layout.fragments import Fragment, Page, group_lines

_MARGIN_FRACTION = 0.2  # Of the page height.
_MAX_LINES_PER_MARGIN = 3
_MIN_PAGE_COUNT = 3
_MAX_PAGE_NUMBER_OFFSET = 50
_MAX_SIZE_FACTOR = 1.25  # Larger text is the title of a slide.
_MIN_SEPARATION = 1.7  # From the body, in font sizes.
_NUMBER_PATTERN = re.compile(r"\d{1,6}")

type _Key = tuple[str, int, int | None]


def remove_running_text(pages: list[Page], body_font_size: float) -> list[Page]:
    """Remove the margin lines that recur at one height, unchanged except for a number that counts the pages."""
    lines_by_key: defaultdict[_Key, list[tuple[int, list[Fragment]]]] = defaultdict(list)
    for index, page in enumerate(pages):
        for line in _find_margin_lines(page, body_font_size):
            for key in _compute_keys(line, page, index):
                lines_by_key[key].append((index, line))
    removed: defaultdict[int, set[Fragment]] = defaultdict(set)
    for matches in lines_by_key.values():
        if len({index for index, _ in matches}) >= max(min(_MIN_PAGE_COUNT, len(pages)), 2):
            for index, line in matches:
                removed[index].update(line)
    return [
        page._replace(fragments=[item for item in page.fragments if item not in removed[index]])
        if index in removed
        else page
        for index, page in enumerate(pages)
    ]


def _find_margin_lines(page: Page, body_font_size: float) -> Iterator[list[Fragment]]:
    """Yield the outermost lines at the top and bottom, if a gap separates them from the body."""
    lines = group_lines(page.fragments)
    for ordered_lines, edge in ((lines, 0.0), (lines[::-1], page.height)):
        start_index = 0
        for index, (line, next_line) in enumerate(pairwise(ordered_lines[: _MAX_LINES_PER_MARGIN + 1])):
            first = line[0]
            is_table_row = len(line) > 1 and len(line) == len(next_line) and _is_aligned(line, next_line)
            is_large = not page.is_recognized and first.font_size > _MAX_SIZE_FACTOR * body_font_size
            if is_table_row or is_large or abs(first.baseline - edge) > _MARGIN_FRACTION * page.height:
                break
            if abs(next_line[0].baseline - first.baseline) > _MIN_SEPARATION * first.font_size:
                yield from ordered_lines[start_index : index + 1]
                start_index = index + 1


def _is_aligned(line: list[Fragment], other_line: list[Fragment]) -> bool:
    """Return whether two lines have their short fragments in the same columns."""
    return all(
        item.left < other.right and other.left < item.right and len(other.text) < 30
        for item, other in zip(line, other_line, strict=True)
    )


def _compute_keys(line: list[Fragment], page: Page, page_index: int) -> Iterator[_Key]:
    text = " ".join(item.text for item in line)
    height_bucket = round(50 * line[0].baseline / page.height)
    yield text, height_bucket, None
    for match in islice(_NUMBER_PATTERN.finditer(text), 10):
        offset = int(match[0]) - page_index
        is_separate = any(item.text == match[0] for item in line) or match[0] == page.label
        # Headings and invoices are numbered consecutively too.
        if is_separate or (abs(offset) <= _MAX_PAGE_NUMBER_OFFSET and not line[0].is_bold):
            yield f"{text[: match.start()]}\0{text[match.end() :]}", height_bucket, offset
