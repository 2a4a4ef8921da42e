"""A cited excerpt of a document. It is defined here because every ToolResult can carry passages as sources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

_ABSOLUTE_PATH_PATTERN = re.compile(r"[/\\]|(~|[A-Za-z]:|file:)[/\\]")


@dataclass(frozen=True)
class Passage:
    """An excerpt of a document that a search returned, with the fields needed to cite it.

    Attributes:
        text: The excerpt.
        source: The file's path within its synced directory, or the id of an added document.
        folder: The name of the synced directory in the index, or None for an added document.
        score: The relevance score. It orders the passages of one search and is not comparable across searches.
        page: The number of the page, slide or sheet, if the format has them.
        heading: The headings above the excerpt.
        metadata: The document's metadata.
        title: The document's title.
        folder_label: A short name for `folder`, set where `source` alone would be ambiguous in the index.
        related: False if the passage is only the nearest match, with almost no lexical or semantic similarity.
        also_in: The citations of other locations that contain the same text.
        start_line: The first line of the excerpt in its file, counting from 1, if it is known.
        end_line: The last line of the excerpt, inclusive.
        url: The URL at which a reader can open the document, if it has one.
        page_label: The page number as it is printed, such as "ix", if the document defines one.
        number: The citation number that the model was shown. It is set on the `sources` of a `ToolResult`, and is
            ignored when passages are compared.
        chunk_id: Identifies the stored chunk within a `KnowledgeBase`. It is empty for other retrievers.
    """

    text: str
    source: str
    folder: str | None = None
    score: float = 0.0
    page: int | None = None
    heading: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    folder_label: str = ""
    related: bool = True
    also_in: str = ""
    start_line: int | None = None
    end_line: int | None = None
    url: str | None = None
    page_label: str | None = None
    number: int | None = field(default=None, compare=False)
    chunk_id: str = field(default="", compare=False, repr=False)

    @property
    def citation(self) -> str:
        """A single line such as "handbook.pdf, page 3, Leave". It contains no absolute path."""
        source = _strip_absolute_directory(self.source)
        parts = (
            f"{self.folder_label}: {source}" if self.folder_label else source,
            self._format_location(),
            self.heading or _strip_absolute_directory(self.title),  # Some programs save the path as the title.
        )
        duplicates = f" (the same text is in: {self.also_in.strip()})" if self.also_in else ""
        return " ".join((", ".join(filter(None, parts)) + duplicates).split())

    def _format_location(self) -> str:
        if self.page_label or self.page is not None:
            return f"page {self.page_label or self.page}"
        if self.start_line is None:
            return ""
        is_single_line = self.end_line in (None, self.start_line)
        return f"line {self.start_line}" if is_single_line else f"lines {self.start_line}-{self.end_line}"


def _strip_absolute_directory(name: str) -> str:
    return PureWindowsPath(name).name if _ABSOLUTE_PATH_PATTERN.match(name) else name
