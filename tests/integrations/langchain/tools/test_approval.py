import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from rag_tools import legal_name, tool
from rag_tools_langchain import ToolSelectorMiddleware, from_langchain, to_langchain
from tests.support.chat_server import call

THREAD = {"configurable": {"thread_id": "1"}}
QUESTION = {"messages": [("user", "Refund my order.")]}


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def issue_refund(refunds):
    def issue_refund(order_id: str, tenant: str = "none") -> str:
        """Refund an order."""
        refunds.append((order_id, tenant))
        return "Refunded."

    return issue_refund


@pytest.fixture(params=["plain", "selection"])
def middleware(request):
    return [ToolSelectorMiddleware()] if request.param == "selection" else []


@pytest.mark.parametrize(
    ("answer", "is_approved"),
    [
        (True, True),
        ({"type": "approve"}, True),
        ({"decisions": [{"type": "approve"}]}, True),
        (False, False),
        ("no", False),
        ({"type": "reject", "message": "Too late."}, False),
    ],
)
def test_call_pauses_and_runs_only_if_approved(server, llm, invoke, issue_refund, refunds, answer, is_approved):
    scoped = tool(issue_refund, requires_approval=True).bind_arguments(tenant=lambda ctx: ctx.deps["tenant"])
    agent = create_agent(llm, [to_langchain(scoped)], checkpointer=InMemorySaver())
    server.add(call("issue_refund", order_id="7", tenant="other"))
    [pause] = invoke(agent, QUESTION, THREAD, context={"tenant": "acme"})["__interrupt__"]
    assert (pause.value["name"], pause.value["args"], refunds) == ("issue_refund", {"order_id": "7"}, [])
    message = invoke(agent, Command(resume=answer), THREAD, context={"tenant": "acme"})["messages"][-2]
    assert refunds == ([("7", "acme")] if is_approved else [])
    assert message.status == ("success" if is_approved else "error")
    assert ("Too late." in message.content) == ("Too late." in str(answer))


def test_call_fails_closed_where_run_cannot_pause(server, llm, invoke, issue_refund, refunds, middleware):
    exported = to_langchain(tool(issue_refund, requires_approval=True))
    server.add(call("issue_refund", order_id="7"))
    message = invoke(create_agent(llm, [exported], middleware=middleware), QUESTION, THREAD)["messages"][-2]
    assert message.status == "error"
    assert "checkpointer" in message.content
    assert "checkpointer" in invoke(exported, {"order_id": "7"})
    assert not refunds


def test_parallel_calls_are_approved_separately(server, llm, invoke, issue_refund, refunds, middleware):
    tools = [to_langchain(tool(issue_refund, requires_approval=True))]
    agent = create_agent(llm, tools, middleware=middleware, checkpointer=InMemorySaver())
    server.add([call("issue_refund", order_id="7"), call("issue_refund", order_id="8")])
    pauses = invoke(agent, QUESTION, THREAD)["__interrupt__"]
    assert len(pauses) == 2
    invoke(agent, Command(resume={pause.id: pause.value["args"]["order_id"] == "8" for pause in pauses}), THREAD)
    assert refunds == [("8", "none")]


def test_shared_tool_node_asks_for_one_call_only(invoke, issue_refund, refunds):
    node = ToolNode([to_langchain(tool(issue_refund, requires_approval=True))])
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())
    calls = [{"name": "issue_refund", "args": {"order_id": order_id}, "id": order_id} for order_id in "78"]
    [pause] = invoke(graph, {"messages": [AIMessage("", tool_calls=calls)]}, THREAD)["__interrupt__"]
    messages = invoke(graph, Command(resume=True), THREAD)["messages"]
    assert (pause.value["tool_call_id"], refunds) == ("7", [("7", "none")])
    assert "Call it again" in messages[-1].content


def test_imported_tool_keeps_its_approval_requirement(issue_refund, refunds):
    imported = from_langchain(StructuredTool.from_function(issue_refund))
    imported.requires_approval = True
    assert "did not run" in to_langchain(imported).invoke({"order_id": "7"})
    assert not refunds


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_review_of_a_name_covers_its_alias(server, llm, invoke, issue_refund, refunds, is_native, mode):
    name = "billing.refund"
    refund = StructuredTool.from_function(issue_refund, name=name) if is_native else tool(issue_refund, name=name)
    middleware = [HumanInTheLoopMiddleware({name: True}, interrupt_mode=mode), *[ToolSelectorMiddleware()] * is_native]
    agent = create_agent(llm, [to_langchain(refund)], middleware=middleware, checkpointer=InMemorySaver())
    server.add(call(legal_name(name), order_id="7"))
    assert "__interrupt__" in invoke(agent, QUESTION, THREAD)
    assert not refunds
    decision = {"type": "approve"}
    invoke(agent, Command(resume={"decisions": [decision]} if mode == "batched" else decision), THREAD)
    assert refunds == [("7", "none")]
