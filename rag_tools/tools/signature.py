"""Inspect a callable: its parameters, its return type, and which parameters take the ToolContext."""

import inspect
import re
import sys
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, NewType, TypeAliasType, TypeVar, Union, get_args, get_origin, get_type_hints

import typing_extensions

from rag_tools.tools.context import ToolContext

_CONTEXT_NAME_PATTERN = re.compile(r"\bToolContext\b")
_MAX_ALIAS_EXPANSIONS = 100  # An alias may refer to itself.
_VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Signature:
    """The signature of a tool's function.

    Args:
        function: The callable.
        skip_self: Whether the first parameter is a `self` or `cls` that is bound later.

    Attributes:
        parameters: The named parameters that the model fills.
        var_positional: The `*args` parameter, if there is one.
        var_keyword: The `**kwargs` parameter, if there is one.
        hidden_names: The keywords that the model must not set: the context, and those that `partial` has fixed.

    Raises:
        TypeError: If `function` is not callable.
        ValueError: If it has no signature.
    """

    def __init__(self, function: Callable[..., Any], *, skip_self: bool = False) -> None:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        self._source_function = unwrap_function(function)
        self._return_annotation = signature.return_annotation
        fixed_names = function.keywords if isinstance(function, partial) else {}
        parameters = list(signature.parameters.values())[skip_self:]
        parameters = [parameter for parameter in parameters if parameter.name not in fixed_names]
        self._context_names = {parameter.name for parameter in parameters if self._is_context(parameter)}
        self._positional_only = [parameter for parameter in parameters if parameter.kind is Parameter.POSITIONAL_ONLY]
        self._context_keywords = self._context_names - {parameter.name for parameter in self._positional_only}
        variadic = {parameter.kind: parameter for parameter in parameters if parameter.kind in _VARIADIC_KINDS}

        self.parameters = [
            parameter
            for parameter in parameters
            if parameter.name not in self._context_names and parameter.kind not in _VARIADIC_KINDS
        ]
        self.var_positional = variadic.get(Parameter.VAR_POSITIONAL)
        self.var_keyword = variadic.get(Parameter.VAR_KEYWORD)
        self.hidden_names = frozenset((*self._context_keywords, *fixed_names))
        self.takes_context = bool(self._context_names)
        self.is_async = _is_async(function)
        is_generator_function = inspect.isgeneratorfunction(self._source_function)
        self.is_sync_generator = is_generator_function and not self.is_async
        self.is_generator = is_generator_function or inspect.isasyncgenfunction(self._source_function)

    def resolve_annotation(self, parameter: Parameter) -> Any:
        """Return the type of `parameter`, or raise TypeError if its annotation names an undefined type."""
        try:
            return self._evaluate_annotation(parameter.annotation)
        except (NameError, AttributeError, SyntaxError) as error:
            raise TypeError(
                f'the annotation of "{parameter.name}" cannot be resolved ({error}). Import or define that type '
                "before the tool, outside TYPE_CHECKING"
            ) from error

    def resolve_response_type(self) -> Any:
        """Return the type of the result, or None if the return annotation does not determine it."""
        try:
            return_type = self._evaluate_annotation(self._return_annotation)
        except NameError:  # For example a method's own class, which does not exist yet.
            return None
        origin = get_origin(return_type) or return_type
        if origin is Generator and len(type_arguments := get_args(return_type)) == 3:
            return None if type_arguments[2] in (None, type(None)) else type_arguments[2]
        is_lazy = isinstance(origin, type) and issubclass(origin, Iterator | AsyncIterable | Awaitable)
        return None if self.is_generator or is_lazy or origin is Iterable else return_type

    def invoke(self, function: Callable[..., Any], keywords: dict[str, Any], context: ToolContext) -> Any:
        """Call `function`, which has this signature, with `keywords` and with `context` where it asks for one."""
        if self._context_keywords:
            keywords = keywords | dict.fromkeys(self._context_keywords, context)
        if not self._positional_only:
            return function(**keywords)
        keywords = dict(keywords)
        positional_arguments = [
            context if parameter.name in self._context_names else keywords.pop(parameter.name, parameter.default)
            for parameter in self._positional_only
        ]
        return function(*positional_arguments, **keywords)

    def _is_context(self, parameter: Parameter) -> bool:
        try:
            return is_context_annotation(self._evaluate_annotation(parameter.annotation))
        except NameError, AttributeError, SyntaxError:
            return is_context_annotation(parameter.annotation)

    def _evaluate_annotation(self, annotation: Any) -> Any:
        if annotation is Parameter.empty:
            return Any
        if type(annotation) is type:
            return annotation
        holder = SimpleNamespace(__annotations__={"value": annotation})
        global_names = getattr(self._source_function, "__globals__", {})
        try:
            return get_type_hints(holder, global_names, {}, include_extras=True)["value"]
        except NameError:
            local_names = _collect_enclosing_locals(self._source_function)
            return get_type_hints(holder, global_names, local_names, include_extras=True)["value"]


