import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool, tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from langchain_tests.integration_tests import RetrieversIntegrationTests
from langgraph.checkpoint.memory import InMemorySaver

import rag_tools
from rag_tools import EmbeddingError, KnowledgeBase, KnowledgeError, Passage, RAGTool, ToolResult, default_embedder
from rag_tools.adapters import normalize_scores
from rag_tools_langchain import from_langchain, to_langchain
from rag_tools_langchain.retrieval import KnowledgeRetriever, to_documents
from tests.support.chat_server import call
from tests.support.embeddings_server import EmbeddingsServer

DOCUMENTS = [
    Document("Refunds are paid within ten days.", id="refunds", metadata={"team": "shop"}),
    Document(
        "The battery charges in four hours.", metadata={"source": "/srv/manual.pdf", "page": 1, "page_label": "2"}
    ),
    Document("Error E4 means a loose cable.", metadata={"source": "/srv/manual.pdf", "page": 2, "page_label": "3"}),
    Document("Salaries are paid monthly.", id="salaries", metadata={"team": "staff"}),
]


class MiniLM(Embeddings):
    def embed_documents(self, texts):
        return default_embedder().embed_documents(texts).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


@pytest.fixture(scope="module")
def knowledge(tmp_path_factory):
    with KnowledgeBase(tmp_path_factory.mktemp("index")) as knowledge_base:
        knowledge_base.add(from_langchain(DOCUMENTS))
        yield knowledge_base


@pytest.fixture(scope="module")
def store():
    return InMemoryVectorStore.from_documents(DOCUMENTS, MiniLM())


class TestStandardRetriever(RetrieversIntegrationTests):
    retriever_constructor = KnowledgeRetriever
    retriever_query_example = "When is it paid?"

    @pytest.fixture(autouse=True)
    def _set_knowledge(self, knowledge):
        self.knowledge = knowledge

    @property
    def retriever_constructor_params(self):
        return {"knowledge": self.knowledge}


def test_loader_documents_keep_source_and_page(knowledge):
    knowledge.add(from_langchain(DOCUMENTS[1]))
    assert len(knowledge.search("anything", k=10)) == 4
    citation = knowledge.search("How long does the battery charge?")[0].citation
    assert citation.startswith("manual.pdf, page 2") and "srv" not in citation
    assert DOCUMENTS[1].metadata.items() <= to_langchain(knowledge).invoke("battery")[0].metadata.items()
    assert knowledge.search("refund")[0].source == "refunds"


def test_retriever_filter_cannot_be_widened(knowledge, invoke):
    retriever = to_langchain(knowledge, k=2, where={"team": "shop"})
    [document] = invoke(retriever, "When are salaries paid?")
    assert (document.page_content, document.metadata["source"]) == (DOCUMENTS[0].page_content, "refunds")
    assert invoke(retriever, "salaries", where={"team": "staff"}) == []
    with pytest.raises(TypeError, match="filter"):
        invoke(retriever, "salaries", filter={"team": "staff"})
    imported = from_langchain(retriever, name="shop_policies")
    assert imported.retriever is knowledge
    assert [passage.source for passage in imported.call({"query": "When is it paid?"}).sources] == ["refunds"]


def test_imported_retriever_returns_sources(store, call_tool):
    imported = from_langchain(store.as_retriever(search_kwargs={"k": 1}), name="manual", description="The manual.")
    result = call_tool(imported, {"query": "How long does charging take?"})
    assert (imported.name, imported.description) == ("manual", "The manual.")
    assert "[1] manual.pdf, page 2\nThe battery charges" in result.content
    assert [(passage.text, passage.page) for passage in result.sources] == [(DOCUMENTS[1].page_content, 2)]


@pytest.mark.parametrize("response_format", ["content", "content_and_artifact"])
def test_imported_retriever_tool_returns_sources(store, call_tool, response_format):
    retriever = store.as_retriever(search_kwargs={"k": 1})
    imported = from_langchain(create_retriever_tool(retriever, "search", "Search.", response_format=response_format))
    result = call_tool(imported, {"query": "refund"})
    assert (result.content, [passage.source for passage in result.sources]) == (DOCUMENTS[0].page_content, ["refunds"])


def test_withheld_documents_are_not_sources(store):
    @tool
    def public_search(query: str):
        """Searches what customers may read."""
        return [document for document in store.as_retriever().invoke(query) if document.id == "refunds"]

    assert [passage.source for passage in from_langchain(public_search).call({"query": "paid"}).sources] == ["refunds"]


