"""Separates the arguments of a LangChain tool that the model supplies from those that are injected."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import SkipJsonSchema

from rag_tools_langchain._private_api import DictArgumentTool
from rag_tools_langchain.tools.introspection import SINGLE_STRING_ARGUMENT, get_tool_functions, is_single_string_tool

# LangChain overwrites or drops keyword arguments with these names before it calls a tool's function.
_RESERVED_NAMES = frozenset({"self", "config", "callbacks", "run_manager", "args", "kwargs"})

_HiddenField = SkipJsonSchema[Any]


class InjectionSource(StrEnum):
    """Where the value of an injected argument comes from."""

    RUNTIME = "runtime"
    STATE = "state"
    STORE = "store"
    CALL_ID = "call id"
    CONFIG = "config"
    APPLICATION = "application"


# InjectedToolArg is last because it is the base class of the three markers before it.
_SOURCES_BY_MARKER: dict[type, InjectionSource] = {
    ToolRuntime: InjectionSource.RUNTIME,
    InjectedState: InjectionSource.STATE,
    InjectedStore: InjectionSource.STORE,
    InjectedToolCallId: InjectionSource.CALL_ID,
    InjectedToolArg: InjectionSource.APPLICATION,
}


@dataclass(frozen=True)
class InjectedArgument:
    """An argument that is hidden from the model."""

    source: InjectionSource
    annotation: Any
    is_required: bool


def find_injected_arguments(tool: BaseTool) -> dict[str, InjectedArgument]:
    """Return the injected arguments in the tool's signatures and in its `args_schema`, by name."""
    arguments = {}
    for function in get_tool_functions(tool):
        for name, parameter in _get_named_parameters(function).items():
            if source := _get_injection_source(parameter.annotation):
                arguments[name] = InjectedArgument(source, parameter.annotation, parameter.default is parameter.empty)
    if isinstance(tool.args_schema, type):
        fields: Mapping[str, Any] = get_fields(tool.args_schema)
        is_pydantic_v2 = issubclass(tool.args_schema, BaseModel)
        for name, field in fields.items():
            annotation = field.rebuild_annotation() if is_pydantic_v2 else field.annotation
            if source := _get_injection_source(annotation):
                is_required = field.is_required() if is_pydantic_v2 else field.required
                arguments[name] = InjectedArgument(source, annotation, is_required)
    return arguments


def _get_injection_source(annotation: Any) -> InjectionSource | None:
    if annotation is RunnableConfig:
        return InjectionSource.CONFIG
    for marker in (annotation, *get_args(annotation)):
        marker = get_origin(marker) or marker
        for marker_type, source in _SOURCES_BY_MARKER.items():
            if issubclass(marker if isinstance(marker, type) else type(marker), marker_type):
                return source
    return None


def _get_named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters other than `*args` and `**kwargs`, with their annotations resolved where possible."""
    try:
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    except ValueError:  # Some built-in functions have no signature.
        return {}
    type_hints = {}
    with suppress(NameError, TypeError):
        type_hints = get_type_hints(getattr(function, "func", function), include_extras=True)
    return {
        name: parameter.replace(annotation=type_hints.get(name, parameter.annotation))
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def build_parameters_type(tool: BaseTool, injected_names: Collection[str]) -> type[BaseModel] | dict[str, Any]:
    """Return a pydantic model or a JSON Schema of the arguments that the model supplies.

    It is derived from the class that validates them. LangChain's `tool_call_schema` loses field aliases, and so shows
    names that the tool then rejects.
    """
    if is_single_string_tool(tool):
        properties = {SINGLE_STRING_ARGUMENT: {"type": "string"}}
        return {"type": "object", "properties": properties, "required": [SINGLE_STRING_ARGUMENT]}
    schema = tool.args_schema if isinstance(tool.args_schema, dict) else tool.get_input_schema()
    if isinstance(schema, dict):
        return _remove_properties(schema, injected_names)
    if not issubclass(schema, BaseModel):
        pydantic_v1_model: Any = tool.tool_call_schema
        return _remove_properties(pydantic_v1_model.schema(), injected_names)
    hidden_fields: dict[str, Any] = {
        name: (_HiddenField, None) for name in injected_names if name in schema.model_fields
    }
    return create_model(schema.__name__, __base__=schema, **hidden_fields) if hidden_fields else schema


def _remove_properties(schema: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return `schema` without the properties in `names`, and without the tool's own title and description."""
    schema = {key: value for key, value in schema.items() if key not in ("title", "description")}
    schema["properties"] = {name: value for name, value in schema.get("properties", {}).items() if name not in names}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in names]
    return {"type": "object", **schema}


def wrap_reserved_arguments(tool: BaseTool) -> BaseTool:
    """Return `tool`, or a copy that delivers its arguments with reserved names, which LangChain would lose."""
    if type(tool) is not StructuredTool or not (functions := get_tool_functions(tool)):
        return tool
    schema = tool.args_schema
    parameters = _get_named_parameters(functions[0])
    declared_names = set(schema.get("properties", {}) if isinstance(schema, dict) else get_fields(schema))
    dropped_parameters = {
        name: parameter
        for name, parameter in parameters.items()
        if name in _RESERVED_NAMES - declared_names and _has_json_schema(parameter.annotation)
    }
    argument_names = declared_names.union(dropped_parameters)
    if _RESERVED_NAMES.isdisjoint(argument_names):
        return tool
    if dropped_parameters and isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = _restore_fields(schema, dropped_parameters)

    config_name = next((name for name in parameters if parameters[name].annotation is RunnableConfig), None)
    takes_callbacks = "callbacks" in parameters and "callbacks" not in argument_names

    def wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(arguments: dict[str, Any], config: RunnableConfig, callbacks: Any = None) -> Any:
            injected_values: dict[str, Any] = {config_name: config} if config_name else {}
            if takes_callbacks:
                injected_values["callbacks"] = callbacks
            return function(**arguments | injected_values)

        return call

    return DictArgumentTool.from_tool(
        tool,
        args_schema=schema,
        func=tool.func and wrap_function(tool.func),
        coroutine=tool.coroutine and wrap_function(tool.coroutine),
    )


def _restore_fields(model: type[BaseModel], parameters: Mapping[str, inspect.Parameter]) -> type[BaseModel]:
    """Return `model` with a field for each of `parameters`."""
    # Pydantic adds the placeholder fields `v__args` and `v__kwargs` for parameters named `args` and `kwargs`.
    fields: dict[str, Any] = {
        name: (field.annotation, field) for name, field in model.model_fields.items() if not name.startswith("v__")
    }
    for name, parameter in parameters.items():
        fields[name] = (parameter.annotation, Field() if parameter.default is parameter.empty else parameter.default)
    return create_model(model.__name__, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def _has_json_schema(annotation: Any) -> bool:
    """Return whether `annotation` describes data that a model can supply, unlike a callback manager or a config."""
    if annotation in (inspect.Parameter.empty, Any) or _get_injection_source(annotation):
        return False
    try:
        TypeAdapter(annotation).json_schema()
    except TypeError, RuntimeError, NameError:
        return False
    return True
