"""The tool that an agent receives in place of one that must not run."""

from typing import Any

from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput

from rag_tools import ToolResult
from rag_tools_llamaindex.tools.outputs import export_result


class RejectedTool(AsyncBaseTool):
    """A tool named `name` that returns `error` for every call."""

    def __init__(self, name: str, error: ToolResult) -> None:
        self._name = name
        self._error = error

    @property
    def metadata(self) -> ToolMetadata:
        return ToolMetadata("", self._name)

    def call(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        return export_result(self._error, self._name, kwargs)

    async def acall(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        return self.call(*args, **kwargs)
