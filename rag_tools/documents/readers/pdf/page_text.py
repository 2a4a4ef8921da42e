"""The characters of a PDF page and their geometry."""

import ctypes
import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from pypdfium2 import raw

BASELINE_TOLERANCE_POINTS = 0.5
_MIN_FONT_SIZE_POINTS = 1.5
_DEFAULT_FONT_SIZE_POINTS = 10.0
_BOLD_FONT_PATTERN = re.compile(rb"Bold|Black|Heavy|Demi|-Medi(?!um)|BX\d")  # The last two are used by TeX.


class Font(NamedTuple):
    """How a character is drawn. `angle` is the direction of its text in degrees, counterclockwise, from 0 to 359."""

    size: float
    is_bold: bool
    angle: int


class PageText:
    """The text of a page, and the geometry of the character at each index of that text."""

    def __init__(self, text_page: Any) -> None:
        self._text_page = text_page  # Owns the handle.
        self.handle = text_page.raw
        self.text: str = text_page.get_text_range()
        self._utf16_offsets: Sequence[int] = range(len(self.text) + 1)
        if len(self.text.encode("utf-16-le")) != 2 * len(self.text):
            self._utf16_offsets = [0, *accumulate(1 + (character > "\uffff") for character in self.text)]
        self._has_equal_indexes = len(self.text) == text_page.count_chars() == self._utf16_offsets[-1]
        self._box = raw.FS_RECTF()
        self._matrix = raw.FS_MATRIX()
        self._font_name = ctypes.create_string_buffer(256)
        self._x, self._y = ctypes.c_double(), ctypes.c_double()

    def get_origin(self, index: int) -> tuple[float, float]:
        """Return the point on the baseline where the character starts."""
        raw.FPDFText_GetCharOrigin(self.handle, self._get_character_index(index), self._x, self._y)
        return self._x.value, self._y.value

    def get_box(self, index: int) -> tuple[float, float, float, float]:
        """Return the left, bottom, right and top of the character, as wide as its advance."""
        box = self._box
        raw.FPDFText_GetLooseCharBox(self.handle, self._get_character_index(index), box)
        return box.left, box.bottom, box.right, box.top

    def get_font(self, index: int) -> Font:
        """Return the character's font."""
        character, matrix = self._get_character_index(index), self._matrix
        raw.FPDFText_GetMatrix(self.handle, character, matrix)
        size = abs(raw.FPDFText_GetFontSize(self.handle, character)) * math.hypot(matrix.c, matrix.d)
        has_font = raw.FPDFText_GetFontInfo(self.handle, character, self._font_name, len(self._font_name), None)
        is_bold = bool(has_font and _BOLD_FONT_PATTERN.search(self._font_name.value))
        angle = math.degrees(math.atan2(matrix.b, matrix.a))
        if not _MIN_FONT_SIZE_POINTS <= size < math.inf:  # Type 3 fonts have their scale in a matrix of their own.
            size = _DEFAULT_FONT_SIZE_POINTS
        return Font(round(size, 1), is_bold, round(angle) % 360 if math.isfinite(angle) else 0)

    def is_one_object(self, start: int, end: int) -> bool:
        """Return whether one text operator drew the characters from `start` up to `end`, in one font and direction."""
        first = self._get_character_index(start)
        return bool(raw.FPDFText_CountRects(self.handle, first, self._get_character_index(end - 1) - first + 1) == 1)

    def has_baseline(self, index: int, baseline: float) -> bool:
        """Return whether the character is at the height `baseline`."""
        return abs(self.get_origin(index)[1] - baseline) < BASELINE_TOLERANCE_POINTS

    def find_index_at(self, x: float, y: float) -> int | None:
        """Return the index of the character at or beside a point, or None."""
        character = raw.FPDFText_GetCharIndexAtPos(self.handle, x, y, 8, 6)
        offset = raw.FPDFText_GetTextIndexFromCharIndex(self.handle, character) if character >= 0 else -1
        return bisect_left(self._utf16_offsets, offset) if 0 <= offset < self._utf16_offsets[-1] else None

    def _get_character_index(self, index: int) -> int:
        if self._has_equal_indexes:
            return index
        character: int = raw.FPDFText_GetCharIndexFromTextIndex(self.handle, self._utf16_offsets[index])
        return character
