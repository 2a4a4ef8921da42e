"""Removes repeated text from search results: copies, near-copies and the overlap that text splitters add."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher

from rag_tools.documents.document import UNKNOWN_SOURCE
from rag_tools.tools.passage import Passage

# A shorter text that is repeated at another location ("Not covered.") states another fact.
_MIN_DUPLICATE_CHARACTERS = 200
_MIN_OVERLAP_CHARACTERS = 20
# Passages without a source may come from different documents, which share short phrases by chance.
_MIN_UNKNOWN_SOURCE_OVERLAP_CHARACTERS = 80
_MIN_FRAGMENT_OVERLAP_CHARACTERS = 6
_MAX_ALSO_IN_CHARACTERS = 400
_MAX_DIFFERENCES_CHARACTERS = 1200
# Texts are near-copies if their difference can be stated in this fraction of their length.
_MAX_DIFFERENCE_FRACTION = 0.3
_MAX_DIFFERENCE_CHARACTERS = 160
_MIN_SHARED_WORD_FRACTION = 0.75
# The comparison is quadratic in the worst case.
_MAX_COMPARED_CHARACTERS = 4000
# Words, or the clauses of a script without spaces.
_WORD_PATTERN = re.compile(r"[^\s，。；：！？]+[，。；：！？]?")
_OMISSION_MARK = " …"
# The start of a word that continues a sentence.
_MID_SENTENCE_PATTERN = re.compile(r"(?<=[\w,] )\w")


def deduplicate_passages(passages: Iterable[Passage], k: int) -> list[Passage]:
    """Return the first `k` passages that add text, each without the text that earlier ones contain.

    A duplicate at another location is listed in `also_in` of the passage that it repeats. A passage and its
    near-copies take at most a third of `k`. Further near-copies are listed too, with the words in which they differ.
    """
    unique: list[Passage] = []
    copy_counts: Counter[int] = Counter()
    for passage in passages:
        text = _strip_text(passage)
        original_index = next((index for index, other in enumerate(unique) if other.text == text), None)
        if original_index is not None and _get_location(unique[original_index]) == _get_location(passage):
            continue
        if original_index is not None and len(text) >= _MIN_DUPLICATE_CHARACTERS:
            unique[original_index] = _add_also_in(unique[original_index], passage.citation, _MAX_ALSO_IN_CHARACTERS)
            continue
        if len(unique) == k:
            continue
        if near_copy := _find_near_copy(passage, unique):
            original_index, difference = near_copy
            copy_counts[original_index] += 1
            if copy_counts[original_index] >= k // 3:
                entry = f"{passage.citation}, except {difference}" if difference else passage.citation
                unique[original_index] = _add_also_in(unique[original_index], entry, _MAX_DIFFERENCES_CHARACTERS)
                continue
        if text := _remove_overlaps(passage, unique):
            unique.append(passage if text == passage.text else replace(passage, text=text))
    return unique


def _strip_text(passage: Passage) -> str:
    """A stored chunk keeps the indentation of its first line."""
    return passage.text if passage.chunk_id else passage.text.strip()


def _find_near_copy(passage: Passage, others: list[Passage]) -> tuple[int, str] | None:
    """Return the index of the first of `others` that `passage` nearly repeats, and a description of the difference."""
    if not _MIN_DUPLICATE_CHARACTERS <= len(passage.text) <= _MAX_COMPARED_CHARACTERS:
        return None
    words, word_set = _split_words(passage.text)
    max_length = min(_MAX_DIFFERENCE_FRACTION * len(passage.text), _MAX_DIFFERENCE_CHARACTERS)
    for index, other in enumerate(others):
        # Within a section, similar chunks are rows or list items, and overlapping ones are trimmed instead.
        if abs(len(other.text) - len(passage.text)) > max_length or _get_location(other) == _get_location(passage):
            continue
        other_words, other_word_set = _split_words(other.text)
        if len(word_set & other_word_set) >= _MIN_SHARED_WORD_FRACTION * len(word_set):
            difference = _describe_difference(other_words, words)
            if len(difference) <= max_length:
                return index, difference
    return None


def _split_words(text: str) -> tuple[list[str], set[str]]:
    words = _WORD_PATTERN.findall(text)
    return words, set(words)


def _describe_difference(original_words: list[str], words: list[str]) -> str:
    """Return text such as '"within 60" for "within 30"'. Each change is quoted with the word before it."""
    changes = []
    opcodes = SequenceMatcher(None, original_words, words, autojunk=False).get_opcodes()
    for tag, original_start, original_end, start, end in opcodes:
        if tag != "equal":
            new_text = " ".join(words[max(start - 1, 0) : end])
            original_text = " ".join(original_words[max(original_start - 1, 0) : original_end])
            changes.append(f'"{new_text}" for "{original_text}"')
    return " and ".join(changes)


def _get_location(passage: Passage) -> tuple[object, ...]:
    return passage.folder, passage.source, passage.title, passage.page, passage.heading


def _add_also_in(passage: Passage, citation: str, max_characters: int) -> Passage:
    if passage.also_in.endswith(_OMISSION_MARK):
        return passage
    also_in = f"{passage.also_in}; {citation}".removeprefix("; ")
    if len(also_in) > max_characters:
        also_in = passage.also_in + _OMISSION_MARK
    return replace(passage, also_in=also_in)


def _remove_overlaps(passage: Passage, earlier_passages: list[Passage]) -> str:
    """Return the text of `passage` without what it shares with `earlier_passages` at the same location."""
    text = _strip_text(passage)
    if passage.folder is not None:  # The chunks of a synced file do not overlap, so the file itself repeats the text.
        return text
    has_source = passage.source != UNKNOWN_SOURCE
    min_length = _MIN_OVERLAP_CHARACTERS if has_source else _MIN_UNKNOWN_SOURCE_OVERLAP_CHARACTERS

    def measure_overlap(first: str, second: str) -> int:
        length = _measure_long_overlap(first, second, min_length)
        return length or (_measure_fragment_overlap(first, second) if has_source else 0)

    version = passage.chunk_id.rpartition(":")[0]
    for other in earlier_passages:
        if _get_location(other) != _get_location(passage) or (version and other.chunk_id.startswith(version)):
            continue  # The chunks of one stored document do not overlap either.
        other_text = other.text
        if len(text) >= min_length and text in other_text:
            return ""
        if len(other_text) >= min_length and other_text in text:
            text = _OMISSION_MARK.join(filter(str.strip, text.split(other_text, 1))).strip()
        text = text[measure_overlap(other_text, text) :]
        text = text[: len(text) - measure_overlap(text, other_text)].strip()
    return text


def _measure_long_overlap(first: str, second: str, min_length: int) -> int:
    """Return the length of the longest suffix of `first` that is a prefix of `second`, or 0 if under `min_length`."""
    if len(second) < min_length:
        return 0
    start = -1
    while (start := first.find(second[:min_length], start + 1)) >= 0:
        if second.startswith(first[start:]):
            return len(first) - start
    return 0


def _measure_fragment_overlap(first: str, second: str) -> int:
    """Return the length of a short overlap of whole words that starts in mid-sentence, or 0.

    A splitter produces such a fragment. A short sentence or table cell that both texts contain may be two facts.
    """
    for match in _MID_SENTENCE_PATTERN.finditer(first, max(0, len(first) - _MIN_OVERLAP_CHARACTERS)):
        fragment = first[match.start() :]
        if len(fragment) >= _MIN_FRAGMENT_OVERLAP_CHARACTERS and second.startswith((f"{fragment} ", f"{fragment}\n")):
            return len(fragment)
    return 0