def is_context_annotation(annotation: Any) -> bool:
    """Return whether `annotation` is `ToolContext` or a subclass, inside any unions, aliases and other wrappers."""
    pending, expansion_count = deque([annotation]), 0
    while pending:
        candidate = pending.popleft()
        origin, members = get_origin(candidate) or candidate, get_args(candidate)
        if isinstance(origin, str | ForwardRef):  # The name is undefined, as after an import under TYPE_CHECKING.
            if _CONTEXT_NAME_PATTERN.search(str(origin)):
                return True
        elif origin is Union:
            pending += members
        elif origin is Annotated:
            pending += members[:1]
        elif isinstance(origin, type):
            if issubclass(origin, ToolContext):
                return True
        elif isinstance(origin, NewType):
            pending.append(origin.__supertype__)
        elif isinstance(origin, TypeVar):
            pending.append(_evaluate_lazy_attribute(origin, "bound"))
        elif isinstance(origin, TypeAliasType | typing_extensions.TypeAliasType):
            expansion_count += 1
            if expansion_count <= _MAX_ALIAS_EXPANSIONS:
                pending.append(_expand_alias(origin, members))
    return False


def _evaluate_lazy_attribute(owner: Any, name: str) -> Any:
    """Return the `value` of an alias or the `bound` of a type variable, with undefined names as `ForwardRef`s."""
    if evaluate := getattr(owner, f"evaluate_{name}", None):
        return call_evaluate_function(evaluate, Format.FORWARDREF, owner=owner)
    return getattr(owner, f"__{name}__")


def _expand_alias(alias: Any, type_arguments: tuple[Any, ...]) -> Any:
    value = _evaluate_lazy_attribute(alias, "value")
    substitutions = dict(zip(alias.__type_params__, type_arguments, strict=False))
    if isinstance(value, TypeVar):
        return substitutions.get(value, value)
    if substitutions and get_origin(value) and (parameters := value.__parameters__):
        return value[tuple(substitutions.get(parameter, parameter) for parameter in parameters)]
    return value


def unwrap_function(function: Any) -> Any:
    """Return the function as it was written, without `partial`, decorators, binding and `__call__`."""
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    if not inspect.isroutine(function) and not inspect.isclass(function):
        function = type(function).__call__
    return getattr(function, "__func__", function)


def _is_async(function: Any) -> bool:
    """Check only the outermost layer, because a sync decorator around a coroutine may block or start its own loop."""
    while isinstance(function, partial):
        function = function.func
    if getattr(function, "is_async", None) is True:  # A FunctionTool.
        return True
    layers = [function] if inspect.isfunction(function) else [function, type(function).__call__]
    return any(inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer) for layer in layers)


def _collect_enclosing_locals(function: Any) -> dict[str, Any]:
    """Return the local names of the running scopes that define `function`, which string annotations may refer to."""
    scope_names = getattr(function, "__qualname__", "").split(".")
    local_names = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    frame = sys._getframe().f_back
    while frame is not None:
        if frame.f_code.co_name in scope_names and frame.f_globals is getattr(function, "__globals__", None):
            local_names = {**frame.f_locals, **local_names}
        frame = frame.f_back
    return local_names
