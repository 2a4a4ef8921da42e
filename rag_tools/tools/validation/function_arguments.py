"""Arguments that are declared by the parameters of a function."""

from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired, Union, Unpack, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator, core_schema, from_json, to_json
from typing_extensions import TypedDict  # `extra_items` is new in Python 3.15.

from rag_tools.tools.result import as_json_data
from rag_tools.tools.schema.generation import generate_schema
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.signature import Signature
from rag_tools.tools.validation.annotations import normalize_annotation
from rag_tools.tools.validation.arguments import TypedArguments

_BUILTIN_JSON_TYPES = (str, int, float, bool, NoneType, Any, list, dict)


@dataclass
class _Argument:
    name: str
    annotation: Any
    is_required: bool = True
    default: Any = Parameter.empty
    description: str | None = None
    alias: str | None = None

    @classmethod
    def from_parameter(cls, parameter: Parameter, annotation: Any, docstring_description: str | None) -> _Argument:
        default = parameter.default
        if isinstance(default, FieldInfo):
            annotation, default = Annotated[annotation, default], Parameter.empty
        base_type, *metadata = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        descriptions = [item for item in metadata if isinstance(item, str)]
        aliases = [item.validation_alias for item in metadata if isinstance(item, FieldInfo)]
        return cls(
            parameter.name,
            base_type if len(descriptions) == len(metadata) else annotation,
            is_required=default is Parameter.empty,
            default=default,
            description=next(iter(descriptions), docstring_description),
            alias=next((alias for alias in aliases if isinstance(alias, str)), None),
        )

    def annotate_schema(self, properties: dict[str, Schema]) -> None:
        """Add the description and the default to this argument's entry in `properties`."""
        schema = properties.get(self.alias or self.name, {})
        if self.description:
            schema.setdefault("description", self.description)
        # Validation does not apply the default, so that the function receives its own default object.
        if self.default is not Parameter.empty:
            json_default = as_json_data(self.default)
            if json_default is not None or self.default is None:
                schema["default"] = json_default


class FunctionArguments(TypedArguments):
    """Validates arguments into a dict of keywords. It uses a TypedDict, because a model restricts field names."""

    def __init__(self, signature: Signature, descriptions: dict[str, str]) -> None:
        if signature.var_positional:
            raise TypeError(f"a model names every argument, so it cannot fill *{signature.var_positional.name}")
        arguments = [
            _Argument.from_parameter(
                parameter, signature.resolve_annotation(parameter), descriptions.get(parameter.name)
            )
            for parameter in signature.parameters
        ]
        extra_type = signature.resolve_annotation(signature.var_keyword) if signature.var_keyword else None
        if get_origin(extra_type) is Unpack:
            arguments += _unpack_typed_dict(get_args(extra_type)[0], descriptions)
            extra_type = None
        if extra_type is None and all(_is_builtin_json_type(argument.annotation) for argument in arguments):
            self._compile_from_cached_types(arguments)
        else:
            self._compile_from_typed_dict(arguments, extra_type)
        for argument in arguments:
            argument.annotate_schema(self.schema["properties"])
        # An alias may have the name of a hidden parameter.
        self._discarded_names = signature.hidden_names.difference(self.schema["properties"])

    def validate(self, arguments: dict[str, Any]) -> Any:
        if not self._discarded_names.isdisjoint(arguments):
            arguments = {name: value for name, value in arguments.items() if name not in self._discarded_names}
        return super().validate(arguments)

    def _compile_from_cached_types(self, arguments: list[_Argument]) -> None:
        """Combine the cached schemas of built-in types, which is over four times as fast as a new `TypeAdapter`."""
        fields, properties = {}, {}
        for argument in arguments:
            type_schema, json_schema = _compile_type(argument.annotation, repr(argument.annotation))
            fields[argument.name] = core_schema.typed_dict_field(type_schema, required=argument.is_required)
            properties[argument.name] = from_json(json_schema)
        self._validator = SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior="forbid"))
        self.schema = {"type": "object", "properties": properties}
        if required_names := [argument.name for argument in arguments if argument.is_required]:
            self.schema["required"] = required_names

    def _compile_from_typed_dict(self, arguments: list[_Argument], extra_type: Any) -> None:
        try:
            super().__init__(_build_typed_dict(arguments, extra_type))
        except PydanticUserError as error:
            raise TypeError(_describe_unsupported_parameter(arguments, error)) from error
        if extra_type is None:
            del self.schema["additionalProperties"]  # Some providers reject the keyword. It is still enforced.


def _is_builtin_json_type(annotation: Any) -> bool:
    """Return whether the type's schema has no definitions, aliases or defaults."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(member) in _BUILTIN_JSON_TYPES for member in members)
    if origin in (list, dict, Union):
        return all(map(_is_builtin_json_type, members))
    return annotation in _BUILTIN_JSON_TYPES


@lru_cache(maxsize=1024)
def _compile_type(annotation: Any, annotation_repr: str) -> tuple[core_schema.CoreSchema, bytes]:
    """Return the core schema and the JSON Schema of a type.

    `annotation_repr` is part of the cache key, because unions and literals compare equal in any order.
    """
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    return adapter.core_schema, to_json(generate_schema(adapter, "validation"))


def _unpack_typed_dict(typed_dict: Any, descriptions: dict[str, str]) -> list[_Argument]:
    return [
        _Argument(name, annotation, name in typed_dict.__required_keys__, description=descriptions.get(name))
        for name, annotation in get_type_hints(typed_dict, include_extras=True).items()
    ]


def _build_typed_dict(arguments: list[_Argument], extra_type: Any) -> Any:
    create_typed_dict: Any = TypedDict
    fields = {
        argument.name: normalize_annotation(
            argument.annotation if argument.is_required else NotRequired[argument.annotation]
        )
        for argument in arguments
    }
    if extra_type is not None:
        return create_typed_dict("Arguments", fields, extra_items=normalize_annotation(extra_type))
    typed_dict = create_typed_dict("Arguments", fields)
    typed_dict.__pydantic_config__ = ConfigDict(extra="forbid")
    return typed_dict


def _describe_unsupported_parameter(arguments: list[_Argument], error: PydanticUserError) -> str:
    reason = error.message.split(". ")[0]
    for argument in arguments:
        try:
            TypedArguments(_build_typed_dict([argument], None))
        except PydanticUserError:
            return (
                f'a model cannot fill the argument "{argument.name}" ({reason}). Give it a JSON-compatible type, or '
                "pass the object through ToolContext.deps"
            )
    return reason
