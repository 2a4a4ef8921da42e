"""Applies Excel number formats. Dates, percentages, currencies and units are kept; rounding and grouping are not."""

import re
from collections.abc import Callable
from datetime import time
from functools import lru_cache, partial
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple

from rag_tools.documents.readers.common.tables import AmountCell

NumberFormatter = Callable[[float], str]

_TOKEN_PATTERN = re.compile(
    r"""
      "(?P<quoted>[^"]*)"
    | \\(?P<escaped>.)
    | \[\$(?P<currency>[^\]-]*)[^\]]*\]
    | \[(?P<operator>[<>=]{1,2})(?P<threshold>-?\d+(?:\.\d+)?)\]
    | \[[^\]]*\] | [_*].
    | (?P<number>(?i:General)|@|\.?[0\#?](?:[0\#?.,]|[Ee][-+]|/\d*)*)
    | (?P<character>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "<>": ne}
_CURRENCY_SYMBOLS = frozenset("$€£¥₹₩₽")
_DIGIT_MASK_PATTERN = re.compile(r"[0#]+")
_MAX_PADDED_DIGITS = 20


class _Section(NamedTuple):
    """One of the semicolon-separated parts of a format code."""

    literals: list[str]  # The text before, between and after the placeholders.
    placeholders: list[str]
    is_percentage: bool
    condition: tuple[str, float] | None


def format_general(value: float) -> str:
    """Format `value` with Excel's 15 significant digits. More would show binary rounding error."""
    return f"{value:.15g}"


@lru_cache(256)
def build_number_formatter(code: str, is_1904: bool) -> NumberFormatter:
    """Return a function that formats a number by the format `code`. `is_1904` selects the date system."""
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format

    if code in ("", "General"):
        return format_general
    # openpyxl would take the letters of some units, such as the escaped "m" of "0\\m", for date fields.
    tokens = list(_TOKEN_PATTERN.finditer(code))
    code_without_literals = "".join(token[0] for token in tokens if not (token["quoted"] or token["escaped"]))
    if is_timedelta_format(code_without_literals):
        return _format_duration
    if is_date_format(code_without_literals):
        return partial(_format_date, is_1904)
    return partial(_format_number, _parse_sections(tokens))


def _parse_sections(tokens: list[re.Match[str]]) -> list[_Section]:
    sections = [_Section([""], [], False, None)]
    for token in tokens:
        section = sections[-1]
        if token["character"] == ";":
            sections.append(_Section([""], [], False, None))
        elif token["operator"] in _COMPARISONS:
            sections[-1] = section._replace(condition=(token["operator"], float(token["threshold"])))
        elif token["number"]:
            section.placeholders.append(token["number"])
            section.literals.append("")
        else:
            section.literals[-1] += token["quoted"] or token["escaped"] or token["currency"] or token["character"] or ""
            if token["character"] == "%":
                sections[-1] = section._replace(is_percentage=True)
    return sections[:3]  # The fourth section formats text.


def _select_section(sections: list[_Section], value: float) -> _Section:
    if any(section.condition for section in sections):
        for section in sections:
            if section.condition is None or _COMPARISONS[section.condition[0]](value, section.condition[1]):
                return section
    index = 1 if value < 0 else 2 if value == 0 else 0
    # A dash or blank for zero is less informative than the number, but a word such as "Free" is not.
    if index < len(sections) and (sections[index].placeholders or sections[index].literals[0].strip().isalpha()):
        return sections[index] if value or "-" not in sections[index].literals[0] else sections[0]
    return sections[0]


def _format_number(sections: list[_Section], value: float) -> str:
    literals, placeholders, is_percentage, _ = _select_section(sections, value)
    if not placeholders:
        return literals[0].strip() or format_general(value)
    if len(placeholders) > 1 and value >= 0 and value.is_integer() and _is_digit_mask(placeholders):
        return _fill_digit_mask(literals, placeholders, value)
    # The sign is always written as a minus, so the format's own sign and parentheses are dropped.
    prefix, suffix = literals[0].lstrip(), literals[-1].rstrip().removesuffix("-")
    if "(" in prefix and ")" in suffix:
        prefix, suffix = prefix.replace("(", "", 1), suffix.replace(")", "", 1)
    prefix = prefix.lstrip("+- ")
    if value < 0:
        prefix = prefix.removesuffix("-")
    # A negative section with a word of its own, as in 0 "DR";0 "CR", states the sign with that word.
    has_sign_word = (
        value < 0
        and not any(section.condition for section in sections)
        and literals[-1].strip().upper() in ("CR", "DR")
        and literals != sections[0].literals
    )
    sign, magnitude = "-" * (value < 0 and not has_sign_word), abs(value)
    if any(map(str.isalpha, suffix)):  # Trailing commas scale by thousands, which a suffix such as "k" then names.
        magnitude /= 1000 ** (len(placeholders[-1]) - len(placeholders[-1].rstrip(",")))
    digits = f"{magnitude * 100:.12g}" if is_percentage else format_general(magnitude)
    if len(placeholders) == 1 and not placeholders[0].strip("0"):  # Postal codes and part numbers.
        digits = digits.zfill(min(len(placeholders[0]), _MAX_PADDED_DIGITS))
    if not prefix and suffix.strip() in _CURRENCY_SYMBOLS:
        prefix, suffix = suffix.strip(), ""
    text = f"{sign}{prefix}{digits}{suffix}"
    # A word before a number, as in "Week 3", is often a column name.
    return AmountCell(text) if suffix or (prefix and not prefix.strip().istitle()) or "$" in prefix else text


def _is_digit_mask(placeholders: list[str]) -> bool:
    return all(map(_DIGIT_MASK_PATTERN.fullmatch, placeholders))


def _fill_digit_mask(literals: list[str], placeholders: list[str], value: float) -> str:
    """Distribute the digits of `value` over a mask such as 000-00-0000, from the right."""
    digits = f"{value:.0f}".zfill(len("".join(placeholders).lstrip("#")))
    text = literals[-1]
    for literal, placeholder in zip(literals[-2:0:-1], placeholders[:0:-1], strict=True):
        digits, text = digits[: -len(placeholder)], literal + digits[-len(placeholder) :] + text
    return (literals[0] + digits + text).strip()


def _format_duration(days: float) -> str:
    minutes, seconds = divmod(round(abs(days) * 86_400), 60)
    return f"{'-' * (days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _format_date(is_1904: bool, value: float) -> str:
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    try:
        timestamp = from_excel(value, MAC_EPOCH if is_1904 else WINDOWS_EPOCH)
    except OverflowError, ValueError:
        return format_general(value)
    if isinstance(timestamp, time):
        return timestamp.isoformat("seconds").removesuffix(":00")
    return str(timestamp.isoformat(" ", "seconds")).removesuffix(" 00:00:00")
