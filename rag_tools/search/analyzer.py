"""Converts text in any language to the terms that BM25 matches."""

import re
import threading
import unicodedata
from typing import Any

import regex
import Stemmer

from rag_tools._internal.stopwords import STOPWORDS, is_acronym

# Cached BM25 indexes are keyed by this. Increment it whenever the terms of a text would change.
ANALYZER_VERSION = 5

# Scripts without spaces, and Korean, which joins particles to words, are indexed as character unigrams and bigrams.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD_PATTERN = regex.compile(
    rf"([{_UNSPACED_SCRIPTS}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED_SCRIPTS}]]+)", regex.V1
)
_PLAIN_WORD_PATTERN = re.compile(r"\(?([A-Za-z][a-z]*+)[.,;:?)]*+")
_IDENTIFIER_PART_PATTERN = regex.compile(
    r"\p{Lu}{2,}s(?!\p{Ll})|\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{M}]+|\p{N}+|[\p{L}\p{M}]+"
)
_IGNORED_PATTERN = regex.compile(r"[\u00ad\u200c\u200d\u2060\ufeff]|['’](?:s|t|re|ve|ll|d|m)\b")
# No script stacks over 30 combining marks, and normalization is quadratic in the length of a run.
_EXCESS_MARKS_PATTERN = regex.compile(r"(?<=\p{Grapheme_Extend}{30})\p{Grapheme_Extend}+")
_ACCENT_PATTERN = regex.compile(r"[\u0300-\u036f]")
_NATIVE_DIGIT_PATTERN = regex.compile(r"[\p{Nd}--0-9]", regex.V1)
_LANGUAGE_BY_SCRIPT = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}
_MAX_TERM_CHARACTERS = 64


class _ThreadStemmers(threading.local):
    """A stemmer is not thread-safe. One per thread needs no lock, which a forked child could inherit locked."""

    def __init__(self) -> None:
        self.by_language: dict[str, Any] = {}


_stemmers = _ThreadStemmers()


def analyze(text: str) -> list[str]:
    """Return the case-folded, stemmed terms of `text`, without stopwords. `getUserID` also gives get, user and id."""
    if match := _PLAIN_WORD_PATTERN.fullmatch(text):  # Indexing analyzes word by word, and most words are plain.
        return [] if (word := match[1].lower()) in STOPWORDS else [_stem_word(word[:_MAX_TERM_CHARACTERS])]
    terms: list[str] = []
    for unspaced_run, word in _WORD_PATTERN.findall(_IGNORED_PATTERN.sub("", normalize_text(text))):
        if unspaced_run:
            terms += unspaced_run
            terms += map(str.__add__, unspaced_run, unspaced_run[1:], strict=False)
            continue
        parts = _IDENTIFIER_PART_PATTERN.findall(word)
        for part in [word, *parts] if len(parts) > 1 else [word]:
            folded = part.casefold().replace("ı", "i")  # In Turkish, "I" is the capital of "ı".
            if folded not in STOPWORDS or is_acronym(part):
                terms.append(_stem_word(folded[:_MAX_TERM_CHARACTERS]))
    return terms


def normalize_text(text: str) -> str:
    """Return `text` in NFKC, with the digits and the number separators of every script in ASCII."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", _EXCESS_MARKS_PATTERN.sub("", text)).replace("٫", ".").replace("٬", ",")
    # `regex` may know digits from a newer version of Unicode than `unicodedata` does.
    return _NATIVE_DIGIT_PATTERN.sub(lambda match: str(unicodedata.decimal(match[0], match[0])), text)


def split_identifier(name: str) -> str:
    """Convert `files.getUserID` to "files get User ID", which an embedding model represents better."""
    return " ".join(_IDENTIFIER_PART_PATTERN.findall(name))


def _stem_word(word: str) -> str:
    language = "english" if word.isascii() else _LANGUAGE_BY_SCRIPT.get(unicodedata.name(word[0], "").split(" ")[0])
    if language is None:
        return word
    if language == "english" and not word.isascii():
        word = _ACCENT_PATTERN.sub("", unicodedata.normalize("NFD", word))
    stemmers = _stemmers.by_language
    if language not in stemmers:
        stemmers[language] = Stemmer.Stemmer(language, 0)
    return str(stemmers[language].stemWord(word))
