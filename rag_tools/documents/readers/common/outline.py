"""Collects a reader's headings and paragraphs into sections."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rag_tools.documents.document import Section
from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.formatting import render_formatting
from rag_tools.documents.readers.common.links import remove_links, render_links

MAX_HEADING_CHARACTERS = 200


@dataclass(frozen=True)
class FileText:
    """The text of one file.

    Attributes:
        sections: The sections in reading order. An empty file has none.
        title: The file's title, or "".
        warning: A description of what was not read or may have been misread, or "".
        metadata: JSON-compatible values that the format defines, such as the `sender`, `date` and `subject` of a mail.
        front_matter: The JSON-compatible fields of Markdown front matter. The file's author chooses their names.
        needs_ocr: Whether a scanned part was not read because the `ocr` extra is not installed.
    """

    sections: tuple[Section, ...] = ()
    title: str = ""
    warning: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    front_matter: Mapping[str, Any] = field(default_factory=dict, hash=False)
    needs_ocr: bool = False


def format_hidden_warning(noun: str, numbers: list[int]) -> str:
    """List hidden slides or sheets by number, because their names are hidden too. Returns "" if there are none."""
    if not numbers:
        return ""
    return f"hidden, so left out: {noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def spread_line_numbers(line_numbers: Sequence[int], line_count: int) -> Sequence[int]:
    """Return `line_count` evenly spaced `line_numbers`, for a table whose rows have no single line in the file."""
    step_count = max(line_count - 1, 1)
    return line_numbers and [line_numbers[index * (len(line_numbers) - 1) // step_count] for index in range(line_count)]


class Outline:
    """Builds a `FileText` from content in reading order. A section's heading is a path: "Leave > Sick days".

    A `line_numbers` argument has the file's line number for each line of the text, and may be longer than the text.
    A section has line numbers only if all its paragraphs do.
    """

    def __init__(self) -> None:
        self._sections: list[Section] = []
        self._paragraphs: list[str] = []
        self._paragraph_line_numbers: list[Sequence[int]] = []
        self._has_body = False
        self._keeps_empty_section = False
        self._heading_path: list[tuple[int, str]] = []
        self._page: int | None = None
        self._page_label = ""
        self._title = ""
        self._min_level: int | None = None
        self._character_count = 0
        self._warnings: list[str] = []

    def add_heading(
        self, level: int, text: str, line_numbers: Sequence[int] = (), *, keep_if_empty: bool = True
    ) -> None:
        """Start a section whose first paragraph is `text`. A lower `level` is higher in the hierarchy."""
        text = " ".join(self._prepare_text(remove_links(text)).split())
        if not text:
            return
        # A heading that is directly followed by a subheading shares its section, which avoids a tiny chunk.
        if self._has_body or (self._heading_path and self._heading_path[-1][0] >= level):
            self._close_section()
        heading = text[:MAX_HEADING_CHARACTERS]
        if self._min_level is None or level <= self._min_level:
            # The title is a heading near the start whose level no other heading reaches.
            is_title = level <= 1 and level != self._min_level and len(self._sections) <= 1
            self._title, self._min_level = heading if is_title else "", level
        self._heading_path = [*(entry for entry in self._heading_path if entry[0] < level), (level, heading)]
        self._append_paragraph(text, line_numbers)
        self._keeps_empty_section = keep_if_empty

    def add_paragraph(self, text: str, line_numbers: Sequence[int] = ()) -> None:
        """Add `text` to the current section, unless it is blank. Its indentation is kept."""
        text = self._prepare_text(text).rstrip()
        if paragraph := text.lstrip("\n"):
            self._append_paragraph(paragraph, line_numbers[len(text) - len(paragraph) :])
            self._has_body = True

    def add_code(self, code: str, language: str = "") -> None:
        """Add `code`, in a fence if it has several lines, so that the chunker keeps it together."""
        code = code.rstrip().lstrip("\n")
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`{3,}", code))])
        self.add_paragraph(f"{fence}{language}\n{code}\n{fence}" if "\n" in code else code)

    def add_lines(self, lines: Iterable[str], line_numbers: Sequence[int] = ()) -> None:
        """Add `lines` as one paragraph. The size is checked per line: repeated column names can amplify a file."""
        if text := "\n".join(map(self._prepare_text, lines)):
            self._append_paragraph(text, line_numbers)
            self._has_body = True

    def add_warning(self, warning: str) -> None:
        """Add `warning` to the result, unless it is already there."""
        if warning not in self._warnings:
            self._warnings.append(warning)

    def start_page(self, page: int | None, *, label: str = "", keep_headings: bool = False) -> None:
        """End the current section, and assign `page` and its printed `label` to the following ones."""
        self._close_section()
        self._page, self._page_label = page, "" if label == str(page) else label
        if not keep_headings:
            self._heading_path = []

    def build_file_text(self, title: str = "", warning: str = "") -> FileText:
        """Return the result. `title` takes precedence over the title inferred from the headings."""
        self._close_section()
        warning = "; ".join(filter(None, [*self._warnings, warning]))
        return FileText(tuple(self._sections), " ".join(title.split())[:MAX_HEADING_CHARACTERS] or self._title, warning)

    def _prepare_text(self, text: str) -> str:
        """Count `text` against the size limit, and render its formatting markers."""
        self._character_count += len(text)
        limits.check_size(self._character_count, limits.MAX_TEXT_BYTES, "its text")
        return render_links(render_formatting(text))

    def _append_paragraph(self, text: str, line_numbers: Sequence[int]) -> None:
        self._paragraphs.append(text)
        self._paragraph_line_numbers.append(line_numbers and line_numbers[: text.count("\n") + 1])

    def _close_section(self) -> None:
        if self._has_body or self._keeps_empty_section:
            heading = " > ".join(text for _, text in self._heading_path)
            text, line_numbers = "\n\n".join(self._paragraphs), _join_line_numbers(self._paragraph_line_numbers)
            self._sections.append(Section(text, self._page, heading, self._page_label, line_numbers))
        self._paragraphs, self._paragraph_line_numbers = [], []
        self._has_body = self._keeps_empty_section = False


def _join_line_numbers(paragraphs: list[Sequence[int]]) -> Sequence[int]:
    """Return the line numbers of paragraphs joined by blank lines. A blank line repeats the previous number."""
    if not all(paragraphs):
        return ()
    if len(paragraphs) == 1:
        return paragraphs[0]  # A range stays a range, which takes no memory for a long log file.
    return [number for line_numbers in paragraphs for number in (*line_numbers, line_numbers[-1])][:-1]
