"""Converts pages of positioned text to sections by page and heading."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import groupby, pairwise

from rag_tools.documents.readers.common.links import remove_links
from rag_tools.documents.readers.common.outline import MAX_HEADING_CHARACTERS, Outline
from rag_tools.documents.readers.layout.blocks import Table, TextLine, build_blocks, format_rows
from rag_tools.documents.readers.layout.columns import split_columns
from rag_tools.documents.readers.layout.fragments import LINE_END_HYPHEN, Page
from rag_tools.documents.readers.layout.running_text import remove_running_text

_HYPHENATED_WORD_PATTERN = re.compile(rf"\b(\w++){LINE_END_HYPHEN}(\w+)")
_MIN_HEADING_SIZE_FACTOR = 1.1
_TABLE_LEVEL = -1  # Groups tables apart from headings, which have positive levels, and from paragraphs.
# In font sizes.
_MIN_PARAGRAPH_SPACING = 1.7
_MAX_HEADING_LINE_SPACING = 2.5


def build_outline(pages: list[Page], bookmark_levels: Mapping[int, Mapping[str, int]]) -> Outline:
    """Take bookmarked lines as headings or, without bookmarks, lines in a larger or bold font.

    `bookmark_levels` has the heading level of each bookmark, by page number and by `normalize_title` of its title.
    """
    character_counts: Counter[float] = Counter()
    for page in pages:
        for fragment in () if page.is_recognized else page.fragments:
            character_counts[fragment.prominence] += len(fragment.text)
    body_size = max(character_counts, key=character_counts.__getitem__, default=0)
    level_by_size = {} if bookmark_levels else _rank_heading_sizes(character_counts, body_size)
    dehyphenate = _build_dehyphenator(pages)
    outline = Outline()
    previous_table = None
    for page_number, page in enumerate(remove_running_text(pages, body_size) if len(pages) > 1 else pages, 1):
        outline.start_page(page_number, label=page.label, keep_headings=True)
        blocks = [block for region in split_columns(page.fragments) for block in build_blocks(region)]
        if blocks and isinstance(blocks[0], Table) and previous_table and _is_continuation(blocks[0], previous_table):
            blocks[0] = blocks[0]._replace(header=previous_table.header)
        previous_table = blocks[-1] if blocks and isinstance(blocks[-1], Table) else None
        get_level = partial(
            _get_heading_level, bookmark_levels.get(page_number, {}), {} if page.is_recognized else level_by_size
        )
        _add_blocks(blocks, get_level, dehyphenate, outline)
        outline.add_lines(map(dehyphenate, dict.fromkeys(page.extra_lines)))
    return outline


def normalize_title(text: str) -> str:
    """Keep only the letters, because a bookmark may lack its heading's number."""
    return "".join(filter(str.isalpha, remove_links(text))).casefold()


def _is_continuation(table: Table, previous_table: Table) -> bool:
    """Return whether `table`, at the top of a page, has no header and has the columns of `previous_table`."""
    return (
        not table.header
        and len(table.columns) == len(previous_table.columns)
        and all(
            left < previous_right and previous_left < right
            for (left, right), (previous_left, previous_right) in zip(
                table.columns, previous_table.columns, strict=True
            )
        )
    )


def _add_blocks(
    blocks: Iterable[TextLine | Table],
    get_level: Callable[[TextLine], int | None],
    dehyphenate: Callable[[str], str],
    outline: Outline,
) -> None:
    for level, group in groupby(blocks, lambda block: _TABLE_LEVEL if isinstance(block, Table) else get_level(block)):
        if level == _TABLE_LEVEL:
            for table in (block for block in group if isinstance(block, Table)):
                outline.add_lines(map(dehyphenate, format_rows(table)))
            continue
        lines = [block for block in group if isinstance(block, TextLine)]
        for paragraph in _split_headings(lines) if level else [lines]:
            text = dehyphenate(_join_lines(paragraph))
            if level and len(text) <= MAX_HEADING_CHARACTERS:
                outline.add_heading(level, text)
            else:
                outline.add_paragraph(text)


def _split_headings(lines: list[TextLine]) -> list[list[TextLine]]:
    """Split consecutive heading lines where they are too far apart to be one heading."""
    headings = [lines[:1]]
    for previous, line in pairwise(lines):
        if not 0 <= line.baseline - previous.baseline <= _MAX_HEADING_LINE_SPACING * line.font_size:
            headings.append([])
        headings[-1].append(line)
    return headings


def _get_heading_level(
    level_by_title: Mapping[str, int], level_by_size: Mapping[float, int], line: TextLine
) -> int | None:
    level = level_by_title.get(normalize_title(line.text)) if level_by_title else level_by_size.get(line.prominence)
    return level if level and len(normalize_title(line.text)) > 1 and line.text[-1] not in ".,;" else None


def _rank_heading_sizes(character_counts: Counter[float], body_size: float) -> dict[float, int]:
    """Return a heading level for each font size that is larger than the body's and is used for little text."""
    max_count = max(character_counts.total() / 4, MAX_HEADING_CHARACTERS)
    heading_sizes = [
        size
        for size, count in character_counts.items()
        if size > body_size * _MIN_HEADING_SIZE_FACTOR and count < max_count
    ]
    return {size: level for level, size in enumerate(sorted(heading_sizes, reverse=True), 1)}


def _join_lines(lines: list[TextLine]) -> str:
    """Join lines with a newline, or with a blank line where their spacing indicates a new paragraph."""
    parts = [lines[0].text]
    for previous, line in pairwise(lines):
        has_gap = line.baseline - previous.baseline > max(previous.font_size, line.font_size) * _MIN_PARAGRAPH_SPACING
        separator = "\n\n" if has_gap and not line.text[0].islower() else "\n"
        if abs(line.baseline - previous.baseline) < line.font_size / 4:  # Justified text may have gaps like a table's.
            separator = " "
        parts += ["" if previous.text.endswith(LINE_END_HYPHEN) else separator, line.text]
    return "".join(parts)


def _build_dehyphenator(pages: list[Page]) -> Callable[[str], str]:
    """Return a function that joins "hyphen-ated", but not "COVID-19" or a word that has a hyphen elsewhere."""
    compound_words = {
        word.strip('.,;:()"').lower()
        for page in pages
        for item in page.fragments
        if "-" in item.text
        for word in item.text.split()
        if "-" in word
    }

    def join_word(match: re.Match[str]) -> str:
        head, tail = match.groups()
        compound = f"{head}-{tail}"
        is_compound = compound.lower() in compound_words or tail[0].isdigit() or head[-1].islower() != tail[0].islower()
        return compound if is_compound else f"{head}{tail}"

    def dehyphenate(text: str) -> str:
        if LINE_END_HYPHEN not in text:
            return text
        return _HYPHENATED_WORD_PATTERN.sub(join_word, text).replace(LINE_END_HYPHEN, "-")

    return dehyphenate
