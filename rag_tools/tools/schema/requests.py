"""The rules that apply to the tools of a request as a whole, or that depend on its model."""

from collections.abc import Iterable, Iterator
from typing import Any

from rag_tools.tools.schema.openapi import build_openapi_schema
from rag_tools.tools.schema.traversal import Schema, iter_subschemas

# Anthropic's limits for all strict tools of one request.
_MAX_STRICT_TOOLS = 20
_MAX_UNION_PARAMETERS = 16
_MAX_OPTIONAL_PARAMETERS = 24


def adapt_definitions(definitions: Iterable[dict[str, Any]], model_name: str = "") -> list[dict[str, Any]]:
    """Make a request's tool definitions acceptable together.

    An Anthropic definition that would exceed the request's limits for strict tools becomes non-strict. Each definition
    depends only on those before it, so appending a tool does not change the others.

    Args:
        definitions: All definitions of the request in order, including those added in mid-conversation, as
            `Tool.definition` returns them. They are not modified. A provider's built-in tools pass through.
        model_name: The name of the model. A Gemini model on Chat Completions gets its subset of JSON Schema.

    Returns:
        One definition for each of `definitions`.
    """
    if "gemini" in model_name.lower():
        definitions = map(_convert_for_gemini, definitions)
    return list(_limit_strict_tools(definitions))


def _convert_for_gemini(definition: dict[str, Any]) -> dict[str, Any]:
    function = definition.get("function", {})
    if "parameters" not in function:
        return definition
    function = {key: value for key, value in function.items() if key != "strict"}
    return {**definition, "function": function | {"parameters": build_openapi_schema(function["parameters"])}}


def _limit_strict_tools(definitions: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    remaining_counts = [_MAX_STRICT_TOOLS, _MAX_UNION_PARAMETERS, _MAX_OPTIONAL_PARAMETERS]
    for definition in definitions:
        if definition.get("strict") and "input_schema" in definition:
            costs = (1, *_count_parameters(definition["input_schema"]))
            counts = [remaining - cost for remaining, cost in zip(remaining_counts, costs, strict=True)]
            if min(counts) < 0:
                yield {**definition, "strict": False}
                continue
            remaining_counts = counts
        yield definition


def _count_parameters(schema: Schema) -> tuple[int, int]:
    """Return the number of unions and the number of optional properties in `schema`."""
    nodes = list(iter_subschemas(schema))
    union_count = sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes)
    optional_count = sum(len(node.get("properties", {}).keys() - set(node.get("required", ()))) for node in nodes)
    return union_count, optional_count
