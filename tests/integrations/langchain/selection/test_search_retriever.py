import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware

from rag_tools import ToolSelector, UsageError
from rag_tools_langchain import ToolSearchRetriever
from tests.integrations.langchain.recording_tools import DEFINITIONS
from tests.support.chat_server import call


@pytest.mark.filterwarnings("ignore:.*beta")
def test_retriever_ranks_for_tool_search_middleware(server, llm, invoke, tools, executed_names):
    search = ToolSearchMiddleware(retriever=ToolSearchRetriever(k=2), searchable_tools=tools)
    server.add(call("tool_search", query="Will it rain?"), call("get_weather"))
    invoke(create_agent(llm, tools, middleware=[search]), {"messages": [("user", "Hello.")]})
    assert len(server.requests[1].tool_names) == 3 and executed_names == ["get_weather"]


def test_retrieve_returns_only_searchable_tools(tools):
    retriever = ToolSearchRetriever()
    [weather] = [tool for tool in tools if tool.name == "get_weather"]
    assert retriever.retrieve("Will it rain?", tools)[0].tool is weather
    other_tools = [tool for tool in tools if tool is not weather]
    assert all(hit.tool in other_tools for hit in retriever.retrieve("Will it rain?", other_tools))
    assert retriever.retrieve("Will it rain?", []) == retriever.retrieve(" ", tools) == []


def test_exact_name_match_ranks_first(tools):
    retriever = ToolSearchRetriever(k=1)
    assert [retriever.retrieve(tool.name, tools)[0].tool for tool in tools] == tools


def test_user_selector_applies_examples_and_must_have_every_tool(tools):
    selector = ToolSelector(DEFINITIONS, always=["calculate"])
    selector.learn([("the usual Friday thing", ["get_sales_report"])])
    hits = ToolSearchRetriever(selector, k=1).retrieve("the usual Friday thing", tools)
    assert [hit.tool.name for hit in hits] == ["get_sales_report"]
    with pytest.raises(UsageError, match='lacks the tool "get_order"'):
        ToolSearchRetriever(ToolSelector(DEFINITIONS[1:])).retrieve("order", tools)


def test_k_defaults_to_selector_k(tools):
    assert len(ToolSearchRetriever(tools).retrieve("Will it rain?", tools)) == 5
    hits = ToolSearchRetriever(selector=ToolSelector(DEFINITIONS, k=2)).retrieve("Will it rain?", tools)
    assert len(hits) == 2 and hits[0].tool.name == "get_weather"
