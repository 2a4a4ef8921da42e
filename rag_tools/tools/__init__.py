"""Defines, validates and runs tools, and exports them in each provider's format."""

from rag_tools.tools.builder import ToolBuilder
from rag_tools.tools.call import ApprovalCallback, ToolCall
from rag_tools.tools.citations.markers import resolve_citations
from rag_tools.tools.citations.registry import CitationRegistry
from rag_tools.tools.context import ChatModel, Messages, TextStream, ToolContext
from rag_tools.tools.execution.approval import ApprovalPredicate, NotApprovedError
from rag_tools.tools.formats import Format, legal_name
from rag_tools.tools.function_tool import FunctionTool, tool
from rag_tools.tools.options import ToolOptions
from rag_tools.tools.result import Image, ToolResult
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.tool import Tool
from rag_tools.tools.toolbox import ProgressCallback, Toolbox

__all__ = [
    "ApprovalCallback",
    "ApprovalPredicate",
    "ChatModel",
    "CitationRegistry",
    "Format",
    "FunctionTool",
    "Image",
    "Messages",
    "NotApprovedError",
    "ProgressCallback",
    "Schema",
    "TextStream",
    "Tool",
    "ToolBuilder",
    "ToolCall",
    "ToolContext",
    "ToolOptions",
    "ToolResult",
    "Toolbox",
    "legal_name",
    "resolve_citations",
    "tool",
]
