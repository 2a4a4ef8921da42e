"""The arguments that the three entry points of tool selection share."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool, BaseToolkit

from rag_tools import Allow, Embedder, ToolSelector, UsageError, legal_name
from rag_tools.adapters import check_option_names
from rag_tools_langchain.conversion import ToolSource, to_langchain

ToolsArgument = ToolSelector | BaseToolkit | Iterable[ToolSource] | None


class SelectionOptions(TypedDict, total=False):
    """The keyword options of ToolSelectorMiddleware and selecting_executor.

    Attributes:
        k: The number of tools to rank for each turn.
        enum_top_k: The number of values to show of each enum.
        always: The names of tools that are offered regardless of their rank.
        max_tokens: The token limit for the offered definitions.
        embedder: A rag-tools or LangChain embedding model. The default is the local model.
        allow: The permission filter: tool names, or a sync predicate of a Tool. No other tool is offered or run.
        allow_for: A function that returns an additional `allow` for each request. The middleware passes it the
            runtime, and the executor passes it the run's inputs.
        find_tools: Whether to offer the tool with which the model searches for more tools. The default is True.
        max_tools: The maximum number of tools in a request. At most 128 are in its top-level list.
    """

    k: int
    enum_top_k: int | None
    always: Sequence[str]
    max_tokens: int | None
    embedder: Embedder | Embeddings | None
    allow: Allow
    allow_for: Callable[[Any], Allow] | None
    find_tools: bool
    max_tools: int


def check_selection_options(options: SelectionOptions, has_selector: bool) -> None:
    """Raise a UsageError for an invalid option now, and not at the first request."""
    check_option_names(options, SelectionOptions.__optional_keys__, "Tool selection")
    if has_selector and any(map(options.get, ("embedder", "always", "max_tokens"))):
        raise UsageError("`embedder`, `always` and `max_tokens` belong to the ToolSelector. Set them on the selector.")
    if inspect.iscoroutinefunction(options.get("allow_for")):
        raise UsageError("`allow_for` cannot be async. Put the permitted names in the run's context, and read them.")
    if isinstance(options.get("always"), str):
        raise UsageError("`always` takes a list of tool names, not one string.")


def resolve_tools(tools: ToolsArgument, selector: ToolSelector | None) -> tuple[ToolSelector | None, list[BaseTool]]:
    """Return the user's selector, if any, and the tools of both arguments as LangChain tools.

    Where both have a tool with the same name, the one in `tools` runs.
    """
    if isinstance(tools, ToolSelector):
        if selector is not None:
            raise UsageError("Pass one ToolSelector, either as `tools` or as `selector`.")
        tools, selector = None, tools
    if not isinstance(selector, ToolSelector | None):
        raise UsageError(f"`selector` must be a ToolSelector, not {selector!r:.80}.")
    converted: Any = to_langchain(tools.get_tools() if isinstance(tools, BaseToolkit) else tools or [])
    explicit_tools = converted if isinstance(converted, list) else [converted]
    for tool in explicit_tools:
        if not isinstance(tool, BaseTool):
            raise UsageError(f"A {type(tool).__name__} is not a tool. Wrap it in RAGTool(...).")
    explicit_names = {legal_name(tool.name) for tool in explicit_tools}
    selector_tools = [tool for tool in selector or () if legal_name(tool.name) not in explicit_names]
    return selector, explicit_tools + to_langchain(selector_tools)
