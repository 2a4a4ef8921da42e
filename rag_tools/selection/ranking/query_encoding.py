"""Splits a query into clauses and words, and embeds each of them."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from rag_tools.embeddings.embedder import Embedder, Vectors, embed, l2_normalize
from rag_tools.embeddings.local import LocalEmbedder
from rag_tools.search.terms import hash_terms

_CLAUSE_END_PATTERN = re.compile(r"""[.!?;]["')\]]?\s+|[\n。！？；，؟।]\s*|\s(?=(?:and|as well as|then|also)\b)""")
_MIN_CLAUSE_TERMS = 2
_MAX_CLAUSE_COUNT = 12

# A first-person statement that requests nothing ("I'm planning a trip for my sister.") is background. At full weight
# it would select tools that the user did not ask for.
_FIRST_PERSON_PATTERN = re.compile(
    r"(?i)\s*(?:(?:I|we)(?:['’](?:m|re|ve)| am| are| have| was| just| recently)|my|our)\b"
)
_REQUEST_PATTERN = re.compile(
    r"(?i)\?|\b(?:need|want|would|like|please|help|could|can|look|search|try|wonder|curious|interest)"
)


@dataclass(frozen=True)
class EncodedQuery:
    """A query's clauses and embeddings. Without an embedder the vectors are None, and only BM25 scores apply.

    Attributes:
        clauses: The whole query at index 0, followed by its clauses if it has more than one.
        is_background: For each item of `clauses`, whether it contains a statement of background.
        clause_vectors: The unit-length embedding of each item of `clauses`.
        word_vectors: The contextual embedding of each content word. If the embedder has no token embeddings, or the
            query has no content word, these are the clause vectors.
        word_clause_indices: For each word vector, the index of its clause.
        fluency: The reliability of the embeddings, from 0 to 1. It is low for text in a language that the model does
            not know.
    """

    clauses: list[str]
    is_background: list[bool]
    clause_vectors: Vectors | None = None
    word_vectors: Vectors | None = None
    word_clause_indices: Sequence[int] = ()
    fluency: float = 0.0


def encode_query(text: str, embedder: Embedder | None) -> EncodedQuery:
    """Encode `text` with one inference call of a local model, or one batch of any other embedder."""
    clause_starts = _find_clause_starts(text)
    clauses = [text]
    if len(clause_starts) > 1:
        clauses += [text[start:end] for start, end in pairwise([*clause_starts, len(text)])]
    is_background = list(map(_is_background_clause, clauses[1:]))
    is_background.insert(0, any(is_background))
    if embedder is None:
        return EncodedQuery(clauses, is_background)

    # `fluency` is an optional Embedder method: the fraction of a text that the model knows.
    estimate_fluency = getattr(embedder, "fluency", None)
    fluency = estimate_fluency(text) if estimate_fluency else 1.0
    if isinstance(embedder, LocalEmbedder) and embedder.pools_by_mean:
        return EncodedQuery(clauses, is_background, *_pool_token_embeddings(text, clause_starts, embedder), fluency)
    vectors = embed(embedder, clauses, queries=True)
    return EncodedQuery(clauses, is_background, vectors, vectors, range(len(clauses)), fluency)


def _pool_token_embeddings(
    text: str, clause_starts: list[int], embedder: LocalEmbedder
) -> tuple[Vectors, Vectors, Sequence[int]]:
    """Embed `text` once. Return the vectors of its clauses and of its content words, and each word's clause index."""
    token_vectors, token_spans = embedder.embed_tokens(text, condense=True)
    spans = token_spans.tolist()
    # Index 0 is the whole query. Special tokens have the span (0, 0), and belong to no other clause.
    clause_count = len(clause_starts) + 1 if len(clause_starts) > 1 else 1
    clause_indices = [bisect_right(clause_starts, start) if end and clause_count > 1 else 0 for start, end in spans]
    clause_index_by_word_end = {
        end: clause_index
        for (start, end), clause_index in zip(spans, clause_indices, strict=True)
        if _is_content_word(text[start:end])
    }
    # Each row of `membership` selects the tokens of one clause or word.
    membership = np.concatenate(
        [
            np.arange(clause_count)[:, None] == clause_indices,
            np.array([*clause_index_by_word_end])[:, None] == token_spans[:, 1],
        ],
        dtype=np.float32,
    )
    membership[0] = 1
    vectors = l2_normalize(np.vecmat(membership, token_vectors))  # Unlike `@`, this starts no BLAS threads.
    if not clause_index_by_word_end:
        return vectors, vectors, range(clause_count)
    return vectors[:clause_count], vectors[clause_count:], list(clause_index_by_word_end.values())


def _find_clause_starts(text: str) -> list[int]:
    """Return the offset of each clause. A fragment with fewer than `_MIN_CLAUSE_TERMS` terms joins its neighbor."""
    boundaries = [match.end() for match in _CLAUSE_END_PATTERN.finditer(text)]
    if not boundaries:
        return [0]
    starts, clause_term_count = [0], 0
    for start, end in pairwise([0, *boundaries, len(text)]):
        fragment_term_count = len(hash_terms(text[start:end]))
        if min(clause_term_count, fragment_term_count) >= _MIN_CLAUSE_TERMS:
            starts.append(start)
            clause_term_count = 0
        clause_term_count += fragment_term_count
    # Keeping every n-th start merges adjacent clauses.
    return starts[:: math.ceil(len(starts) / _MAX_CLAUSE_COUNT)]


def _is_background_clause(clause: str) -> bool:
    return bool(_FIRST_PERSON_PATTERN.match(clause)) and not _REQUEST_PATTERN.search(clause)


@lru_cache(20_000)
def _is_content_word(word: str) -> bool:
    """Return whether `word` yields a search term. Stop words and punctuation do not."""
    return len(hash_terms(word)) > 0
