"""Parses `where` filters: Chroma's syntax, plus `$glob` and `$not_glob`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rag_tools.errors import UsageError

BUILT_IN_FIELDS = ("source", "folder", "title", "page", "heading")
"""The fields of `Passage` that a filter can name. They take precedence over metadata with the same name."""

CHUNK_FIELDS = ("page", "heading")
"""The built-in fields in which the chunks of one document can differ."""

METADATA_PREFIX = "metadata."
"""Before the name of a built-in field, selects the metadata key with that name instead."""

NEGATED_OPERATORS = {"$ne": "$eq", "$nin": "$in", "$not_contains": "$contains", "$not_glob": "$glob"}
ORDERING_OPERATORS = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = (*NEGATED_OPERATORS.values(), *NEGATED_OPERATORS, *ORDERING_OPERATORS)

_MAX_DEPTH = 32
_MAX_GLOB_LENGTH = 4096
# Each "**" multiplies the time that a failed match can take by the depth of the path.
_MAX_RECURSIVE_WILDCARDS = 4


@dataclass(frozen=True)
class Comparison:
    """A test of one field, such as `{"year": {"$gte": 2024}}`."""

    field: str
    operator: str
    operand: Any

    @property
    def is_negated(self) -> bool:
        return self.operator in NEGATED_OPERATORS

    @property
    def positive_operator(self) -> str:
        """The operator without its negation: `$eq` for `$ne`."""
        return NEGATED_OPERATORS.get(self.operator, self.operator)

    @property
    def operands(self) -> list[Any]:
        """The items of `$in` or `$nin`, or else the single operand."""
        return self.operand if isinstance(self.operand, list) else [self.operand]


@dataclass(frozen=True)
class Junction:
    """Filters combined with `$and` or `$or`."""

    operator: str
    children: tuple[Filter, ...]


type Filter = Comparison | Junction


def parse_filter(where: Mapping[str, Any] | None) -> Junction | None:
    """Return the syntax tree of `where`, or None for None and `{}`. Raise a UsageError if it is invalid."""
    return None if where is None or where == {} else _parse_mapping(where, _MAX_DEPTH)


def iterate_comparisons(node: Filter | None) -> Iterator[Comparison]:
    """Yield every comparison in a filter."""
    if isinstance(node, Comparison):
        yield node
    elif node is not None:
        for child in node.children:
            yield from iterate_comparisons(child)


def names_chunk_field(node: Filter | None) -> bool:
    """Return whether a filter tests any of `CHUNK_FIELDS`."""
    return any(comparison.field in CHUNK_FIELDS for comparison in iterate_comparisons(node))


def merge_filters(*filters: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Return a filter that passes only what every one of `filters` passes. None and `{}` are ignored."""
    operands = [where for where in filters if where is not None and where != {}]
    return {"$and": operands} if len(operands) > 1 else next(iter(operands), None)


def get_metadata_key(field: str) -> str | None:
    """Return the metadata key that a filter's `field` names, or None for a built-in field."""
    if field in BUILT_IN_FIELDS:
        return None
    unprefixed = field.removeprefix(METADATA_PREFIX)
    return unprefixed if unprefixed in BUILT_IN_FIELDS else field


def _parse_mapping(where: object, remaining_depth: int) -> Junction:
    if not isinstance(where, Mapping) or not where:
        raise UsageError(f'A filter is a dict such as {{"year": {{"$gte": 2024}}}}, not {where!r:.80}.')
    if not remaining_depth:
        raise UsageError(f"The filter is nested more than {_MAX_DEPTH} deep. Use $in for a long list of values.")
    children: list[Filter] = []
    for key, value in where.items():
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple) or not value:
                raise UsageError(f"{key} takes a list of one filter or more, not {value!r:.80}.")
            children.append(Junction(key, tuple(_parse_mapping(child, remaining_depth - 1) for child in value)))
        elif not isinstance(key, str) or key.startswith("$"):
            raise UsageError(f"A filter's key must be a field name, $and or $or, not {key!r}.")
        else:
            operands = value if isinstance(value, Mapping) and value else {"$eq": value}
            children.extend(_parse_comparison(key, operator, operand) for operator, operand in operands.items())
    return Junction("$and", tuple(children))


def _parse_comparison(field: str, operator: str, operand: object) -> Comparison:
    if operator not in _OPERATORS:
        raise UsageError(f'The filter on "{field}" has the unknown operator {operator!r}. Use {", ".join(_OPERATORS)}.')
    if operator in ORDERING_OPERATORS:
        is_valid = isinstance(operand, int | float) and not isinstance(operand, bool)
        expected = "a number (store a date as one, such as 20240131)"
    elif operator in ("$in", "$nin"):
        operand = list(operand) if isinstance(operand, tuple | set | frozenset) else operand
        is_valid = isinstance(operand, list) and all(isinstance(item, str | int | float) for item in operand)
        expected = "a list of strings, numbers or booleans"
    elif operator in ("$glob", "$not_glob"):
        is_valid = _is_valid_glob(operand)
        expected = (
            f'a pattern for the whole value, such as "hr/**" or "**/*.pdf", with at most {_MAX_RECURSIVE_WILDCARDS} '
            f'"**" segments and {_MAX_GLOB_LENGTH} characters, and no {{a,b}} (combine patterns with $and or $or)'
        )
    else:
        is_valid = isinstance(operand, str | int | float)
        expected = "a string, a number or a boolean (for several values use $in)"
    if not is_valid:
        raise UsageError(f'{operator} on "{field}" takes {expected}, not {operand!r:.80}.')
    comparison = Comparison(field, operator, operand)
    if field in BUILT_IN_FIELDS:
        _check_built_in_comparison(comparison)
    return comparison


def _is_valid_glob(pattern: object) -> bool:
    return (
        isinstance(pattern, str)
        and 0 < len(pattern) <= _MAX_GLOB_LENGTH
        and not pattern.endswith("/")
        and not re.search(r"\{[^{}]*,[^{}]*\}", pattern)
        and pattern.count("**") == pattern.split("/").count("**") <= _MAX_RECURSIVE_WILDCARDS
    )


def _check_built_in_comparison(comparison: Comparison) -> None:
    """Reject a comparison that no value of the field's type can match. Its negation would pass everything."""
    field, operator = comparison.field, comparison.operator
    operand_types, type_name = ((int, float), "a number") if field == "page" else ((str,), "a string")
    if comparison.positive_operator == "$contains":
        example = {field: {"$not_glob" if comparison.is_negated else "$glob": "hr/**"}}
        advice = "Use $eq or $ne" if field == "page" else f"To match part of it, use a pattern, as in {example}"
        raise UsageError(f'{operator} tests the items of a list, but "{field}" is {type_name}. {advice}.')
    for operand in comparison.operands:
        if not isinstance(operand, operand_types) or isinstance(operand, bool):
            raise UsageError(
                f'The built-in field "{field}" is {type_name}, so {operator} cannot compare it with {operand!r:.80}. '
                f'To filter on metadata with that name, use "{METADATA_PREFIX}{field}".'
            )
