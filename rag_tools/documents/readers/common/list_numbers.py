"""Formats the numbers of list items and clauses, which documents store as a style and compute for display."""

_ROMAN_NUMERALS = [
    *[(1000, "M"), (900, "CM"), (500, "D"), (400, "CD"), (100, "C"), (90, "XC"), (50, "L"), (40, "XL")],
    *[(10, "X"), (9, "IX"), (5, "V"), (4, "IV"), (1, "I")],
]
_MAX_STYLED_NUMBER = 3999


def format_list_number(number: int, style: str) -> str:
    """Format `number` in the `style` "a", "A", "i", "I" or "01". Any other style gives a decimal number."""
    if style not in ("a", "A", "i", "I") or not 0 < number <= _MAX_STYLED_NUMBER:
        return f"{number:02}" if style == "01" else str(number)
    if style in "aA":
        repeat_count, letter_index = divmod(number - 1, 26)
        return chr(ord(style) + letter_index) * (repeat_count + 1)
    text = ""
    for value, numeral in _ROMAN_NUMERALS:
        count, number = divmod(number, value)
        text += numeral * count
    return text if style == "I" else text.lower()


class ListCounter:
    """The current number at each level of one multilevel list. Levels start at 0."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}

    def advance(self, level: int, start_by_level: dict[int, int], restart_at: int | None = None) -> list[int]:
        """Count an item at `level`, and return the numbers of levels 0 to `level`. Deeper levels restart."""
        numbers = [self._numbers.get(index, start_by_level.get(index, 1)) for index in range(level + 1)]
        if restart_at is not None:
            numbers[level] = restart_at
        elif level in self._numbers:
            numbers[level] += 1
        self._numbers = dict(enumerate(numbers))
        return numbers
