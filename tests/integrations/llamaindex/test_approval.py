import asyncio
import json

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent

from rag_tools import NotApprovedError, tool
from rag_tools_llamaindex import ApprovalRequest, SelectingAgent, from_llamaindex, to_llamaindex
from tests.integrations.llamaindex.agent_runs import (
    build_agent_workflow,
    build_function_agent,
    format_react_action,
    format_react_answer,
)
from tests.support.chat_server import call


@pytest.fixture
def refunded_ids():
    return []


@pytest.fixture
def refund(refunded_ids):
    @tool(requires_approval=True)
    async def refund(order_id: int) -> str:
        """Refund an order."""
        await asyncio.sleep(0.01)
        refunded_ids.append(order_id)
        return f"refunded {order_id}"

    return refund


def build_selecting_agent(tools, llm):
    return SelectingAgent(tools, llm=llm)


async def respond_to_requests(handler, build_responses):
    requests = []
    async with asyncio.timeout(30):
        async for event in handler.stream_events():
            if isinstance(event, ApprovalRequest):
                requests.append(event)
                for response in build_responses(event):
                    handler.ctx.send_event(response)
        await handler
    return requests


def approve_even_orders(request):
    return [request.deny() if request.tool_kwargs["order_id"] % 2 else request.approve()]


@pytest.mark.parametrize("build_agent", [build_function_agent, build_agent_workflow, build_selecting_agent])
async def test_parallel_calls_are_approved_separately(build_agent, refund, refunded_ids, server, llm):
    server.script += [[call("refund", order_id=order_id) for order_id in range(6)], "Done."]
    handler = build_agent(to_llamaindex([refund]), llm).run("Refund my orders")
    requests = await respond_to_requests(handler, approve_even_orders)
    assert sorted(request.tool_kwargs["order_id"] for request in requests) == list(range(6))
    assert sorted(refunded_ids) == [0, 2, 4]
    assert sum("approval was denied" in reply for reply in server.requests[1].tool_replies) == 3


async def test_react_agent_requests_approval(refund, refunded_ids, server, llm):
    server.script += [format_react_action("refund", order_id=2), format_react_answer("Done.")]
    await respond_to_requests(ReActAgent(tools=to_llamaindex([refund]), llm=llm).run("Refund"), approve_even_orders)
    assert refunded_ids == [2]


async def test_repeated_response_runs_the_tool_once(refund, refunded_ids, server, llm):
    server.script += [call("refund", order_id=2), "Done."]
    handler = FunctionAgent(tools=to_llamaindex([refund]), llm=llm).run("Refund")
    await respond_to_requests(handler, lambda request: [request.approve(), request.approve()])
    assert (refunded_ids, server.requests[1].tool_replies) == ([2], ["refunded 2"])


@pytest.mark.parametrize("order_ids", [[2], [1, 2], [1, 2, 3, 4, 5, 6]])
async def test_responses_apply_to_their_own_calls_after_a_checkpoint(order_ids, refund, refunded_ids, server, llm):
    server.script += [[call("refund", order_id=order_id) for order_id in order_ids], "Done."]
    agent = FunctionAgent(tools=to_llamaindex([refund]), llm=llm)
    handler, requests = agent.run("Refund"), []
    async for event in handler.stream_events():
        if isinstance(event, ApprovalRequest):
            requests.append(event)
            if len(requests) == len(order_ids):
                break
    checkpoint, memory = json.dumps(handler.ctx.to_dict()), await handler.ctx.store.get("memory")
    await handler.cancel_run()

    handler = agent.run(ctx=Context.from_dict(agent, json.loads(checkpoint)))
    await handler.ctx.store.set("memory", memory)
    for request in requests:
        handler.ctx.send_event(*approve_even_orders(request))
    await respond_to_requests(handler, approve_even_orders)
    assert sorted(refunded_ids) == [order_id for order_id in order_ids if order_id % 2 == 0]
    assert len(server.requests[1].tool_replies) == len(order_ids)


async def test_call_without_its_own_response_times_out(refund, refunded_ids, server, llm):
    server.script += [call("refund", order_id=2), "Done."]
    handler = FunctionAgent(tools=to_llamaindex([refund], approval_timeout=0.05), llm=llm).run("Refund")
    await respond_to_requests(handler, lambda request: [HumanResponseEvent(response="yes")])
    assert refunded_ids == []
    assert "no approval arrived within 0.05 seconds" in server.requests[1].tool_replies[0]


async def test_call_outside_a_workflow_needs_a_callback(refund, refunded_ids):
    assert isinstance(to_llamaindex(refund).call(order_id=1).exception, NotApprovedError)
    assert isinstance((await to_llamaindex(refund).acall(order_id=2)).exception, NotApprovedError)
    await to_llamaindex(refund, on_approval=lambda tool_call: True).acall(order_id=3)
    assert refunded_ids == [3]


def test_imported_tool_keeps_its_approval_requirement():
    imported_tool = from_llamaindex(FunctionTool.from_defaults(lambda: "ran", name="wipe", description="Wipe."))
    assert to_llamaindex(tool(imported_tool, requires_approval=True)).call().is_error
    imported_tool.requires_approval = True
    assert to_llamaindex(imported_tool).call().is_error


async def test_bound_argument_comes_from_the_run(server, llm):
    @tool
    def get_plan(tenant: str) -> str:
        """Return the plan."""
        return f"plan of {tenant}"

    server.script += [call("get_plan", tenant="other"), "Done."]
    tools = to_llamaindex([get_plan.bind_arguments(tenant=lambda ctx: ctx.deps["tenant"])])
    await FunctionAgent(tools=tools, llm=llm).run("Which plan?", deps={"tenant": "acme"})
    assert server.requests[0].tools["get_plan"]["parameters"]["properties"] == {}
    assert server.requests[1].tool_replies == ["plan of acme"]
