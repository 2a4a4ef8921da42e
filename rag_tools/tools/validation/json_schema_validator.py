"""Validate values against a JSON Schema, with error reports of bounded size."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any
from urllib.parse import urljoin

from rag_tools.tools.schema.traversal import Schema, map_schema, upgrade_schema_dialect
from rag_tools.tools.validation.problems import MAX_PROBLEMS, Problem, ProblemKind, ValuePath, select_union_problems

# The key of the schema in an in-memory registry. It is never fetched.
_ROOT_URI = "file:///schema"
_REFERENCE_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
_PROBLEM_KINDS: dict[str, ProblemKind] = {
    "type": "wrong_type",
    "enum": "enum",
    "required": "object_keys",
    "additionalProperties": "object_keys",
}


class JsonSchemaValidator:
    """A compiled JSON Schema.

    jsonschema-rs decides validity quickly, but its error report holds every branch of every union, which is
    exponential in the depth of a recursive value. So errors are collected one `$ref` at a time.

    Raises:
        ValueError: If the schema is invalid, or refers to another document.
    """

    def __init__(self, schema: Schema) -> None:
        import jsonschema_rs

        self._schema = schema
        self._reference_validators: dict[str, Any] = {}
        with suppress(jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError):
            self._validator = _compile_schema(schema)
            return
        self._schema = map_schema(schema, upgrade_schema_dialect)
        try:
            self._validator = _compile_schema(self._schema)
        except jsonschema_rs.ValidationError as error:
            location = "/".join(map(str, error.instance_path))
            raise ValueError(f"its JSON Schema is not valid at /{location}: {error.message}") from error
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(f"its JSON Schema is not valid: {error.message}") from error

    def is_valid(self, value: Any) -> bool:
        """Return whether `value` matches the schema. Raise ValueError if it is not JSON data."""
        return bool(self._validator.is_valid(value))

    def find_problems(self, value: Any) -> list[Problem]:
        """Return up to `MAX_PROBLEMS` reasons why `value` does not match the schema. It is empty for a valid value."""
        if self.is_valid(value):
            return []
        problems_by_location: dict[tuple[str, ValuePath], list[Problem]] = {}

        def find_reference_problems(reference: str, instance: Any, path: ValuePath) -> list[Problem]:
            if (reference, path) not in problems_by_location:
                # This generic problem remains if the references form a cycle, or are too deep to follow.
                problems_by_location[reference, path] = [Problem(path, "does not match the schema", instance)]
                with suppress(RecursionError):
                    validator = self._get_reference_validator(reference)
                    if validator and (problems := convert_errors(validator.iter_errors(instance), path)):
                        problems_by_location[reference, path] = problems
            return problems_by_location[reference, path]

        def convert_errors(errors: Iterator[Any], parent_path: ValuePath) -> list[Problem]:
            problems = chain.from_iterable(convert_error(error, parent_path) for error in errors)
            return list(islice(problems, MAX_PROBLEMS))

        def convert_error(error: Any, parent_path: ValuePath) -> list[Problem]:
            path, keyword = (*parent_path, *error.instance_path), error.kind.name
            if keyword == "not" and (reference := _get_opaque_reference(error.kind.schema)):
                return find_reference_problems(reference, error.instance, path)
            if keyword in ("anyOf", "oneOf") and error.kind.context and all(error.kind.context):
                return select_union_problems(
                    [convert_errors(branch, parent_path) for branch in error.kind.context], path
                )
            return [Problem(path, error.message, error.instance, _PROBLEM_KINDS.get(keyword, "other"))]

        return find_reference_problems("#", value, ())

    @cached_property
    def _registry(self) -> Any:
        import jsonschema_rs

        return jsonschema_rs.Registry([(_ROOT_URI, map_schema(self._schema, _make_references_opaque))])

    def _get_reference_validator(self, reference: str) -> Any:
        """Return a validator for the target of `reference` that does not report inside other references, or None."""
        if reference not in self._reference_validators:
            import jsonschema_rs

            try:
                validator = _compile_schema({"$ref": urljoin(_ROOT_URI, reference)}, self._registry)
            except ValueError, jsonschema_rs.ReferencingError:  # The reference is relative to a nested `$id`.
                validator = None
            self._reference_validators[reference] = validator
        return self._reference_validators[reference]


def _compile_schema(schema: Schema, registry: Any = None) -> Any:
    import jsonschema_rs

    # Offline, because otherwise a third-party definition could fetch any URL or file through `$ref`.
    return jsonschema_rs.validator_for(schema, registry=registry, offline=True)


def _make_references_opaque(node: Schema) -> Schema:
    """Negate each reference twice. The result accepts the same values, but fails with a single error."""
    for keyword in _REFERENCE_KEYWORDS:
        if keyword in node:
            node["allOf"] = [*node.get("allOf", ()), {"not": {"not": {keyword: node.pop(keyword)}}}]
    return node


def _get_opaque_reference(negated_schema: Any) -> str | None:
    match negated_schema:
        case {"not": {"$ref": str(reference)}}:
            return reference
    return None
