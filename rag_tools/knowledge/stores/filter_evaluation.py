"""Evaluates filters in this process, so that they have the same meaning on every store.

Filters fail closed. A comparison that cannot match, although the values show what it was meant to match, raises a
`UsageError`: its negation would otherwise pass everything.
"""

import glob
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rag_tools.errors import UsageError
from rag_tools.knowledge.stores.filters import (
    BUILT_IN_FIELDS,
    METADATA_PREFIX,
    Comparison,
    Filter,
    Junction,
    get_metadata_key,
    parse_filter,
)
from rag_tools.knowledge.stores.protocol import DocumentRecord

type _Predicate = Callable[[Hashable], bool]

_ORDERING_FUNCTIONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_ADVICE_BY_TYPE_NAME = {
    "list": "Test a list with $contains or $not_contains.",
    "string": 'Test a string with $eq, $ne, $in, $nin, or a pattern in $glob or $not_glob, such as "hr/**".',
    "number": "Compare a number with a number.",
    "boolean": "Compare a boolean with True or False.",
    "dict": "A filter cannot test a dict. Store each of its values under a key of its own.",
}
VALUE_TYPE_NAMES = tuple(_ADVICE_BY_TYPE_NAME)
_DICT_VALUE = object()
_PATH_SEPARATORS = re.compile(r"[/\\]+")
_ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
_WILDCARDS = re.compile(r"\[.*?\]|[*?]")
_MAX_VERIFIED_EXCLUSIONS = 1024
_MAX_PARTIAL_PATH_WILDCARDS = 4


class _Boolean(NamedTuple):
    """Keeps True distinct from 1 in sets and dicts."""

    value: bool


class _Column:
    """A dictionary-encoded field: `values[codes[row]]` is the value of a row."""

    def __init__(self, values: Iterable[object]) -> None:
        codes_by_value: dict[Hashable, int] = {}
        codes = [codes_by_value.setdefault(_normalize_value(value), len(codes_by_value)) for value in values]
        self.codes = np.array(codes, np.intp)
        self.values = codes_by_value.keys()

    @cached_property
    def type_names(self) -> set[str]:
        return {_get_type_name(value) for value in self.values if value is not None}


class FilterColumns:
    """The filterable fields of many chunks. A comparison tests each distinct value once.

    Args:
        records: The documents.
        document_indexes: For each chunk, the index of its document in `records`.
        pages: The page of each chunk. It is iterated only if a filter names the field.
        headings: The heading of each chunk, likewise.
    """

    def __init__(
        self,
        records: Sequence[DocumentRecord],
        document_indexes: NDArray[np.integer[Any]],
        pages: Iterable[int | None],
        headings: Iterable[str],
    ) -> None:
        self._records = records
        self._document_indexes = document_indexes
        self._pages = pages
        self._headings = headings
        self._columns: dict[str, _Column] = {}
        self._verified_exclusions: set[tuple[str, str, str]] = set()

    def compute_mask(self, where: Mapping[str, Any] | None) -> NDArray[np.bool_]:
        """Return whether each chunk passes `where`."""
        root = parse_filter(where)
        return self._evaluate_node(root) if root else np.ones(len(self._document_indexes), np.bool_)

    def _evaluate_node(self, node: Filter) -> NDArray[np.bool_]:
        if isinstance(node, Junction):
            combine = np.logical_and if node.operator == "$and" else np.logical_or
            return np.asarray(combine.reduce([self._evaluate_node(child) for child in node.children]))
        column = self._get_column(node.field)
        _check_operand_type(node, column)
        if node.field in BUILT_IN_FIELDS:
            self._check_shadowed_metadata(node, column)
        if node.field in ("source", "folder"):
            _check_partial_path(node, column)
            self._check_missed_exclusion(node, column)
        elif not column.type_names:
            self._check_nested_key(node)
        return np.fromiter(map(_build_predicate(node), column.values), np.bool_, len(column.values))[column.codes]

    def _get_column(self, field: str) -> _Column:
        if field not in self._columns:
            self._columns[field] = self._build_column(field)
        return self._columns[field]

    def _build_column(self, field: str) -> _Column:
        records = self._records
        match field:
            case "heading":
                return _Column(self._headings)
            case "page":
                rows = zip(self._document_indexes.tolist(), self._pages, strict=True)
                return _Column(records[index].get_cited_page(page) for index, page in rows)
            case "source":
                column = _Column(record.cited_source for record in records)
            case "folder":
                column = _Column(record.directory_name for record in records)
            case "title":
                column = _Column(record.title for record in records)
            case _:
                key = get_metadata_key(field) or field
                column = _Column(record.metadata.get(key) for record in records)
        column.codes = column.codes[self._document_indexes]
        return column

    @cached_property
    def _normalized_paths(self) -> list[str]:
        return list(map(normalize_record_path, self._records))

    def _check_missed_exclusion(self, comparison: Comparison, column: _Column) -> None:
        """Reject a negated path that excludes nothing, although it names some document in another spelling."""
        is_glob = comparison.positive_operator == "$glob"
        for operand in comparison.operands if comparison.is_negated else ():
            if (key := (comparison.field, comparison.operator, operand)) in self._verified_exclusions:
                continue
            has_match = any(map(_compile_glob(operand), column.values)) if is_glob else operand in column.values
            if not has_match and _matches_loosely(operand, self._normalized_paths, is_glob=is_glob):
                raise UsageError(
                    f'{comparison.operator} with {operand!r:.80} excludes no "{comparison.field}", but resembles the '
                    'path of some documents. "source" is the whole path within the synced directory, with its exact '
                    'case, and "folder" is that directory\'s name in the index. For a subdirectory, use '
                    "{'source': {'$not_glob': 'hr/**'}}, or '**/hr/**' for any level."
                )
            if len(self._verified_exclusions) < _MAX_VERIFIED_EXCLUSIONS:
                self._verified_exclusions.add(key)

    def _check_nested_key(self, comparison: Comparison) -> None:
        """Reject a field such as "acl.group" that no document has, if "acl" is a dict."""
        parent_key, dot, _ = comparison.field.removeprefix(METADATA_PREFIX).partition(".")
        if dot and "dict" in self._get_column(parent_key).type_names:
            raise UsageError(
                f'"{comparison.field}" names a value inside the dict "{parent_key}". {_ADVICE_BY_TYPE_NAME["dict"]}'
            )

    def _check_shadowed_metadata(self, comparison: Comparison, column: _Column) -> None:
        """Reject a comparison that matches only the metadata that has the name of its built-in field."""
        # An empty result for a source or directory that is not in the index is correct.
        if not comparison.is_negated and (comparison.field in ("source", "folder") or any(column.values)):
            return
        metadata_field = METADATA_PREFIX + comparison.field
        matches = _build_positive_predicate(comparison)
        if any(map(matches, self._get_column(metadata_field).values)) and not any(map(matches, column.values)):
            raise UsageError(
                f'{comparison.operator} on "{comparison.field}" tests the built-in field, but '
                f'{comparison.operand!r:.80} matches only metadata with that name. For that, use "{metadata_field}".'
            )


