"""Applies the fail-closed checks of `FilterColumns` to a namespace that is not in memory.

Each check asks only whether some row of a certain kind exists. The server returns one example of each kind, and the
checks give the same result on those examples as on all rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from rag_tools.knowledge.stores.filter_evaluation import (
    VALUE_TYPE_NAMES,
    FilterColumns,
    list_loose_patterns,
    list_partial_path_patterns,
)
from rag_tools.knowledge.stores.filters import (
    BUILT_IN_FIELDS,
    CHUNK_FIELDS,
    METADATA_PREFIX,
    Comparison,
    iterate_comparisons,
    parse_filter,
)
from rag_tools.knowledge.stores.postgres.connection import Connection
from rag_tools.knowledge.stores.postgres.filter_sql import ConditionBuilder
from rag_tools.knowledge.stores.postgres.tables import RECORD_COLUMNS, parse_chunk, parse_record

DOCUMENT_CHUNKS_JOIN = """documents d CROSS JOIN LATERAL (SELECT * FROM chunks WHERE namespace = d.namespace
    AND id >= d.first_chunk_id AND id < d.first_chunk_id + d.chunk_count OFFSET 0) c"""
"""Joins each document to its chunks. OFFSET 0 keeps the planner from choosing another order."""

_CONDITIONS_PER_QUERY = 50


def check_filter(connection: Connection, namespace: str, where: Mapping[str, Any]) -> None:
    """Raise the UsageError that a search in memory would raise for `where`, if any."""
    finder = _ExampleFinder(connection, namespace)
    for comparison in iterate_comparisons(parse_filter(where)):
        finder.find_examples(comparison)
    records = [parse_record(row[1:]) for row in finder.rows]
    chunks = [parse_chunk("", row[0]) for row in finder.rows]
    pages, headings = [chunk.page for chunk in chunks], [chunk.heading for chunk in chunks]
    FilterColumns(records, np.arange(len(records)), pages, headings).compute_mask(where)


class _ExampleFinder:
    """Collects rows of a chunk's details and its document's record."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._builder = ConditionBuilder(namespace)
        self._typed_fields: set[str] = set()
        self.rows: list[tuple[Any, ...]] = []

    def find_examples(self, comparison: Comparison) -> None:
        """Add the rows that decide the checks of `comparison`."""
        field, builder = comparison.field, self._builder
        if field not in BUILT_IN_FIELDS:
            for name in {field, field.removeprefix(METADATA_PREFIX).partition(".")[0]} - self._typed_fields:
                self._typed_fields.add(name)
                self._fetch_rows(
                    [builder.match_tokens(name, "type", [type_name]) for type_name in VALUE_TYPE_NAMES], name
                )
            return
        positive = replace(comparison, operator=comparison.positive_operator)
        is_shadowed = self._fetch_rows([builder.compile_filter(replace(positive, field=METADATA_PREFIX + field))])
        if is_shadowed:
            empty_value = 0 if field == "page" else ""
            is_present = builder.match_tokens(field, "type", ["number", "string"])
            is_not_empty = f"{is_present} AND NOT {builder.match_tokens(field, 'value', [empty_value])}"
            self._fetch_rows([builder.compile_filter(positive), is_not_empty], field)
        if field in ("source", "folder"):
            self._fetch_rows(list(self._build_path_conditions(comparison)))

    def _build_path_conditions(self, comparison: Comparison) -> Iterator[str]:
        """Yield conditions for a path that equals each operand or, if there is none, for paths that resemble it."""
        is_glob = comparison.positive_operator == "$glob"
        for operand in comparison.operands:
            if not (comparison.is_negated or (not is_glob and ("*" in operand or operand.endswith("/")))):
                continue
            exact = Comparison(comparison.field, "$glob" if is_glob else "$eq", operand)
            if self._fetch_rows([self._builder.compile_filter(exact)]):
                continue
            yield from map(self._builder.match_path, list_loose_patterns(operand, is_glob=is_glob or "*" in operand))
            # The error names the first pattern that matches, so each needs an example of its own.
            for pattern in () if is_glob else list_partial_path_patterns(operand):
                yield self._builder.compile_filter(Comparison(comparison.field, "$glob", pattern))

    def _fetch_rows(self, conditions: list[str], field: str = "") -> bool:
        """Add one row for each condition on `field` that any row meets, and return whether there was one."""
        row_count = len(self.rows)
        source = DOCUMENT_CHUNKS_JOIN if field in CHUNK_FIELDS else "documents d"
        details = (
            "c.details"
            if field in CHUNK_FIELDS
            else ("(SELECT details FROM chunks WHERE namespace = d.namespace AND id = d.first_chunk_id)")
        )
        for batch in batched(conditions, _CONDITIONS_PER_QUERY):
            # Without MATERIALIZED, the planner expects an early match, and prefers a scan to the GIN index.
            query = " UNION ALL ".join(
                f"(WITH matches AS MATERIALIZED (SELECT {details}, {RECORD_COLUMNS} FROM {source} "
                f"WHERE d.namespace = %(namespace)s AND {condition}) SELECT * FROM matches LIMIT 1)"
                for condition in batch
            )
            self.rows += self._connection.execute(query, self._builder.parameters).fetchall()
        return len(self.rows) > row_count
