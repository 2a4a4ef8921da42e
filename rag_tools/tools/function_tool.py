"""`@tool`: create a Tool from a function, a method or a generator."""

import inspect
import sys
from annotationlib import Format, get_annotations
from collections.abc import Callable
from copy import copy
from functools import partial
from types import MethodType
from typing import Any, SupportsIndex, Unpack, final, overload

from rag_tools.errors import ToolDefinitionError
from rag_tools.tools.docstring import Docstring
from rag_tools.tools.execution.pipeline import Pipeline
from rag_tools.tools.execution.pipeline_factories import build_function_pipeline
from rag_tools.tools.options import ToolOptions
from rag_tools.tools.signature import unwrap_function
from rag_tools.tools.tool import DerivedTool, Tool


@final
class FunctionTool[**P, R](Tool):
    """The Tool that `@tool` returns. It can still be called like its function, without validation.

    Attributes:
        function: The function.
        needs_instance: Whether the function is a method that is not yet bound to an instance or a class.
    """

    def __init__(
        self, function: Callable[P, R], name: str | None, description: str | None, options: ToolOptions
    ) -> None:
        self._is_classmethod = isinstance(function, classmethod)
        self.function: Callable[..., R] = (
            function.__func__ if isinstance(function, staticmethod | classmethod) else function
        )
        if not callable(self.function) or inspect.isclass(function):
            raise ToolDefinitionError(
                f"@tool takes a function, not {function!r:.80}. To name a tool, use name=.", tool_name=name
            )
        self.needs_instance: bool = not isinstance(function, staticmethod) and _is_unbound_method(self.function)
        self._copy_function_metadata(function.func if isinstance(function, partial) else function)
        self._docstring = Docstring.parse(self.__doc__)
        self.name, self.description = self.__name__, self._docstring.description
        if isinstance(function, FunctionTool):  # A renamed tool keeps the options of the original.
            self._copy_declaration(function)
            self.needs_instance = function.needs_instance
        if name is not None:
            self.name = name
        elif self.name == "<lambda>":
            raise ToolDefinitionError("A lambda has no name for a model to call. Use tool(function, name=...).")
        if description is not None:
            self.description = description
        self._set_options(options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool[..., R]:
        target = (owner or type(instance)) if self._is_classmethod else instance
        if not self.needs_instance or target is None:
            return self
        bound_tool = copy(self)
        bound_tool.function = bound_tool.__wrapped__ = MethodType(self.function, target)
        bound_tool.needs_instance = False
        return bound_tool

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # The decorator replaces the function in its module, so the tool is pickled by that name.
        attribute: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            attribute = getattr(attribute, name, None)
        return self.__qualname__ if attribute is self else super().__reduce_ex__(protocol)

    def _copy_function_metadata(self, named_function: Any) -> None:
        """Do what `functools.wraps` does, also for callable objects and for annotations with undefined names."""
        source_function = unwrap_function(self.function)
        self.__name__: str = getattr(named_function, "__name__", type(named_function).__name__)
        self.__qualname__: str = getattr(named_function, "__qualname__", self.__name__)
        self.__module__ = getattr(named_function, "__module__", __name__)
        self.__doc__ = inspect.getdoc(named_function) or source_function.__doc__
        self.__annotations__ = get_annotations(source_function, format=Format.FORWARDREF)
        self.__wrapped__ = self.function

    def _build_pipeline(self) -> Pipeline:
        return build_function_pipeline(self.function, self._docstring.arguments, skip_self=self.needs_instance)


def _is_unbound_method(function: Any) -> bool:
    """Return whether `function` is defined in a class body and has `self` or `cls` as its first parameter."""
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not inspect.isfunction(function) or not scope or scope.endswith("<locals>"):
        return False
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    return next(iter(parameters), None) in ("self", "cls")


@overload
def tool[**P, R](
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> FunctionTool[P, R]: ...


@overload
def tool(
    function: Tool, /, *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Tool: ...


@overload
def tool[**P, R](
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...


def tool(
    function: Callable[..., Any] | Tool | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Create a Tool from a function. Its annotations give the schema, and its docstring gives the descriptions.

    Args:
        function: A function, method, coroutine function, generator function, callable object or `partial`.
            Given a Tool of any kind, the new tool runs that one and keeps whatever the other arguments do not change.
        name: The name that the model calls. The default is the function's name.
        description: The description that the model reads. The default is the prose of the docstring.
        **options: See `ToolOptions`.

    Returns:
        The tool, or a decorator if `function` is omitted.

    Raises:
        ToolDefinitionError: If an option is invalid, or the function has a parameter that a model cannot fill.
    """
    if function is None:
        return partial(tool, name=name, description=description, **options)
    if isinstance(function, Tool) and not isinstance(function, FunctionTool):
        return DerivedTool(function, name, description, options)
    return FunctionTool(function, name, description, options)
