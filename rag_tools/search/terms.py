"""Represents terms as 64-bit hashes, so that an index has no vocabulary to merge, save or load."""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rag_tools.search.analyzer import analyze, normalize_text
from rag_tools.search.dates import extract_date_terms
from rag_tools.search.exact_terms import extract_exact_terms, extract_spaced_numbers

TermIds = NDArray[np.int64]

_NGRAM_CHARACTERS = 4
_MAX_CACHED_WORD_CHARACTERS = 40
_MAX_CACHED_WORDS = 100_000
_DIGIT_PATTERN = re.compile(r"\d")

# A new word is analyzed twice in quick succession: for its terms, and for their n-grams.
_analyze_word = lru_cache(maxsize=256)(analyze)


def _pack_hashes(terms: Iterable[str]) -> bytes:
    return b"".join([hashlib.blake2b(term.encode(), digest_size=8).digest() for term in terms])


class _WordHashCache(dict[str, bytes]):
    """Maps each whitespace-separated word to its packed term hashes. Words recur, so this avoids most analysis."""

    def __init__(self, extract_terms: Callable[[str], Iterable[str]]) -> None:
        self._extract_terms = extract_terms

    def __missing__(self, word: str) -> bytes:
        hashes = _pack_hashes(self._extract_terms(word))
        if len(word) <= _MAX_CACHED_WORD_CHARACTERS:
            if len(self) >= _MAX_CACHED_WORDS:
                self.clear()
            self[word] = hashes
        return hashes

    def hash_text(self, text: str) -> TermIds:
        return np.frombuffer(b"".join(map(self.__getitem__, text.split())), "<i8")


def _extract_ngrams(word: str) -> list[str]:
    ngrams = [
        f"#{term[start : start + _NGRAM_CHARACTERS]}"
        for term in _analyze_word(word)
        for start in range(len(term) - _NGRAM_CHARACTERS + 1)
    ]
    # Add the unhyphenated form as a plain term, so that "e-mail" and "IL-6" also match "email" and "IL6".
    return ngrams + analyze(word.replace("-", ""))[:1] if "-" in word else ngrams


_term_hashes = _WordHashCache(_analyze_word)
_ngram_hashes = _WordHashCache(_extract_ngrams)
_exact_term_hashes = _WordHashCache(extract_exact_terms)


def hash_terms(text: str) -> TermIds:
    """Return the hashes of `analyze(text)`."""
    return _term_hashes.hash_text(text)


def hash_character_ngrams(text: str) -> TermIds:
    """Return the hashes of each term's character 4-grams, which match compounds, inflections and misspellings."""
    return _ngram_hashes.hash_text(text)


def hash_exact_terms(text: str) -> TermIds:
    """Return the hashes of the versions, codes, dotted names, numbers and dates in `text`, each as one term."""
    hashes = _exact_term_hashes.hash_text(text)
    if not _DIGIT_PATTERN.search(text):
        return hashes
    text = normalize_text(text)
    return np.append(
        hashes, np.frombuffer(_pack_hashes(extract_date_terms(text) + extract_spaced_numbers(text)), "<i8")
    )


def hash_bigrams(terms: TermIds) -> TermIds:
    """Return a hash for each pair of adjacent terms, so that a phrase scores higher than its separate words."""
    return terms[:-1] * 31 + terms[1:]
