"""Build the pipeline for each way to declare a tool: a function, a JSON Schema or a class.

The factories raise TypeError or ValueError for an invalid declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from rag_tools.errors import ToolError
from rag_tools.tools.execution.overrides import list_run_methods
from rag_tools.tools.execution.pipeline import EntryPoint, Pipeline
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.signature import Signature
from rag_tools.tools.validation.annotations import is_model_type
from rag_tools.tools.validation.arguments import (
    ArgumentValidator,
    ClosedSchemaArguments,
    NoArguments,
    TypedArguments,
    UncheckedArguments,
)
from rag_tools.tools.validation.function_arguments import FunctionArguments
from rag_tools.tools.validation.keyword_arguments import KeywordArguments
from rag_tools.tools.validation.response import build_response_validator

_get_model_arguments = lru_cache(maxsize=256)(TypedArguments)


def build_function_pipeline(function: Callable[..., Any], descriptions: dict[str, str], *, skip_self: bool) -> Pipeline:
    """Build the pipeline of a tool whose `function` attribute declares the arguments with its annotations."""
    signature = Signature(function, skip_self=skip_self)
    entry_point = EntryPoint("function", signature, takes_keywords=True)
    arguments = FunctionArguments(signature, descriptions)
    return Pipeline(arguments, build_response_validator(signature.resolve_response_type()), entry_point, entry_point)


def build_schema_pipeline(
    function: Callable[..., Any], schema: Schema, response_type: Any, defaults: Mapping[str, Any]
) -> Pipeline:
    """Build the pipeline of a tool whose `function` attribute takes the arguments of `schema` as keywords."""
    if function is raise_missing_function:
        signature = _get_missing_function_signature()
    else:
        signature = Signature(function)
        response_type = response_type or signature.resolve_response_type()
    entry_point = EntryPoint("function", signature, takes_keywords=True)
    response = build_response_validator(response_type)
    return Pipeline(KeywordArguments(schema, signature, defaults), response, entry_point, entry_point)


def raise_missing_function(**arguments: Any) -> object:
    """Serve as the function of a tool that is only a definition."""
    raise ToolError("this tool is only a definition; the application gave it no function to run.")


@cache
def _get_missing_function_signature() -> Signature:
    return Signature(raise_missing_function)


def build_class_pipeline(tool: Any) -> Pipeline:
    """Build the pipeline of a `Tool` subclass that defines `run`, `arun` or both."""
    entry_points = _select_entry_points(tool)
    signature = entry_points[0].signature
    response = build_response_validator(tool.response_type or signature.resolve_response_type())
    return Pipeline(_build_class_arguments(tool, signature), response, entry_points[0], entry_points[-1])


def use_instance_methods(tool: Any, pipeline: Pipeline) -> Pipeline:
    """Return `pipeline` with the `run` or `arun` that was assigned to `tool` after its creation as entry points."""
    if pipeline.sync_entry_point.takes_keywords:  # A function tool has no `run`.
        return pipeline
    entry_points = []
    for name in list_run_methods(tool):
        signature = Signature(getattr(tool, name))
        if signature.var_positional:  # A mock, or a wrapper that passes on whatever the old method took.
            signature = (pipeline.sync_entry_point if name == "run" else pipeline.async_entry_point).signature
        entry_points.append(_build_entry_point(name, signature))
    return replace(pipeline, sync_entry_point=entry_points[0], async_entry_point=entry_points[-1])


def check_parameters_type(parameters_type: Any) -> None:
    """Raise TypeError unless `parameters_type` is None, a JSON Schema or a model type."""
    if not (parameters_type is None or isinstance(parameters_type, Mapping) or is_model_type(parameters_type)):
        raise TypeError(f"its `parameters_type` must be a pydantic model or a JSON Schema, not {parameters_type!r}")


def _select_entry_points(tool: Any) -> list[EntryPoint]:
    """Return `run`, `arun` or both, from the first object that defines either in attribute lookup order.

    The other method is not inherited, because it would bypass an override such as an access check.
    """
    if names := list_run_methods(tool):
        return [_build_entry_point(name, Signature(getattr(tool, name))) for name in names]
    for cls in type(tool).__mro__:
        if names := list_run_methods(cls):
            return [_get_method_entry_point(cls, name) for name in names]
    raise TypeError("it needs a `run` method")


@lru_cache(maxsize=256)
def _get_method_entry_point(cls: type, name: str) -> EntryPoint:
    is_instance_method = not isinstance(vars(cls)[name], staticmethod | classmethod)
    return _build_entry_point(name, Signature(getattr(cls, name), skip_self=is_instance_method))


def _build_entry_point(name: str, signature: Signature) -> EntryPoint:
    if any(parameter.default is parameter.empty for parameter in signature.parameters[1:]):
        raise TypeError(f"its `{name}` takes all the arguments as one model, and may also take a ToolContext")
    return EntryPoint(name, signature)


def _build_class_arguments(tool: Any, signature: Signature) -> ArgumentValidator:
    parameters_type = tool.parameters_type
    check_parameters_type(parameters_type)
    if not signature.parameters:
        if parameters_type is not None:
            raise TypeError("its `run` must take the validated arguments, as in `def run(self, query)`")
        return NoArguments()
    if parameters_type is None and (parameters_type := _infer_parameters_type(tool, signature)) is None:
        raise TypeError("it needs a `parameters_type`: `run` takes all the arguments as one pydantic model")
    if is_model_type(parameters_type):
        return _get_model_arguments(parameters_type)
    return UncheckedArguments(parameters_type) if tool.validates_itself else ClosedSchemaArguments(parameters_type)


def _infer_parameters_type(tool: Any, signature: Signature) -> Any:
    """Return the model type that annotates the first parameter of the entry point, or of a method that it overrides."""
    inherited_signatures = (
        _get_method_entry_point(cls, name).signature for cls in type(tool).__mro__ for name in list_run_methods(cls)
    )
    for candidate in chain([signature], inherited_signatures):
        if candidate.parameters and is_model_type(annotation := candidate.resolve_annotation(candidate.parameters[0])):
            return annotation
    return None
