"""Restores the logical order of Arabic, Persian and Hebrew text from the positions of its glyphs.

PDFium reverses each right-to-left run character by character. That also reverses the letters within a ligature, and
misplaces vowel marks and the spaces around Latin words.
"""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from rag_tools.documents.readers.layout.fragments import MIN_GAP, Fragment
from rag_tools.documents.readers.pdf.page_text import Font

RIGHT_TO_LEFT_PATTERN = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]")
_PRESENTATION_FORM_PATTERN = re.compile("[\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]+")
_LAM_ALEF_PATTERN = re.compile("\u0644[\u0622\u0623\u0625\u0627]")
# Over one letter per glyph: L for left-to-right letters, R for right-to-left ones, D for digits and "." for the
# punctuation within numbers. A run is a Latin phrase or a single number.
_LEFT_TO_RIGHT_RUN_PATTERN = re.compile(r"(?:D+(?:\.D+)*)?L(?:[^R]*L)?D*(?:\.D+)*|D+(?:\.D+)*")
_RIGHT_TO_LEFT_RUN_PATTERN = re.compile(r"R(?:[^L]*R)?")
# In font sizes.
_MIN_SPACE_WIDTH = 0.18
_MAX_BASELINE_SHIFT = 0.7


class Glyph(NamedTuple):
    """One or more characters, and their position."""

    text: str
    left: float
    right: float
    baseline: float


def is_right_to_left(text: str) -> bool:
    """Return whether at least a third of the letters in `text` are from right-to-left scripts."""
    letter_count = 0 if text.isascii() else len(RIGHT_TO_LEFT_PATTERN.findall(text))
    return letter_count > 0 and letter_count * 3 >= sum(map(str.isalpha, text))


def order_glyphs(characters: list[Glyph], font: Font) -> Iterator[Fragment]:
    """Yield the fragments of one line, whose `characters` are in PDFium's order."""
    rows: list[list[Glyph]] = []
    for glyph in _merge_ligatures(characters):
        if not rows or (
            abs(glyph.baseline - rows[-1][0].baseline) > _MAX_BASELINE_SHIFT * font.size and not _is_mark(glyph)
        ):
            rows.append([])
        rows[-1].append(glyph)
    for row in rows:
        for glyphs in reversed(_split_at_gaps(_attach_marks(row), font.size)):
            text = " ".join(_convert_to_logical_order([glyph.text for glyph in glyphs]).split())
            text = _PRESENTATION_FORM_PATTERN.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
            yield Fragment(text, glyphs[0].left, glyphs[-1].right, glyphs[0].baseline, font.size, font.is_bold)


def _merge_ligatures(characters: list[Glyph]) -> list[Glyph]:
    """Merge the characters that share one box. Inferred spaces, which have no width, are dropped."""
    glyphs: list[Glyph] = []
    for character in characters:
        if character.text.isspace() and character.right <= character.left:
            continue
        if not glyphs or glyphs[-1][1:] != character[1:] or character.text.isspace():
            glyphs.append(character)
            continue
        text = glyphs[-1].text + character.text
        is_reversed = RIGHT_TO_LEFT_PATTERN.match(character.text) and not _LAM_ALEF_PATTERN.fullmatch(text)
        glyphs[-1] = character._replace(text=character.text + glyphs[-1].text if is_reversed else text)
    return glyphs


def _is_mark(glyph: Glyph) -> bool:
    return all(map(unicodedata.combining, glyph.text))


def _attach_marks(glyphs: list[Glyph]) -> list[Glyph]:
    """Sort `glyphs` from left to right, and append each vowel mark to the letter that it is drawn over."""
    bases = sorted((glyph for glyph in glyphs if not _is_mark(glyph)), key=lambda glyph: glyph.left + glyph.right)
    letter_indexes = [index for index, glyph in enumerate(bases) if not glyph.text.isspace()]
    centers = [bases[index].left + bases[index].right for index in letter_indexes]
    for mark in filter(_is_mark, glyphs) if centers else ():
        center = mark.left + mark.right
        position = bisect_left(centers, center)
        candidates = letter_indexes[max(position - 1, 0) : position + 1]
        index = min(candidates, key=lambda index: max(2 * bases[index].left - center, center - 2 * bases[index].right))
        bases[index] = bases[index]._replace(text=bases[index].text + mark.text)
    return bases


def _split_at_gaps(glyphs: list[Glyph], font_size: float) -> list[list[Glyph]]:
    """Split `glyphs` at column gaps, and insert a space at each word gap."""
    groups: list[list[Glyph]] = []
    has_space = False
    for glyph in glyphs:
        if glyph.text.isspace():
            has_space = True
            continue
        gap = (glyph.left - groups[-1][-1].right) / font_size if groups else math.inf
        if gap > MIN_GAP:
            groups.append([])
        elif has_space or gap > _MIN_SPACE_WIDTH:
            groups[-1].append(glyph._replace(text=" "))
        groups[-1].append(glyph)
        has_space = False
    return groups


def _convert_to_logical_order(texts: list[str]) -> str:
    """Join glyph `texts` that are sorted from left to right."""
    if is_right_to_left("".join(texts)):
        return "".join(reversed(_reverse_runs(texts, _LEFT_TO_RIGHT_RUN_PATTERN)))
    return "".join(_reverse_runs(texts, _RIGHT_TO_LEFT_RUN_PATTERN))


def _reverse_runs(texts: list[str], run_pattern: re.Pattern[str]) -> list[str]:
    texts = list(texts)
    for match in run_pattern.finditer("".join(map(_classify_glyph, texts))):
        texts[match.start() : match.end()] = reversed(texts[match.start() : match.end()])
    return texts


def _classify_glyph(text: str) -> str:
    if RIGHT_TO_LEFT_PATTERN.search(text):
        return "R"
    if any(map(str.isalpha, text)):
        return "L"
    return "D" if any(map(str.isdigit, text)) else "." if text in ".,:/-٫٬" else " "
