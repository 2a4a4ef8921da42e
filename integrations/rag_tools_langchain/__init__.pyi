from .conversion import from_langchain, to_langchain
from .images import ToolImagesMiddleware
from .selection.executor import ExecutorOptions, selecting_executor
from .selection.middleware import ToolSelectorMiddleware
from .selection.options import SelectionOptions
from .selection.search_retriever import ToolSearchRetriever
from .tools.citations import get_cited_sources

__all__ = [
    "ExecutorOptions",
    "SelectionOptions",
    "ToolImagesMiddleware",
    "ToolSearchRetriever",
    "ToolSelectorMiddleware",
    "from_langchain",
    "get_cited_sources",
    "selecting_executor",
    "to_langchain",
]
