"""Shortens texts for a model whose vectors barely depend on English stopwords, punctuation and repeated words."""

from collections import Counter

import regex

from rag_tools._internal.stopwords import QUESTION_WORDS, STOPWORDS, is_acronym
from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL

# A contraction's ending is matched without a group, so it is dropped.
_WORD_PATTERN = regex.compile(r"(?<=\p{L})['’](?:s|re|ve|ll|d|m)\b|([\p{L}\p{M}\p{N}]+|[\p{Sc}%])")
# A code fence or an indented line. The punctuation and keywords of code carry meaning.
_CODE_PATTERN = regex.compile(r"```|^(?:\t| {4,})\S", regex.MULTILINE)
# A second occurrence marks a word as the chunk's topic. Further ones do not improve the ranking.
_MAX_OCCURRENCES_PER_CHUNK = 2
_NEGATIONS = frozenset({"no", "not", "never"})
# In a few names and values, such as "from: to:" or "state: on off", stopwords carry the meaning.
_MAX_UNCONDENSED_DETAIL_CHARACTERS = 60


def supports_condensing(embedder_identity: str) -> bool:
    """Only the default model is known to rank condensed texts as well as whole ones."""
    return embedder_identity == DEFAULT_MODEL


def condense_document(text: str) -> str:
    """Return the keywords of `text`, or `text` itself if it contains code or no keyword."""
    if _CODE_PATTERN.search(text):
        return text
    return " ".join(_extract_keywords(text, _MAX_OCCURRENCES_PER_CHUNK)) or text


def append_new_keywords(text: str, details: str) -> str:
    """Return `text`, followed by each keyword of `details` that it lacks. Short `details` are appended whole."""
    if len(details) <= _MAX_UNCONDENSED_DETAIL_CHARACTERS:
        return f"{text} {details.strip()}".rstrip()
    new_keywords = _extract_keywords(f"{text} {details}", 1)[len(_extract_keywords(text, 1)) :]
    return " ".join([text, *new_keywords])


def condense_query(text: str) -> str:
    """Return `text` without a final "?" and the words that `is_skipped_in_query`, or `text` if nothing remains."""
    return " ".join(word for word in text.split() if not is_skipped_in_query(word)).removesuffix("?").rstrip() or text


def is_skipped_in_query(word: str) -> bool:
    """Return whether `word` is a stopword other than a question word, which tells what kind of answer is expected."""
    return _is_stopword(word) and word.lower() not in QUESTION_WORDS


def _extract_keywords(text: str, max_occurrences: int) -> list[str]:
    """Return the words of `text` that are not stopwords, in order.

    A word is kept up to `max_occurrences` times. Numbers, symbols and negations modify their neighbors, so all stay.
    """
    counts: Counter[str] = Counter()
    keywords = []
    for word in _WORD_PATTERN.findall(text):
        if word and not _is_stopword(word) and counts[word.lower()] < max_occurrences:
            if word.isalpha() and word.lower() not in _NEGATIONS:
                counts[word.lower()] += 1
            keywords.append(word)
    return keywords


def _is_stopword(word: str) -> bool:
    return word.lower() in STOPWORDS and not is_acronym(word)
