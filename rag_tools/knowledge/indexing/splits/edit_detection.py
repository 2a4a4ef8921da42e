"""Tells an edited text from another part of the same file, where the metadata cannot.

Similarity alone is not enough: the entries of a price list or a catalog follow one template. A wrong "yes" deletes
text, and a wrong "no" only keeps the old text with a warning, so each rule needs some further evidence.
"""

import re
from itertools import pairwise, takewhile

from rag_tools.knowledge.indexing.splits.split import Group

# A word, or one character of a script that is written without spaces.
_TOKEN = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\u9fff]+|\w")
# Similarities are Dice coefficients of word bigrams. In a short text, one changed word is a large share of them.
_MIN_EDIT_SIMILARITY = 0.5
_MIN_SHORT_EDIT_SIMILARITY = 0.3
_MIN_SCATTERED_EDIT_SIMILARITY = 0.7
_MAX_SHORT_TEXT_TOKENS = 15
_MIN_SPLIT_OVERLAP_TOKENS = 3
# Entries that follow a template name their subject within this many tokens.
_OPENING_TOKEN_COUNT = 10
# The frameworks' splitters make no longer splits by default, so a longer text is a whole page or file.
_MAX_SPLIT_CHARACTERS = 5000
_FIRST_TWO_NUMBERS = ((["0"], ["1"]), (["1"], ["2"]))


def is_edit(new_splits: Group, stored_splits: Group) -> bool:
    """Return whether the two groups are evidently two versions of one text."""
    if len(new_splits) == len(stored_splits) == 1:
        return _is_edited_text(new_splits[0].text, stored_splits[0].text)
    if compute_similarity(new_splits, stored_splits) < _MIN_EDIT_SIMILARITY:
        return False
    # A continuation neither repeats a split, nor starts as the stored text does.
    new_texts, first_text = {split.text for split in new_splits}, new_splits[0].text
    first_words = f" {' '.join(_tokenize(first_text))} "
    for stored in stored_splits:
        opening = _tokenize(stored.text)[:_OPENING_TOKEN_COUNT]
        repeats_opening = len(opening) == _OPENING_TOKEN_COUNT and f" {' '.join(opening)} " in first_words
        if stored.text in new_texts or repeats_opening:
            return True
    return False


def compute_similarity(first: Group, second: Group) -> float:
    """Return the share of word bigrams that two groups have in common, from 0 to 1."""
    first_bigrams, second_bigrams = (
        {bigram for split in group for bigram in _collect_bigrams(_tokenize(split.text))} for group in (first, second)
    )
    return _compute_dice_coefficient(first_bigrams, second_bigrams)


def _is_edited_text(new_text: str, stored_text: str) -> bool:
    new, stored = _tokenize(new_text), _tokenize(stored_text)
    if new == stored or (len(stored) >= _MIN_SPLIT_OVERLAP_TOKENS and new[: len(stored)] == stored):
        return True  # Only the punctuation or the case changed, or text was appended.
    # A splitter repeats the end of each split at the start of the next. That overlap is no sign of an edit.
    new, stored = new[_count_overlap_tokens(stored, new) :], stored[_count_overlap_tokens(new, stored) :]
    similarity = _compute_dice_coefficient(_collect_bigrams(new), _collect_bigrams(stored))
    if min(len(new_text), len(stored_text)) > _MAX_SPLIT_CHARACTERS:
        return similarity >= _MIN_EDIT_SIMILARITY
    prefix_length = _count_common_prefix(new, stored)
    suffix_length = _count_common_prefix(new[prefix_length:][::-1], stored[prefix_length:][::-1])
    new_part, stored_part = (tokens[prefix_length : len(tokens) - suffix_length] for tokens in (new, stored))
    if prefix_length < _OPENING_TOKEN_COUNT and (stored_part[:1], new_part[:1]) in _FIRST_TWO_NUMBERS:
        return False  # "Step 1" is followed by "Step 2".
    if set(new_part).isdisjoint(stored_part):  # One passage was changed, inserted or removed.
        is_short = max(len(new), len(stored)) <= _MAX_SHORT_TEXT_TOKENS
        return similarity >= (_MIN_SHORT_EDIT_SIMILARITY if is_short else _MIN_EDIT_SIMILARITY)
    return prefix_length >= _OPENING_TOKEN_COUNT and similarity >= _MIN_SCATTERED_EDIT_SIMILARITY


def _tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second, strict=False)))


def _collect_bigrams(tokens: list[str]) -> set[tuple[str, str]]:
    return set(pairwise(["", *tokens, ""]))


def _compute_dice_coefficient(first: set[tuple[str, str]], second: set[tuple[str, str]]) -> float:
    return 2 * len(first & second) / (len(first) + len(second))


def _count_overlap_tokens(first: list[str], second: list[str]) -> int:
    """Return the length of the longest suffix of `first` that is a prefix of `second`."""
    for length in range(min(len(first), len(second)), _MIN_SPLIT_OVERLAP_TOKENS - 1, -1):
        if first[-length] == second[0] and first[-1] == second[length - 1] and first[-length:] == second[:length]:
            return length
    return 0