def test_sources_survive_checkpoint(knowledge, server, llm, invoke):
    agent = create_agent(llm, [to_langchain(RAGTool(knowledge, k=1))], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    server.add(call("search_documents", query="refund"))
    message = invoke(agent, {"messages": [("user", "Refunds?")]}, thread)["messages"][2]
    assert message.artifact is None
    stored = agent.get_state(thread).values["messages"][2]
    assert stored.response_metadata == message.response_metadata
    assert stored.response_metadata["sources"][0]["source"] == "refunds"


def test_imported_embeddings_index_and_search(tmp_path):
    with EmbeddingsServer() as api:

        def create_embedder(model):
            options = {"base_url": api.base_url, "api_key": "test", "max_retries": 0}
            return from_langchain(OpenAIEmbeddings(model=model, check_embedding_ctx_length=False, **options))

        with KnowledgeBase(tmp_path, create_embedder("first")) as knowledge:
            knowledge.add(from_langchain(DOCUMENTS))
            assert knowledge.search("loose cable")[0].text == DOCUMENTS[2].page_content
        with pytest.raises(KnowledgeError, match=r"first.*second"):
            KnowledgeBase(tmp_path, create_embedder("second")).search("loose cable")
        api.fail()
        with pytest.raises(EmbeddingError, match="OpenAIEmbeddings"):
            create_embedder("first").embed_queries(["hello"])


def test_unnamed_embedding_models_are_identified_by_vectors():
    class ReversibleEmbedding(DeterministicFakeEmbedding):
        flip: bool

        def embed_query(self, text):
            return super().embed_query(text)[:: -1 if self.flip else 1]

    first, same, other = (
        from_langchain(ReversibleEmbedding(size=32, flip=flip)).identity for flip in (False, False, True)
    )
    assert first == same != other


def test_imported_tool_message_has_sources():
    source = Passage(text="Refunds take ten days.", source="refunds.pdf", page=2)

    def cite():
        return ToolResult("Ten days.", sources=(source,))

    answer = to_langchain(cite, name="answer")
    message = answer.invoke({"type": "tool_call", "name": "answer", "id": "7", "args": {}})
    result = from_langchain(message)
    assert (result.content, result.name, result.call_id, result.sources) == ("Ten days.", "answer", "7", (source,))
    assert from_langchain(answer).call().sources == (source,)


def test_document_filtered_by_outer_retriever_or_contained_in_quote_is_not_source():
    class FixedRetriever(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            texts = {"public": "Refunds take ten days.", "fragment": "ten days", "secret": "Found:"}
            return [Document(text, metadata={"source": source}) for source, text in texts.items()]

    class FilteringRetriever(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return FixedRetriever().invoke(query, {"callbacks": run_manager.get_child()})[:2]

    @tool
    def search(query: str):
        """Quotes the best document."""
        return f"Found: {FilteringRetriever().invoke(query)[0].page_content}"

    assert [passage.source for passage in from_langchain(search).call({"query": "refund"}).sources] == ["public"]


def test_built_in_fields_replace_metadata_in_retrieved_document(tmp_path, invoke):
    metadata = {"source": "other.md", "title": "Other", "score": "high", "team": "shop"}
    with KnowledgeBase(tmp_path) as knowledge:
        knowledge.add([rag_tools.Document("refunds", "Refunds take ten days.", "Refunds", metadata)])
        [document] = invoke(to_langchain(knowledge, where={"source": "refunds"}), "refund")
        [passage] = knowledge.search("refund")
    assert document.metadata == {
        "source": "refunds",
        "title": "Refunds",
        "score": normalize_scores([passage])[0],
        "team": "shop",
    }


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"page": 9, "heading": "Other", "folder": "other"}, {"page": 3, "heading": "Leave"}),
        ({"source": "a.pdf", "page": 2, "total_pages": 5}, {"page": 2, "heading": "Leave", "total_pages": 5}),
    ],
)
def test_retrieved_document_converts_back_to_same_location(metadata, expected):
    [document] = to_documents([Passage("Text.", "a.pdf", "/srv/hr", page=3, heading="Leave", metadata=metadata)])
    assert document.metadata == {"source": "a.pdf", "score": 0.0, **expected}
    assert rag_tools.as_passage(document).citation == "a.pdf, page 3, Leave"


def test_edited_document_without_id_replaces_its_page(tmp_path):
    def load_page(text, page):
        return Document(text, metadata={"source": "/srv/leave.pdf", "page": page, "total_pages": 2})

    with KnowledgeBase(tmp_path) as knowledge:
        knowledge.add(from_langchain([load_page("Leave is 25 days.", 0), load_page("Ask your manager.", 1)]))
        knowledge.add(from_langchain([load_page("Leave is 27 days.", 0)]))
        citations = {passage.text: passage.citation for passage in knowledge.search("leave", k=10)}
    assert citations == {"Leave is 27 days.": "leave.pdf, page 1", "Ask your manager.": "leave.pdf, page 2"}


def test_imported_knowledge_retriever_combines_filters(knowledge):
    imported = from_langchain(to_langchain(knowledge, where={"team": "shop"}), where={"source": "salaries"})
    assert imported.call({"query": "paid"}).sources == ()
    imported = from_langchain(to_langchain(knowledge, where={"team": "shop"}), where={"source": "refunds"})
    assert [passage.source for passage in imported.call({"query": "paid"}).sources] == ["refunds"]
