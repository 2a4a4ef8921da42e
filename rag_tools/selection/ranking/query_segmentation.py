"""Splits a long message into a few weighted segments that each fit an embedding model's input."""

import re
from collections.abc import Callable
from typing import NamedTuple

# Sizes are in UTF-8 bytes, which track token counts across scripts better than characters do.
_MAX_WINDOW_BYTES = 900
_MAX_HEAD_OR_TAIL_BYTES = 300
_MAX_WINDOW_COUNT = 3
_MAX_SENTENCE_CHARACTERS = 300
_MAX_CHARACTERS_PER_END = 16_000

# A blank line, or an opening instruction such as "Translate this:".
_PASTED_TEXT_PATTERN = re.compile(r"\n\r?\n|\A[^.。\n]{1,100}(?::\s|：)")
_SENTENCE_PATTERN = re.compile(r".+?(?:[.!?:](?=\s)|[。！？：]|$)", re.MULTILINE)
_COLONS = (":", "：")
_QUESTION_MARKS = ("?", "？")


class Segment(NamedTuple):
    """A part of a message, and the prior probability that it contains the user's instruction."""

    text: str
    weight: float


def split_into_segments(text: str, score_window: Callable[[str], float]) -> list[Segment]:
    """Split `text` into segments whose weights sum to 1. A short text is one segment.

    Users put an instruction before or after the text that they paste, so the head and the tail of a long text are
    segments of their own. The whole text is also split into windows, and those with the highest `score_window` are
    kept.
    """
    text = text.strip()
    if len(text) > 2 * _MAX_CHARACTERS_PER_END:
        text = f"{text[:_MAX_CHARACTERS_PER_END]}\n{text[-_MAX_CHARACTERS_PER_END:]}"
    max_unsplit_bytes = _MAX_HEAD_OR_TAIL_BYTES if _PASTED_TEXT_PATTERN.search(text) else _MAX_WINDOW_BYTES
    if _count_bytes(text) <= max_unsplit_bytes:
        return [Segment(text, 1.0)]

    lines = [line for line in text.splitlines() if line.strip()]
    first_line_sentences, last_line_sentences = _split_sentences(lines[0]), _split_sentences(lines[-1])
    head = _get_leading_sentences(first_line_sentences)
    tail = _get_leading_sentences(last_line_sentences[::-1])[::-1]
    windows = _pack_windows(_split_sentences(text))
    if len(windows) > _MAX_WINDOW_COUNT:
        windows = sorted(windows, key=score_window, reverse=True)[:_MAX_WINDOW_COUNT]

    segments = [
        _build_head_or_tail_segment(head, first_line_sentences),
        _build_head_or_tail_segment(tail, last_line_sentences),
        *(Segment(window, 1.0) for window in windows),
    ]
    total_weight = sum(segment.weight for segment in segments)
    return [Segment(segment.text, segment.weight / total_weight) for segment in segments]


def _build_head_or_tail_segment(sentences: list[str], line_sentences: list[str]) -> Segment:
    """A window has weight 1. An instruction tends to fill its line, and to end in a question mark or a colon."""
    fills_line = len(sentences) == len(line_sentences)
    has_instruction_mark = any(sentence.endswith(_QUESTION_MARKS + _COLONS) for sentence in sentences)
    return Segment(" ".join(sentences), 1.0 + fills_line + has_instruction_mark)


def _get_leading_sentences(sentences: list[str]) -> list[str]:
    """Return the first sentences, up to `_MAX_HEAD_OR_TAIL_BYTES` or to a colon, which introduces pasted text."""
    leading = sentences[:1]
    for sentence in sentences[1:]:
        if leading[-1].endswith(_COLONS) or _count_bytes(" ".join([*leading, sentence])) > _MAX_HEAD_OR_TAIL_BYTES:
            break
        leading.append(sentence)
    return leading


def _split_sentences(text: str) -> list[str]:
    """Split `text` at punctuation, and split any longer run at `_MAX_SENTENCE_CHARACTERS`."""
    pieces = (
        sentence[start : start + _MAX_SENTENCE_CHARACTERS].strip()
        for sentence in _SENTENCE_PATTERN.findall(text)
        for start in range(0, len(sentence), _MAX_SENTENCE_CHARACTERS)
    )
    return [piece for piece in pieces if piece]


def _pack_windows(sentences: list[str]) -> list[str]:
    windows: list[str] = []
    for sentence in sentences:
        if windows and _count_bytes(windows[-1]) + _count_bytes(sentence) < _MAX_WINDOW_BYTES:
            windows[-1] += f"\n{sentence}"
        else:
            windows.append(sentence)
    return windows


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
