"""The namespace and the filter that limit what a request can read. Either may depend on the request."""

import copy
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, Self

from rag_tools._internal.concurrency import run_in_thread, run_sync
from rag_tools.errors import ToolError, UsageError
from rag_tools.knowledge.stores.filters import merge_filters, parse_filter
from rag_tools.tools.context import ToolContext

logger = logging.getLogger(__name__)

type NamespaceOption = str | Callable[[ToolContext], str | Awaitable[str]] | None
"""The name of a namespace, or a sync or async function of the `ToolContext` that returns one."""

type WhereOption = Mapping[str, Any] | Callable[[ToolContext], Mapping[str, Any] | Awaitable[Mapping[str, Any]]] | None
"""A filter, or a sync or async function of the `ToolContext` that returns one."""


class _Namespaced(Protocol):
    @property
    def namespace(self) -> str | None: ...

    def with_namespace(self, namespace: str, /) -> Self: ...


@dataclass(frozen=True)
class ResolvedScope:
    """The namespace and the filter of one request. None means that the scope sets none."""

    namespace: str | None = None
    where: Mapping[str, Any] | None = None

    def select_namespace[T: _Namespaced](self, knowledge: T) -> T:
        """Return `knowledge` over this namespace. Raise `ToolError` if it is already limited to another one."""
        if self.namespace is None or self.namespace == knowledge.namespace:
            return knowledge
        if knowledge.namespace is not None:
            raise _build_conflict_error()
        return knowledge.with_namespace(self.namespace)

    def check_filter(self) -> None:
        """Raise `ToolError` if a knowledge base would reject `where`. Other retrievers have their own syntax."""
        try:
            parse_filter(self.where)
        except UsageError as error:  # Its text may hold the filter's values, which the model must not read.
            logger.warning("The function given as where= returned an invalid filter. %s", error)
            raise ToolError("No documents were read, because the where function returned an invalid filter.") from error


class _Restriction(NamedTuple):
    parameter: Literal["namespace", "where"]
    value: Any


class Scope:
    """An immutable set of restrictions, all of which apply. Resolving it fails rather than omit one.

    Args:
        namespace: The namespace to read.
        where: A filter that everything read must match.

    Raises:
        UsageError: If an argument is neither a valid value nor a function of one parameter.
    """

    def __init__(self, namespace: NamespaceOption = None, where: WhereOption = None) -> None:
        restrictions = (_Restriction("namespace", namespace), _Restriction("where", where))
        self._restrictions = tuple(_validate(item) for item in restrictions if item.value is not None)

    @property
    def takes_context(self) -> bool:
        """Whether the scope depends on the request."""
        return any(callable(value) for _, value in self._restrictions)

    @property
    def has_namespace(self) -> bool:
        """Whether the scope sets a namespace."""
        return any(parameter == "namespace" for parameter, _ in self._restrictions)

    @property
    def has_filter(self) -> bool:
        """Whether the scope sets a filter."""
        return any(parameter == "where" and value != {} for parameter, value in self._restrictions)

    def narrow(self, namespace: NamespaceOption = None, where: WhereOption = None) -> Self:
        """Return a scope with more restrictions. Filters are combined with `$and`, and namespaces must be equal."""
        narrowed = copy.copy(self)
        narrowed._restrictions += Scope(namespace, where)._restrictions
        return narrowed

    def resolve(self, context: ToolContext | None) -> ResolvedScope:
        """Call the scope's functions with `context`.

        Raises:
            ToolError: If a function raises or returns None or another invalid value, or two namespaces differ.
            UsageError: If the scope has a function and `context` is None.
        """
        self._check_context(context)
        resolved = []
        for parameter, value in self._restrictions:
            with _translate_function_errors(parameter):
                result = value(context) if callable(value) else value
                resolved.append(_Restriction(parameter, run_sync(result) if inspect.isawaitable(result) else result))
        return _combine_restrictions(resolved)

    async def aresolve(self, context: ToolContext | None) -> ResolvedScope:
        """The async form of `resolve`. A sync function runs in a thread, because it may query a database."""
        self._check_context(context)
        resolved = []
        for parameter, value in self._restrictions:
            with _translate_function_errors(parameter):
                if inspect.iscoroutinefunction(value):
                    result = value(context)
                else:
                    result = await run_in_thread(value, context, may_abandon=True) if callable(value) else value
                resolved.append(_Restriction(parameter, await result if inspect.isawaitable(result) else result))
        return _combine_restrictions(resolved)

    def _check_context(self, context: ToolContext | None) -> None:
        if context is None and self.takes_context:
            raise UsageError(
                "namespace= or where= is a function of the ToolContext, but the call has none. In a subclass of "
                "RAGTool, define run(self, question, ctx: ToolContext) and call super().run(question, ctx)."
            )


_EXPECTED_VALUES = {"namespace": "a non-empty string", "where": "a dict"}


def _is_valid(restriction: _Restriction) -> bool:
    parameter, value = restriction
    return isinstance(value, str) and bool(value) if parameter == "namespace" else isinstance(value, Mapping)


def _validate(restriction: _Restriction) -> _Restriction:
    parameter, value = restriction
    if _is_valid(restriction):
        return _Restriction(parameter, copy.deepcopy(value))
    if not callable(value):
        raise UsageError(
            f"{parameter} must be {_EXPECTED_VALUES[parameter]} or a function of the ToolContext, not {value!r:.80}."
        )
    return restriction


@contextmanager
def _translate_function_errors(parameter: str) -> Iterator[None]:
    """The model reads the error, so the exception's text, which may hold private data, is only logged."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        logger.warning("The function given as %s= raised an exception.", parameter, exc_info=True)
        raise ToolError(
            f"No documents were read, because the {parameter} function raised {type(error).__name__}."
        ) from error


def _combine_restrictions(restrictions: list[_Restriction]) -> ResolvedScope:
    for restriction in restrictions:
        if not _is_valid(restriction):
            parameter, value = restriction
            description = repr(value) if value is None or value == "" else type(value).__name__
            raise ToolError(
                f"No documents were read, because the {parameter} function returned {description} instead of "
                f"{_EXPECTED_VALUES[parameter]}."
            )
    namespaces = {value for parameter, value in restrictions if parameter == "namespace"}
    if len(namespaces) > 1:
        raise _build_conflict_error()
    filters = (value for parameter, value in restrictions if parameter == "where")
    return ResolvedScope(next(iter(namespaces), None), merge_filters(*filters))


def _build_conflict_error() -> ToolError:
    return ToolError("No documents were read, because the search is limited to one namespace and requests another.")
