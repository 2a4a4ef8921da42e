"""Find and renumber the citation markers, such as "[2]", in a model's answer."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rag_tools.tools.citations.code_spans import mask_code
from rag_tools.tools.passage import Passage

_MARKER_PATTERN = re.compile(r"\[\d{1,3}(?:(?:, ?|[-–])\d{1,3})*\]")
# Adjacent markers are classified together: "[1][2]" is two citations, and "grid[1][2]" is none.
_MARKER_RUN_PATTERN = re.compile(f"(?:{_MARKER_PATTERN.pattern})+")
# What precedes a subscript or a list literal: `rows`, `split()`, `data["key"]`, `shape = ` or `zeros(`.
_CODE_PREFIX_PATTERN = re.compile(r"(?:[A-Za-z_]\w*|\w\([^()]*\)|[\w)\]]\[[^\[\]]*\]|= ?|\w\(|[_^]\{)\Z", re.ASCII)
_LAST_TWO_WORDS_PATTERN = re.compile(r"\w+ ([A-Z]?[a-z]+|[A-Z]+)\Z")  # The last is not snake_case or camelCase.
_CLAUSE_END_PATTERN = re.compile(r"[.,;!?](?!\S)|\r?\n|\Z")
_MAX_PREFIX_CHARACTERS = 80


@dataclass(frozen=True)
class Citation:
    """A citation marker at `text[start:end]`. The marker "[1, 3-5]" has the `numbers` 1, 3, 4 and 5."""

    start: int
    end: int
    numbers: tuple[int, ...]


def resolve_citations(text: str, passages: Iterable[Passage]) -> list[Passage]:
    """Return the passages that a text cites with markers such as "[2]", "[1, 3]" or "[4-6]".

    Code blocks, code spans, subscripts such as `argv[1]` and numbers that no passage has are ignored.

    Args:
        text: A model's answer, in Markdown.
        passages: The `sources` of the turn's results. If none has a `number`, they count from 1.

    Returns:
        Each cited passage once, in the order of the numbers.
    """
    passages = list(passages)
    passages_by_number = _index_by_number(passages)
    return [passages_by_number[number] for number in find_cited_numbers(text, passages)]


def find_citations(text: str, passages: Sequence[Passage]) -> list[Citation]:
    """Return the markers in the Markdown `text` that cite any of `passages`, numbered as in `resolve_citations`."""
    return _find_markers(text, _index_by_number(passages))


def find_cited_numbers(text: str, passages: Sequence[Passage]) -> list[int]:
    """Return the numbers of the passages that `resolve_citations` returns."""
    numbers = {number for citation in find_citations(text, passages) for number in citation.numbers}
    return sorted(numbers.intersection(_index_by_number(passages)))


def renumber_citations(text: str, passages: Sequence[Passage], numbers: Sequence[int]) -> str:
    """Return `text` with each citation of `passages[index]` changed from `index + 1` to `numbers[index]`."""
    return replace_citations(text, dict(enumerate(passages, 1)), dict(enumerate(numbers, 1)))


def replace_citations(
    text: str, passages: Mapping[int, Passage], new_numbers: Mapping[int, int], quotations: Iterable[str] = ()
) -> str:
    """Return `text` with its citations of `passages` mapped by `new_numbers`, except inside any of `quotations`."""
    searched_text = text
    for quotation in quotations:
        searched_text = searched_text.replace(quotation, quotation.replace("[", "("))
    parts, position = [], 0
    for citation in _find_markers(searched_text, passages):
        renumbered = tuple(new_numbers.get(number, number) for number in citation.numbers)
        if renumbered != citation.numbers:
            parts += [text[position : citation.start], str(list(renumbered))]
            position = citation.end
    return "".join(parts) + text[position:]


def _index_by_number(passages: Sequence[Passage]) -> dict[int, Passage]:
    numbered = {passage.number: passage for passage in reversed(passages) if passage.number is not None}
    return numbered or dict(enumerate(passages, 1))


def _find_markers(text: str, passages: Mapping[int, Passage]) -> list[Citation]:
    if not _MARKER_PATTERN.search(text):
        return []
    prose = mask_code(text)
    citations: list[Citation] = []
    attached_citations: list[Citation] = []
    has_quotation = False
    for run in _MARKER_RUN_PATTERN.finditer(prose):
        markers = [marker for marker in _parse_markers(run) if min(marker.numbers) in passages]
        prefix = prose[max(0, run.start() - _MAX_PREFIX_CHARACTERS) : run.start()]
        if not _CODE_PREFIX_PATTERN.search(prefix):
            citations += markers
            continue
        words = _CLAUSE_END_PATTERN.match(prose, run.end()) and _LAST_TWO_WORDS_PATTERN.search(prefix)
        if markers and words and _may_be_word(words[1], passages):
            attached_citations += markers
            has_quotation = has_quotation or _is_quoted(words[0], passages)
    # "27 days[1]." has the form of a subscript. One such marker after words from a passage shows that the model
    # attaches its citations, and then all of them count.
    if has_quotation:
        citations += attached_citations
    return sorted(citations, key=lambda citation: citation.start)


def _parse_markers(run: re.Match[str]) -> Iterator[Citation]:
    for marker in _MARKER_PATTERN.finditer(run.string, run.start(), run.end()):
        ranges = (re.findall(r"\d+", part) for part in marker[0].split(","))
        if numbers := tuple(number for bounds in ranges for number in range(int(bounds[0]), int(bounds[-1]) + 1)):
            yield Citation(marker.start(), marker.end(), numbers)


def _may_be_word(word: str, passages: Mapping[int, Passage]) -> bool:
    """Return False if a passage subscripts `word`, which is then an identifier."""
    return not any(f"{word}[" in passage.text for passage in passages.values())


def _is_quoted(words: str, passages: Mapping[int, Passage]) -> bool:
    return any(words.casefold() in passage.text.casefold() for passage in passages.values())
