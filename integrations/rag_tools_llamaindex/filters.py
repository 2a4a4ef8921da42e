"""Conversion of LlamaIndex's `MetadataFilters` to a `where` filter."""

from typing import Any

from llama_index.core.vector_stores import FilterCondition, FilterOperator, MetadataFilter, MetadataFilters

from rag_tools import UsageError

_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.CONTAINS: "$contains",
}
# The ordering operators have no complement: a document without the field fails both `$gt` and `$lte`.
_NEGATED_OPERATORS = {
    FilterOperator.EQ: "$ne",
    FilterOperator.NE: "$eq",
    FilterOperator.IN: "$nin",
    FilterOperator.NIN: "$in",
    FilterOperator.CONTAINS: "$not_contains",
}


def import_filters(filters: MetadataFilters) -> dict[str, Any]:
    """Return the `where` filter that matches the same documents as `filters`, or raise UsageError if none does."""
    return _convert_group(filters, negate=False) if filters.filters else {}


def _convert_group(group: MetadataFilters, negate: bool) -> dict[str, Any]:
    if not group.filters:
        raise UsageError("A nested MetadataFilters has an empty `filters` list. Remove it or add a filter to it.")
    # NOT matches if no member does, so it is a negated OR. Negation moves to the members by De Morgan's laws.
    negate ^= group.condition is FilterCondition.NOT
    is_disjunction = group.condition in (FilterCondition.OR, FilterCondition.NOT)
    operands = [
        _convert_group(member, negate) if isinstance(member, MetadataFilters) else _convert_comparison(member, negate)
        for member in group.filters
    ]
    return operands[0] if len(operands) == 1 else {"$or" if is_disjunction != negate else "$and": operands}


def _convert_comparison(comparison: MetadataFilter, negate: bool) -> dict[str, Any]:
    key, operator, value = comparison.key, comparison.operator, comparison.value
    if operator in (FilterOperator.ANY, FilterOperator.ALL) and isinstance(value, list) and value:
        group = MetadataFilters(
            filters=[MetadataFilter(key=key, value=item, operator=FilterOperator.CONTAINS) for item in value],
            condition=FilterCondition.OR if operator is FilterOperator.ANY else FilterCondition.AND,
        )
        return _convert_group(group, negate)
    operators = _NEGATED_OPERATORS if negate else _OPERATORS
    if operator not in operators:
        scope = " inside FilterCondition.NOT" if negate else ""
        raise UsageError(
            f"The filter on {key!r} cannot use FilterOperator.{operator.name}{scope} with value {value!r:.80}. "
            f"Use {', '.join(supported.name for supported in operators)}, or ANY or ALL with a non-empty list."
        )
    return {key: {operators[operator]: value}}
