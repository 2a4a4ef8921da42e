"""Adapt pydantic's validators to input from a model, by rewriting their core schemas.

Two defaults of pydantic are changed. It ignores unknown fields, so a misspelled filter would have no effect. And it
validates every branch of a union in full, which for a recursive union is exponential in the depth of the value.
"""

from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, SchemaValidator, core_schema

from rag_tools.tools.validation.problems import Problem, ProblemKind, select_union_problems

type CoreNode = dict[str, Any]

_CHILD_KEYS = frozenset(
    {"schema", "definitions", "fields", "choices", "steps", "items_schema", "keys_schema", "values_schema"}
    | {"lax_schema", "strict_schema", "json_schema", "python_schema", "extras_schema", "arguments_schema"}
)
_FIELD_CONTAINER_TYPES = frozenset({"model-fields", "typed-dict", "dataclass-args"})
# In strict mode these types accept their JSON form only from the JSON parser, which a wrap validator bypasses.
_JSON_ENCODED_TYPES = frozenset(
    {"date", "time", "datetime", "timedelta", "uuid", "decimal", "bytes", "enum", "url"}
    | {"tuple", "set", "frozenset", "dataclass", "lax-or-strict"}
)

# The outcomes of the current validation, by union and by the id of the value. Each entry keeps its value alive.
_union_outcomes: ContextVar[dict[tuple[int, int], tuple[Any, Any, ValidationError | None]]] = ContextVar(
    "union_outcomes"
)


def build_validator(adapter: TypeAdapter[Any], *, for_arguments: bool) -> Any:
    """Return a validator for the type of `adapter` that memoizes recursive unions.

    Args:
        adapter: The adapter of the type.
        for_arguments: Whether the input comes from a model. If so, unknown fields are rejected by every model,
            dataclass and TypedDict that does not set `extra` itself.
    """
    if not adapter.pydantic_complete:
        return adapter.validator
    schema: Any = adapter.core_schema
    if for_arguments:
        schema = _map_nodes(schema, _forbid_unknown_fields)
    if schema["type"] == "definitions":
        schema = _memoize_recursive_unions(schema, for_arguments)
    if schema == adapter.core_schema:
        return adapter.validator
    root = schema["schema"] if schema["type"] == "definitions" else schema
    # By default pydantic-core reuses the validator that each model class already has, and ignores the rewrite.
    return SchemaValidator(schema, root.get("config"), _use_prebuilt=False)


def convert_error_details(details: ErrorDetails) -> Problem:
    """Convert one line of a pydantic `ValidationError`."""
    kind: ProblemKind = "other"
    if details["type"] in ("enum", "literal_error"):
        kind = "enum"
    elif details["type"].endswith("_type"):
        kind = "wrong_type"
    return Problem(details["loc"], details["msg"], details["input"], kind)


def _map_nodes(node: Any, transform: Callable[[CoreNode, CoreNode], CoreNode], config: CoreNode | None = None) -> Any:
    """Rebuild a core schema by passing a copy of each node, with the config that applies to it, through `transform`."""
    if isinstance(node, list | tuple):
        return type(node)(_map_nodes(item, transform, config) for item in node)
    if not isinstance(node, dict):
        return node
    config = node.get("config", config) or {}
    rebuilt = dict(node)
    for key in _CHILD_KEYS & node.keys():
        if key in ("fields", "choices") and isinstance(node[key], dict):
            rebuilt[key] = {name: _map_nodes(child, transform, config) for name, child in node[key].items()}
        else:
            rebuilt[key] = _map_nodes(node[key], transform, config)
    return transform(rebuilt, config)


def _list_nodes(schema: Any) -> list[CoreNode]:
    nodes: list[CoreNode] = []

    def collect_node(node: CoreNode, config: CoreNode) -> CoreNode:
        nodes.append(node)
        return node

    _map_nodes(schema, collect_node)
    return nodes


def _list_references(schema: Any) -> set[str]:
    return {node["schema_ref"] for node in _list_nodes(schema) if node.get("type") == "definition-ref"}


def _forbid_unknown_fields(node: CoreNode, config: CoreNode) -> CoreNode:
    if node.get("type") in _FIELD_CONTAINER_TYPES and node.get("extra_behavior") in (None, "ignore"):
        node["extra_behavior"] = config.get("extra_fields_behavior", "forbid")
    return node


def _accept_json_form(node: CoreNode, config: CoreNode) -> CoreNode:
    if node.get("type") in _JSON_ENCODED_TYPES and node.get("strict", config.get("strict")):
        node["strict"] = False
    return node


def _memoize_recursive_unions(schema: CoreNode, for_arguments: bool) -> CoreNode:
    definitions = schema["definitions"]
    references = {definition["ref"]: _list_references(definition) for definition in definitions}
    # A memoized success adds nothing to the count of matched fields, by which pydantic chooses among valid branches.
    # That count can differ between branches only if a branch accepts unknown fields.
    memoize_successes = all(
        node.get("extra_behavior") == "forbid"
        for node in _list_nodes(definitions)
        if node.get("type") in _FIELD_CONTAINER_TYPES
    )

    def can_reach(node: CoreNode, target_reference: str) -> bool:
        reached, pending = set(), _list_references(node)
        while pending:
            reached |= pending
            pending = {child for reference in pending for child in references.get(reference, ())} - reached
        return target_reference in reached

    def wrap_recursive_union(node: CoreNode, config: CoreNode, enclosing_reference: str) -> Any:
        if node.get("type") != "union" or not can_reach(node, enclosing_reference):
            return node
        reference = node.pop("ref", None)
        return core_schema.no_info_wrap_validator_function(_MemoizedUnion(memoize_successes), node, ref=reference)

    rewritten = [
        _map_nodes(definition, partial(wrap_recursive_union, enclosing_reference=definition["ref"]))
        for definition in definitions
    ]
    if for_arguments and rewritten != definitions:
        rewritten = _map_nodes(rewritten, _accept_json_form)
    return {**schema, "definitions": rewritten}


class _MemoizedUnion:
    """A wrap validator that validates each value once, and reports only the branches that match it best."""

    def __init__(self, memoize_successes: bool) -> None:
        self._memoize_successes = memoize_successes

    def __call__(self, value: Any, validate_union: Callable[[Any], Any]) -> Any:
        if (outcomes := _union_outcomes.get(None)) is None:
            with _union_outcomes.set({}):
                return self(value, validate_union)
        key = (id(self), id(value))
        if key in outcomes:
            _, result, error = outcomes[key]
        else:
            try:
                result, error = validate_union(value), None
            except ValidationError as union_error:
                result, error = None, _prune_union_error(union_error)
            if error is not None or self._memoize_successes:
                outcomes[key] = (value, result, error)
        if error is not None:
            raise error
        return result


def _prune_union_error(error: ValidationError) -> ValidationError:
    problems_by_branch = defaultdict(list)
    for details in error.errors(include_url=False, include_context=False):
        # The first part of the location is the label of the branch.
        branch_label, details["loc"] = details["loc"][:1], details["loc"][1:]
        problems_by_branch[branch_label].append(convert_error_details(details))
    line_errors = [
        InitErrorDetails(type=PydanticCustomError(problem.kind, problem.message), loc=problem.path, input=problem.value)
        for problem in select_union_problems(problems_by_branch.values(), ())
    ]
    return ValidationError.from_exception_data(error.title, line_errors)
