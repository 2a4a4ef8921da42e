"""Finds candidates in a Chroma collection: by vector, and by the query's rarest words.

Chroma cannot rank by keywords or count terms. Words are therefore matched as substrings, and the statistics for BM25
are estimated from a sample of the collection.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rag_tools.embeddings.embedder import Vectors, l2_normalize
from rag_tools.knowledge.stores.chunk_terms import CHUNK_BM25
from rag_tools.knowledge.stores.protocol import ChunkId
from rag_tools.knowledge.stores.searching import COSINE_SAMPLE_SIZE, CandidateQuery, Candidates
from rag_tools.search.analyzer import analyze
from rag_tools.search.bm25 import CorpusStatistics, TermCounts
from rag_tools.search.postings import TERM_MASK
from rag_tools.search.terms import TermIds, hash_terms

# Every knowledge base imports this module, so chromadb is imported only on use.
if TYPE_CHECKING:
    from chromadb import Collection

ROW_COLUMNS: Any = ["documents", "metadatas", "embeddings"]

_MAX_RECORDS_PER_QUERY = 300  # The limit of Chroma Cloud. Only a larger `k` asks for more.
_MAX_KEYWORDS = 5
# In text without spaces, many of the rarest bigrams span two words and occur nowhere.
_MAX_CHARACTER_BIGRAMS = 20
_MIN_SUBSTRING_CHARACTERS = 3  # A shorter substring occurs in too many other words.
_SAMPLE_PAGE_SIZE = 50
_MAX_SAMPLE_AGE_SECONDS = 600
_MAX_SAMPLE_DRIFT = 0.1
_WORD_PATTERN = re.compile(r"\w+(?:[.-]\w+)*")


class CollectionRow(NamedTuple):
    """One record of a collection."""

    id: str
    text: str | None
    metadata: Mapping[str, Any]
    vector: Vectors


@dataclass(frozen=True)
class _Sample:
    """Arbitrary rows of a collection that had `collection_size` rows. `terms` has each row's terms, sorted."""

    collection_size: int
    revision: str
    expiry_time: float
    terms: TermIds
    vectors: Vectors
    mean_length: float

    def count_rows(self, terms: TermIds) -> np.ndarray:
        """Return the number of rows that contain each term."""
        return self.terms.searchsorted(terms, "right") - self.terms.searchsorted(terms)


