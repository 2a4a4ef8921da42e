"""Finds the structure of a section's text: paragraphs, code, lists and tables, and the blocks that they form."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_LINE_PATTERN = re.compile(r"^[^\S\n]*+(\S.*)", re.MULTILINE)
_FENCE_PATTERN = re.compile(r"(?:[-*+>] +|\d{1,9}[.)] +)?(`{3,}+(?!.*`)|~{3,}+)")
# A reStructuredText directive, a doctest, a list item or a table row.
_STRUCTURE_PATTERN = re.compile(r"\.\. [\w-]+ ?::|>>> |[-*+•] |\d{1,3}[.)] |[^\n|]{0,90}\|")
_MIN_CODE_INDENTATION = 2


class Paragraph(NamedTuple):
    """A fenced code block, or else a run of lines that are not blank. `start` includes the indentation.

    Attributes:
        is_code: Whether it is fenced or indented.
        is_structured: Whether it is code, a list or a table.
    """

    start: int
    end: int
    is_code: bool
    is_structured: bool


@dataclass(frozen=True)
class Block:
    """Paragraphs that are read together: code, a list or a table, and the headings and text that introduce them."""

    paragraphs: list[Paragraph]

    @property
    def start(self) -> int:
        return self.paragraphs[0].start

    @property
    def end(self) -> int:
        return self.paragraphs[-1].end

    @cached_property
    def is_structured(self) -> bool:
        return any(paragraph.is_structured for paragraph in self.paragraphs)


def find_blocks(text: str, heading: str = "") -> list[Block]:
    """Return the blocks of `text` in order. `heading` is the path of the headings that the text may start with."""
    blocks: list[Block] = []
    is_lead_in = False
    for paragraph in _find_paragraphs(text):
        if blocks and (is_lead_in or paragraph.is_structured):
            blocks[-1].paragraphs.append(paragraph)
        else:
            blocks.append(Block([paragraph]))
        content = text[paragraph.start : paragraph.end]
        is_lead_in = content.rstrip("*_").endswith((":", "：")) or (len(blocks) == 1 and content in heading)
    return blocks


def _find_paragraphs(text: str) -> Iterator[Paragraph]:
    """Consecutive indented paragraphs are one, because blank lines do not end indented code."""
    paragraph: Paragraph | None = None
    fence = ""
    is_closed = False
    for line in _LINE_PATTERN.finditer(text):
        content = line[1].rstrip()
        end = line.start(1) + len(content)
        if paragraph and fence:
            paragraph = paragraph._replace(end=end)
            if content.lstrip("> ").startswith(fence) and not content.lstrip("> ").strip(fence[0]):
                fence, is_closed = "", True
            continue
        is_adjacent = paragraph is not None and text.count("\n", paragraph.end, line.start()) == 1
        opening = _FENCE_PATTERN.match(content)
        # A line of tildes directly under text underlines a heading.
        fence = opening[1] if opening and not (is_adjacent and not content.strip("~")) else ""
        is_indented = line.start(1) - line.start() >= _MIN_CODE_INDENTATION or line[0].startswith("\t")
        is_structured = bool(fence or _STRUCTURE_PATTERN.match(content))
        if paragraph and not (fence or is_closed) and (is_adjacent or (is_indented and paragraph.is_code)):
            is_code = paragraph.is_code and is_indented  # In prose, only the first line is indented.
            paragraph = Paragraph(paragraph.start, end, is_code, is_code or is_structured or _is_list(paragraph))
            continue
        if paragraph:
            yield paragraph
        paragraph = Paragraph(line.start(), end, bool(fence) or is_indented, is_structured or is_indented)
        is_closed = False
    if paragraph:
        yield paragraph


def _is_list(paragraph: Paragraph) -> bool:
    return paragraph.is_structured and not paragraph.is_code
