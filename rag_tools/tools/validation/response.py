"""Validate and serialize what a tool returns."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Never, NoReturn, get_args

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from rag_tools.tools.citations.search_results import parse_search_results
from rag_tools.tools.result import Image, ToolResult, as_json_data, convert_array_to_list
from rag_tools.tools.schema.generation import generate_schema
from rag_tools.tools.schema.traversal import Schema, ensure_object_root
from rag_tools.tools.validation.annotations import is_model_type, normalize_annotation
from rag_tools.tools.validation.json_schema_validator import JsonSchemaValidator
from rag_tools.tools.validation.pydantic_validator import build_validator


class ResponseValidator:
    """Accepts any value that can be serialized. Subclasses check a declared type."""

    @property
    def schema(self) -> Schema | None:
        """A copy of the response's JSON Schema, if it has one."""
        return None

    def validate(self, value: Any) -> Any:
        """Return `value` as the declared type, or raise ValueError."""
        return value

    def build_result(self, output: Any) -> ToolResult:
        """Validate what the tool returned, which is a value or a `ToolResult`, and write any missing content."""
        if not isinstance(output, ToolResult):
            return self._serialize_value(self.validate(output))
        if output.value is None or output.is_error:
            return output
        value = self.validate(output.value)
        if output.content or output.images:
            return replace(output, value=value)
        serialized = self._serialize_value(value)
        sources = output.sources or serialized.sources
        return replace(output, content=serialized.content, value=value, images=serialized.images, sources=sources)

    def _serialize_value(self, value: Any) -> ToolResult:
        return ToolResult.of(value)


class TypedResponse(ResponseValidator):
    """A response that is declared as a Python type."""

    def __init__(self, annotation: Any) -> None:
        config = ConfigDict(arbitrary_types_allowed=True, ser_json_inf_nan="strings")
        self._adapter: TypeAdapter[Any] = TypeAdapter(
            normalize_annotation(annotation), config=None if is_model_type(annotation) else config
        )
        self._validator = build_validator(self._adapter, for_arguments=False)

    @property
    def schema(self) -> Schema | None:
        return deepcopy(self._schema)

    def validate(self, value: Any) -> Any:
        return self._validator.validate_python(value, by_name=True)

    @cached_property
    def _schema(self) -> Schema | None:
        try:
            schema = generate_schema(self._adapter, "serialization")
        except PydanticUserError:  # A type such as a NumPy array is checked with isinstance, and has no schema.
            return None
        return ensure_object_root(schema) if "$ref" in schema else schema

    def _serialize_value(self, value: Any) -> ToolResult:
        if type(value) is str:
            return ToolResult(value, value)
        if parse_search_results(value):
            return ToolResult.of(value)
        serializer = self._adapter.serializer
        try:
            content = serializer.to_json(value, by_alias=True, fallback=convert_array_to_list)
        except ValueError:  # `ToolResult.of` replaces lone surrogates.
            data = serializer.to_python(value, mode="json", by_alias=True, fallback=convert_array_to_list)
            return ToolResult(ToolResult.of(data).content, value)
        return ToolResult(content.decode(), value)


class SchemaResponse(ResponseValidator):
    """A response that is declared as a JSON Schema."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = deepcopy(dict(schema))
        self._validator = JsonSchemaValidator(self._schema)

    @property
    def schema(self) -> Schema:
        return deepcopy(self._schema)

    def validate(self, value: Any) -> Any:
        if problems := self._validator.find_problems(as_json_data(value)):
            details = "; ".join(f"/{'/'.join(map(str, problem.path))}: {problem.message:.300}" for problem in problems)
            raise ValueError(f"The response does not match its JSON Schema: {details}")
        return value


_get_class_response = lru_cache(maxsize=256)(TypedResponse)


def build_response_validator(response_type: Any) -> ResponseValidator:
    """Return the validator for a Python type, a JSON Schema or None."""
    if isinstance(response_type, Mapping):
        return SchemaResponse(response_type)
    if response_type is None or response_type in (Any, NoReturn, Never) or _contains_result_type(response_type):
        return ResponseValidator()
    try:
        return _get_class_response(response_type) if isinstance(response_type, type) else TypedResponse(response_type)
    except PydanticUserError, TypeError:  # pydantic cannot handle some framework classes, such as LangGraph's Command.
        return ResponseValidator()


def _contains_result_type(annotation: Any) -> bool:
    return annotation is ToolResult or annotation is Image or any(map(_contains_result_type, get_args(annotation)))
