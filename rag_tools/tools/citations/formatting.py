"""Format numbered passages for a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from rag_tools.tools.citations.markers import find_cited_numbers, renumber_citations
from rag_tools.tools.passage import Passage

NO_PASSAGES_MESSAGE = "No relevant passages were found."
PASSAGE_SEPARATOR = "\n\n"

# The position before a "[2]" that only blank or invisible (\p{DI}) characters precede on its line.
# "[2]," and "[2]]" are rows of an array.
_HEADER_IMITATION_REGEX = (
    r"(?=[\[［])(?<=(?:\A|[\n\v\f\r\x1c-\x1e\x85\u2028\u2029])[\t\p{Zs}\p{DI}]*)"
    r"(?=.[\p{Zs}\p{DI}]*+\d[\d\p{Zs}\p{DI}]*+[\]］](?![,\]]))"
)


def format_passages(passages: Sequence[Passage], numbers: Sequence[int] | None = None) -> str:
    """Format passages for a prompt, each under a header such as "[1] handbook.pdf, page 3".

    A line of a passage that starts like a header is escaped with a backslash, so a document cannot forge one.
    A document's title appears only in the first header that cites it.

    Args:
        passages: The passages, in the order to show.
        numbers: The citation number of each passage. By default they count from 1.

    Returns:
        The formatted text, or a sentence saying that nothing was found if `passages` is empty.
    """
    entries = (
        f"{format_header(number, passage)}\n{escape_headers(passage.text)}"
        for number, passage in zip(numbers or range(1, len(passages) + 1), omit_repeated_titles(passages), strict=True)
    )
    return PASSAGE_SEPARATOR.join(entries) or NO_PASSAGES_MESSAGE


def format_cited_answer(answer: str, passages: Sequence[Passage], numbers: Sequence[int] | None = None) -> str:
    """Return `answer` and a list of the passages that it cites, or of all passages if it cites none.

    `answer` cites `passages` counting from 1. `numbers` gives each passage another number in the output.
    """
    numbers = numbers or range(1, len(passages) + 1)
    passages = [replace(passage, number=None) for passage in passages]
    cited_numbers = find_cited_numbers(answer, passages) or range(1, len(passages) + 1)
    headers = "\n".join(format_header(numbers[number - 1], passages[number - 1]) for number in cited_numbers)
    return f"{renumber_citations(answer, passages, numbers).strip()}\n\nSources:\n{headers}"


def omit_repeated_titles(passages: Iterable[Passage]) -> Iterator[Passage]:
    """Yield each passage, with an empty `title` if an earlier citation of the same source has shown that title."""
    shown_titles: dict[tuple[str | None, str], str] = {}
    for passage in passages:
        key = passage.folder, passage.source
        if passage.heading:  # The citation shows the heading instead of the title.
            yield passage
        else:
            yield replace(passage, title="") if shown_titles.get(key) == passage.title else passage
            shown_titles[key] = passage.title


def escape_headers(text: str) -> str:
    """Put a backslash before each "[n]" that starts a line of `text`."""
    return _compile_header_imitation_pattern().sub(r"\\", text) if "[" in text or "［" in text else text


def format_header(number: int, passage: Passage) -> str:
    """Return the line that introduces `passage`."""
    return f"[{number}] {passage.citation}"


@cache
def _compile_header_imitation_pattern() -> Any:
    import regex

    return regex.compile(_HEADER_IMITATION_REGEX)
