"""Gives `RAGTool` one interface to a knowledge base, a function, or another framework's retriever."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Protocol

from rag_tools._internal.concurrency import run_in_thread, run_sync
from rag_tools.errors import UsageError
from rag_tools.knowledge.retrieval.passage_conversion import as_passage
from rag_tools.tools.context import ToolContext
from rag_tools.tools.passage import Passage
from rag_tools.tools.signature import Signature

_SEARCH_METHOD_NAMES = ("search", "retrieve", "invoke")
# The (sync, async) methods that a search passes through in rag-tools, LlamaIndex and LangChain.
_METHOD_PAIRS = (
    ("search", "asearch"),
    ("retrieve", "aretrieve"),
    ("_retrieve", "_aretrieve"),
    ("invoke", "ainvoke"),
    ("_get_relevant_documents", "_aget_relevant_documents"),
    ("similarity_search", "asimilarity_search"),
    ("embed_query", "aembed_query"),
)


class Retriever(Protocol):
    """An object that `RAGTool` can search. It may also define `asearch`, with the same parameters."""

    def search(self, query: str, k: int = 5, where: Mapping[str, Any] | None = None) -> Sequence[Passage]:
        """Find the passages that best match a query.

        Args:
            query: The text to search for.
            k: The maximum number of passages.
            where: A filter that every passage must match.

        Returns:
            The passages, best first.
        """


class RetrieverAdapter:
    """Wraps any supported retriever in `search` and `asearch`. It imports no framework.

    Attributes:
        takes_k: Whether the retriever has a `k` parameter.
        takes_filter: Whether it has a `where` parameter that is not already bound to a filter.
        takes_context: Whether it has a `ToolContext` parameter.
    """

    def __init__(self, retriever: Any, k: int) -> None:
        if hasattr(retriever, "similarity_search"):  # a LangChain vector store
            retriever = retriever.as_retriever(search_kwargs={"k": k})
        elif hasattr(retriever, "as_retriever"):  # a LlamaIndex index
            retriever = retriever.as_retriever(similarity_top_k=k)
        sync_function, async_function = _find_search_functions(retriever)
        self._sync_function = _SearchFunction(sync_function)
        self._async_function = None if async_function is None else _SearchFunction(async_function)
        parameters = inspect.signature(sync_function, annotation_format=Format.FORWARDREF).parameters
        where = parameters.get("where")
        self.takes_k = "k" in parameters
        # Passing `where` would replace a filter that `functools.partial` has bound.
        self.takes_filter = where is not None and (where.default is where.empty or not where.default)
        self.takes_context = any(
            function.takes_context for function in (self._sync_function, self._async_function) if function
        )

    def search(self, query: str, k: int, where: Mapping[str, Any] | None, context: ToolContext | None) -> list[Passage]:
        results = self._sync_function.call(query, self._build_keywords(k, where), context)
        return _convert_results(run_sync(results) if inspect.iscoroutine(results) else results, k)

    async def asearch(
        self, query: str, k: int, where: Mapping[str, Any] | None, context: ToolContext | None
    ) -> list[Passage]:
        if self._async_function is None:
            return await run_in_thread(partial(self.search, query, k, where, context), may_abandon=True)
        return _convert_results(await self._async_function.call(query, self._build_keywords(k, where), context), k)

    def _build_keywords(self, k: int, where: Mapping[str, Any] | None) -> dict[str, Any]:
        return ({"k": k} if self.takes_k else {}) | ({"where": where} if self.takes_filter else {})


class _SearchFunction:
    """Calls a function with the query and, if it has a `ToolContext` parameter, the context."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = Signature(function)
        self.takes_context = self._signature.takes_context
        if self.takes_context and not self._signature.parameters:
            raise UsageError("A retriever with a ToolContext parameter must also have a named parameter for the query.")

    def call(self, query: str, keywords: dict[str, Any], context: ToolContext | None) -> Any:
        if not self.takes_context:
            return self._function(query, **keywords)
        if context is None:
            # The retriever may derive its access filter from the context, so it must not run without one.
            raise UsageError(
                "The retriever takes a ToolContext, but RAGTool.run received none. In a subclass, define "
                "run(self, question, ctx: ToolContext) and call super().run(question, ctx)."
            )
        return self._signature.invoke(self._function, {self._signature.parameters[0].name: query, **keywords}, context)


def _find_search_functions(retriever: Any) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    """Return the functions for sync and for async calls. None means that the first one runs in a thread."""
    name = next((name for name in _SEARCH_METHOD_NAMES if callable(getattr(retriever, name, None))), None)
    if name is None and not callable(retriever):
        raise UsageError(
            f"RAGTool needs a KnowledgeBase, a retriever or a function of a query, not {type(retriever).__name__}. "
            "For a directory of files, use RAGTool.from_folder(path)."
        )
    sync_function = getattr(retriever, name) if name else retriever
    if inspect.iscoroutinefunction(sync_function):
        return sync_function, sync_function
    if name is None or _lacks_own_async_method(retriever):
        return sync_function, None
    if name == "search" and _is_overridden_alone(retriever, "asearch", "search"):
        return retriever.asearch, retriever.asearch
    return sync_function, getattr(retriever, f"a{name}", None)


def _lacks_own_async_method(retriever: Any) -> bool:
    """Return whether a class on the search path overrides a sync method but inherits the async one.

    The inherited method may skip the override (and its filter), block the event loop, or occupy the application's
    default executor.
    """
    vector_store = getattr(retriever, "vectorstore", None)
    if getattr(vector_store, "async_mode", False):  # LangChain's PGVector rejects sync calls in this mode.
        return False
    if any(_is_overridden_alone(retriever, *pair) for pair in _METHOD_PAIRS):
        return True
    embeddings = getattr(vector_store, "embeddings", None)
    return any(_is_overridden_alone(part, *pair) for part in (vector_store, embeddings) for pair in _METHOD_PAIRS)


def _is_overridden_alone(instance: object, name: str, counterpart_name: str) -> bool:
    """Return whether `name` is defined earlier in the attribute lookup order than an existing `counterpart_name`."""
    namespaces = [getattr(instance, "__dict__", {}), *map(vars, type(instance).__mro__)]
    for namespace in namespaces:
        counterpart = namespace.get(counterpart_name)
        # LangChain's `__init_subclass__` copies its default async method into some subclasses.
        if counterpart is not None and "__init_subclass__" not in getattr(counterpart, "__qualname__", ""):
            return False
        if name in namespace:
            return hasattr(instance, counterpart_name)
    return False


def _convert_results(results: Iterable[object] | None, k: int) -> list[Passage]:
    if isinstance(results, str | Passage | Mapping):
        results = [results]
    return [as_passage(result) for result in islice(results or (), k)]
