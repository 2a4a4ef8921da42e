"""`find_tools` and `call_tool`, which a server lists in place of a large catalog."""

from typing import Any

from pydantic import BaseModel, Field

from rag_tools import Tool, ToolContext, ToolResult, ToolSelector
from rag_tools.adapters import ToolSearchArguments


class FindTools(Tool):
    """Returns whole definitions, because a client cannot be relied on to list the server's tools again."""

    name = "find_tools"
    description = "Find tools for a task. This server has many more than it lists. Run what you find with call_tool."
    parameters_type = ToolSearchArguments
    mcp_fields = {"annotations": {"readOnlyHint": True}}  # noqa: RUF012

    def __init__(self, selector: ToolSelector, listed_names: frozenset[str]) -> None:
        self._selector = selector
        self._listed_names = listed_names

    def run(self, arguments: ToolSearchArguments, context: ToolContext) -> ToolResult:
        selection = self._selector.find(
            arguments.query, self._selector.k, lambda tool: tool.name not in self._listed_names, context=context
        )
        definitions = [
            {"name": tool.name, "description": tool.description, "inputSchema": selection.schema(tool.name)}
            for tool in selection.tools
        ]
        content = "" if definitions else "No tool matches that query. Try other words, or continue without one."
        return ToolResult(content, {"tools": definitions})


class CallToolArguments(BaseModel):
    name: str = Field(description="The tool's name, as find_tools gave it.")
    arguments: dict[str, Any] = Field(default_factory=dict, description="Its arguments, following its inputSchema.")


class CallTool(Tool):
    """Only validates the request. The server then runs the named tool as it runs a listed one."""

    name = "call_tool"
    description = "Run a tool that find_tools has found."
    parameters_type = CallToolArguments

    async def run(self, arguments: CallToolArguments) -> ToolResult:
        return ToolResult(artifact=arguments)
