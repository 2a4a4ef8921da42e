"""Repair two common mistakes of models that make otherwise correct arguments invalid."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from rag_tools.tools.schema.traversal import Schema, list_alternatives, list_child_alternatives
from rag_tools.tools.validation.argument_errors import ArgumentValidationError

# The limit of pydantic's JSON parser, which arguments that arrive as text have already passed.
_MAX_NESTING_DEPTH = 200
_JSON_TYPES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def repair_arguments(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Drop each `null` that stands for an omitted argument, and decode JSON that was sent as a string.

    A value that the schema allows is never changed.
    """
    repaired: dict[str, Any] = _repair_value(arguments, list_alternatives(schema, schema), schema, 0)
    return repaired


def _repair_value(value: Any, alternatives: list[Schema], root: Schema, depth: int) -> Any:
    if not alternatives:
        return value
    if depth > _MAX_NESTING_DEPTH:
        raise ArgumentValidationError(f"- They are nested more than {_MAX_NESTING_DEPTH} levels deep.")
    if isinstance(value, str) and not is_allowed(value, alternatives):
        with suppress(ValueError, TypeError):
            if is_allowed(decoded := from_json(value, allow_inf_nan=False), alternatives):
                value = decoded
    if isinstance(value, list):
        return [
            _repair_value(item, list_child_alternatives(alternatives, index, root), root, depth + 1)
            for index, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    alternatives = [branch for branch in alternatives if _matches_tags(value, branch)] or alternatives
    repaired = {}
    for key, member in value.items():
        member_alternatives = list_child_alternatives(alternatives, key, root) if isinstance(key, str) else []
        if member is not None or is_allowed(None, member_alternatives) or _is_required(key, alternatives):
            repaired[key] = _repair_value(member, member_alternatives, root, depth + 1)
    return repaired


def is_allowed(value: Any, alternatives: list[Schema]) -> bool:
    """Return whether `value` has the type, or is one of the values, of any of `alternatives`."""
    return not alternatives or any(_matches_type(value, alternative) for alternative in alternatives)


def _matches_type(value: Any, schema: Schema) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    if "const" in schema:
        return bool(value == schema["const"])
    types = schema.get("type")
    return types is None or not _JSON_TYPES.get(type(value), set()).isdisjoint([types] if type(types) is str else types)


def _matches_tags(value: dict[str, Any], branch: Schema) -> bool:
    """Return whether `value` agrees with the `const` properties of a union's branch."""
    properties = branch.get("properties", {}).items()
    tags = {name: child["const"] for name, child in properties if isinstance(child, dict) and "const" in child}
    return _matches_type(value, branch) and all(value.get(name) in (None, tag) for name, tag in tags.items())


def _is_required(key: str, alternatives: list[Schema]) -> bool:
    required_lists = [branch.get("required") for branch in alternatives if key in branch.get("properties", ())]
    return all(isinstance(names, list) and key in names for names in required_lists)
