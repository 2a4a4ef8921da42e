"""Writes and reads the table `postings`, whose encoding is part of the stored format.

A row holds the postings of one keyword in one block of consecutive chunk ids. Most of PostgreSQL's time and space go
per row, so a row for each posting would cost about ten times as much.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rag_tools.knowledge.stores.chunk_terms import CHUNK_BM25, hash_keywords
from rag_tools.knowledge.stores.postgres.connection import Connection
from rag_tools.knowledge.stores.postgres.tables import format_array
from rag_tools.search.bm25 import CorpusStatistics
from rag_tools.search.scoring import Scores
from rag_tools.search.terms import TermIds

type ChunkIds = NDArray[np.int64]

_BLOCK_SIZE = 4096
# The saturation only preselects candidates, so 8 bits are enough.
_ENTRY_TYPE = np.dtype([("offset", "<u2"), ("saturation", "u1")])
_MAX_SATURATION = 255
# Keywords are used, rarest first, until they exceed either limit.
_MAX_POSTINGS_PER_SEARCH = 100_000
_MAX_ROWS_PER_SEARCH = 10_000
_SCORE_BITS = 16

_SELECT_POSTINGS = """SELECT term, block, entries
FROM unnest(%(keywords)s::bigint[]) keyword CROSS JOIN LATERAL (
    SELECT term, block, entries FROM postings WHERE namespace = %(namespace)s AND term = keyword
    AND (%(blocks)s::bigint[] IS NULL OR block = ANY(%(blocks)s::bigint[])) LIMIT %(max_row_count)s) posting"""


class _Postings(NamedTuple):
    """Parallel arrays, in which the postings of one row are adjacent."""

    terms: TermIds
    chunk_ids: ChunkIds
    saturations: NDArray[np.uint8]


def insert_postings(
    connection: Connection, namespace: str, terms: TermIds, chunk_ids: ChunkIds, saturations: Scores
) -> None:
    """Add one posting for each element of the arrays. `chunk_ids` must be in ascending order."""
    order = np.argsort(terms, kind="stable")
    quantized = np.ceil(saturations * _MAX_SATURATION).astype(np.uint8)
    _append_to_rows(connection, namespace, _Postings(terms[order], chunk_ids[order], quantized[order]))


def delete_postings(connection: Connection, namespace: str, terms: TermIds, chunk_ids: ChunkIds) -> None:
    """Delete the postings of some chunks. The arrays must list all of them."""
    keys = np.unique(np.stack([terms, chunk_ids // _BLOCK_SIZE]), axis=1)
    # Without these settings, a table that has no statistics yet may be joined by scanning the whole namespace.
    connection.execute(
        "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_material = off"
    )
    rows = connection.execute(
        "DELETE FROM postings p USING unnest(%s::bigint[], %s::bigint[]) AS old (term, block) "
        "WHERE p.namespace = %s AND p.term = old.term AND p.block = old.block RETURNING p.term, p.block, p.entries",
        [*map(format_array, keys), namespace],
        binary=True,
    ).fetchall()
    postings = _unpack_rows(rows)
    is_kept = ~np.isin(postings.chunk_ids, chunk_ids)
    kept = _Postings(postings.terms[is_kept], postings.chunk_ids[is_kept], postings.saturations[is_kept])
    _append_to_rows(connection, namespace, kept)


def score_keywords(
    connection: Connection, namespace: str, query: str, statistics: CorpusStatistics, allowed_ids: ChunkIds | None
) -> tuple[ChunkIds, Scores]:
    """Return the chunks that contain the rarest keywords of `query`, and scores proportional to their BM25 for those.

    If `allowed_ids` is given, other chunks are omitted.
    """
    frequencies = statistics.document_frequencies
    keywords = sorted(frequencies.keys() & hash_keywords(query).tolist(), key=frequencies.__getitem__)
    if not keywords:
        return np.empty(0, np.int64), np.empty(0, np.float32)
    blocks = None if allowed_ids is None else np.unique(allowed_ids // _BLOCK_SIZE)
    block_count = statistics.row_count / _BLOCK_SIZE
    read_fraction = 1 if blocks is None else min(len(blocks) / block_count, 1)
    posting_counts = np.array([frequencies[term] for term in keywords]) * read_fraction
    row_counts = np.minimum(posting_counts, block_count * read_fraction)
    load = np.maximum(posting_counts.cumsum() / _MAX_POSTINGS_PER_SEARCH, row_counts.cumsum() / _MAX_ROWS_PER_SEARCH)
    parameters = {
        "namespace": namespace,
        "keywords": format_array(np.array(keywords[: max(1, int((load <= 1).sum()))])),
        "blocks": None if blocks is None else format_array(blocks),
        # If even the rarest keyword exceeds a limit, only its first rows are read.
        "max_row_count": math.ceil(row_counts[0] / load[0]) if load[0] > 1 else None,
    }
    rows = connection.execute(_SELECT_POSTINGS, parameters, binary=True).fetchall()
    postings, term_scores = _unpack_rows(rows), CHUNK_BM25.compute_term_scores(query, statistics)
    row_scores = np.array([term_scores[term] for term, _, _ in rows], np.float32)
    chunk_ids, scores = postings.chunk_ids, row_scores.repeat(_count_entries(rows)) * postings.saturations
    if allowed_ids is not None:
        is_allowed = np.isin(chunk_ids, allowed_ids)
        chunk_ids, scores = chunk_ids[is_allowed], scores[is_allowed]
    return _sum_by_chunk(chunk_ids, scores)


def _sum_by_chunk(chunk_ids: ChunkIds, scores: Scores) -> tuple[ChunkIds, Scores]:
    """Return the distinct ids, and sums that are scaled by one common factor."""
    if not len(chunk_ids):
        return chunk_ids, scores
    # Sorting ids that carry their scores in the low bits is several times faster than an argsort.
    score_mask = (1 << _SCORE_BITS) - 1
    packed = np.sort(chunk_ids << _SCORE_BITS | (scores / scores.max() * score_mask).astype(np.int64))
    sorted_ids = packed >> _SCORE_BITS
    starts = np.flatnonzero(np.append(True, sorted_ids[1:] != sorted_ids[:-1]))
    return sorted_ids[starts], np.add.reduceat(packed & score_mask, starts).astype(np.float32)


def _append_to_rows(connection: Connection, namespace: str, postings: _Postings) -> None:
    terms, chunk_ids, saturations = postings
    if not len(terms):
        return
    entries = np.empty(len(terms), _ENTRY_TYPE)
    blocks, entries["offset"] = np.divmod(chunk_ids, _BLOCK_SIZE)
    entries["saturation"] = saturations
    starts = np.flatnonzero(np.append(True, (terms[1:] != terms[:-1]) | (blocks[1:] != blocks[:-1])))
    data, boundaries = entries.tobytes(), np.append(starts, len(terms)) * _ENTRY_TYPE.itemsize
    connection.execute(
        "INSERT INTO postings SELECT %s, unnest(%s::bigint[]), unnest(%s::bigint[]), unnest(%b::bytea[]) "
        "ON CONFLICT (namespace, term, block) DO UPDATE SET entries = postings.entries || excluded.entries",
        [
            *(namespace, format_array(terms[starts]), format_array(blocks[starts])),
            [data[start:end] for start, end in pairwise(boundaries.tolist())],
        ],
    )


def _count_entries(rows: Sequence[tuple[Any, ...]]) -> NDArray[np.int64]:
    return np.array([len(row[2]) for row in rows], np.int64) // _ENTRY_TYPE.itemsize


def _unpack_rows(rows: Sequence[tuple[Any, ...]]) -> _Postings:
    """Convert rows of the columns `term`, `block` and `entries`."""
    entries, entry_counts = np.frombuffer(b"".join([row[2] for row in rows]), _ENTRY_TYPE), _count_entries(rows)
    terms, blocks = (np.array([row[column] for row in rows], np.int64) for column in (0, 1))
    chunk_ids = (blocks * _BLOCK_SIZE).repeat(entry_counts) + entries["offset"]
    return _Postings(terms.repeat(entry_counts), chunk_ids, entries["saturation"])
