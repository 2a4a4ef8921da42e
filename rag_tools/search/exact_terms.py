"""The terms that must match as a whole: versions, part numbers, error codes, dotted names and numbers.

`analyze` splits "1.2.0" into three digits, which "2.0.1" also has. These terms are indexed in addition to its own.
"""

import re

from rag_tools.search.analyzer import analyze, normalize_text

_MAX_TERM_CHARACTERS = 100
# A name with fewer digits, such as "UTF-8", is a word whose parts match it well enough.
_MIN_CODE_DIGITS = 3
_COMPOUND_PATTERN = re.compile(r"[a-z0-9]++(?:(?:[-._/,'’]|::|_++)[a-z0-9]++)++")
_FIELD_SEPARATOR_PATTERN = re.compile(r"[/,'’]")
_DOTTED_NUMBER_PATTERN = re.compile(r"[0-9]++(?:\.[0-9]++)++")
# "1,234.50", "1.234,50", "1'234", the Indian "1,23,456" and, without groups, "3,5" and "20.00".
_NUMBER_PATTERN = re.compile(
    r"(?P<integer>[1-9]\d{0,2}(?P<separator>[.,'’])(?:\d{2,3}(?P=separator))*\d{3}|\d+)(?:[.,](?P<fraction>\d+))?"
)
_SPACED_NUMBER_PATTERN = re.compile(r"(?=[1-9])(?<![\d.,])\d{1,3}(?: \d{3})+(?!\d)")
_UNITS = "zero one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
# "One" is more often a pronoun than a number.
_NUMBER_BY_WORD = {word: number for number, word in enumerate(f"{_UNITS} {_TEENS}".split()) if number != 1} | {
    f"{tens_word}-{unit_word}" if unit else tens_word: 10 * tens + unit
    for tens, tens_word in enumerate(_TENS.split(), 2)
    for unit, unit_word in enumerate(_UNITS.split())
}


def extract_exact_terms(word: str) -> list[str]:
    """Return the exact terms of a word that has no whitespace. A number's term is that of its plain digits."""
    word = normalize_text(word).lower()
    if (number := _NUMBER_BY_WORD.get(word.strip(".,;:!?()\"'"))) is not None:
        return [str(number)]
    terms: list[str] = []
    for compound in _COMPOUND_PATTERN.findall(word):
        if len(compound) > _MAX_TERM_CHARACTERS:
            continue
        if match := _NUMBER_PATTERN.fullmatch(compound):
            integer, fraction = re.sub(r"\D", "", match["integer"]), match["fraction"] or ""
            terms.append(integer if fraction in ("", "00") else f"{integer}.{fraction}")
            if _FIELD_SEPARATOR_PATTERN.search(compound):  # Without one, "1.000" may be a decimal number too.
                continue
        for name in _FIELD_SEPARATOR_PATTERN.split(compound):
            terms += _extract_name_terms(name)
    return list(dict.fromkeys(terms))


def extract_spaced_numbers(text: str) -> list[str]:
    """Return the plain digits of each number such as "12 500"."""
    return ["".join(number.split()) for number in _SPACED_NUMBER_PATTERN.findall(text)]


def _extract_name_terms(name: str) -> list[str]:
    # The version in "v1.2.0" or "python-3.14.tar".
    terms = _DOTTED_NUMBER_PATTERN.findall(name)
    if "." in name or "_" in name or ":" in name:
        terms.append(name.replace("::", "."))
    elif "-" in name and sum(map(str.isdigit, name)) >= _MIN_CODE_DIGITS:
        terms += analyze(name.replace("-", ""))[:1]  # "XK-200" is also written "XK200".
    return terms
