"""Decides which retrieval tools an agent offers regardless of their rank.

A retrieval tool's description says little about the documents behind it, so a question that those documents answer
does not match the description, and ranking alone would hide the tool.
"""

from collections.abc import Iterable

from rag_tools.selection.permission import Allow, build_tool_predicate, parse_tool_names
from rag_tools.selection.selector import ToolSelector

MAX_PINNED_RETRIEVAL_TOOLS = 3


def get_pinned_retrieval_names(
    selector: ToolSelector, allow: Allow = None, retrieval_names: Iterable[str] = ()
) -> list[str]:
    """Return the retrieval tools to offer in addition to the ranked tools, for `ToolSelector.select(pinned=...)`.

    Args:
        selector: The selector whose tools are checked for `is_retrieval`.
        allow: The request's permission filter. A tool outside it is neither returned nor counted.
        retrieval_names: Names or aliases of the agent's own retrieval tools, for a selector that holds only their
            definitions. Names that the selector does not have are ignored.

    Returns:
        The names of the allowed retrieval tools, or an empty list if there are more than three.
    """
    predicate = build_tool_predicate(allow)
    declared_tools = map(selector.get, parse_tool_names(retrieval_names, "`retrieval_names`"))
    tools = {tool.name: tool for tool in (*selector.retrieval_tools, *declared_tools) if tool is not None}
    names = [name for name, tool in tools.items() if predicate is None or predicate(tool)]
    return names if len(names) <= MAX_PINNED_RETRIEVAL_TOOLS else []
