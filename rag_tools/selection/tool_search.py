"""The `find_tools` tool, with which a model searches for a tool that the selector did not offer."""

import json

from pydantic import BaseModel, Field

from rag_tools.selection.permission import Allow
from rag_tools.selection.selector import ToolSelector
from rag_tools.tools.context import ToolContext
from rag_tools.tools.formats import legal_name
from rag_tools.tools.tool import Tool

_MIN_SEARCH_K = 3
_MAX_DESCRIPTION_CHARACTERS = 200


class ToolSearchArguments(BaseModel, defer_build=True):
    query: str = Field(description="What the tool must do, in a few words")


class ToolSearchTool(Tool):
    """Searches a selector. It is stateless: its result in the conversation is the only record of what was found."""

    description = "More tools exist than you can see. If none of yours fits the task, search for one that does."
    parameters_type = ToolSearchArguments

    def __init__(self, name: str, selector: ToolSelector, k: int, allow: Allow) -> None:
        self.name = name
        self._selector, self._k, self._allow = selector, max(k, _MIN_SEARCH_K), allow

    def run(self, arguments: ToolSearchArguments, ctx: ToolContext) -> str:
        hits = [
            {"name": legal_name(tool.name), "description": tool.description[:_MAX_DESCRIPTION_CHARACTERS]}
            for tool in self._selector.find(arguments.query, self._k, self._allow, context=ctx).tools
        ]
        note = "You can call these now." if hits else "Nothing fits. Try other words, or say that you cannot do this."
        # Stored conversations contain these keys.
        return json.dumps({"found": hits, "note": note}, ensure_ascii=False)


def parse_found_names(result_text: str) -> list[str]:
    """Return the tool names in a search result. An error, or a result that was rewritten, has none."""
    try:
        return [str(hit["name"]) for hit in json.loads(result_text)["found"]]
    except ValueError, LookupError, TypeError:
        return []
