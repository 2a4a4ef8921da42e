"""Turns an agent's `output_type` into a schema for the model, and the model's answer into that type."""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model

from rag_tools.errors import UsageError
from rag_tools.models.protocol import OutputSchema
from rag_tools.tools.formats import Format, legal_name
from rag_tools.tools.schema.generation import generate_schema
from rag_tools.tools.schema.strict import build_strict_schema

_CODE_FENCE_PATTERN = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_MAX_REPORTED_ERRORS = 10


class InvalidOutputError(ValueError):
    """An answer is not a valid `output_type`. The message lists the fields and their problems."""


class OutputParser:
    """The schema and the validator of one `output_type`.

    Providers need an object at the root, so any other type is the `value` field of one.
    """

    def __init__(self, output_type: Any) -> None:
        self.output_type = output_type
        self._name = legal_name(getattr(output_type, "__name__", "output"))
        try:
            if not (isinstance(output_type, type) or type(output_type).__module__ in ("typing", "types")):
                raise TypeError("it is not a type")
            self._adapter: TypeAdapter[Any] = TypeAdapter(output_type)
            self._schema = generate_schema(self._adapter, "validation")
            self._is_wrapped = not {"properties", "$ref"} & self._schema.keys()
            if self._is_wrapped:
                self._adapter = TypeAdapter(create_model("Output", value=(output_type, ...)))
                self._schema = generate_schema(self._adapter, "validation")
        except (PydanticUserError, TypeError) as error:
            raise UsageError(
                f"`output_type` takes a type with a JSON Schema, such as a pydantic model, not {output_type!r:.80}."
            ) from error
        if "$ref" in self._schema:  # A recursive type.
            self._schema |= self._schema["$defs"][self._schema.pop("$ref").rpartition("/")[2]]

    def build_schema(self, format: Format) -> OutputSchema:
        """Return the schema for a provider, in its strict mode if that can express the type."""
        strict_schema = build_strict_schema(self._schema, for_anthropic=format == "anthropic")
        return OutputSchema(self._name, strict_schema or self._schema, strict_schema is not None)

    def parse(self, text: str) -> Any:
        """Return the value that `text` encodes, or raise InvalidOutputError."""
        if fence := _CODE_FENCE_PATTERN.fullmatch(text.strip()):
            text = fence[1]
        try:
            try:
                value = self._adapter.validate_json(text)
            except ValidationError as error:
                value = self._adapter.validate_json(_remove_invalid_nulls(text, error))
        except ValidationError as error:
            details = error.errors()[:_MAX_REPORTED_ERRORS]
            problems = [f"{'.'.join(map(str, detail['loc'])) or 'answer'}: {detail['msg']}" for detail in details]
            raise InvalidOutputError("; ".join(problems)) from error
        return value.value if self._is_wrapped else value


def _remove_invalid_nulls(text: str, error: ValidationError) -> str:
    """Remove the fields that failed as null. In strict mode, null is how a model omits a field with a default."""
    locations = [detail["loc"] for detail in error.errors() if detail["input"] is None and detail["loc"]]
    if not locations:
        return text
    data = json.loads(text)
    for location in locations:
        node = data
        for key in location:
            if isinstance(node, dict) and key in node and node[key] is None:
                del node[key]
                break
            with suppress(LookupError, TypeError):  # The location also names the members of unions.
                node = node[key]
    return json.dumps(data)
