"""Arguments that the application supplies, and that the model can neither see nor set."""

import inspect
import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rag_tools.tools.context import ToolContext
from rag_tools.tools.options import accepts_argument_count
from rag_tools.tools.schema.inlining import collect_definitions
from rag_tools.tools.schema.traversal import (
    Schema,
    iter_subschemas,
    list_alternatives,
    list_child_alternatives,
    resolve_reference,
)
from rag_tools.tools.validation.argument_errors import (
    ArgumentValidationError,
    build_validation_error,
    check_argument_names,
    list_declared_names,
)
from rag_tools.tools.validation.arguments import ArgumentValidator, SchemaArguments, UncheckedArguments
from rag_tools.tools.validation.problems import Problem
from rag_tools.tools.validation.repair import is_allowed, repair_arguments

_CONDITIONAL_KEYWORDS = ("if", "then", "else")


class BoundArguments:
    """Adds bound values to the model's arguments, and validates both against the tool's full schema.

    Args:
        validator: The validator of the tool without bound arguments.
        values: A value, or a function of the `ToolContext`, for each bound argument.

    Attributes:
        schema: The schema without the bound arguments.

    Raises:
        ValueError: If the tool has no argument of a given name, or a function is async or does not take the context.
    """

    def __init__(self, validator: ArgumentValidator, values: Mapping[str, Any]) -> None:
        full_schema = validator.schema
        declared_names = list_declared_names(full_schema)
        is_free_form = not declared_names and isinstance(validator, SchemaArguments | UncheckedArguments)
        self._is_open = bool(
            full_schema.get("additionalProperties", is_free_form) or "patternProperties" in full_schema
        )
        # To pydantic, an undeclared name may be the field behind an alias, which the model could still set.
        may_bind_undeclared = self._is_open and (not declared_names or isinstance(validator, SchemaArguments))
        for name, value in values.items():
            if name not in declared_names and not may_bind_undeclared:
                valid_names = ", ".join(sorted(declared_names)) or "none"
                raise ValueError(f'it has no argument "{name}" to bind. Its arguments are: {valid_names}')
            if callable(value) and (inspect.iscoroutinefunction(value) or not accepts_argument_count(value, 1)):
                raise ValueError(f'the function bound to "{name}" must be sync, and take the ToolContext')
        self.values = dict(values)
        root = collect_definitions(full_schema)  # No reference may point into a property that is removed.
        self.schema = collect_definitions(_remove_arguments(root, values.keys(), root))
        self._validator = validator
        self._visible_names = declared_names.difference(values)

    def validate(self, arguments: dict[str, Any], context: ToolContext) -> Any:
        """Return all arguments in the form that the tool takes.

        Raises:
            ArgumentValidationError: If the model's arguments are invalid. The message names no bound argument.
            ValueError: If a bound value is invalid, which the model cannot correct.
        """
        if not self._is_open:  # A second name of a bound argument, such as a pydantic alias, must not set it.
            check_argument_names(arguments, self.schema, self._visible_names)
        bound_values = {name: self._resolve_value(name, context) for name in self.values}
        try:
            return self._validator.validate(repair_arguments(arguments, self.schema) | bound_values)
        except ArgumentValidationError as error:
            if not error.problems:
                raise
            raise build_validation_error([*map(self._redact_problem, error.problems)], self.schema) from None

    def _resolve_value(self, name: str, context: ToolContext) -> Any:
        value = self.values[name](context) if callable(self.values[name]) else self.values[name]
        root = self._validator.schema
        # Validation would take None for an omitted argument, and run the tool with that argument's default.
        if value is None and not is_allowed(None, list_child_alternatives(list_alternatives(root, root), name, root)):
            raise ValueError(f'The bound argument "{name}" is None, which its type does not allow.')
        return value

    def _redact_problem(self, problem: Problem) -> Problem:
        if problem.path and problem.path[0] in self.values:
            raise ValueError(f'The bound argument "{problem.path[0]}" is invalid: {problem.message}')
        # A JSON Schema error about the whole object quotes it, including the bound values.
        if not problem.path and any(json.dumps(name, ensure_ascii=False) in problem.message for name in self.values):
            return replace(problem, message="This combination of arguments is not allowed.")
        return problem


def _remove_arguments(
    schema: Any, names: Collection[str], root: Schema, followed_references: frozenset[str] = frozenset()
) -> Any:
    """Return an object's schema without the properties `names`, and without the rules that depend on them."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    while (reference := schema.pop("$ref", None)) and reference not in followed_references:
        schema, followed_references = resolve_reference(reference, root) | schema, followed_references | {reference}
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: child for name, child in schema["properties"].items() if name not in names}
    if isinstance(required := schema.get("required"), list):
        schema["required"] = [name for name in required if name not in names]
        if not schema["required"]:
            del schema["required"]
    for keyword in ("allOf", "anyOf", "oneOf"):
        if keyword in schema and _mentions_any(schema[keyword], names, root):
            branches = [_remove_arguments(branch, names, root, followed_references) for branch in schema.pop(keyword)]
            # Without a bound tag, the arguments may match more than one branch.
            schema["anyOf" if keyword == "oneOf" else keyword] = branches
    for keywords in (_CONDITIONAL_KEYWORDS, ("not",)):
        if _mentions_any([schema.get(keyword) for keyword in keywords], names, root):
            schema = {keyword: value for keyword, value in schema.items() if keyword not in keywords}
    # These keywords name or count properties. Examples and defaults of the whole object may hold bound arguments.
    for keyword in ("dependentRequired", "dependentSchemas", "dependencies", "discriminator", "examples", "default"):
        if any(json.dumps(name) in json.dumps(schema.get(keyword)) for name in names):
            del schema[keyword]
    schema.pop("minProperties", None)
    return schema


def _mentions_any(schemas: list[Any], names: Collection[str], root: Schema) -> bool:
    return any(not list_declared_names(node, root).isdisjoint(names) for node in iter_subschemas(schemas))
