import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llama_index.core import Document, MockEmbedding, SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.agent.workflow import ToolCallResult
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.query_engine import CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import ImageDocument, MetadataMode, NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from pydantic import BaseModel

from rag_tools import EmbeddingError, KnowledgeBase, LocalEmbedder, Passage, RAGTool, ToolSelector, UsageError
from rag_tools_llamaindex import ToolProgress, from_llamaindex, to_llamaindex
from rag_tools_llamaindex.retrieval import export_passages
from tests.integrations.llamaindex.agent_runs import (
    build_function_agent,
    collect_events,
    resume_with_approval,
    save_checkpoint_at_approval,
)
from tests.support.chat_server import call

TEXTS = {
    "leave.md": "Staff get 25 days of paid holiday a year.",
    "returns.md": "Bikes can be returned within 30 days for a refund.",
    "wifi.md": "The guest wireless network is called Visitors.",
}
QUESTION = "How much vacation do employees get?"


@pytest.fixture(scope="module")
def embedder():
    return LocalEmbedder()


@pytest.fixture(scope="module")
def index(embedder):
    nodes = [
        TextNode(text=text, metadata={"file_name": name, "file_path": f"/srv/private/{name}", "page_label": "2"})
        for name, text in TEXTS.items()
    ]
    return VectorStoreIndex(nodes, embed_model=to_llamaindex(embedder))


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "docs").mkdir()
    for name, text in TEXTS.items():
        (tmp_path / "docs" / name).write_text(text)
    return tmp_path / "docs"


@pytest.fixture
def knowledge(tmp_path, embedder):
    knowledge = KnowledgeBase(tmp_path / "index", embedder)
    yield knowledge
    knowledge.close()


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("use_query_engine_tool", [False, True])
async def test_query_engine_returns_answer_and_sources(index, server, llm, streaming, is_async, use_query_engine_tool):
    engine = index.as_query_engine(llm=llm, streaming=streaming, similarity_top_k=1)
    tool = from_llamaindex(QueryEngineTool.from_defaults(engine) if use_query_engine_tool else engine, name="hr")
    arguments, chunks = {tool.schema["required"][0]: QUESTION}, []
    server.add("25 days.")
    if is_async:
        result = await tool.acall(arguments, on_progress=chunks.append)
    else:
        result = tool.call(arguments, on_progress=chunks.append)
    assert (result.name, result.content, result.value.response) == ("hr", "25 days.", "25 days.")
    assert [(source.citation, source.text) for source in result.sources] == [("leave.md, page 2", TEXTS["leave.md"])]
    assert chunks == (["25 ", "days."] if streaming else [])


async def test_structured_answer_is_typed_value(index, server, llm):
    class Leave(BaseModel):
        days: int

    server.add(lambda request: call("Leave", days=25) if request.tool_names else '{"days": 25}')
    result = await from_llamaindex(index.as_query_engine(llm=llm, output_cls=Leave)).acall({"query": QUESTION})
    assert (result.value, result.content, result.sources[0].source) == (Leave(days=25), '{"days":25}', "leave.md")


async def test_streamed_answer_is_progress_in_agent(index, server, llm):
    tool = from_llamaindex(index.as_query_engine(llm=llm, streaming=True), name="hr", description="Staff rules.")
    server.add(call("hr", query=QUESTION), "25 days.", "You get 25 days.")
    *chunks, result = await collect_events(
        build_function_agent([to_llamaindex(tool)], llm).run(QUESTION), ToolProgress | ToolCallResult
    )
    assert "".join(chunk.item for chunk in chunks) == server.requests[2].tool_replies[0] == "25 days."
    assert from_llamaindex(result.tool_output).sources[0].source == "leave.md"


@pytest.mark.parametrize(
    "convert",
    [
        from_llamaindex,
        lambda index: from_llamaindex(index.as_retriever()),
        lambda index: RAGTool(index.as_retriever()),
        lambda index: RAGTool(from_llamaindex(index.as_retriever()), budget=500),
    ],
)
async def test_index_and_retriever_return_cited_passages_without_llm(index, convert):
    tool = convert(index)
    result = tool.call({"query": QUESTION})
    assert result.content.startswith(f"[1] leave.md, page 2\n{TEXTS['leave.md']}")
    assert "/srv" not in result.content
    assert (await tool.acall({"query": QUESTION})).sources == result.sources


def test_index_generates_answer_only_with_explicit_llm(index, server, llm):
    server.add("25 days.", "25 days [1].")
    assert from_llamaindex(index, llm=llm).call({"query": QUESTION}).content == "25 days."
    result = RAGTool(index.as_retriever(), model=from_llamaindex(llm)).call({"query": QUESTION})
    assert result.content == "25 days [1].\n\nSources:\n[1] leave.md, page 2"


