"""The units of text in a knowledge base: documents, their sections and their chunks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

UNKNOWN_SOURCE = "document"


@dataclass(frozen=True)
class Document:
    """A text for `KnowledgeBase.add`.

    Attributes:
        id: The document's key, which is also its `source` in citations. Adding the same id again replaces it.
        text: The content.
        title: Searched with the text, and shown in citations.
        metadata: JSON-compatible values for filters. They are returned in `Passage.metadata`.
    """

    id: str
    text: str
    title: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """A part of a file that is under one heading and on one page, slide or sheet.

    Attributes:
        text: The content. Blank lines separate paragraphs. A table has one row per line, with its column names.
        page: The 1-based number of the page or slide, if the format has them.
        heading: The heading that the text is under.
        page_label: The page number as it is printed, such as "iv" or "418", if it differs from `page`.
        line_numbers: For each line of `text`, the 1-based number of its line in the file. Empty if unknown.
        language: For source code, the file extension without the dot, such as "py". Code is split at definitions.
    """

    text: str
    page: int | None = None
    heading: str = ""
    page_label: str = ""
    line_numbers: Sequence[int] = field(default=(), compare=False, repr=False)
    language: str = ""


@dataclass(frozen=True, slots=True)
class Chunk:
    """A part of a section that is short enough to embed.

    Attributes:
        text: The content.
        start: The character offset of `text` in the document, whose sections are joined by blank lines.
        page: The section's page.
        heading: The section's heading or, in source code, the qualified name of the definition.
        page_label: The section's printed page number.
        start_line: The 1-based number of the first line in the file, if it is known.
        end_line: The number of the last line, inclusive.
        separator: The whitespace between the previous chunk and this one.
        continues_block: Whether the chunk starts inside a paragraph, list, table, code block or definition.
    """

    text: str
    start: int = 0
    page: int | None = None
    heading: str = ""
    page_label: str = ""
    start_line: int | None = None
    end_line: int | None = None
    separator: str = ""
    continues_block: bool = False


def join_chunks(chunks: Iterable[Chunk]) -> str:
    """Return the text from the start of the first of consecutive `chunks` to the end of the last."""
    parts: list[str] = []
    end = 0
    for chunk in chunks:
        if parts:
            # Format 1 stored no separators, so there only the length of the whitespace is known.
            parts.append(chunk.separator or {0: "", 1: " "}.get(chunk.start - end, "\n\n"))
        parts.append(chunk.text)
        end = chunk.start + len(chunk.text)
    return "".join(parts)
