import asyncio
import time
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from rag_tools import Tool, Toolbox, ToolCall, ToolError, tool
from rag_tools.tools import NotApprovedError

ENTRY_POINTS = {
    "call": lambda subject, arguments, **options: subject.call(arguments, **options),
    "acall": lambda subject, arguments, **options: asyncio.run(subject.acall(arguments, **options)),
    "stream": lambda subject, arguments, **options: list(subject.stream(arguments, **options))[-1],
    "run": lambda subject, arguments, **options: Toolbox([subject]).run(
        [ToolCall(None, subject.name, arguments)], **options
    )[0],
    "arun": lambda subject, arguments, **options: asyncio.run(
        Toolbox([subject]).arun([ToolCall(None, subject.name, arguments)], **options)
    )[0],
}


@pytest.fixture(params=ENTRY_POINTS)
def execute(request):
    return ENTRY_POINTS[request.param]


@pytest.fixture
def refunds():
    return []


@pytest.fixture(params=["function", "coroutine", "generator"])
def refund(request, refunds):
    def function(amount: int = 500):
        refunds.append(amount)

    async def coroutine(amount: int = 500):
        refunds.append(amount)

    def generator(amount: int = 500):
        refunds.append(amount)
        yield "done"

    implementation = {"function": function, "coroutine": coroutine, "generator": generator}[request.param]
    return tool(implementation, name="refund", requires_approval=True)


def test_call_without_callback_does_not_run(execute, refund, refunds):
    result = execute(refund, {"amount": 5})
    assert isinstance(result.exception, NotApprovedError)
    assert "requires approval" in result.content
    assert refunds == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("decision", [True, False, None, "no"])
def test_only_true_approves(execute, refund, refunds, decision, is_async):
    requests = []

    def decide(call):
        requests.append(call)
        return decision

    async def decide_async(call):
        return decide(call)

    result = execute(refund, '{"amount": 5}', on_approval=decide_async if is_async else decide)
    assert requests == [ToolCall(None, "refund", {"amount": 5})]
    assert (result.is_error, refunds) == ((False, [5]) if decision is True else (True, []))


def test_invalid_arguments_are_rejected_before_approval(execute, refund):
    requests = []
    assert "arguments are wrong" in execute(refund, {"amount": "x"}, on_approval=requests.append).content
    assert requests == []


def test_predicate_gets_validated_arguments_defaults_and_context(execute, refund, refunds):
    limited = tool(refund, requires_approval=lambda arguments, ctx: arguments["amount"] > ctx.deps)
    results = [execute(limited, arguments, deps=100) for arguments in ({"amount": "5"}, {"amount": "101"}, {})]
    assert [result.is_error for result in results] == [False, True, True]
    assert refunds == [5]


def test_failing_predicate_prevents_the_call(execute, refund, refunds):
    broken = tool(refund, requires_approval=lambda arguments, ctx: arguments["missing"])
    assert execute(broken, {}, on_approval=lambda call: True).is_error
    assert refunds == []


def test_callback_can_give_the_model_a_reason(refund):
    def deny(call):
        raise ToolError("The order is too old.")

    assert refund.call({}, on_approval=deny).content == "Error: The order is too old."


def test_langgraph_interrupt_propagates(execute, refund, refunds):
    from langgraph.errors import GraphInterrupt

    def interrupt(call):
        raise GraphInterrupt

    with pytest.raises(GraphInterrupt):
        execute(refund, {}, on_approval=interrupt)
    assert refunds == []


class OrderModel(BaseModel):
    amount: int


@dataclass
class OrderDataclass:
    amount: int


@pytest.mark.parametrize("order_type", [OrderModel, OrderDataclass])
@pytest.mark.parametrize(
    "predicate",
    [
        lambda arguments, ctx: arguments["amount"] > 10,
        lambda self, arguments, ctx: arguments["amount"] > self.limit,
        staticmethod(lambda arguments, ctx: arguments["amount"] > 10),
    ],
)
def test_predicate_as_class_attribute(predicate, order_type):
    class Refund(Tool):
        name, limit, parameters_type, requires_approval = "refund", 10, order_type, predicate

        def run(self, order):
            return order.amount

    assert Refund().call({"amount": 10}).value == 10
    assert isinstance(Refund().call({"amount": 11}).exception, NotApprovedError)


def test_timeout_excludes_the_wait_for_approval():
    async def approve(call):
        await asyncio.sleep(0.1)
        return True

    @tool(requires_approval=True, timeout=0.05)
    async def ping():
        return "pong"

    assert asyncio.run(ping.acall(on_approval=approve)).content == "pong"


def test_toolbox_calls_a_sync_callback_once_at_a_time(refund):
    events = []

    def prompt(call):
        events.append("start")
        time.sleep(0.01)
        events.append("end")
        return call.id != "1"

    results = Toolbox([refund]).run([ToolCall(str(index), "refund") for index in range(3)], on_approval=prompt)
    assert events == ["start", "end"] * 3
    assert [result.is_error for result in results] == [False, True, False]
