"""Lists the texts by which a user may refer to an enum value, and normalizes texts for matching."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rag_tools.search.analyzer import analyze, split_identifier

_SPLIT_IDENTIFIER_WEIGHT = 0.9
_ACRONYM_WEIGHT = 0.6

# Keeps "1.5", "C++" and "C#" as single words.
_WORD_PATTERN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+[+#]*")
_PROPER_NAME_PATTERN = re.compile(r"\b[A-Z][a-z]+(?: (?:of |and |the )*[A-Z][a-z]+)+")
_DOTTED_ACRONYM_PATTERN = re.compile(r"\b(?:[A-Z]\.){2,}")
_CLAUSE_SEPARATOR_PATTERN = re.compile(r"[,;\n]|\.\s|\s(?:and|or)\s")
# What follows a value when a description explains it. Group 1 is the explanation.
_EXPLANATION_REGEX = r"""['"`]?\s*(?:[:=(–]|-\s|\b(?:for|means|is|represents|indicates)\b)(.+)"""

_CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen twenty"""
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "thirty forty fifty sixty seventy eighty ninety hundred"
_DIGITS_BY_NUMBER_WORD = {
    word: str(start + step * index)
    for words, start, step in ((_CARDINALS, 0, 1), (_ORDINALS, 1, 1), (_TENS, 30, 10))
    for index, word in enumerate(words.split())
} | {"single": "1", "couple": "2", "pair": "2", "dozen": "12"}


@dataclass(frozen=True)
class AnalyzedText:
    """A text normalized for matching, with English number words converted to digits.

    Attributes:
        terms: Its stemmed terms.
        phrase: Its case-folded words, with a space around each, so that a substring test matches whole words.
        uppercase_words: Its words that are written in uppercase.
    """

    terms: frozenset[str]
    phrase: str
    uppercase_words: frozenset[str]


@dataclass(frozen=True, eq=False)
class ValueAlias:
    """One way to refer to an enum value.

    Attributes:
        value_index: The index of the value in its enum.
        text: The alias.
        weight: The factor for the score of a match.
        code: The uppercase form of a short code such as IN or TRY, which may also be an ordinary word.
    """

    value_index: int
    text: AnalyzedText
    weight: float = 1.0
    code: str | None = None


def analyze_text(text: str) -> AnalyzedText:
    """Normalize `text` for matching."""
    text = _DOTTED_ACRONYM_PATTERN.sub(lambda match: match[0].replace(".", ""), unicodedata.normalize("NFKC", text))
    words = _WORD_PATTERN.findall(text)
    folded_words = [_DIGITS_BY_NUMBER_WORD.get(word, word) for word in map(str.casefold, words)]
    terms = {_DIGITS_BY_NUMBER_WORD.get(term, term) for term in analyze(text)}
    terms.update(word.lstrip("0") or "0" for word in folded_words if word.isdigit() or word.endswith(("+", "#")))
    return AnalyzedText(frozenset(terms), f" {' '.join(folded_words)} ", frozenset(filter(str.isupper, words)))


def iter_value_aliases(value_index: int, value: Any, label: str, explanation: str) -> Iterator[ValueAlias]:
    """Yield the aliases of `value`: the value itself, its words, its label, its explanation and its acronyms."""
    text = str(value)
    if _is_short_code(text):
        yield ValueAlias(value_index, analyze_text(text.upper()), code=text.upper())
    else:
        yield ValueAlias(value_index, analyze_text(text))
        if (words := split_identifier(text)) != text:
            yield ValueAlias(value_index, analyze_text(words), _SPLIT_IDENTIFIER_WEIGHT)
    for synonym in filter(None, (label, explanation)):
        yield ValueAlias(value_index, analyze_text(synonym))
    for acronym in extract_acronyms(f"{label}, {text.replace('_', ' ')}"):
        yield ValueAlias(value_index, analyze_text(acronym), _ACRONYM_WEIGHT, code=acronym)


def extract_acronyms(text: str) -> list[str]:
    """Return the acronym of each proper name in `text`, such as USA for United States of America."""
    return ["".join(filter(str.isupper, name)) for name in _PROPER_NAME_PATTERN.findall(text)]


def extract_explanations(values: list[Any], description: str) -> list[str]:
    """Return each value's explanation in a description such as "1 for cleaning, 2 = ironing", or an empty string."""
    phrases = {str(value): analyze_text(str(value)).phrase for value in values} if description else {}
    explanations: dict[str, str] = {}
    for clause in _CLAUSE_SEPARATOR_PATTERN.split(description):
        clause_phrase = analyze_text(clause).phrase
        mentioned_values = [value for value, phrase in phrases.items() if phrase.strip() and phrase in clause_phrase]
        if len(mentioned_values) != 1:
            continue
        [value] = mentioned_values
        if match := re.search(rf"(?<!\w){re.escape(value)}{_EXPLANATION_REGEX}", clause):
            explanations.setdefault(value, match[1].strip(" .'\")>"))
    return [explanations.get(str(value), "") for value in values]


def _is_short_code(text: str) -> bool:
    return text.isalpha() and text.isascii() and (len(text) <= 2 or (len(text) == 3 and text.isupper()))
