"""Stores the filterable fields of a row, and compiles filters to SQL with the meaning that they have in memory.

A row has two columns for filters. `filter_tokens` holds a 128-bit hash for each field's value, list items and type, so
that equality needs no knowledge of types and can use a GIN index. `filter_values` holds each field's number or strings,
for ranges and patterns.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.documents.document import Chunk
from rag_tools.knowledge.stores.filter_evaluation import (
    get_value_type_name,
    normalize_glob_subject,
    normalize_record_path,
    translate_glob,
)
from rag_tools.knowledge.stores.filters import (
    BUILT_IN_FIELDS,
    CHUNK_FIELDS,
    METADATA_PREFIX,
    Comparison,
    Filter,
    Junction,
    get_metadata_key,
)
from rag_tools.knowledge.stores.protocol import DocumentRecord

type TokenKind = Literal["value", "item", "type"]

_SQL_OPERATORS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
# The key in `filter_values` of the result of `normalize_record_path`.
_PATH_KEY = "path"
_MAX_FLOAT_INTEGER = 2**53


def make_storable(text: str) -> str:
    """Replace what a PostgreSQL string cannot hold."""
    return replace_lone_surrogates(text).replace("\0", "\ufffd")


def encode_document_fields(namespace: str, record: DocumentRecord) -> tuple[list[UUID], dict[str, Any]]:
    """Return `filter_tokens` and `filter_values` for a row of `documents`."""
    fields = {_format_metadata_key(key): value for key, value in record.metadata.items()}
    fields |= {"source": record.cited_source, "folder": record.directory_name, "title": record.title}
    tokens, values = _encode_fields(namespace, fields)
    return tokens, values | {_PATH_KEY: make_storable(normalize_record_path(record))}


def encode_chunk_fields(namespace: str, record: DocumentRecord, chunk: Chunk) -> tuple[list[UUID], dict[str, Any]]:
    """Return `filter_tokens` and `filter_values` for a row of `chunks`."""
    return _encode_fields(namespace, {"page": record.get_cited_page(chunk.page), "heading": chunk.heading})


class ConditionBuilder:
    """Builds SQL conditions on `documents d` and `chunks c`. No text of a filter becomes part of the SQL.

    Attributes:
        parameters: The values of the placeholders in all conditions so far, and of `%(namespace)s`.
    """

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self.parameters: dict[str, Any] = {"namespace": namespace}

    def compile_filter(self, node: Filter | None) -> str:
        """Return a condition that is never NULL."""
        if node is None:
            return "TRUE"
        if isinstance(node, Junction):
            operator = " AND " if node.operator == "$and" else " OR "
            return f"({operator.join(map(self.compile_filter, node.children))})"
        field, operator = node.field, node.positive_operator
        if operator in _SQL_OPERATORS:
            return self._compile_range(node)
        if operator == "$glob":
            matches = (
                f"EXISTS (SELECT FROM jsonb_path_query({self._select_value(field)}, 'strict $[*]', '{{}}', true) item "
                f"WHERE item #>> '{{}}' ~ {self._bind_glob(node.operand)})"
            )
            return (
                f"NOT {matches}"
                if node.is_negated
                else f"({self.match_tokens(field, 'type', ['string'])} AND {matches})"
            )
        # A negation excludes both a value and a list that contains it.
        if node.is_negated:
            matches_value, matches_item = (self.match_tokens(field, kind, node.operands) for kind in ("value", "item"))
            return f"NOT ({matches_value} OR {matches_item})"
        return self.match_tokens(field, "item" if operator == "$contains" else "value", node.operands)

    def match_tokens(self, field: str, kind: TokenKind, values: Iterable[object]) -> str:
        """Return a condition that the field has one of `values` as its value, as an item, or as its type's name."""
        tokens = [_hash_token(self._namespace, _get_field_key(field), kind, value) for value in values]
        return f"{_get_table_alias(field)}.filter_tokens && {self._bind_value(tokens)}::uuid[]"

    def match_path(self, pattern: str) -> str:
        """Return a condition that the document's normalized path, followed by "/_", matches the glob `pattern`."""
        return f"(d.filter_values ->> '{_PATH_KEY}') || '/_' ~ {self._bind_glob(pattern)}"

    def _compile_range(self, comparison: Comparison) -> str:
        if comparison.operand != comparison.operand:  # PostgreSQL takes NaN for the largest number.
            return "FALSE"
        value, bound = self._select_value(comparison.field), self._bind_value(_format_number(comparison.operand))
        test = f"({value} #>> '{{}}')::numeric {_SQL_OPERATORS[comparison.operator]} {bound}::numeric"
        return f"coalesce(CASE WHEN jsonb_typeof({value}) = 'string' THEN {test} END, FALSE)"

    def _select_value(self, field: str) -> str:
        return f"({_get_table_alias(field)}.filter_values -> {self._bind_value(_get_field_key(field))}::text)"

    def _bind_glob(self, pattern: str) -> str:
        # Python wraps the expression in "(?s:...)\z". Within it, the two dialects agree.
        expression = translate_glob(pattern)
        return self._bind_value(
            make_storable(f"^(?:{expression[expression.index(':') + 1 : expression.rindex(')')]})$")
        )

    def _bind_value(self, value: object) -> str:
        name = f"operand_{len(self.parameters)}"
        self.parameters[name] = value
        return f"%({name})s"


def _get_table_alias(field: str) -> str:
    return "c" if field in CHUNK_FIELDS else "d"


def _get_field_key(field: str) -> str:
    return field if field in BUILT_IN_FIELDS else _format_metadata_key(get_metadata_key(field) or field)


def _format_metadata_key(key: str) -> str:
    return METADATA_PREFIX + json.dumps(key)


def _format_number(number: float) -> str:
    """Return text that compares as `numeric` in the same way as the numbers do in Python."""
    return str(Decimal(number)) if abs(number) >= _MAX_FLOAT_INTEGER else str(number)


def _hash_token(namespace: str, key: str, kind: TokenKind, value: object) -> UUID:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return UUID(bytes=hashlib.blake2b(json.dumps([namespace, key, kind, value]).encode(), digest_size=16).digest())


def _encode_fields(namespace: str, fields: Mapping[str, Any]) -> tuple[list[UUID], dict[str, Any]]:
    """In `filter_values`, a number is stored as its text, since JSON has no infinity, and strings as a list."""
    tokens: list[UUID] = []
    values: dict[str, Any] = {}
    for key, value in fields.items():
        if value is None:
            continue
        type_name = get_value_type_name(value)
        items = [item for item in (value if type_name == "list" else [value]) if isinstance(item, str | int | float)]
        tokens.append(_hash_token(namespace, key, "type", type_name))
        tokens += (_hash_token(namespace, key, "item" if type_name == "list" else "value", item) for item in items)
        if type_name == "number":
            if not (isinstance(value, float) and math.isnan(value)):
                values[key] = _format_number(value)
        elif strings := [make_storable(normalize_glob_subject(item)) for item in items if isinstance(item, str)]:
            values[key] = strings
    return tokens, values