def _normalize_value(value: object) -> Hashable:
    if isinstance(value, bool):
        return _Boolean(value)
    if isinstance(value, list):
        return frozenset(map(_normalize_value, value))
    if isinstance(value, dict):
        return _DICT_VALUE
    return value if isinstance(value, str | int | float) else None


def _get_type_name(value: Hashable) -> str:
    match value:
        case _Boolean():
            return "boolean"
        case frozenset():
            return "list"
        case str():
            return "string"
    return "dict" if value is _DICT_VALUE else "number"


def _build_predicate(comparison: Comparison) -> _Predicate:
    """Return a test of one normalized value. As in Chroma, a missing value passes only a negation."""
    matches = _build_positive_predicate(comparison)
    if not comparison.is_negated:
        return matches
    if comparison.positive_operator == "$contains":
        # `{"$not_contains": "hr"}` is meant to exclude the single value "hr" as well as ["hr"].
        item = _normalize_value(comparison.operand)
        return lambda value: not (matches(value) or value == item)
    # `{"$ne": "hr"}` is meant to exclude ["hr"] as well as "hr".
    return lambda value: not (any(map(matches, value)) if isinstance(value, frozenset) else matches(value))


def _build_positive_predicate(comparison: Comparison) -> _Predicate:
    operand = comparison.operand
    match comparison.positive_operator:
        case "$eq" | "$in":
            return set(map(_normalize_value, comparison.operands)).__contains__
        case "$contains":
            item = _normalize_value(operand)
            return lambda value: isinstance(value, frozenset) and item in value
        case "$glob":
            return _compile_glob(operand)
    compare = _ORDERING_FUNCTIONS[comparison.operator]
    return lambda value: isinstance(value, int | float) and compare(value, operand)


def get_value_type_name(value: object) -> str:
    """Return the one of `VALUE_TYPE_NAMES` that describes a JSON value other than None."""
    return _get_type_name(_normalize_value(value))


def translate_glob(pattern: str) -> str:
    """Return a regular expression for the result of `normalize_glob_subject`."""
    segments = [segment for segment in pattern.split("/") if segment]
    return glob.translate("/".join(segments), recursive=True, include_hidden=True, seps="/")


