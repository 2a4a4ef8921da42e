import asyncio

import pytest

from rag_tools import SelectionPolicy, ToolSelector, UsageError, legal_name
from rag_tools.adapters import as_tool, build_tool_predicate

TOOLS = [as_tool({"name": name, "description": "The weather"}) for name in ("files.read", "weather", "w")]
MESSAGES = [{"role": "user", "content": "The weather?"}]


@pytest.mark.parametrize(
    ("filters", "allowed"),
    [
        ([[]], []),
        (["weather"], ["weather"]),
        ([[legal_name("files.read")]], ["files.read"]),
        ([{"weather": False, "w": True}], ["w"]),
        ([None, ["w", "weather"], lambda tool: len(tool.name) > 1], ["weather"]),
    ],
)
def test_tool_must_pass_every_filter(filters, allowed):
    assert [tool.name for tool in filter(build_tool_predicate(*filters), TOOLS)] == allowed


def test_awaitable_predicate_result_is_rejected_when_filters_are_combined():
    policy = SelectionPolicy(ToolSelector(TOOLS), allow=lambda tool: asyncio.sleep(0, False))
    with pytest.raises(UsageError, match="cannot be async"):
        policy.offer(MESSAGES, allow=["weather"])
