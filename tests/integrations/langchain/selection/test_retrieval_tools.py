"""A retrieval tool is offered in addition to the `k` ranked tools, whatever its description says."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.tools import BaseTool, StructuredTool, create_retriever_tool
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from rag_tools import RAGTool, ToolSelector
from rag_tools_langchain import (
    ToolSearchRetriever,
    ToolSelectorMiddleware,
    from_langchain,
    selecting_executor,
    to_langchain,
)
from tests.integrations.langchain.recording_tools import DEFINITIONS, WEATHER_QUERY
from tests.support.chat_server import call

TEXT = "Oslo has 113 rainy days a year."
FIELDS = {"name": "handbook", "description": "The staff handbook."}
AGENT_INPUT = {"messages": [("user", WEATHER_QUERY)]}
STORE = InMemoryVectorStore.from_documents([Document(TEXT)], DeterministicFakeEmbedding(size=8))


class StoreTool(BaseTool):
    store: VectorStore

    def _run(self, query: str):
        return self.store.similarity_search(query)[0].page_content


def build_retriever_tool(name="handbook"):
    return create_retriever_tool(STORE.as_retriever(), name, FIELDS["description"])


RETRIEVAL_TOOL_FACTORIES = {
    "RAGTool": lambda: to_langchain(RAGTool(lambda query: [TEXT], **FIELDS)),
    "renamed RAGTool": lambda: to_langchain(RAGTool(lambda query: [TEXT]), **FIELDS),
    "imported vector store": lambda: to_langchain(from_langchain(STORE, **FIELDS)),
    "imported retriever": lambda: to_langchain(from_langchain(STORE.as_retriever(), **FIELDS)),
    "create_retriever_tool": build_retriever_tool,
    "renamed create_retriever_tool": lambda: to_langchain(from_langchain(build_retriever_tool("other"), **FIELDS)),
    "subclass with a vector store": lambda: StoreTool(store=STORE, **FIELDS),
}


@pytest.fixture(params=RETRIEVAL_TOOL_FACTORIES)
def retrieval_tool(request):
    return RETRIEVAL_TOOL_FACTORIES[request.param]()


def assert_offered_and_executed(server):
    assert sorted(server.requests[0].tool_names) == ["find_tools", "get_weather", "handbook"]
    assert TEXT in server.requests[1].tool_replies[0]


def test_middleware_offers_retrieval_tool(server, llm, invoke, tools, retrieval_tool):
    server.add(call("handbook", query="rain"))
    invoke(create_agent(llm, [*tools, retrieval_tool], middleware=[ToolSelectorMiddleware(k=1)]), AGENT_INPUT)
    assert_offered_and_executed(server)


def test_executor_offers_retrieval_tool(server, llm, invoke, tools, retrieval_tool):
    server.add(call("handbook", query="rain"))
    invoke(selecting_executor(llm, [*tools, retrieval_tool], k=1), {"input": WEATHER_QUERY})
    assert_offered_and_executed(server)


def test_selector_with_only_its_definition_offers_retrieval_tool(server, llm, tools):
    middleware = ToolSelectorMiddleware(
        [*tools, build_retriever_tool()], selector=ToolSelector([*DEFINITIONS, FIELDS], k=1)
    )
    server.add(call("handbook", query="rain"))
    create_agent(llm, middleware=[middleware]).invoke(AGENT_INPUT)
    assert_offered_and_executed(server)


@pytest.mark.filterwarnings("ignore:.*beta")
def test_tool_search_returns_retrieval_tool_after_ranked_tools(server, llm, invoke, tools, retrieval_tool):
    tools = [*tools, retrieval_tool]
    search = ToolSearchMiddleware(retriever=ToolSearchRetriever(k=1), searchable_tools=tools)
    server.add(call("tool_search", query=WEATHER_QUERY))
    invoke(create_agent(llm, tools, middleware=[search]), AGENT_INPUT)
    assert server.requests[1].tool_names == ["tool_search", "get_weather", "handbook"]


def test_is_retrieval_survives_round_trips(retrieval_tool):
    imported = from_langchain(retrieval_tool, name="first")
    assert imported.is_retrieval
    assert from_langchain(to_langchain(imported, name="second")).is_retrieval


@pytest.mark.filterwarnings("ignore:.*beta")
def test_retriever_as_tool_is_retrieval_tool():
    assert from_langchain(STORE.as_retriever().as_tool(**FIELDS)).is_retrieval


def test_other_tool_is_offered_only_if_marked_as_retrieval(server, llm, tools):
    imported = from_langchain(StructuredTool.from_function(lambda: TEXT, **FIELDS))
    for is_retrieval in (False, True):
        assert not imported.is_retrieval
        imported.is_retrieval = is_retrieval
        create_agent(llm, tools, middleware=[ToolSelectorMiddleware([imported], k=1)]).invoke(AGENT_INPUT)
        assert ("handbook" in server.requests[-1].tool_names) is is_retrieval


def test_allow_applies_to_retrieval_tool(server, llm, tools):
    middleware = ToolSelectorMiddleware([build_retriever_tool()], allow=["get_weather"])
    server.add(call("handbook", query="rain"))
    create_agent(llm, tools, middleware=[middleware]).invoke(AGENT_INPUT)
    assert server.requests[0].tool_names == ["get_weather"]
    assert server.requests[1].tool_replies[0].startswith("Error")
