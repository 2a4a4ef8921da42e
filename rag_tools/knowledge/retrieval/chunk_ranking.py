"""Ranks chunks against a query by the sum of a dense score and a BM25 score."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rag_tools._internal.thread_pool import start_in_thread
from rag_tools.embeddings.embedder import Embedder, Vectors, condense_text, embed
from rag_tools.errors import EmbeddingError, KnowledgeError
from rag_tools.knowledge.retrieval.snapshot import Snapshot
from rag_tools.search.scoring import Scores, compute_sigmoid, compute_z_scores, select_top_k
from rag_tools.search.terms import hash_terms
from rag_tools.tools.passage import Passage

logger = logging.getLogger(__name__)

# With this weight, BM25 dominates when a chunk contains the query's rare terms, and the dense score otherwise.
_BM25_WEIGHT = 2.5
# The constants of `compute_relatedness`, fitted on one data set's queries against another's documents.
_RELATED_BM25_WEIGHT = 3.0
_QUERY_LENGTH_PENALTY = 0.5
_MAX_PENALIZED_TERM_COUNT = 16
_THRESHOLD_INTERCEPT, _THRESHOLD_SLOPE = 0.7, 0.87
_HYBRID_THRESHOLD_RANGE = (1.2, 6.2)
_DENSE_THRESHOLD_RANGE = (2.0, 4.8)
# A tokenizer splits its own language into about 4.5 characters per token, and other languages into 3 or fewer.
_MIN_NATIVE_CHARACTERS_PER_TOKEN = 3.4
# The dense score says little about a query in another language, so it gets the threshold of a small index.
_MAX_FOREIGN_QUERY_CHUNK_COUNT = 60
# The logistic curve of `normalize_scores`: the score that maps to 0.5, and the increase that multiplies the odds by e.
_MIDPOINT_SCORE = 5.0
_LOGISTIC_SCALE = 4.0
# Below this row count, the handoff to another thread costs about as much as the scan.
_MIN_ROWS_FOR_SECOND_THREAD = 2000

type QueryVectors = dict[tuple[str, str], Vectors | None]

type GetDenseScale = Callable[[Embedder, Vectors], tuple[float, float]]

_shared_query_vectors: ContextVar[QueryVectors | None] = ContextVar("shared_query_vectors", default=None)
_shared_dense_scale: ContextVar[GetDenseScale | None] = ContextVar("shared_dense_scale", default=None)


@dataclass(frozen=True, slots=True)
class Hit:
    """A ranked row of a snapshot, or of a server's candidates."""

    row: int
    score: float
    is_related: bool


@dataclass(frozen=True, slots=True)
class ChunkScores:
    """The scores of some chunks for one query.

    Attributes:
        hybrid: The scores to rank by. A chunk that must not be returned has -inf.
        bm25: Their BM25 parts.
        absolute_dense: Their dense parts, if these are on an absolute scale. Only then can a chunk be unrelated.
    """

    hybrid: Scores
    bm25: Scores
    absolute_dense: Scores | None

    def build_hits(self, rows: list[int], embedder: Embedder, query: str, chunk_count: int) -> list[Hit]:
        """Return a hit for each of `rows`, which are the best of `chunk_count` chunks."""
        is_related = np.ones(len(rows), bool)
        if self.absolute_dense is not None:
            if _is_foreign_to_embedder(embedder, query):
                chunk_count = min(chunk_count, _MAX_FOREIGN_QUERY_CHUNK_COUNT)
            is_related = compute_relatedness(self.absolute_dense[rows], self.bm25[rows], query, chunk_count)
        return list(map(Hit, rows, self.hybrid[rows].tolist(), is_related.tolist(), strict=True))


def compute_hybrid_scores(dense_scores: Scores, bm25_scores: Scores, dense_weight: float = 1.0) -> Scores:
    """The retrieval scoring formula.

    Args:
        dense_scores: Cosine similarities, in units of their standard deviation.
        bm25_scores: BM25 scores, divided by the norm of the query's IDF weights (`relative=True`).
        dense_weight: The embedder's `fluency` for the query, from 0 to 1.
    """
    return np.float32(_BM25_WEIGHT) * bm25_scores + np.float32(dense_weight) * dense_scores