def normalize_glob_subject(value: str) -> str:
    """Drop a leading "/", so that "**/" also matches the start of an absolute path or a URL."""
    return _PATH_SEPARATORS.sub("/", value).lstrip("/")


def normalize_record_path(record: DocumentRecord) -> str:
    """Return a document's directory name and source as one path, without differences of case and separators."""
    return _normalize_path(f"{record.directory_name or ''}/{record.cited_source}")


def list_loose_patterns(operand: str, *, is_glob: bool) -> list[str]:
    """Return globs that match a normalized path plus "/_" if `operand` matches consecutive segments of it."""
    return [pattern for _, patterns in _iterate_loose_patterns(operand, is_glob=is_glob) for pattern in patterns]


def list_partial_path_patterns(operand: str) -> list[str]:
    """Return the globs that a comparison with the partial path `operand` may stand for, most specific first."""
    path = _strip_path(operand)
    if not path or path.count("*") > _MAX_PARTIAL_PATH_WILDCARDS:
        return []
    pattern = path if "*" in path else glob.escape(path)
    return [pattern, f"{pattern}/**", f"**/{pattern}", f"**/{pattern}/**"]


def _strip_path(path: str) -> str:
    return path.removeprefix("./").strip("/")


def _compile_glob(pattern: str) -> _Predicate:
    regex = re.compile(translate_glob(pattern))
    return lambda value: isinstance(value, str) and bool(regex.match(normalize_glob_subject(value)))


def _normalize_path(path: str) -> str:
    return "/".join(segment for segment in _PATH_SEPARATORS.split(path.casefold()) if segment not in ("", ".", ".."))


def _iterate_loose_patterns(operand: str, *, is_glob: bool) -> Iterator[tuple[str, list[str]]]:
    """Yield groups of the globs of `list_loose_patterns`, each after a substring that all of its matches contain."""
    segments = [segment for segment in _normalize_path(operand).split("/") if segment]
    # The index does not know where a synced directory is, so any leading segments of an absolute path may be missing.
    for start in range(len(segments) if _ABSOLUTE_PATH.match(operand) else min(len(segments), 1)):
        pattern = "/".join(segments[start:]).removeprefix("**/").removesuffix("/**")
        if start and _WILDCARDS.match(pattern):
            break
        # Brackets may be part of a directory's name.
        variants = {pattern, pattern.replace("[", "[[]")} if is_glob else {glob.escape(pattern)}
        yield max(_WILDCARDS.split(pattern), key=len), [f"**/{variant}/**" for variant in variants]


def _matches_loosely(operand: str, paths: Sequence[str], *, is_glob: bool) -> bool:
    """Return whether `operand` matches consecutive segments of any of the normalized `paths`."""
    for literal, patterns in _iterate_loose_patterns(operand, is_glob=is_glob):
        # The substring test is much faster than the patterns, and usually leaves nothing to match.
        candidates = [f"{path}/_" for path in paths if literal in path]
        if candidates and any(any(map(_compile_glob(pattern), candidates)) for pattern in patterns):
            return True
    return False


def _check_operand_type(comparison: Comparison, column: _Column) -> None:
    """Reject a comparison if the field has values, but none of a type that it could match."""
    if comparison.positive_operator == "$contains":
        expected_types = {"list"}
    else:
        expected_types = {_get_type_name(_normalize_value(operand)) for operand in comparison.operands}
    if column.type_names and expected_types and expected_types.isdisjoint(column.type_names):
        type_name = min(column.type_names)
        raise UsageError(
            f'{comparison.operator} with {comparison.operand!r:.80} cannot apply to "{comparison.field}", whose '
            f"values are {type_name}s. {_ADVICE_BY_TYPE_NAME[type_name]}"
        )


def _check_partial_path(comparison: Comparison, column: _Column) -> None:
    """Reject a comparison with a path that equals no value but is part of one, such as "hr/" for "hr/pay.md"."""
    if comparison.positive_operator not in ("$eq", "$in"):
        return
    for operand in comparison.operands:
        has_wildcard = "*" in operand
        if operand in column.values or not (comparison.is_negated or has_wildcard or operand.endswith("/")):
            continue
        path = _strip_path(operand)
        # The substring test is much faster than the patterns, and usually leaves nothing to match.
        candidates = [value for value in column.values if isinstance(value, str) and (has_wildcard or path in value)]
        for pattern in list_partial_path_patterns(operand) if candidates else ():
            if any(map(_compile_glob(pattern), candidates)):
                example = {comparison.field: {"$not_glob" if comparison.is_negated else "$glob": pattern}}
                raise UsageError(
                    f'{comparison.operator} compares the whole "{comparison.field}", but {operand!r:.80} matches only '
                    f"part of one. Use {example}."
                )
