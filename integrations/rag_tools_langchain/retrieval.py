"""A KnowledgeBase as a LangChain retriever."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config
from pydantic import Field

from rag_tools import KnowledgeBase, Passage, ToolContext, as_passage
from rag_tools.adapters import ResolvedScope, Scope, merge_filters, normalize_scores
from rag_tools_langchain._private_api import get_config_runtime


def get_run_deps(runtime: Any, config: RunnableConfig, default: Any = None) -> Any:
    """Return `ctx.deps` for a run: the graph's context, or else the config's `deps`, or else `default`."""
    deps = getattr(runtime, "context", None)
    return config.get("configurable", {}).get("deps", default) if deps is None else deps


class KnowledgeRetriever(BaseRetriever):
    """Searches `knowledge`. A call may pass its own `k`, and a `where` that applies in addition to this one's."""

    knowledge: KnowledgeBase = Field(exclude=True)
    k: int = 5
    namespace: Any = None
    where: Any = None

    def model_post_init(self, context: Any, /) -> None:
        Scope(self.namespace, self.where)  # Raises for an invalid value now, and not at the first search.

    # LangChain does not pass the config on to `_get_relevant_documents`.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, tool_context=_build_context(config), **kwargs)

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return await super().ainvoke(input, config, tool_context=_build_context(config), **kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        scope = Scope(self.namespace, self.where).resolve(options.pop("tool_context", None))
        knowledge = scope.select_namespace(self.knowledge)
        return to_documents(knowledge.search(query, **self._build_search_options(scope, options)))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        scope = await Scope(self.namespace, self.where).aresolve(options.pop("tool_context", None))
        knowledge = scope.select_namespace(self.knowledge)
        return to_documents(await knowledge.asearch(query, **self._build_search_options(scope, options)))

    def _build_search_options(self, scope: ResolvedScope, options: dict[str, Any]) -> dict[str, Any]:
        # `verbose` is LangChain's. Every other option is passed on, so that a misspelt filter raises a TypeError and
        # does not search without the filter.
        options = {name: value for name, value in options.items() if name != "verbose"}
        return {"k": self.k, **options, "where": merge_filters(scope.where, options.get("where"))}


def _build_context(config: RunnableConfig | None) -> ToolContext:
    config = ensure_config(config)
    runtime = get_config_runtime(config)
    return ToolContext(get_run_deps(runtime, config), host=runtime or config)


def to_documents(passages: Sequence[Passage]) -> list[Document]:
    """Return the passages of one search as LangChain documents, with scores between 0 and 1."""
    return list(map(_to_document, passages, normalize_scores(passages), strict=True))


def _to_document(passage: Passage, score: float) -> Document:
    """The passage's built-in fields replace metadata with the same names."""
    metadata = dict(passage.metadata)
    if passage.folder is not None:
        metadata.pop("folder", None)
    built_in_fields = {
        "source": passage.source,
        "score": score,
        # Not `passage.folder`, which can be an absolute path: applications often put metadata in a prompt.
        "folder": passage.folder_label,
        "page": passage.page,
        "page_label": passage.page_label,
        "heading": passage.heading,
        "title": passage.title,
        "start_line": passage.start_line,
        "end_line": passage.end_line,
        "url": passage.url,
    }
    if "page" in metadata and as_passage(Document("", metadata=metadata)).page == passage.page:
        del built_in_fields["page"]  # The same page in the loader's own numbering, which may start at 0.
    metadata |= {name: value for name, value in built_in_fields.items() if value not in (None, "")}
    return Document(passage.text, metadata=metadata)
