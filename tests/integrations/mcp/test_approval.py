"""`requires_approval` through elicitation and through `from_mcp`."""

import pytest
from mcp import Client, types

from rag_tools import ToolSelector, tool
from rag_tools_mcp import from_mcp, to_mcp

pytestmark = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
def amounts():
    return []


@pytest.fixture
def refund(amounts):
    @tool(requires_approval=lambda arguments, ctx: arguments["amount"] > 10)
    def refund(amount: int) -> str:
        """Refund an order."""
        amounts.append(amount)
        return "Refunded."

    return refund


def create_elicitation_callback(action, messages):
    async def answer(context, params):
        messages.append(params.message)
        return types.ElicitResult(action=action)

    return answer


@pytest.mark.parametrize(("action", "expected_amounts"), [("accept", [5, 50]), ("decline", [5]), ("cancel", [5])])
async def test_user_decides_through_elicitation(mode, refund, amounts, action, expected_amounts):
    messages = []
    callback = create_elicitation_callback(action, messages)
    async with Client(to_mcp(refund), mode=mode, elicitation_callback=callback) as client:
        results = [await client.call_tool("refund", {"amount": amount}) for amount in (5, 50)]
    assert amounts == expected_amounts
    assert [result.is_error for result in results] == [False, action != "accept"]
    assert messages == ['Run the tool "refund" with these arguments?\n{"amount": 50}']


async def test_call_tool_does_not_bypass_approval(mode, refund, amounts):
    messages = []
    callback = create_elicitation_callback("decline", messages)
    async with Client(to_mcp(ToolSelector([refund])), mode=mode, elicitation_callback=callback) as client:
        result = await client.call_tool("call_tool", {"name": "refund", "arguments": {"amount": 50}})
    assert (result.is_error, amounts, len(messages)) == (True, [], 1)


async def test_client_without_elicitation_gets_an_error(mode, refund, amounts):
    async with Client(to_mcp(refund), mode=mode) as client:
        result = await client.call_tool("refund", {"amount": 50})
    assert result.is_error and "requires approval" in result.content[0].text
    assert amounts == []


def test_imported_tool_asks_its_own_host(mode, refund, amounts):
    with from_mcp(Client(to_mcp(refund), mode=mode)) as (remote,):
        assert remote.requires_approval
        assert not remote.call({"amount": 5}).is_error
        assert remote.call({"amount": 20}).is_error
        assert remote.call({"amount": 30}, on_approval=lambda call: False).is_error
        assert not remote.call({"amount": 40}, on_approval=lambda call: call.arguments == {"amount": 40}).is_error
    assert amounts == [5, 40]


def test_renamed_and_bound_tool_keeps_its_destructive_mark(mode, refund, amounts):
    refund.mcp_fields = {"annotations": {"destructiveHint": True}}
    with from_mcp(Client(to_mcp(refund), mode=mode)) as (remote,):
        derived = tool(remote, name="small_refund").bind_arguments(amount=3)
        assert derived.definition("mcp")["annotations"] == {"destructiveHint": True}
        assert derived.call().content == "Refunded."
    assert amounts == [3]
