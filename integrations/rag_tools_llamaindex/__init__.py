"""Use rag-tools in LlamaIndex, and LlamaIndex's tools, engines and retrievers in other frameworks."""

from rag_tools import MissingExtraError

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("llamaindex") from error

from rag_tools_llamaindex.conversion import from_llamaindex, to_llamaindex
from rag_tools_llamaindex.selection.agent import AgentOptions, SelectingAgent, SelectingReActAgent
from rag_tools_llamaindex.selection.tool_retriever import ToolSelectorRetriever
from rag_tools_llamaindex.tools.approval import ApprovalRequest
from rag_tools_llamaindex.tools.exported import ToolProgress

__all__ = [
    "AgentOptions",
    "ApprovalRequest",
    "SelectingAgent",
    "SelectingReActAgent",
    "ToolProgress",
    "ToolSelectorRetriever",
    "from_llamaindex",
    "to_llamaindex",
]
