"""Determines how a LangChain tool is implemented."""

from collections.abc import Callable
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, RetrieverInput, StructuredTool
from langchain_core.tools import Tool as SingleStringTool
from langchain_core.vectorstores import VectorStore

from rag_tools_langchain.tools.exported import ExportedTool

# The name under which LangChain shows the argument of a single-string tool to the model.
SINGLE_STRING_ARGUMENT = "__arg1"

# The tool classes that wrap a `func` and a `coroutine`. Every other class implements `_run` and `_arun`.
FunctionTool = StructuredTool | SingleStringTool


def is_single_string_tool(tool: BaseTool) -> bool:
    """Return whether `tool` takes one string and has no schema."""
    return isinstance(tool, SingleStringTool) and not tool.args_schema


def get_tool_functions(tool: BaseTool) -> list[Callable[..., Any]]:
    """Return the functions that the tool's author wrote: the sync one, the async one, or both in that order."""
    if isinstance(tool, FunctionTool):
        return [function for function in (tool.func, tool.coroutine) if function]
    return [tool._run, tool._arun] if _is_overridden(tool, "_arun") else [tool._run]


def has_async_implementation(tool: BaseTool) -> bool:
    """Return False if `tool.ainvoke` would run the sync implementation on the event loop's default executor."""
    if isinstance(tool, FunctionTool):
        return tool.coroutine is not None
    return any(_is_overridden(tool, method_name) for method_name in ("_arun", "arun", "ainvoke"))


def _is_overridden(tool: BaseTool, method_name: str) -> bool:
    return getattr(type(tool), method_name) is not getattr(BaseTool, method_name)


def is_retrieval_tool(tool: BaseTool) -> bool:
    """Return whether `tool` searches documents.

    That is true of an exported retrieval tool, of the result of `create_retriever_tool`, and of a tool with a field
    that holds a retriever, a vector store or a method of one, such as the result of `retriever.as_tool()`.
    """
    if isinstance(tool, ExportedTool):
        return tool.tool.is_retrieval
    if tool.args_schema is RetrieverInput:
        return True
    field_values = (getattr(value, "__self__", value) for value in vars(tool).values() if value is not None)
    return any(isinstance(value, BaseRetriever | VectorStore) for value in field_values)