class SyncRetriever(BaseRetriever):
    def _retrieve(self, query_bundle):
        node = TextNode(text=query_bundle.query_str.strip(), metadata={"thread": threading.get_ident()})
        return [NodeWithScore(node=node, score=0.5)]


class SyncEngine(CustomQueryEngine):
    def custom_query(self, query_str):
        return str(threading.get_ident())


async def test_retriever_tool_passes_query_unchanged():
    result = await from_llamaindex(RetrieverTool.from_defaults(SyncRetriever())).acall({"input": "tents"})
    assert [(source.text, source.score) for source in result.sources] == [("tents", 0.5)]


async def test_sync_retrievers_and_engines_do_not_block_event_loop(server, llm):
    results = await asyncio.gather(
        from_llamaindex(SyncRetriever()).acall({"query": "a"}),
        from_llamaindex(RetrieverTool.from_defaults(SyncRetriever())).acall({"input": "a"}),
        from_llamaindex(RetrieverQueryEngine.from_args(SyncRetriever(), llm=llm)).acall({"query": "a"}),
    )
    threads = [result.sources[0].metadata["thread"] for result in results]
    threads.append(int((await from_llamaindex(SyncEngine()).acall({"query": "a"})).content))
    assert threading.get_ident() not in threads


async def test_knowledge_base_serves_as_query_engine_retriever(knowledge, directory, server, llm):
    knowledge.sync(directory, name=str(directory))
    retriever = to_llamaindex(knowledge, k=1)
    retriever.callback_manager = CallbackManager([events := LlamaDebugHandler(print_trace_on_end=False)])
    [match] = retriever.retrieve(QUESTION)
    assert (match.text, match.metadata["source"]) == (TEXTS["leave.md"], "leave.md")
    assert len(events.get_event_pairs(CBEventType.RETRIEVE)) == 1
    assert str(directory) not in match.get_content(MetadataMode.LLM)
    response = await RetrieverQueryEngine.from_args(retriever, llm=llm).aquery(QUESTION)
    assert response.source_nodes[0].node_id == match.node_id
    assert f"citation: leave.md, line 1\n\n{TEXTS['leave.md']}" in server.requests[0].user_text
    filtered_retriever = to_llamaindex(knowledge, where={"source": "wifi.md"})
    assert [node.text for node in filtered_retriever.retrieve(QUESTION)] == [TEXTS["wifi.md"]]


def test_document_with_same_id_is_replaced(knowledge):
    def build_document(days):
        return Document(id_="leave", text=f"Staff get {days} days of holiday.", metadata={"title": "Leave", "year": 1})

    knowledge.add(from_llamaindex([build_document(20)]))
    knowledge.add(from_llamaindex([build_document(25)]))
    [match] = knowledge.search(QUESTION, where={"year": 1})
    assert (match.citation, match.text) == ("leave, Leave", "Staff get 25 days of holiday.")


@pytest.mark.parametrize("filename_as_id", [False, True])
def test_files_read_twice_are_stored_once_and_cited_by_name(knowledge, directory, filename_as_id):
    for _ in range(2):
        knowledge.add(from_llamaindex(SimpleDirectoryReader(directory, filename_as_id=filename_as_id).load_data()))
    content = RAGTool(knowledge).call({"query": QUESTION}).content
    assert len(knowledge.search(QUESTION, k=10)) == len(TEXTS)
    assert content.startswith("[1] leave.md")
    assert str(directory) not in content


def test_pages_of_one_file_have_distinct_ids():
    pages = [Document(text=text, metadata={"file_path": "/srv/a.pdf", "page_label": "i"}) for text in ("one", "two")]
    assert len({document.id for document in from_llamaindex(pages)}) == 2


def test_media_document_without_text_is_rejected():
    with pytest.raises(UsageError, match='"photo" holds media'):
        from_llamaindex(ImageDocument(id_="photo", image="aGVsbG8="))


def test_embedding_model_round_trips_and_serves_selector(embedder):
    exported = to_llamaindex(embedder)
    assert from_llamaindex(exported) is embedder
    imported = from_llamaindex(exported, max_tokens=128)
    assert to_llamaindex(imported) is exported
    assert np.allclose(imported.embed_documents([QUESTION]), embedder.embed_documents([QUESTION]))
    tools = [{"name": name.removesuffix(".md"), "description": text} for name, text in TEXTS.items()]
    assert ToolSelector(tools, imported).select("vacation", k=1).names == ["leave"]


