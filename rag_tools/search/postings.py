"""An inverted index segment in flat arrays: for each term, the rows that contain it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rag_tools.search.terms import TermIds

# `Postings.from_occurrences` packs an occurrence's index into the low 20 bits of its term's hash. The remaining
# 44 bits are enough to distinguish terms.
MAX_OCCURRENCES_PER_BATCH = 1 << 20
TERM_MASK = np.int64(-MAX_OCCURRENCES_PER_BATCH)
_MAX_TERM_FREQUENCY = np.finfo(np.float16).max


@dataclass(frozen=True)
class Postings:
    """A non-empty inverted index. The field names are keys in cache files.

    Attributes:
        terms: The distinct masked term hashes, sorted.
        starts: The postings of `terms[i]` are at `starts[i]:starts[i + 1]` in `rows` and `counts`.
        rows: The row of each posting.
        counts: The weighted term frequency of each posting.
    """

    terms: TermIds
    starts: NDArray[np.int32]
    rows: NDArray[np.int32]
    counts: NDArray[np.float16]

    @classmethod
    def from_occurrences(cls, terms: TermIds, rows: NDArray[np.int32], weights: NDArray[np.float32]) -> Self:
        """Build postings from the term, row and weight of each occurrence, given in row order."""
        # Sorting packed keys is much faster than argsort.
        keys = terms & TERM_MASK | np.arange(len(terms))
        keys.sort()
        order, terms = keys & ~TERM_MASK, keys & TERM_MASK
        rows = rows[order]
        is_new_term = _find_run_starts(terms)
        posting_starts = np.flatnonzero(is_new_term | _find_run_starts(rows))
        term_starts = np.flatnonzero(is_new_term[posting_starts])
        counts = np.minimum(np.add.reduceat(weights[order], posting_starts), _MAX_TERM_FREQUENCY).astype(np.float16)
        starts = np.append(term_starts, len(posting_starts)).astype(np.int32)
        return cls(terms[posting_starts[term_starts]], starts, rows[posting_starts], counts)

    @classmethod
    def merge(cls, segments: Sequence[Self]) -> Self:
        """Merge `segments`, copying each posting once, directly to its final position."""
        terms = np.sort(np.concatenate([segment.terms for segment in segments]))
        terms = terms[_find_run_starts(terms)]
        term_indices = [terms.searchsorted(segment.terms) for segment in segments]
        starts = np.zeros(len(terms) + 1, np.int32)
        for segment, indices in zip(segments, term_indices, strict=True):
            starts[indices + 1] += np.diff(segment.starts)
        starts = starts.cumsum(dtype=np.int32)
        rows, counts = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float16)
        write_offsets = starts[:-1].copy()
        for segment, indices in zip(segments, term_indices, strict=True):
            posting_counts = np.diff(segment.starts)
            shifts = np.repeat(write_offsets[indices] - segment.starts[:-1], posting_counts)
            targets = shifts + np.arange(len(segment.rows), dtype=np.int32)
            rows[targets], counts[targets] = segment.rows, segment.counts
            write_offsets[indices] += posting_counts
        return cls(terms, starts, rows, counts)

    def find_terms(self, query_terms: TermIds) -> tuple[NDArray[np.intp], list[slice]]:
        """Return the indices of the `query_terms` that occur, and the slice of the postings of each."""
        query_terms = query_terms & TERM_MASK
        term_indices = self.terms.searchsorted(query_terms)
        (query_indices,) = (self.terms.take(term_indices, mode="clip") == query_terms).nonzero()
        term_indices = term_indices[query_indices]
        starts, ends = self.starts[term_indices].tolist(), self.starts[term_indices + 1].tolist()
        return query_indices, list(map(slice, starts, ends, strict=True))

    def renumber_rows(self, is_live: NDArray[np.bool_], new_rows: NDArray[np.int32]) -> Postings | None:
        """Return the postings of the live rows, with each row replaced by `new_rows[row]`. None if none is left."""
        is_kept = is_live[self.rows]
        if not is_kept.any():
            return None
        posting_counts = np.add.reduceat(is_kept, self.starts[:-1], dtype=np.int32)
        has_postings = posting_counts > 0
        starts = np.append(0, posting_counts[has_postings].cumsum()).astype(np.int32)
        return Postings(self.terms[has_postings], starts, new_rows[self.rows[is_kept]], self.counts[is_kept])


def _find_run_starts(values: NDArray[np.int64] | NDArray[np.int32]) -> NDArray[np.bool_]:
    """Return a mask of the values that differ from their predecessor."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start
