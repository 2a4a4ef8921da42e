"""Validation of a LlamaIndex tool's arguments, and their binding to its function's parameters."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from llama_index.core.tools import AsyncBaseTool, BaseTool, FunctionTool, RetrieverTool, ToolMetadata
from llama_index.core.tools.types import DefaultToolFnSchema
from pydantic import BaseModel, GetCoreSchemaHandler, GetJsonSchemaHandler, RootModel, create_model
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import CoreSchema, core_schema

_HiddenField = SkipJsonSchema[Any]
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class _ValidatedArguments:
    """A validated model instance and the JSON data that it was built from."""

    instance: BaseModel
    raw_arguments: dict[str, Any]

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        # LlamaIndex also omits the model's docstring from the schema.
        json_schema = handler.resolve_ref_schema(handler(schema))
        return {key: value for key, value in json_schema.items() if key != "description"}


class ArgumentBinder:
    """Enforces a tool's schema, which LlamaIndex does not, and maps validated arguments to the tool's parameters.

    A parameter that is annotated with its field's type receives the typed value. Any other receives JSON data, as it
    does in LlamaIndex. `partial_params` and the `Context` parameter are hidden from the model.
    """

    def __init__(self, tool: BaseTool) -> None:
        parameters = _get_parameters(_get_function(tool)).values()
        self._parameters = {
            parameter.name: parameter for parameter in parameters if parameter.kind not in _VARIADIC_KINDS
        }
        self._has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self._is_retriever_tool = isinstance(tool, RetrieverTool)
        self._hidden_values: dict[str, Any] = {}
        if isinstance(tool, FunctionTool):
            self._hidden_values = {
                **tool.partial_params,
                **({tool.ctx_param_name: None} if tool.ctx_param_name else {}),
            }
        self.parameters_type = self._build_parameters_type(tool.metadata)

    def bind(self, arguments: _ValidatedArguments | dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and keyword arguments for the tool's `call`."""
        if isinstance(arguments, _ValidatedArguments):
            kwargs = self._build_kwargs(arguments.instance, arguments.raw_arguments)
        else:
            kwargs = self._remove_hidden(arguments)
        # LlamaIndex's default schema names a single argument `input`, whatever the parameter's name is.
        has_other_name = len(kwargs) == 1 and not self._has_var_keyword and kwargs.keys().isdisjoint(self._parameters)
        # RetrieverTool would turn a keyword into the query "input is ...".
        if has_other_name or (self._is_retriever_tool and kwargs.keys() == {"input"}):
            return tuple(kwargs.values()), {}
        return (), kwargs

    def _build_parameters_type(self, metadata: ToolMetadata) -> type[_ValidatedArguments] | dict[str, Any]:
        model = metadata.fn_schema or DefaultToolFnSchema
        if type(metadata).get_parameters_dict is ToolMetadata.get_parameters_dict and not issubclass(model, RootModel):
            return self._build_validating_type(model)
        schema = dict(metadata.get_parameters_dict())
        schema["properties"] = self._remove_hidden(schema.get("properties", {}))
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in self._hidden_values]
        return schema

    def _build_validating_type(self, model: type[BaseModel]) -> type[_ValidatedArguments]:
        """Return a type that validates like `model` without its hidden fields, and keeps the raw arguments."""
        known_names = {*model.model_fields, *(_get_alias(model, name) for name in model.model_fields)}
        # Validation rejects unknown names, so arguments that are meant for `**kwargs` must bypass the model.
        bypasses_extra = self._has_var_keyword and "extra" not in model.model_config and not _may_read_other_keys(model)

        def validate_arguments(raw_arguments: Any, validate_model: Callable[[Any], Any]) -> _ValidatedArguments:
            model_arguments = raw_arguments = self._remove_hidden(raw_arguments)
            if bypasses_extra:
                model_arguments = {name: value for name, value in raw_arguments.items() if name in known_names}
            return _ValidatedArguments(validate_model(model_arguments), raw_arguments)

        hidden_fields: dict[str, Any] = {
            name: (_HiddenField, self._hidden_values[key])
            for name in model.model_fields
            for key in {name, _get_alias(model, name)} & self._hidden_values.keys()
        }
        # `create_model` doubles the conversion time, so it runs only if a field is hidden.
        if hidden_fields:
            visible_model = create_model(f"{model.__name__}Arguments", __base__=model, **hidden_fields)
        else:
            visible_model = model

        class Arguments(_ValidatedArguments):
            @classmethod
            def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
                model_schema = handler.generate_schema(visible_model)
                return core_schema.no_info_wrap_validator_function(validate_arguments, model_schema)

        return Arguments

    def _build_kwargs(self, instance: BaseModel, raw_arguments: dict[str, Any]) -> dict[str, Any]:
        model, extra_arguments = type(instance), dict(raw_arguments)
        kwargs = {}
        for name, field in model.model_fields.items():
            alias = _get_alias(model, name)
            key = name if name in self._parameters and alias not in self._parameters else alias
            typed_value = getattr(instance, name)
            raw_value = extra_arguments.pop(alias, extra_arguments.pop(name, typed_value))
            parameter = self._parameters.get(key)
            is_required = parameter is not None and parameter.default is parameter.empty
            if {name, alias}.isdisjoint(self._hidden_values) and (name in instance.model_fields_set or is_required):
                is_typed = parameter is not None and _is_annotated_as(parameter, field.annotation)
                kwargs[key] = typed_value if is_typed or _is_json_data(typed_value) else raw_value
        return {**extra_arguments, **kwargs} if self._has_var_keyword or instance.model_extra else kwargs

    def _remove_hidden(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name not in self._hidden_values}


def _get_function(tool: BaseTool) -> Callable[..., Any]:
    if isinstance(tool, FunctionTool):
        return tool.real_fn
    return tool.call if isinstance(tool, AsyncBaseTool) else tool.__call__


def _get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function, eval_str=True).parameters
    except NameError, AttributeError, TypeError:  # An annotation that only a type checker can resolve.
        return inspect.signature(function).parameters


def _is_annotated_as(parameter: inspect.Parameter, field_type: Any) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        # An unresolved annotation is assumed to name the field's type.
        return True
    return bool((get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation) == field_type)


def _get_alias(model: type[BaseModel], field_name: str) -> str:
    alias = model.model_fields[field_name].validation_alias
    return alias if isinstance(alias, str) else field_name


def _may_read_other_keys(model: type[BaseModel]) -> bool:
    """Return whether `model` can read keys other than its field names and string aliases."""
    has_alias_choices = any(not isinstance(field.validation_alias, str | None) for field in model.model_fields.values())
    validators = model.__pydantic_decorators__.model_validators.values()
    return has_alias_choices or any(validator.info.mode != "after" for validator in validators)


def _is_json_data(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_json_data, value))
    if type(value) is dict:
        return all(type(key) is str and _is_json_data(member) for key, member in value.items())
    return value is None or type(value) in (str, int, float, bool)