def test_embedding_identity_depends_on_vectors():
    class UnnamedEmbedding(MockEmbedding):
        sign: int = 1

        def _get_vector(self):
            return [self.sign] * self.embed_dim

    models = [
        UnnamedEmbedding(4),
        UnnamedEmbedding(4, embed_batch_size=3),
        UnnamedEmbedding(8),
        UnnamedEmbedding(4, sign=-1),
    ]
    identities = [from_llamaindex(model).identity for model in models]
    assert identities[0] == identities[1]
    assert len(set(identities)) == 3


def test_failing_embedding_model_raises_embedding_error():
    class FailingEmbedding(MockEmbedding):
        def _get_vector(self):
            raise ConnectionError("no route")

    with pytest.raises(EmbeddingError, match="FailingEmbedding failed: no route"):
        from_llamaindex(FailingEmbedding(4)).embed_queries(["a"])


async def test_run_with_search_results_resumes_from_checkpoint(index, server, llm):
    async def request_approval(ctx: Context) -> str:
        return (await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent())).response

    tools = [*to_llamaindex(from_llamaindex([index, index.as_query_engine(llm=llm, streaming=True)])), request_approval]
    server.add(call("search_documents", query=QUESTION), call("query_documents", query=QUESTION), "25 days.")
    server.add(call("request_approval"), "Booked.")
    checkpoint = await save_checkpoint_at_approval(build_function_agent(tools, llm).run(QUESTION))
    assert str(await resume_with_approval(build_function_agent(tools, llm), *checkpoint)) == "Booked."


@pytest.mark.parametrize("filename_as_id", [False, True])
@pytest.mark.parametrize("use_splitter", [False, True])
def test_edited_file_replaces_old_text(knowledge, directory, filename_as_id, use_splitter):
    for days in (25, 27):
        (directory / "leave.md").write_text(f"Staff get {days} days of paid holiday a year.")
        documents = SimpleDirectoryReader(directory, filename_as_id=filename_as_id).load_data()
        knowledge.add(from_llamaindex(SentenceSplitter()(documents) if use_splitter else documents))
    passages = knowledge.search(QUESTION, k=10)
    assert sorted(passage.citation for passage in passages) == sorted(TEXTS)
    assert "27 days" in passages[0].text


def test_edited_page_replaces_only_that_page(knowledge):
    for page, text in (("1", "Holiday is 20 days."), ("2", "Holiday needs approval."), ("1", "Holiday is 25 days.")):
        knowledge.add(from_llamaindex(Document(text=text, metadata={"source": "hr.pdf", "page_label": page})))
    assert {passage.citation: passage.text for passage in knowledge.search(QUESTION, k=10)} == {
        "hr.pdf, page 1": "Holiday is 25 days.",
        "hr.pdf, page 2": "Holiday needs approval.",
    }


def test_splits_added_in_separate_calls_are_all_kept(knowledge):
    document = Document(text=" ".join(TEXTS.values()), metadata={"source": "faq.md"})
    nodes = SentenceSplitter(chunk_size=16, chunk_overlap=0).get_nodes_from_documents([Document(text=document.text)])
    for node in nodes:
        node.metadata = dict(document.metadata)
        knowledge.add(from_llamaindex(node))
    assert len(knowledge.search(QUESTION, k=10)) == len(nodes) > 1


def test_assigned_uuid_is_kept():
    key = "3f2b8c1e-5d4a-4b6f-9a7e-0c1d2e3f4a5b"
    assert from_llamaindex(Document(id_=key, text="Acme renewed.", metadata={"source": "crm"})).id == key


def test_metadata_does_not_override_built_in_fields():
    metadata = {"source": "other.md", "folder": "other", "title": "Other", "citation": "other.md", "year": 1}
    [node] = export_passages([Passage("Text", "leave.md", metadata=metadata)])
    assert node.metadata == {"source": "leave.md", "citation": "leave.md", "year": 1}


async def test_async_paths_do_not_use_default_executor(embedder):
    class FailingExecutor(ThreadPoolExecutor):
        def submit(self, *args, **kwargs):
            raise RuntimeError("The default executor was used.")

    asyncio.get_running_loop().set_default_executor(FailingExecutor())
    function_tool = FunctionTool.from_defaults(lambda input: input, name="echo", callback=str.upper)
    for source in (function_tool, RetrieverTool.from_defaults(SyncRetriever()), SyncEngine()):
        assert not (await from_llamaindex(source).acall({"input": "a"})).is_error
    assert await to_llamaindex(embedder).aget_query_embedding("a") == embedder.embed_queries(["a"])[0].tolist()
    with pytest.raises(RuntimeError, match="default executor"):
        await function_tool.acall("a")
