"""Finds the candidates of a search in one namespace: by vector, and by the query's rarest keywords."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rag_tools.documents.citations import build_folder_labels
from rag_tools.knowledge.stores.chunk_terms import CHUNK_BM25
from rag_tools.knowledge.stores.filters import names_chunk_field, parse_filter
from rag_tools.knowledge.stores.postgres.connection import Connection
from rag_tools.knowledge.stores.postgres.filter_checks import DOCUMENT_CHUNKS_JOIN, check_filter
from rag_tools.knowledge.stores.postgres.filter_sql import ConditionBuilder
from rag_tools.knowledge.stores.postgres.index import MIN_CHUNKS_FOR_VECTOR_INDEX, PostgresIndex, get_vector_index_name
from rag_tools.knowledge.stores.postgres.postings import ChunkIds, score_keywords
from rag_tools.knowledge.stores.postgres.tables import format_array, unpack_terms
from rag_tools.knowledge.stores.searching import COSINE_SAMPLE_SIZE, CandidateQuery, Candidates
from rag_tools.search.bm25 import CorpusStatistics
from rag_tools.search.scoring import select_top_k

# A filter that passes n chunks makes a search cost about as much as scanning this * limit * graph_size / n vectors.
_GRAPH_VISIT_COST = 16
_MAX_EF_SEARCH = 1000  # The limit of pgvector.
_MAX_CACHED_FILTERS = 16
# The best chunks by keywords are tested against a filter in batches, each this many times larger than the last.
_FILTER_BATCH_GROWTH = 8

SELECT_DIRECTORY_NAMES = """WITH RECURSIVE folders (name) AS (
    SELECT ''::text COLLATE "C" UNION ALL
    SELECT (SELECT folder FROM documents WHERE namespace = %(namespace)s AND folder > name ORDER BY folder LIMIT 1)
    FROM folders WHERE name IS NOT NULL)
SELECT name FROM folders WHERE name > ''"""
"""Makes one index lookup per directory. SELECT DISTINCT would scan every document."""

_SELECT_SHARED_SOURCE = """SELECT FROM documents added WHERE namespace = %(namespace)s AND folder = '' AND (
    SELECT TRUE FROM documents WHERE namespace = %(namespace)s AND folder = %(folder)s AND source = added.cited_source)
LIMIT 1"""

# Without enable_sort, the planner cannot prefer sorting the whole namespace to the HNSW index.
_SELECT_STATISTICS = """SELECT revision, chunk_count, word_count,
    (SELECT greatest(reltuples, 0) FROM pg_class WHERE oid = to_regclass(%(vector_index)s)),
    (SELECT jsonb_object_agg(term, chunk_count) FROM terms
        WHERE namespace = %(namespace)s AND term = ANY(%(terms)s::bigint[])),
    set_config('enable_sort', 'off', true), set_config('work_mem', '16MB', true),
    set_config('hnsw.iterative_scan', 'relaxed_order', true), set_config('hnsw.ef_search', %(ef_search)s, true)
