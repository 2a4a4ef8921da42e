"""Parse a model's arguments, and validate them against a pydantic type or a JSON Schema."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from rag_tools.tools.schema.generation import generate_schema
from rag_tools.tools.schema.traversal import Schema, ensure_object_root
from rag_tools.tools.validation.annotations import normalize_annotation
from rag_tools.tools.validation.argument_errors import (
    ArgumentValidationError,
    build_unknown_argument_problem,
    build_validation_error,
    check_argument_names,
    list_argument_names,
)
from rag_tools.tools.validation.field_aliases import find_field_aliases
from rag_tools.tools.validation.json_schema_validator import JsonSchemaValidator
from rag_tools.tools.validation.problems import Problem
from rag_tools.tools.validation.pydantic_validator import build_validator, convert_error_details
from rag_tools.tools.validation.repair import repair_arguments

_NOT_JSON_MESSAGE = "- They hold a value that is not JSON."


def parse_arguments(arguments: Any) -> dict[str, Any]:
    """Return JSON text, a mapping or None as a dict. Raise ArgumentValidationError for anything else."""
    if isinstance(arguments, str | bytes):
        try:
            arguments = from_json(arguments, allow_inf_nan=False) if arguments.strip() else None
        except (ValueError, TypeError) as error:
            raise ArgumentValidationError(
                f"- They are not valid JSON ({error}). Send one complete JSON object."
            ) from None
    if type(arguments) is dict:
        return arguments
    if arguments is None:
        return {}
    if isinstance(arguments, Mapping):
        return dict(arguments)
    raise ArgumentValidationError(f"- They must be a JSON object that names each argument, not {arguments!r:.80}.")


class ArgumentValidator(Protocol):
    """The schema and the validation of a tool's arguments.

    Constructors raise TypeError or ValueError for an invalid declaration.
    """

    schema: Schema

    def validate(self, arguments: dict[str, Any]) -> Any:
        """Return the arguments in the form that the tool takes, or raise ArgumentValidationError."""


class TypedArguments:
    """Arguments that are declared as a pydantic model, a dataclass or a TypedDict.

    Attributes:
        aliases_by_field: The name in `schema` of each field that has an alias.
    """

    aliases_by_field: Mapping[str, str] = MappingProxyType({})

    def __init__(self, annotation: Any) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(normalize_annotation(annotation))
        adapter.rebuild()  # Raises for an undefined type, which pydantic would otherwise report on first use.
        self.schema = _normalize_root(generate_schema(adapter, "validation"))
        self._validator = build_validator(adapter, for_arguments=True)
        self.aliases_by_field = find_field_aliases(adapter.core_schema, self.schema["properties"])

    def validate(self, arguments: dict[str, Any]) -> Any:
        if self.aliases_by_field and self.schema.get("additionalProperties"):
            # Pydantic would keep the field's name as an extra argument, which replaces the field's value in a dict.
            arguments = {
                name: value
                for name, value in arguments.items()
                if name in self.schema["properties"] or self.aliases_by_field.get(name) not in arguments
            }
        try:
            return self._validator.validate_python(arguments)
        except ValidationError:
            repaired = repair_arguments(arguments, self.schema)
        try:
            # A strict model accepts a date as a string, or a tuple as a list, only from JSON text.
            return self._validator.validate_json(to_json(repaired))
        except ValidationError as error:
            raise build_validation_error(self._iter_problems(error), self.schema) from error
        except ValueError as error:
            raise ArgumentValidationError(_NOT_JSON_MESSAGE) from error

    def _iter_problems(self, error: ValidationError) -> Iterator[Problem]:
        for details in error.errors(include_url=False):
            if details["type"] in ("extra_forbidden", "unexpected_keyword_argument") and len(details["loc"]) == 1:
                yield build_unknown_argument_problem(details["loc"][0], self.schema)
            else:
                yield convert_error_details(details)


class UncheckedArguments:
    """The arguments of a wrapped tool, whose own validators may accept more than its schema shows."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.schema = _normalize_root(from_json(to_json(schema)))

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return repair_arguments(arguments, self.schema)


class SchemaArguments:
    """Arguments that are declared as a JSON Schema."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.schema = _normalize_root(from_json(to_json(schema)))
        self._validator = JsonSchemaValidator(self.schema)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            if self._validator.is_valid(arguments):
                return arguments
            repaired = repair_arguments(arguments, self.schema)
            problems = self._validator.find_problems(repaired)
        except ValueError as error:
            raise ArgumentValidationError(_NOT_JSON_MESSAGE) from error
        if problems:
            raise build_validation_error(problems, self.schema)
        return repaired


class ClosedSchemaArguments(SchemaArguments):
    """Also rejects arguments that the schema does not name, unless it allows them explicitly or names none."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        super().__init__(schema)
        self._valid_names = list_argument_names(self.schema)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._valid_names:
            check_argument_names(arguments, self.schema, self._valid_names)
        return super().validate(arguments)


class NoArguments:
    """The empty argument list."""

    def __init__(self) -> None:
        self.schema = ensure_object_root({})

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        check_argument_names(arguments, self.schema, ())
        return arguments


def _normalize_root(schema: Schema) -> Schema:
    schema = ensure_object_root(schema)
    if schema["type"] != "object" or not isinstance(schema["properties"], dict):
        raise ValueError('its parameters must be an object with named "properties"')
    return schema
