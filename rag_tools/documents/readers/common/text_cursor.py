"""Splits a text into consecutive parts that keep their line numbers."""

from collections.abc import Sequence


class TextCursor:
    """Moves forward through `text`. `line_numbers` has the number in the source file of each of its lines."""

    def __init__(self, text: str, line_numbers: Sequence[int]) -> None:
        self._text = text
        self._line_numbers = line_numbers
        self.offset = self._line_index = 0

    def consume_text(self, end: int) -> tuple[str, Sequence[int]]:
        """Advance to the offset `end`, and return the text that was passed with its line numbers."""
        source, start_index = self._text[self.offset : end], self._line_index
        self.offset, self._line_index = end, start_index + source.count("\n")
        return source, self._line_numbers[start_index : self._line_index + 1]
