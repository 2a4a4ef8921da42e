"""Construction of a `ToolSelector` from the tools of both libraries."""

import inspect
from collections.abc import Iterable
from typing import Any

from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.tools import FunctionTool, ToolMetadata

from rag_tools import Tool, ToolSelector, UsageError
from rag_tools.adapters import as_tool, is_collection
from rag_tools_llamaindex.conversion import LlamaIndexToolSource, ToolSource, from_llamaindex
from rag_tools_llamaindex.tools.exported import check_exportable

type ToolSources = Iterable[ToolSource | LlamaIndexToolSource]


def resolve_selector(tools: ToolSources | ToolSelector, **options: Any) -> ToolSelector:
    """Return `tools` if it is a selector, and otherwise a new selector built with the options that are not None."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(options.get("embedder"), BaseEmbedding):
        options["embedder"] = from_llamaindex(options["embedder"])
    if not isinstance(tools, ToolSelector):
        return ToolSelector(import_tools(tools), **options)
    if unused_names := options.keys() - {"k"}:
        raise UsageError(f"{min(unused_names)}= cannot change an existing ToolSelector. Pass it to ToolSelector(...).")
    for tool in tools:
        check_exportable(tool)
    return tools


def import_tools(sources: ToolSources) -> list[Tool]:
    """Convert `sources` to Tools that can run in LlamaIndex."""
    if not is_collection(sources):
        raise UsageError(f"tools must be a list of tools, not {sources!r:.80}.")
    tools: list[Tool] = []
    for source in sources:
        if inspect.isroutine(source) and FunctionTool(source, ToolMetadata("")).requires_context:
            source = FunctionTool.from_defaults(source)
        tools.extend(from_llamaindex([source]) if isinstance(source, LlamaIndexToolSource) else [as_tool(source)])
    for tool in tools:
        check_exportable(tool)
    return tools
