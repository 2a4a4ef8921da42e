"""Citation numbers that are unique within a turn, although each tool counts its own passages from 1."""

import json
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from rag_tools.tools.citations.formatting import escape_headers, format_header
from rag_tools.tools.citations.markers import replace_citations
from rag_tools.tools.passage import Passage
from rag_tools.tools.result import ToolResult

_JSON_STRING_PATTERN = re.compile(r'"(?:[^"\\]++|\\.)*+"')
# A shorter passage could occur in an answer by chance.
_MIN_QUOTATION_CHARACTERS = 20


class CitationRegistry:
    """Assigns the citation numbers of one turn. Pass the same registry as `citations=` with each of its calls.

    Concurrent calls may share it. A passage that is returned again keeps its number.

    Args:
        passages: The `sources` of the turn's earlier results, to continue a turn that was saved. Those that have a
            `number` keep it.
    """

    def __init__(self, passages: Iterable[Passage] = ()) -> None:
        self._lock = threading.Lock()
        self._passages_by_key: dict[tuple[object, ...], Passage] = {}
        self._last_number = 0
        self.restore(passages)

    @property
    def passages(self) -> list[Passage]:
        """The distinct passages of the turn, in the order of their numbers."""
        with self._lock:
            return sorted(self._passages_by_key.values(), key=lambda passage: passage.number or 0)

    def restore(self, passages: Iterable[Passage]) -> None:
        """Record numbers that the model has already been shown, so that they are not assigned again.

        Args:
            passages: The `sources` of earlier results. Those without a `number` are ignored.
        """
        numbered = [(passage.number, passage) for passage in passages if passage.number is not None]
        with self._lock:
            for number, passage in numbered:
                self._passages_by_key.setdefault(_get_identity(passage), passage)
                self._last_number = max(self._last_number, number)

    def number_result(self, result: ToolResult) -> ToolResult:
        """Give the passages of a result their numbers in this turn. A call with `citations=` has done this already.

        Args:
            result: A result whose `content` cites its `sources` by their `number`, or else by position from 1.

        Returns:
            The result with `number` set on each source, and with those numbers in its `content`.
        """
        passages = [source for source in result.sources if isinstance(source, Passage)]
        if not passages:
            return result
        with self._lock:
            numbers = [self._assign_number(passage) for passage in passages]
        numbered = (replace(passage, number=number) for passage, number in zip(passages, numbers, strict=True))
        sources: list[Any] = [next(numbered) if isinstance(source, Passage) else source for source in result.sources]
        return replace(result, content=_renumber_content(result.content, passages, numbers), sources=tuple(sources))

    def __getstate__(self) -> dict[str, Any]:
        return {"passages": self.passages}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CitationRegistry.__init__(self, state["passages"])

    def _assign_number(self, passage: Passage) -> int:
        identity = _get_identity(passage)
        if identity not in self._passages_by_key:
            self._last_number += 1
            self._passages_by_key[identity] = replace(passage, number=self._last_number)
        return self._passages_by_key[identity].number or 0


def _get_identity(passage: Passage) -> tuple[object, ...]:
    return passage.folder, passage.source, passage.page, passage.start_line, passage.heading, passage.text


def _renumber_content(content: str, passages: Sequence[Passage], numbers: list[int]) -> str:
    """Change the numbers in headers and in prose. Brackets in document text and in file names do not change."""
    old_numbers = _find_shown_numbers(content, passages)
    if old_numbers == numbers:
        return content
    passages_by_number = dict(zip(old_numbers, passages, strict=True))
    new_numbers = dict(zip(old_numbers, numbers, strict=True))
    if _is_json_container(content):  # "[1]" outside a string is an array.

        def renumber_string(match: re.Match[str]) -> str:
            text = json.loads(match[0])
            renumbered = _renumber_prose(text, passages_by_number, new_numbers)
            return match[0] if renumbered == text else json.dumps(renumbered, ensure_ascii=False)

        return _JSON_STRING_PATTERN.sub(renumber_string, content)
    entries = {
        format_header(old_number, shown): (format_header(number, shown), escape_headers(passage.text))
        for old_number, number, passage in reversed([*zip(old_numbers, numbers, passages, strict=True)])
        for shown in (passage, replace(passage, title=""))  # `format_passages` omits a repeated title.
    }
    # Passages of one section have the same citation, so only the number tells their headers apart.
    parts, position = [], 0
    for line in re.finditer(r"^\[\d+\] .*$", content, re.MULTILINE):
        if line.start() < position or line[0] not in entries:
            continue
        header, text = entries[line[0]]
        # The text may be truncated or absent, as in a list of sources.
        body = commonprefix([f"\n{text}", content[line.end() : line.end() + 1 + len(text)]])  # noqa: RUF071
        if len(body) <= min(len(text), _MIN_QUOTATION_CHARACTERS):  # A short match may be the start of the next header.
            body = ""
        parts += [_renumber_prose(content[position : line.start()], passages_by_number, new_numbers), header, body]
        position = line.end() + len(body)
    return "".join(parts) + _renumber_prose(content[position:], passages_by_number, new_numbers)


def _find_shown_numbers(content: str, passages: Sequence[Passage]) -> list[int]:
    """Return the numbers by which `content` refers to `passages`."""
    positions = list(range(1, len(passages) + 1))
    own_numbers = [passage.number for passage in passages if passage.number is not None]
    if len(own_numbers) < len(passages) or own_numbers == positions:
        return positions
    # A tool may pass the numbered sources of other calls to `format_passages`, which counts from 1.
    lines = set(content.splitlines())
    own_count, position_count = (
        sum(header in lines for header in map(format_header, candidate, passages, strict=True))
        for candidate in (own_numbers, positions)
    )
    return positions if position_count > own_count else own_numbers


def _renumber_prose(text: str, passages_by_number: Mapping[int, Passage], new_numbers: Mapping[int, int]) -> str:
    """Renumber the citation markers of `text`, except inside passages that it quotes in full."""
    if "[" not in text:
        return text
    quotations = [
        passage.text
        for passage in passages_by_number.values()
        if "[" in passage.text and len(passage.text) >= _MIN_QUOTATION_CHARACTERS
    ]
    return replace_citations(text, passages_by_number, new_numbers, quotations)


def _is_json_container(content: str) -> bool:
    try:
        return isinstance(json.loads(content), dict | list)
    except ValueError, RecursionError:
        return False
