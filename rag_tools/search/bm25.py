"""A BM25 index in NumPy arrays."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rag_tools.search.postings import MAX_OCCURRENCES_PER_BATCH, TERM_MASK, Postings
from rag_tools.search.scoring import Scores
from rag_tools.search.terms import TermIds, hash_bigrams, hash_character_ngrams, hash_exact_terms, hash_terms

WeightedText = str | Sequence[tuple[str, float]]
"""A text, or fields with weights, such as `[(name, 3.0), (description, 1.0)]`."""

_REMOVED_ROW_LENGTH = -1.0
# A segment of this size is not merged further, which bounds the time and memory of one merge.
_MAX_MERGED_POSTINGS = 3_000_000


class TermCounts(NamedTuple):
    """The analysis of one text, which a store can keep instead of an index in memory.

    Attributes:
        terms: The distinct term hashes, sorted.
        counts: The frequency of each term.
        length: The number of words.
    """

    terms: TermIds
    counts: NDArray[np.uint16]
    length: int


class CorpusStatistics(NamedTuple):
    """What BM25 needs to know about the rows that are not in memory.

    Attributes:
        row_count: The number of rows.
        mean_length: The mean of their `TermCounts.length`.
        document_frequencies: The number of rows that contain each term. A missing term occurs in none.
    """

    row_count: int
    mean_length: float
    document_frequencies: Mapping[int, int]


class BM25Index:
    """An immutable BM25 index with one row per text, which threads can share.

    `with_texts` and `without_rows` return a new index, at a cost that depends mainly on the size of the change. Its
    scores equal those of an index built from scratch.

    Args:
        texts: The rows.
        k1: The term frequency saturation.
        b: The strength of length normalization.
        bigram_weight: The weight of a pair of adjacent terms, relative to one term. At 0, bigrams are not indexed.
        ngram_weight: The weight of a character n-gram, relative to one term. At 0, n-grams are not indexed.
        exact_weight: The weight of a whole version, code, number or date. At 0, they are not indexed.
    """

    def __init__(
        self,
        texts: Iterable[WeightedText] = (),
        *,
        k1: float = 1.2,
        b: float = 0.75,
        bigram_weight: float = 0.0,
        ngram_weight: float = 0.0,
        exact_weight: float = 0.0,
    ) -> None:
        self._k1, self._b = k1, b
        self._bigram_weight, self._ngram_weight, self._exact_weight = bigram_weight, ngram_weight, exact_weight
        self._set_contents(*self._index_texts([], np.empty(0, np.float32), texts))

    def __len__(self) -> int:
        """Return the number of rows, including removed ones."""
        return len(self._row_lengths)

    @property
    def memory_bytes(self) -> int:
        """The size of the postings."""
        return sum(array.nbytes for segment in self._segments for array in vars(segment).values())

    def concatenate(self, others: Iterable[BM25Index]) -> BM25Index:
        """Return an index with the rows of `others` appended. They must have the same settings."""
        segments, row_lengths = list(self._segments), self._row_lengths
        for other in others:
            segments += [replace(segment, rows=segment.rows + len(row_lengths)) for segment in other._segments]
            row_lengths = np.append(row_lengths, other._row_lengths)
        return self._copy_with_contents(segments, row_lengths)

    def with_texts(self, texts: Iterable[WeightedText]) -> BM25Index:
        """Return an index with `texts` appended as new rows."""
        return self._copy_with_contents(*self._index_texts(list(self._segments), self._row_lengths, texts))

    def without_rows(self, rows: Sequence[int] | NDArray[np.integer[Any]]) -> BM25Index:
        """Return an index in which `rows` are removed and score 0. The other rows keep their numbers."""
        row_lengths = self._row_lengths.copy()
        row_lengths[np.asarray(rows, np.int64)] = _REMOVED_ROW_LENGTH
        return self._copy_with_contents(self._segments, row_lengths)

    def compact(self) -> BM25Index:
        """Return an index without the removed rows. The other rows are renumbered in order."""
        new_rows = (np.cumsum(self._is_live) - 1).astype(np.int32)
        segments: list[Postings] = []
        for segment in self._segments:
            if renumbered := segment.renumber_rows(self._is_live, new_rows):
                _append_segment(segments, renumbered)
        return self._copy_with_contents(segments, self._row_lengths[self._is_live])

    def compute_scores(self, query: str, *, relative: bool = False) -> Scores:
        """Return one score per row, which is 0 if no term matches.

        Args:
            query: The query. A repeated term counts once.
            relative: Whether to divide by the norm of the query words' IDF weights, so that the scores of different
                queries are comparable. A row that contains a one-word query then scores about 1, and a row that
                contains only the most common word of a long query scores near 0.
        """
        term_weights, word_count = self._compute_query_weights(query)
        _, rows, scores = self._score_postings(term_weights, term_weights.values(), word_count * relative)
        return np.bincount(rows, scores, len(self)).astype(np.float32)

    def compute_score_matrix(self, queries: Sequence[str]) -> Scores:
        """Return `compute_scores(query)` for each of `queries`, with shape (queries, rows), in one pass."""
        weights_per_query = [self._compute_query_weights(query)[0] for query in queries]
        terms, term_weights = chain(*weights_per_query), chain(*map(dict.values, weights_per_query))
        term_indices, rows, scores = self._score_postings(terms, term_weights, norm_term_count=0)
        query_indices = np.arange(len(queries)).repeat(list(map(len, weights_per_query)))
        flat_indices = (query_indices * len(self)).take(term_indices) + rows
        flat_scores = np.bincount(flat_indices, scores, len(queries) * len(self))
        return flat_scores.astype(np.float32).reshape(len(queries), len(self))

    def count_terms(self, text: str) -> TermCounts:
        """Analyze `text` as a row of this index would be, without adding it."""
        groups = [terms for terms, _ in self._extract_terms(text)]
        terms, counts = np.unique(np.concatenate(groups) & TERM_MASK, return_counts=True)
        return TermCounts(terms, np.minimum(counts, np.iinfo(np.uint16).max).astype(np.uint16), len(groups[0]))

    def compute_term_scores(self, query: str, statistics: CorpusStatistics) -> dict[int, float]:
        """Return the highest relative score that each term of `query` can add to a row of another corpus."""
        term_weights, word_count = self._compute_query_weights(query)
        terms = (np.fromiter(term_weights, np.int64, len(term_weights)) & TERM_MASK).tolist()
        frequencies = np.array([statistics.document_frequencies.get(term, 0) for term in terms], np.int64)
        idf = _compute_idf(statistics.row_count, frequencies)
        term_scores = self._weigh_terms(term_weights.values(), idf, word_count)
        return dict(zip(terms, term_scores.tolist(), strict=True))

    def compute_saturations(self, counts: NDArray[Any], lengths: NDArray[Any], mean_length: float) -> Scores:
        """Return the fraction of a term's score that a row gets, given the term's count and the row's length."""
        return _saturate(counts.astype(np.float32), self._compute_length_norms(lengths, mean_length))

    def score_rows(self, query: str, rows: Sequence[TermCounts], statistics: CorpusStatistics) -> Scores:
        """Return what `compute_scores(query, relative=True)` would give `rows` in an index with `statistics`."""
        scores_by_term = self.compute_term_scores(query, statistics)
        if not scores_by_term or not rows:
            return np.zeros(len(rows), np.float32)
        query_terms, term_scores = map(np.array, zip(*sorted(scores_by_term.items()), strict=True))
        terms = np.concatenate([row.terms for row in rows])
        term_indices = query_terms.searchsorted(terms)  # Faster than np.isin, which would sort `terms`.
        (matches,) = (query_terms.take(term_indices, mode="clip") == terms).nonzero()
        row_indices = np.cumsum([len(row.terms) for row in rows]).searchsorted(matches, side="right")
        counts, lengths = np.concatenate([row.counts for row in rows]), np.array([row.length for row in rows])
        saturations = self.compute_saturations(counts[matches], lengths[row_indices], statistics.mean_length)
        posting_scores = term_scores[term_indices[matches]] * saturations
        return np.bincount(row_indices, posting_scores, len(rows)).astype(np.float32)

    def compute_idf(self, document_frequencies: NDArray[np.integer[Any]]) -> Scores:
        """Return the inverse document frequency of terms that occur in the given numbers of rows."""
        return _compute_idf(self._live_row_count, document_frequencies)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the index as arrays for a cache file, which must be keyed by `ANALYZER_VERSION`."""
        settings = np.array(
            [self._k1, self._b, self._bigram_weight, self._ngram_weight, self._exact_weight, len(self._segments)]
        )
        arrays: dict[str, NDArray[Any]] = {"bm25": settings, "bm25_lengths": self._row_lengths}
        for index, segment in enumerate(self._segments):
            arrays |= {f"bm25_{index}_{name}": array for name, array in vars(segment).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> BM25Index:
        """Restore an index from the result of `to_arrays`. Other keys are ignored."""
        k1, b, bigram_weight, ngram_weight, exact_weight, segment_count = arrays["bm25"].tolist()
        segments = [
            Postings(*(arrays[f"bm25_{index}_{field.name}"] for field in fields(Postings)))
            for index in range(int(segment_count))
        ]
        empty = cls(k1=k1, b=b, bigram_weight=bigram_weight, ngram_weight=ngram_weight, exact_weight=exact_weight)
        return empty._copy_with_contents(segments, arrays["bm25_lengths"])

    def _extract_terms(self, text: str) -> Iterator[tuple[TermIds, float]]:
        """Yield the words of `text`, then the other kinds of terms that are indexed, each with their weight."""
        words = hash_terms(text)
        yield words, 1.0
        if self._bigram_weight:
            yield hash_bigrams(words), self._bigram_weight
        if self._ngram_weight:
            yield hash_character_ngrams(text), self._ngram_weight
        if self._exact_weight:
            yield hash_exact_terms(text), self._exact_weight

    def _compute_query_weights(self, query: str) -> tuple[dict[int, float], int]:
        """Return the weight of each query term, with the whole words first, and the number of those words."""
        (words, _), *other_terms = self._extract_terms(query)
        word_weights = dict.fromkeys(words.tolist(), 1.0)
        other_weights = {term: weight for terms, weight in other_terms for term in terms.tolist()}
        return word_weights | other_weights | word_weights, len(word_weights)

    def _weigh_terms(self, term_weights: Iterable[float], idf: Scores, norm_term_count: int) -> NDArray[np.float64]:
        """Return each term's highest score, divided by the norm of the weights of the first `norm_term_count`."""
        weights = idf * np.fromiter(term_weights, np.float64)
        norm = float(np.sqrt(weights[:norm_term_count] @ weights[:norm_term_count])) or 1
        return weights / norm * (self._k1 + 1)

    def _compute_length_norms(self, row_lengths: NDArray[Any], mean_length: float) -> Scores:
        return np.asarray(self._k1 * (1 - self._b + self._b * row_lengths / (mean_length or 1)), np.float32)

    def _score_postings(
        self, terms: Iterable[int], term_weights: Iterable[float], norm_term_count: int
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """Return, for each matching posting of a live row: the index in `terms`, the row, and the score."""
        query_terms = np.fromiter(terms, np.int64)
        term_indices, rows, term_frequencies = self._find_postings(query_terms)
        idf = self.compute_idf(np.bincount(term_indices, minlength=len(query_terms)))
        term_scores = self._weigh_terms(term_weights, idf, norm_term_count)
        saturations = _saturate(term_frequencies, self._length_norms.take(rows))
        return term_indices, rows, term_scores.take(term_indices) * saturations

    def _find_postings(self, query_terms: TermIds) -> tuple[NDArray[np.intp], NDArray[np.intp], Scores]:
        """Return, for each matching posting of a live row: the index in `query_terms`, the row, and the frequency."""
        matched_indices: list[int] = []
        row_slices, count_slices = [np.empty(0, np.int32)], [np.empty(0, np.float16)]
        for segment in self._segments:
            indices, slices = segment.find_terms(query_terms)
            matched_indices += indices.tolist()
            row_slices += map(segment.rows.__getitem__, slices)
            count_slices += map(segment.counts.__getitem__, slices)
        term_indices = np.array(matched_indices, np.intp).repeat(list(map(len, row_slices[1:])))
        rows, counts = np.concatenate(row_slices).astype(np.intp), np.concatenate(count_slices).astype(np.float32)
        if self._live_row_count == len(self):
            return term_indices, rows, counts
        is_live = self._is_live.take(rows)
        return term_indices[is_live], rows[is_live], counts[is_live]

    def _index_texts(
        self, segments: list[Postings], row_lengths: Scores, texts: Iterable[WeightedText]
    ) -> tuple[list[Postings], Scores]:
        """Append `texts` to `segments` in batches, so that peak memory stays near the size of the result."""
        batch: list[tuple[TermIds, int, float]] = []
        batch_occurrence_count = 0
        new_row_lengths: list[float] = []
        for row, text in enumerate(texts, len(row_lengths)):
            row_length = 0.0
            row_occurrences = []
            # A row must fit in one batch. Its further terms are not indexed.
            remaining_capacity = MAX_OCCURRENCES_PER_BATCH
            for field_text, field_weight in _get_fields(text):
                term_groups = [terms for terms, _ in self._extract_terms(field_text)]
                row_length += len(term_groups[0]) * field_weight
                for terms in term_groups:
                    row_occurrences.append((terms[:remaining_capacity], row, field_weight))
                    remaining_capacity = max(remaining_capacity - len(terms), 0)
            new_row_lengths.append(row_length)
            if batch_occurrence_count > remaining_capacity:
                _append_segment(segments, _build_segment(batch))
                batch, batch_occurrence_count = [], 0
            batch += row_occurrences
            batch_occurrence_count += MAX_OCCURRENCES_PER_BATCH - remaining_capacity
        if batch_occurrence_count:
            _append_segment(segments, _build_segment(batch))
        return segments, np.append(row_lengths, np.array(new_row_lengths, np.float32))

    def _copy_with_contents(self, segments: Sequence[Postings], row_lengths: Scores) -> BM25Index:
        index = copy.copy(self)
        index._set_contents(segments, row_lengths)
        return index

    def _set_contents(self, segments: Sequence[Postings], row_lengths: Scores) -> None:
        self._segments, self._row_lengths = segments, row_lengths
        self._is_live = row_lengths != _REMOVED_ROW_LENGTH
        self._live_row_count = int(self._is_live.sum())
        mean_length = float(row_lengths[self._is_live].sum(dtype=np.float64)) / max(self._live_row_count, 1)
        self._length_norms = self._compute_length_norms(row_lengths, mean_length)


def _compute_idf(row_count: int, document_frequencies: NDArray[np.integer[Any]]) -> Scores:
    return np.asarray(np.log((row_count + 1) / (document_frequencies + 0.5)), np.float32)


def _saturate(term_frequencies: Scores, length_norms: Scores) -> Scores:
    return term_frequencies / (term_frequencies + length_norms)


def _get_fields(text: WeightedText) -> Sequence[tuple[str, float]]:
    return ((text, 1.0),) if isinstance(text, str) else text


def _build_segment(batch: list[tuple[TermIds, int, float]]) -> Postings:
    """Build a segment from (terms, row, weight) triples."""
    terms, rows, weights = zip(*batch, strict=True)
    term_counts = list(map(len, terms))
    return Postings.from_occurrences(
        np.concatenate(terms),
        np.array(rows, np.int32).repeat(term_counts),
        np.array(weights, np.float32).repeat(term_counts),
    )


def _append_segment(segments: list[Postings], segment: Postings) -> None:
    """Append `segment` and merge segments of similar size, so that a search reads few and a posting moves seldom."""
    segments.append(segment)
    while len(segments) > 1 and len(segments[-2].rows) < min(4 * len(segments[-1].rows), _MAX_MERGED_POSTINGS):
        segments[-2:] = [Postings.merge(segments[-2:])]