FROM namespaces WHERE namespace = %(namespace)s"""

_SELECT_COSINE_SAMPLE = """SELECT array_agg(-(embedding <#> %(vector)s::vector)) FROM (
    SELECT embedding FROM chunks WHERE namespace = %(namespace)s ORDER BY hash LIMIT %(sample_size)s) sample"""


class _Selection(NamedTuple):
    """The chunks that pass a filter.

    Attributes:
        chunk_count: Their number, or a lower bound if `chunk_ids` is None.
        chunk_ids: Their ids, or None if there are too many to list.
    """

    chunk_count: int
    chunk_ids: ChunkIds | None


class CandidateFinder:
    """Searches one namespace. It caches what depends only on the revision and the filter."""

    def __init__(self, index: PostgresIndex, namespace: str) -> None:
        self._index, self._namespace = index, namespace
        self._cache: tuple[str, dict[str, Any]] = ("", {})

    def find_candidates(self, query: CandidateQuery, connection: Connection) -> Candidates:
        """Implement `SearchingStore.find_candidates`, in one snapshot."""
        state = self._index.read_state(connection)
        parameters = {
            "namespace": self._namespace,
            "vector_index": get_vector_index_name(state.dimension),
            "terms": format_array(CHUNK_BM25.count_terms(query.text).terms),
            "ef_search": str(min(query.limit, _MAX_EF_SEARCH)),
        }
        if (row := connection.execute(_SELECT_STATISTICS, parameters).fetchone()) is None:
            return Candidates()
        if query.vector is not None:
            self._index.check_dimension(state, len(query.vector))
        revision, chunk_count, word_count, graph_size, frequencies, *_ = row
        frequencies = {int(term): count for term, count in (frequencies or {}).items()}
        statistics = CorpusStatistics(chunk_count, word_count / chunk_count, frequencies)
        # Up to this number of chunks, a scan is faster than the graph.
        max_scanned_count = max(
            MIN_CHUNKS_FOR_VECTOR_INDEX,
            math.isqrt(_GRAPH_VISIT_COST * query.limit * int(max(graph_size or 0, chunk_count))),
        )
        selection = _Selection(chunk_count, None)
        if where := query.where:
            selection = self._get_cached(
                revision,
                json.dumps([max_scanned_count, parse_filter(where)], default=vars),
                lambda: self._select_chunks(connection, where, max_scanned_count),
            )
        if not selection.chunk_count:
            return Candidates()
        search = _Search(connection, self._namespace, query, statistics, selection)
        uses_graph = graph_size is not None and selection.chunk_count > max_scanned_count
        # The graph search also visits the chunks that fail a filter, which multiplies the cost of each candidate.
        graph_limit = math.ceil(query.limit / 2) if query.where else query.limit
        chunk_ids = search.find_nearest_in_graph(graph_limit) if uses_graph else []
        # The graph search gives up if the chunks near the query belong to other namespaces or fail the filter.
        if len(chunk_ids) < graph_limit:
            chunk_ids = search.find_nearest_by_scan()
        if len(chunk_ids) < selection.chunk_count:
            chunk_ids += search.find_by_keywords()
        rows = search.fetch_rows(chunk_ids)
        return Candidates(
            ids=[(version, position) for version, position, *_ in rows],
            cosines=np.array([row[2] for row in rows], np.float32),
            term_counts=[unpack_terms(*row[3:]) for row in rows],
            statistics=statistics,
            cosine_sample=np.array(search.sample_cosines() if query.needs_cosine_sample else [], np.float32),
            matching_chunk_count=selection.chunk_count,
            directory_labels=self._get_cached(revision, "labels", lambda: self._build_directory_labels(connection)),
        )

    def _get_cached[T](self, revision: str, key: str, compute: Callable[[], T]) -> T:
        cached_revision, values = self._cache
        if cached_revision != revision or len(values) > _MAX_CACHED_FILTERS:
            values = {
                name: value for name, value in values.copy().items() if name == "labels" and cached_revision == revision
            }
            self._cache = revision, values
        if key not in values:
            values[key] = compute()
        value: T = values[key]
        return value

    def _select_chunks(self, connection: Connection, where: Mapping[str, Any], max_count: int) -> _Selection:
        check_filter(connection, self._namespace, where)
        root, builder = parse_filter(where), ConditionBuilder(self._namespace)
        source = (
            f"c.id FROM {DOCUMENT_CHUNKS_JOIN}"
            if names_chunk_field(root)
            else "generate_series(first_chunk_id, first_chunk_id + chunk_count - 1) AS id FROM documents d"
        )
        ((chunk_count, chunk_ids),) = connection.execute(
            f"WITH matches AS MATERIALIZED (SELECT {source} WHERE d.namespace = %(namespace)s AND "
            f"{builder.compile_filter(root)}) SELECT count(*), CASE WHEN count(*) <= %(max_count)s THEN "
            "array_agg(id) END FROM (SELECT id FROM matches LIMIT %(max_count)s + 1) first_matches",
            builder.parameters | {"max_count": max_count},
            binary=True,
        )
        return _Selection(chunk_count, None if chunk_ids is None else np.array(chunk_ids, np.int64))

    def _build_directory_labels(self, connection: Connection) -> dict[str, str]:
        parameters = {"namespace": self._namespace}
        names = [name for (name,) in connection.execute(SELECT_DIRECTORY_NAMES, parameters)]
        if (
            len(names) == 1
            and not connection.execute(_SELECT_SHARED_SOURCE, parameters | {"folder": names[0]}).rowcount
        ):
            return {}
        return build_folder_labels(set(names))


class _Search:
    """The queries of one search among the chunks of `selection`."""

    def __init__(
        self,
        connection: Connection,
        namespace: str,
        query: CandidateQuery,
        statistics: CorpusStatistics,
        selection: _Selection,
    ) -> None:
        self._connection, self._query, self._statistics, self._selection = connection, query, statistics, selection
        self._namespace, builder = namespace, ConditionBuilder(namespace)
        # A condition on `chunks c`. As a scalar subquery, it is evaluated only for the rows that a scan reaches.
        self._condition = "TRUE"
        if selection.chunk_ids is not None:
            self._condition = "c.id = ANY(%(chunk_ids)s::bigint[])"
        elif query.where:
            self._condition = (
                f"(SELECT {builder.compile_filter(parse_filter(query.where))} FROM documents d "
                "WHERE d.namespace = %(namespace)s AND d.version = c.version)"
            )
        self._parameters = builder.parameters | {
            "chunk_ids": None if selection.chunk_ids is None else format_array(selection.chunk_ids),
            "vector": None if query.vector is None else str(query.vector.tolist()),
        }

    def find_nearest_in_graph(self, limit: int) -> list[int]:
        """Return the ids of the `limit` nearest chunks according to the HNSW index."""
        if self._query.vector is None:
            return []
        dimension = len(self._query.vector)
        return self._find_nearest(
            f"AND vector_dims(embedding) = {dimension} "
            f"ORDER BY embedding::halfvec({dimension}) <#> %(vector)s::halfvec({dimension})",
            limit,
        )

    def find_nearest_by_scan(self) -> list[int]:
        """Return the ids of exactly the nearest chunks."""
        if self._query.vector is None:
            return []
        return self._find_nearest("ORDER BY embedding <#> %(vector)s::vector", self._query.limit)

    def find_by_keywords(self) -> list[int]:
        """Return the ids of the chunks with the highest BM25 scores for the rarest keywords."""
        limit, allowed_ids = self._query.limit, self._selection.chunk_ids
        chunk_ids, scores = score_keywords(
            self._connection, self._namespace, self._query.text, self._statistics, allowed_ids
        )
        if allowed_ids is not None or not self._query.where:
            return list(chunk_ids[select_top_k(scores, limit)].tolist())
        matching_ids: list[int] = []
        tested_count = 0
        while len(matching_ids) < limit and tested_count < len(chunk_ids):
            ranked_ids = chunk_ids[select_top_k(scores, _FILTER_BATCH_GROWTH * max(tested_count, limit))]
            matching_ids += self._fetch_values(
                "SELECT ranked_id FROM unnest(%(ids)s::bigint[]) ranked_id WHERE "
                f"(SELECT {self._condition} FROM chunks c WHERE namespace = %(namespace)s AND id = ranked_id) "
                "LIMIT %(limit)s",
                ids=format_array(ranked_ids[tested_count:]),
                limit=limit - len(matching_ids),
            )
            tested_count = len(ranked_ids)
        return matching_ids

    def fetch_rows(self, chunk_ids: list[int]) -> list[tuple[Any, ...]]:
        """Return the version, position, cosine, terms and word count of each distinct chunk."""
        return self._connection.execute(
            "SELECT version, position, coalesce(-(embedding <#> %(vector)s::vector), 0), terms, word_count FROM chunks "
            "WHERE namespace = %(namespace)s AND id = ANY(%(ids)s::bigint[])",
            self._parameters | {"ids": format_array(np.array(chunk_ids))},
            binary=True,
        ).fetchall()

    def sample_cosines(self) -> list[float]:
        """Return the cosines of the first chunks in the order of their hashes, which is unrelated to their content."""
        cosines: list[float] = self._fetch_values(_SELECT_COSINE_SAMPLE, sample_size=COSINE_SAMPLE_SIZE)[0]
        return cosines

    def _find_nearest(self, ordering: str, limit: int) -> list[int]:
        return self._fetch_values(
            f"SELECT id FROM chunks c WHERE namespace = %(namespace)s AND {self._condition} {ordering} LIMIT %(limit)s",
            limit=limit,
        )

    def _fetch_values(self, query: str, **parameters: object) -> list[Any]:
        rows = self._connection.execute(query, self._parameters | parameters, binary=True).fetchall()
        return [value for (value,) in rows]
