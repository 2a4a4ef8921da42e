import pytest
from llama_index.core.agent.workflow import FunctionAgent

from rag_tools import Document, KnowledgeBase, RAGTool, Tool, ToolError, ToolSelector
from rag_tools_llamaindex import SelectingAgent, SelectingReActAgent, ToolSelectorRetriever
from tests.integrations.llamaindex.agent_runs import format_react_action, format_react_answer
from tests.integrations.llamaindex.test_selection import DESCRIPTIONS
from tests.support.chat_server import call

REQUEST = "Send Ann the usual yellow chariot"


def build_tools(function=lambda: "ok"):
    return [
        Tool.from_schema({"name": name, "description": description, "parameters": {}}, function)
        for name, description in DESCRIPTIONS.items()
    ]


def raise_tool_error():
    raise ToolError("No taxi is available.")


async def run_recovered_turn(agent, server):
    """Run a turn in which `find_tools` recovers a tool, and return whether the selector then selects that tool."""
    assert agent.selector.select(REQUEST).names != ["order_taxi"]
    if isinstance(agent, SelectingReActAgent):
        server.add(format_react_action("find_tools", query="order a taxi"), format_react_action("order_taxi"))
        server.add(format_react_answer("Done."))
    else:
        server.add(call("find_tools", query="order a taxi"), call("order_taxi"), "Done.")
    await agent.run(REQUEST)
    agent.selector.wait_for_learning()
    return agent.selector.select(REQUEST).names == ["order_taxi"]


@pytest.mark.parametrize("agent_class", [SelectingAgent, SelectingReActAgent])
async def test_finished_turn_teaches_the_selector(agent_class, server, llm):
    assert await run_recovered_turn(agent_class(build_tools(), llm=llm, k=1, learn=True), server)


async def test_failed_call_teaches_nothing(server, llm):
    assert not await run_recovered_turn(SelectingAgent(build_tools(raise_tool_error), llm=llm, k=1, learn=True), server)


async def test_learning_is_off_by_default(server, llm):
    assert not await run_recovered_turn(SelectingAgent(build_tools(), llm=llm, k=1), server)


@pytest.mark.parametrize("uses_retriever", [False, True])
async def test_routing_by_content_uses_the_deps_of_the_run(uses_retriever, tmp_path, server, llm):
    with KnowledgeBase(tmp_path) as knowledge:
        for namespace in ("acme-1", "globex-3"):
            knowledge.with_namespace(namespace).add([Document("kiln.md", "The kiln is fired at 1280 degrees.")])
        tools = [
            RAGTool(
                knowledge,
                name=f"archive_{index}",
                description="Search an archive.",
                namespace=lambda ctx, index=index: f"{ctx.deps}-{index}",
            )
            for index in range(5)
        ]
        selector = ToolSelector([*tools, *build_tools()], k=1)
        if uses_retriever:
            agent = FunctionAgent(tool_retriever=ToolSelectorRetriever(selector), llm=llm)
        else:
            agent = SelectingAgent(selector, llm=llm)
        for tenant, expected_name in (("acme", "archive_1"), ("globex", "archive_3")):
            server.add("Done.")
            await agent.run("At how many degrees is the kiln fired?", deps=tenant)
            assert [name for name in server.requests[-1].tool_names if name.startswith("archive")] == [expected_name]