def compute_relatedness(dense_scores: Scores, bm25_scores: Scores, query: str, chunk_count: int) -> NDArray[np.bool_]:
    """Return whether each chunk matches `query` better than the best of `chunk_count` unrelated chunks would.

    Matches by chance grow with the number of chunks that are searched and, for BM25, with the length of the query.
    The scores are those of `compute_hybrid_scores`. The dense ones must be on an absolute scale, not z-scores.
    """
    threshold = _THRESHOLD_INTERCEPT + _THRESHOLD_SLOPE * math.log(max(chunk_count, 1))
    term_count = min(len(set(hash_terms(query).tolist())), _MAX_PENALIZED_TERM_COUNT)
    scores = dense_scores + _RELATED_BM25_WEIGHT * bm25_scores - _QUERY_LENGTH_PENALTY * math.sqrt(term_count)
    is_paraphrase = dense_scores >= _clamp_value(threshold, *_DENSE_THRESHOLD_RANGE)
    is_related: NDArray[np.bool_] = is_paraphrase | (scores >= _clamp_value(threshold, *_HYBRID_THRESHOLD_RANGE))
    return is_related


def normalize_scores(passages: Sequence[Passage]) -> list[float]:
    """Map the scores of one search to the range from 0 to 1, in the same order, as the frameworks' cutoffs expect.

    A reranker's scores that are already in that range are kept.
    """
    scores = [passage.score for passage in passages]
    if all(0 <= score <= 1 for score in scores) and any(passage.related for passage in passages):
        return scores
    return [compute_logistic_score(score) for score in scores]


def compute_logistic_score(score: float) -> float:
    """Map a hybrid score to the range from 0 to 1."""
    return compute_sigmoid((score - _MIDPOINT_SCORE) / _LOGISTIC_SCALE)


@contextmanager
def share_query_vectors(vectors: QueryVectors, get_dense_scale: GetDenseScale | None = None) -> Iterator[None]:
    """Make the searches in the block embed each query once, and give scores that are comparable between indexes.

    Args:
        vectors: The unit vectors to reuse and extend, by embedder identity and query.
        get_dense_scale: Replaces `find_dense_scale` for an embedder that has no `cosine_spread`.
    """
    with _shared_query_vectors.set(vectors), _shared_dense_scale.set(get_dense_scale):
        yield


def find_dense_scale(embedder: Embedder, query_vector: Vectors) -> tuple[float, float] | None:
    """Return the mean and the standard deviation of the query's cosine with unrelated texts, if they are known."""
    if cosine_spread := getattr(embedder, "cosine_spread", None):
        return 0.0, cosine_spread
    get_dense_scale = _shared_dense_scale.get()
    return get_dense_scale(embedder, query_vector) if get_dense_scale else None


def embed_query(embedder: Embedder, query: str) -> Vectors | None:
    """Return the query's unit vector, or None if the embedder fails, so that the search can use BM25 alone."""
    vectors, key = _shared_query_vectors.get(), (embedder.identity, query)
    vectors = {} if vectors is None else vectors
    if key not in vectors:
        try:
            vectors[key] = embed(embedder, [condense_text(embedder, query, is_query=True)], queries=True)[0]
        except EmbeddingError as error:
            logger.warning("Searching by keywords alone. %s", error)
            vectors[key] = None
    return vectors[key]


