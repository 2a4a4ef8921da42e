import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import create_retriever_tool

from rag_tools import Document, KnowledgeBase, RAGTool, ToolError
from rag_tools_langchain import ToolSelectorMiddleware, from_langchain, to_langchain
from tests.support.chat_server import call

QUERY = "How long do refunds take?"
QUESTION = {"messages": [("user", QUERY)]}
SCOPE = {"namespace": lambda ctx: ctx.deps["tenant"], "where": lambda ctx: {"team": ctx.deps["team"]}}
DEPS = {"tenant": "acme", "team": "shop"}


class RetrieverRecorder(BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def on_retriever_start(self, serialized, query, **kwargs):
        self.events.append(query)

    def on_retriever_end(self, documents, **kwargs):
        self.events.append([document.metadata["source"] for document in documents])


@pytest.fixture(scope="module")
def knowledge(tmp_path_factory):
    with KnowledgeBase(tmp_path_factory.mktemp("index")) as knowledge:
        for tenant in ("acme", "globex"):
            knowledge.with_namespace(tenant).add(
                Document(
                    text=f"At {tenant} {team}, refunds take ten days.", id=f"{tenant}-{team}", metadata={"team": team}
                )
                for team in ("shop", "legal")
            )
        yield knowledge


def test_retriever_reads_its_scope_from_the_config(knowledge, invoke):
    retriever = to_langchain(knowledge, **SCOPE)
    [document] = invoke(retriever, QUERY, {"configurable": {"deps": DEPS}})
    assert document.metadata["source"] == "acme-shop"
    assert 0.5 < document.metadata["score"] <= 1
    assert [source.source for source in from_langchain(retriever).call({"query": QUERY}, DEPS).sources] == ["acme-shop"]
    with pytest.raises(ToolError, match="No documents were read"):
        invoke(retriever, QUERY)


@pytest.mark.parametrize("has_selection", [False, True])
def test_tools_read_their_scope_from_the_context(server, llm, invoke, knowledge, has_selection):
    tools = to_langchain(RAGTool(knowledge, **SCOPE).get_tools())
    tools.append(create_retriever_tool(to_langchain(knowledge, **SCOPE), "retrieve", "Look up refunds."))
    reads = [call("read_document", source=source) for source in ("acme-shop", "acme-legal", "globex-shop")]
    server.add([call("search_documents", query=QUERY), call("retrieve", query=QUERY), call("list_documents"), *reads])
    invoke(create_agent(llm, tools, middleware=[ToolSelectorMiddleware()] * has_selection), QUESTION, context=DEPS)
    replies = server.requests[1].tool_replies
    assert all("acme" in reply and "legal" not in reply and "globex" not in reply for reply in replies[:4])
    assert [reply.startswith("Error") for reply in replies] == [False] * 4 + [True] * 2


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_search_fires_retriever_callbacks_once(invoke, knowledge, is_wrapped):
    search = RAGTool(to_langchain(knowledge, **SCOPE)) if is_wrapped else RAGTool(knowledge, **SCOPE)
    recorder = RetrieverRecorder()
    invoke(to_langchain(search), {"query": QUERY}, {"callbacks": [recorder], "configurable": {"deps": DEPS}})
    assert recorder.events == [QUERY, ["acme-shop"]]


def test_knowledge_base_in_a_list_becomes_a_tool(knowledge):
    assert [tool.name for tool in to_langchain([knowledge])] == ["search_documents"]