class CollectionSearch:
    """Searches one collection. The caller translates Chroma's errors.

    Args:
        build_texts: Returns the text that BM25 indexes for each row.
    """

    def __init__(self, build_texts: Callable[[Sequence[CollectionRow]], list[str]]) -> None:
        self._build_texts = build_texts
        self._sample: _Sample | None = None

    def refresh_sample(self, collection: Collection, revision: str = "") -> None:
        """Take a new sample if the collection has changed enough. `revision` shows any change of a small one."""
        size, sample = collection.count(), self._sample
        if (
            sample is not None
            and time.monotonic() < sample.expiry_time
            and abs(size - sample.collection_size) <= _MAX_SAMPLE_DRIFT * size
            and (size > _MAX_RECORDS_PER_QUERY or revision == sample.revision)
        ):
            return
        offsets = range(0, size, max(_SAMPLE_PAGE_SIZE, size * _SAMPLE_PAGE_SIZE // COSINE_SAMPLE_SIZE))
        pages = (collection.get(limit=_SAMPLE_PAGE_SIZE, offset=offset, include=ROW_COLUMNS) for offset in offsets)
        rows = [row for page in pages for row in parse_rows(page)]
        term_counts = self._count_terms(rows)
        self._sample = _Sample(
            collection_size=size,
            revision=revision,
            expiry_time=time.monotonic() + _MAX_SAMPLE_AGE_SECONDS,
            terms=_sort_terms(term_counts),
            vectors=_stack_unit_vectors(rows),
            mean_length=sum(counts.length for counts in term_counts) / max(len(rows), 1),
        )

    def find_rows(
        self, collection: Collection, query: CandidateQuery, vector: Vectors | None, **restrictions: Any
    ) -> list[CollectionRow]:
        """Return the rows nearest to `vector`, and then the nearest of those that contain a rare word.

        Args:
            collection: The collection, of which a sample has been taken.
            query: The search.
            vector: The query's vector, with the length that the collection's distance expects.
            **restrictions: Chroma's `where` and `ids`.
        """

        def request_rows(limit: int, where_document: Any = None) -> list[CollectionRow]:
            options = restrictions | {"where_document": where_document, "include": ROW_COLUMNS}
            if vector is None:
                return parse_rows(collection.get(limit=limit, **options))
            response: Any = collection.query(vector[np.newaxis], n_results=limit, **options)
            return parse_rows({column: response[column][0] for column in ("ids", *ROW_COLUMNS)})

        rows = [] if vector is None else request_rows(query.limit)
        if vector is None or len(rows) == query.limit:
            keyword_limit = query.limit // 2
            for substrings in self._group_substrings(query.text, keyword_limit):
                # One regular expression takes Chroma less time than a `$contains` for each spelling of one word.
                rows += request_rows(keyword_limit, {"$regex": f"(?i){'|'.join(map(re.escape, substrings))}"})
        return list({row.id: row for row in rows}.values())

    def build_candidates(
        self, query: CandidateQuery, rows: Sequence[CollectionRow], ids: Sequence[ChunkId], matching_count: int | None
    ) -> Candidates:
        """Describe `rows`, whose keys are `ids`. `matching_count` is None if every row passes the filter."""
        sample = self._sample
        if not rows or sample is None:
            return Candidates()
        term_counts = self._count_terms(rows)
        query_terms = CHUNK_BM25.count_terms(query.text).terms
        row_count = max(sample.collection_size, len(rows))
        candidate_terms = _sort_terms(term_counts)
        # A rare term is missing from the sample, but the candidates include the rows that contain it.
        frequencies = np.maximum(
            sample.count_rows(query_terms) * sample.collection_size // max(len(sample.vectors), 1),
            candidate_terms.searchsorted(query_terms, "right") - candidate_terms.searchsorted(query_terms),
        )
        vectors = _stack_unit_vectors(rows)
        vector = np.zeros(vectors.shape[1], np.float32) if query.vector is None else query.vector
        return Candidates(
            ids=ids,
            cosines=np.vecdot(vectors, vector),
            term_counts=term_counts,
            statistics=CorpusStatistics(
                row_count, sample.mean_length, dict(zip(query_terms.tolist(), frequencies.tolist(), strict=True))
            ),
            cosine_sample=np.vecdot(sample.vectors if sample.vectors.shape[1] == len(vector) else vectors, vector),
            matching_chunk_count=row_count if matching_count is None else matching_count,
        )

    def _count_terms(self, rows: Sequence[CollectionRow]) -> list[TermCounts]:
        return list(map(CHUNK_BM25.count_terms, self._build_texts(rows)))

    def _group_substrings(self, query: str, limit: int) -> list[list[str]]:
        """Return the query's rarest words, each cut to its stem so that other inflections match, in up to two groups.

        Each group costs one request for `limit` rows. The first has the words whose rows should all fit in it, so that
        the rows of a common word do not displace them.
        """
        if (sample := self._sample) is None:
            return []
        ranked: dict[str, tuple[int, int]] = {}
        max_count = _MAX_KEYWORDS
        for word in dict.fromkeys(_WORD_PATTERN.findall(query)):
            terms = analyze(word)
            if bigrams := _select_character_bigrams(terms):
                max_count = _MAX_CHARACTER_BIGRAMS
                words = {term: term for term in terms if term in bigrams or len(term) >= _MIN_SUBSTRING_CHARACTERS}
            elif terms and len(word) >= _MIN_SUBSTRING_CHARACTERS:
                stem = terms[0].removesuffix("i")  # The stem of "study" and "studies" is "studi".
                is_prefix = len(terms) == 1 and len(stem) >= _MIN_SUBSTRING_CHARACTERS and word.lower().startswith(stem)
                words = {word[: len(stem)] if is_prefix else word: word}
            else:
                continue
            for substring, text in words.items():
                ranked[substring] = int(sample.count_rows(hash_terms(text) & TERM_MASK).min()), -len(text)
        substrings = sorted(ranked, key=ranked.__getitem__)[:max_count]
        # A word that the sample lacks can still occur in the rows that one sampled row stands for.
        sample_counts = np.cumsum([ranked[substring][0] + 1 for substring in substrings])
        rare_count = max(1, int((sample_counts * sample.collection_size <= limit * len(sample.vectors)).sum()))
        return [group for group in (substrings[:rare_count], substrings[rare_count:]) if group]


def parse_rows(page: Any) -> list[CollectionRow]:
    """Convert a response with `ROW_COLUMNS`."""
    rows = zip(*(page[column] for column in ("ids", *ROW_COLUMNS)), strict=True)
    return [CollectionRow(row_id, text, metadata or {}, vector) for row_id, text, metadata, vector in rows]


def _select_character_bigrams(terms: Sequence[str]) -> set[str]:
    """The analyzer splits a script without spaces into characters and their pairs. Return the pairs."""
    characters = {term for term in terms if len(term) == 1 and not term.isascii()}
    return {term for term in terms if len(term) == 2 and set(term) <= characters}


def _sort_terms(term_counts: Sequence[TermCounts]) -> TermIds:
    return np.sort(np.concatenate([np.empty(0, np.int64), *(counts.terms for counts in term_counts)]))


def _stack_unit_vectors(rows: Sequence[CollectionRow]) -> Vectors:
    return l2_normalize(np.array([row.vector for row in rows], np.float32)) if rows else np.empty((0, 0), np.float32)