def score_chunks(
    embedder: Embedder,
    query: str,
    query_vector: Vectors | None,
    bm25_scores: Scores,
    cosines: Scores,
    cosine_sample: Scores | None,
) -> ChunkScores:
    """Apply the scoring formula to some or all chunks of a namespace.

    Args:
        embedder: The embedder of the index.
        query: The query.
        query_vector: Its unit vector, or None to use BM25 alone.
        bm25_scores: The relative BM25 score of each chunk.
        cosines: The cosine of each chunk with `query_vector`.
        cosine_sample: The cosines of arbitrary chunks, which give the scale if the embedder does not. None for all.
    """
    if query_vector is None:
        scores = compute_hybrid_scores(np.zeros_like(bm25_scores), bm25_scores)
        return ChunkScores(np.where(scores > 0, scores, np.float32(-np.inf)), bm25_scores, None)
    if dense_scale := find_dense_scale(embedder, query_vector):
        baseline, spread = np.array(dense_scale, np.float32)
        dense_scores = (cosines - baseline) / spread
    else:
        dense_scores = compute_z_scores(cosines, cosine_sample)
    fluency = getattr(embedder, "fluency", None)
    scores = compute_hybrid_scores(dense_scores, bm25_scores, fluency(query) if fluency else 1.0)
    return ChunkScores(scores, bm25_scores, dense_scores if dense_scale else None)


def rank_chunks(
    snapshot: Snapshot,
    embedder: Embedder,
    query: str,
    query_vector: Vectors | None,
    k: int,
    row_mask: NDArray[np.bool_] | None,
) -> list[Hit]:
    """Return the best `k` rows among those in `row_mask`. The mask does not affect a row's score."""
    get_cosines = _start_cosine_scan(snapshot, embedder, query_vector)
    bm25_scores = snapshot.bm25.compute_scores(query, relative=True)
    cosines = get_cosines()
    live_cosines = None if snapshot.live_row_mask is None else cosines[snapshot.live_row_mask]
    chunk_scores = score_chunks(embedder, query, query_vector, bm25_scores, cosines, live_cosines)
    scores = chunk_scores.hybrid if row_mask is None else np.where(row_mask, chunk_scores.hybrid, np.float32(-np.inf))
    chunk_count = len(scores) if row_mask is None else int(np.count_nonzero(row_mask))
    return chunk_scores.build_hits(_select_top_rows(snapshot, scores, k), embedder, query, chunk_count)


def _clamp_value(value: float, minimum: float, maximum: float) -> float:
    return min(max(value, minimum), maximum)


def _is_foreign_to_embedder(embedder: Embedder, query: str) -> bool:
    count_tokens = getattr(embedder, "count_tokens", None)
    return count_tokens is not None and len(query) < _MIN_NATIVE_CHARACTERS_PER_TOKEN * count_tokens(query)


def _start_cosine_scan(snapshot: Snapshot, embedder: Embedder, query_vector: Vectors | None) -> Callable[[], Scores]:
    """Return a function that returns the cosines. A large scan releases the GIL, so it starts in a second thread."""
    if query_vector is None:
        return lambda: np.zeros(snapshot.row_count, np.float32)
    scan = partial(_compute_cosines, snapshot, embedder, query_vector)
    return start_in_thread(scan).result if snapshot.row_count >= _MIN_ROWS_FOR_SECOND_THREAD else scan


def _compute_cosines(snapshot: Snapshot, embedder: Embedder, query_vector: Vectors) -> Scores:
    if len(query_vector) != snapshot.vectors.shape[1]:
        raise KnowledgeError(
            f'The index holds vectors of dimension {snapshot.vectors.shape[1]}, but "{embedder.identity}" now returns '
            f"dimension {len(query_vector)}. Give the changed embedder a new identity, and open the index with "
            "rebuild=True."
        )
    # Unlike a matrix product, vecdot starts no threads, and its rounding does not depend on a row's position.
    cosines: Scores = np.vecdot(snapshot.vectors, query_vector)
    return cosines


def _select_top_rows(snapshot: Snapshot, scores: Scores, k: int) -> list[int]:
    """Break ties by directory, source and chunk index, so that results do not depend on the load order."""
    top_rows = select_top_k(scores, k)
    if not len(top_rows):
        return []

    def get_sort_key(row: int) -> tuple[float, str, str, int]:
        record, chunk_index = snapshot.locate_row(row)
        return -float(scores[row]), record.directory_name or "", record.source, chunk_index

    return sorted(np.flatnonzero(scores >= scores[top_rows[-1]]).tolist(), key=get_sort_key)[:k]
