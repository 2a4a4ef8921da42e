"""A ToolSelector as the retriever of LangChain's ToolSearchMiddleware."""

from collections.abc import Sequence

from langchain.agents.middleware.tool_search import SearchHit
from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool

from rag_tools import Embedder, ToolSelector, UsageError, legal_name
from rag_tools.adapters import get_pinned_retrieval_names, run_in_thread
from rag_tools_langchain.selection.catalog import CatalogCache
from rag_tools_langchain.selection.options import ToolsArgument, resolve_tools


class ToolSearchRetriever:
    """Ranks the tools that LangChain's ToolSearchMiddleware searches.

    Args:
        tools: Tools to embed now and not at the first search, or a ToolSelector.
        selector: A ToolSelector to rank with, including what it has learned. It must have every searchable tool.
        k: The number of ranked tools that a search returns. The default is the selector's `k`.
        embedder: A rag-tools or LangChain embedding model. The default is the local model.

    Raises:
        UsageError: `embedder` is given together with a ToolSelector.
    """

    def __init__(
        self,
        tools: ToolsArgument = None,
        *,
        selector: ToolSelector | None = None,
        k: int | None = None,
        embedder: Embedder | Embeddings | None = None,
    ) -> None:
        selector, initial_tools = resolve_tools(tools, selector)
        self.k = k
        self._catalog_cache = CatalogCache(selector, {"embedder": embedder})
        if initial_tools and selector is None:
            self._catalog_cache.get_catalog(initial_tools)

    def retrieve(self, query: str, tools: Sequence[BaseTool], runtime: object = None) -> list[SearchHit]:
        """Search `tools`.

        Args:
            query: What the model searches for. A tool with exactly this name comes first.
            tools: The searchable tools.
            runtime: Unused. ToolSearchMiddleware passes it.

        Returns:
            The best `k` tools, best first, followed by the other retrieval tools if there are at most three in all.

        Raises:
            UsageError: The ToolSelector lacks one of `tools`.
        """
        if not tools or not query.strip():
            return []
        catalog = self._catalog_cache.get_catalog(tools)
        selector, tools_by_name = catalog.selector, catalog.tools_by_name
        if missing_tools := catalog.get_unranked_tools(None):
            raise UsageError(f'The selector lacks the tool "{missing_tools[0].name}", so no search finds it. Add it.')
        # Without a predicate the selector skips a pass over all tools.
        allow = None if len(selector) == len(tools) else lambda tool: legal_name(tool.name) in tools_by_name
        retrieval_names = get_pinned_retrieval_names(selector, allow, catalog.retrieval_names)
        selection = selector.select(query, self.k, allow=allow, pinned=retrieval_names)

        exact_match = selector.get(query.strip()) if query.strip() in tools_by_name else None
        ranked_names = list(dict.fromkeys([exact_match.name, *selection.ranked] if exact_match else selection.ranked))
        names = dict.fromkeys([*ranked_names[: selector.k if self.k is None else self.k], *retrieval_names])
        scores = dict(zip(selection.names, selection.scores, strict=True))
        return [SearchHit(tools_by_name[legal_name(name)], scores.get(name)) for name in names]

    async def aretrieve(self, query: str, tools: Sequence[BaseTool], runtime: object = None) -> list[SearchHit]:
        """The async form of `retrieve`. It runs in a worker thread."""
        return await run_in_thread(self.retrieve, query, tools, runtime)
