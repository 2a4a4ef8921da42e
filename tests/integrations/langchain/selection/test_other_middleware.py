import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from rag_tools import Tool, tool
from rag_tools.adapters import MAX_RESULT_CHARACTERS
from rag_tools_langchain import ToolSelectorMiddleware, from_langchain, selecting_executor, to_langchain
from tests.integrations.langchain.recording_tools import WEATHER_QUERY
from tests.support.chat_server import call

THREAD = {"configurable": {"thread_id": "1"}}
QUESTION = {"messages": [("user", "Tune my piano")]}


@tool
def tune_piano() -> str:
    """Book a technician who tunes a piano."""
    return "Booked."


@pytest.fixture(params=[1, -1], ids=["other_first", "selection_first"])
def order(request):
    return request.param


@pytest.mark.parametrize("is_allowed", [True, False])
def test_reviewer_may_redirect_a_call_to_any_allowed_tool(
    server, llm, tools, executed_names, invoke, order, is_allowed
):
    target = tools[0].name
    selection = ToolSelectorMiddleware([tune_piano], k=1, allow=lambda tool: is_allowed or tool.name != target)
    middleware = [stock.HumanInTheLoopMiddleware({"tune_piano": True}), selection][::order]
    agent = create_agent(llm, tools, middleware=middleware, checkpointer=InMemorySaver())
    server.add(call("tune_piano"))
    invoke(agent, QUESTION, THREAD)
    assert target not in server.requests[0].tool_names
    decision = {"type": "edit", "edited_action": {"name": target, "args": {}}}
    invoke(agent, Command(resume={"decisions": [decision]}), THREAD)
    assert executed_names == [target] * is_allowed


def test_tools_of_other_middleware_are_offered_if_allowed(server, llm, tools, order):
    for allow in (None, [tools[0].name]):
        middleware = [stock.TodoListMiddleware(), ToolSelectorMiddleware(k=1, allow=allow)][::order]
        create_agent(llm, tools, middleware=middleware).invoke({"messages": [("user", WEATHER_QUERY)]})
    assert ["write_todos" in request.tool_names for request in server.requests] == [True, False]


def test_nested_agent_obeys_allow(server, llm, tools, executed_names, invoke):
    @tool
    def delegate() -> str:
        """Tune a piano through another agent."""
        return create_agent(llm, tools[:3]).invoke(QUESTION)["messages"][-1].text

    selection = ToolSelectorMiddleware([delegate], allow=["delegate", tools[2].name])
    server.add(call("delegate"), [call(tool.name) for tool in tools[:3]], "Partly done.")
    assert invoke(create_agent(llm, tools, middleware=[selection]), QUESTION)["messages"][-2].content == "Partly done."
    assert executed_names == [tools[2].name]


def test_allow_sees_tags_metadata_and_annotations(server, llm):
    def build_native_tool(name, **fields):
        return StructuredTool.from_function(lambda: "", name=name, description="Tune a piano.", **fields)

    definition = {"name": "erase", "inputSchema": {"type": "object"}, "annotations": {"destructiveHint": True}}
    erase = to_langchain(Tool.from_schema(definition))
    tools = [
        build_native_tool("open"),
        build_native_tool("tagged", tags=["admin"]),
        build_native_tool("annotated", metadata=erase.metadata),
        build_native_tool("adapted", metadata={"destructiveHint": True}),
        build_native_tool("owned", metadata={"owner": "hr"}),
        to_langchain(tune_piano, tags=["admin"]),
        erase,
    ]

    def is_allowed(tool):
        is_destructive = tool.mcp_fields.get("annotations", {}).get("destructiveHint")
        return "admin" not in tool.tags and "owner" not in tool.metadata and not is_destructive

    create_agent(llm, tools, middleware=[ToolSelectorMiddleware(allow=is_allowed)]).invoke(QUESTION)
    assert server.requests[0].tool_names == ["open"]
    assert [tool.name for tool in from_langchain(tools) if is_allowed(tool)] == ["open"]


def test_large_result_of_a_langchain_tool_is_truncated_for_the_model(server, llm, invoke):
    text = "x" * 2 * MAX_RESULT_CHARACTERS
    dump = StructuredTool.from_function(lambda: text, name="dump", description="Dump the log.")
    server.add(call("dump"), "Done.", call("dump"), "Done.")
    assert (
        invoke(create_agent(llm, [dump], middleware=[ToolSelectorMiddleware()]), QUESTION)["messages"][-2].text == text
    )
    invoke(selecting_executor(llm, [dump]), {"input": "Dump the log."})
    for request in server.requests[1::2]:
        assert len(request.messages[-1]["content"]) == MAX_RESULT_CHARACTERS


def test_finished_turn_teaches_the_selector(server, llm, tools, invoke):
    selection = ToolSelectorMiddleware([tune_piano], k=1, learn=True)
    agent, question = create_agent(llm, tools, middleware=[selection]), {"messages": [("user", "Bertha is flat again")]}
    server.add(call("find_tools", query="tune a piano"), call("tune_piano"), "Done.")
    invoke(agent, question)
    selection.selector.wait_for_learning()
    invoke(agent, question)
    assert ["tune_piano" in server.requests[index].tool_names for index in (0, -1)] == [False, True]
