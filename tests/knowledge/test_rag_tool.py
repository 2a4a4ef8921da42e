import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import get_type_hints

import pytest
from openai import OpenAI

from rag_tools import (
    Document,
    KnowledgeBase,
    KnowledgeError,
    Passage,
    RAGTool,
    ToolContext,
    UsageError,
    default_embedder,
)
from tests.support.chat_server import ChatServer
from tests.support.sample_files import write_pdf

QUESTION = {"query": "How many vacation days do I get?"}
NO_RESULTS = "No relevant passages were found."


@pytest.fixture
def directory(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    (docs / "handbook.md").write_text("# Leave\n\nEmployees get 27 days of paid vacation.")
    (docs / "bikes.txt").write_text("Charge the battery indoors.")
    return docs


@pytest.fixture
def knowledge(tmp_path, directory):
    with KnowledgeBase(tmp_path / "index") as opened:
        opened.sync(directory)
        yield opened


async def test_result_has_cited_passages_in_content_value_and_sources(knowledge):
    tool = RAGTool(knowledge)
    result = tool.call(QUESTION)
    assert result.content == (
        "[1] handbook.md, lines 1-3, Leave\nLeave\n\nEmployees get 27 days of paid vacation.\n\n"
        "[2] bikes.txt, line 1\nCharge the battery indoors."
    )
    assert result.value.passages == list(result.sources) == knowledge.search(QUESTION["query"])
    assert (await tool.acall(QUESTION)).content == result.content


def test_name_description_k_and_budget_options_apply(knowledge):
    knowledge.add([Document("long", "Vacation days are many. " * 200)])
    tool = RAGTool(knowledge, name="handbook", description="Staff rules", k=1)
    assert (tool.name, tool.description, len(tool.call(QUESTION).sources)) == ("handbook", "Staff rules", 1)
    assert 100 < len(RAGTool(knowledge, budget=400).call({"query": "days are many"}).content) <= 400


def test_search_without_related_passages_reports_no_results(knowledge, tmp_path):
    with KnowledgeBase(tmp_path / "empty") as empty:
        results = [
            RAGTool(empty).call(QUESTION),
            RAGTool(knowledge, where={"team": "none"}).call(QUESTION),
            RAGTool(knowledge).call({"query": "Who composed the Brandenburg concertos?"}),
        ]
    assert [(result.content, result.is_error, result.value.passages) for result in results] == [
        (NO_RESULTS, False, [])
    ] * 3


def test_paraphrased_query_is_related(knowledge):
    assert RAGTool(knowledge).call({"query": "holiday allowance"}).sources[0].source == "handbook.md"


def test_empty_query_gives_error_result(knowledge):
    result = RAGTool(knowledge).call({"query": " "})
    assert result.is_error
    assert "Say what to look for" in result.content


def test_the_model_cannot_see_or_change_the_filter(knowledge):
    knowledge.add([Document(tenant, f"Vacation days at {tenant}.", metadata={"tenant": tenant}) for tenant in "ab"])
    tool = RAGTool(knowledge, where={"tenant": "a"})
    assert list(tool.schema["properties"]) == ["query"]
    result = tool.call({**QUESTION, "where": {"tenant": "b"}})
    assert result.is_error
    assert "days at b" not in result.content
    assert [passage.source for passage in RAGTool(tool).call(QUESTION).sources] == ["a"]
    assert RAGTool(tool, where={"tenant": "b"}).call(QUESTION).content == NO_RESULTS


async def test_filter_bound_to_retriever_is_kept(knowledge):
    knowledge.add([Document(tenant, f"Vacation days at {tenant}.", metadata={"tenant": tenant}) for tenant in "ab"])
    for search in (knowledge.search, knowledge.asearch):
        tool = RAGTool(bound := partial(search, where={"tenant": "a"}))
        for result in (tool.call(QUESTION), await tool.acall(QUESTION)):
            assert [passage.source for passage in result.sources] == ["a"]
        with pytest.raises(UsageError, match="has a filter already"):
            RAGTool(bound, where={"year": 2024})


@pytest.mark.parametrize("copies", [9, 60])
async def test_duplicates_do_not_displace_answer(knowledge, copies):
    footer = "How long does a refund take? " + "Ask the shop where you bought the goods about your refund. " * 4
    knowledge.add([Document(f"letter-{number}", footer) for number in range(copies)])
    knowledge.add([Document("payments", "The money is back on your card within five days.")])
    tool, question = RAGTool(knowledge), {"query": "How long does a refund take?"}
    for result in (tool.call(question), await tool.acall(question)):
        assert result.content.count(footer.strip()) == 1
        assert "within five days" in result.content


def test_short_name_in_long_chunk_is_related(knowledge):
    filler = "Technicians inspect ducts, measure airflow, clean coils, lubricate motors and record pressure readings. "
    knowledge.add([Document(str(number), f"Shop {number} opens at nine.") for number in range(20)])
    knowledge.add([Document("ventilation", filler * 7 + "Joe keeps the schedule.")])
    for query in ("who is joe", "Tell me everything that the documents say about Joe"):
        assert "Joe keeps the schedule" in RAGTool(knowledge).call({"query": query}).content


def test_several_directories_get_short_labels(knowledge, tmp_path):
    (other := tmp_path / "archive").mkdir()
    (other / "handbook.md").write_text("Vacation used to be 25 days.")
    knowledge.sync(other, name=str(other))
    content = RAGTool(knowledge).call(QUESTION).content
    assert "] docs: handbook.md" in content
    assert "] archive: handbook.md" in content
    assert str(tmp_path) not in content


def test_from_folder_leaves_directory_unchanged_and_embeds_only_changes(directory):
    embedded = []

    class CountingEmbedder:
        identity, max_tokens, embed_queries = "counting", 256, default_embedder().embed_queries

        def embed_documents(self, texts):
            embedded.extend(texts)
            return default_embedder().embed_documents(texts)

    RAGTool.from_folder(directory, embedder=CountingEmbedder()).close()
    embedded.clear()
    (directory / "bikes.txt").write_text("Oil the chain.")
    tool = RAGTool.from_folder(directory, embedder=CountingEmbedder(), k=1)
    assert tool.call({"query": "chain"}).content == "[1] bikes.txt, line 1\nOil the chain."
    tool.close()
    assert embedded == ["Oil the chain."]
    assert sorted(path.name for path in directory.iterdir()) == ["bikes.txt", "handbook.md"]


def test_from_folder_rejects_missing_or_emptied_directory(directory):
    with pytest.raises(KnowledgeError, match="not a directory"):
        RAGTool.from_folder(directory / "missing")
    RAGTool.from_folder(directory).close()
    for path in directory.iterdir():
        path.unlink()
    with pytest.raises(KnowledgeError, match="force"):
        RAGTool.from_folder(directory)
    with closing(RAGTool.from_folder(directory, force=True)) as tool:
        assert tool.call(QUESTION).content == NO_RESULTS


async def test_model_answer_lists_cited_sources(knowledge):
    with ChatServer(default="27 days [1][9].") as server:
        tool = RAGTool(knowledge, model="test-model", client=OpenAI(base_url=server.url, api_key="test"))
        results = [tool.call(QUESTION), await tool.acall(QUESTION)]
        assert tool.call({"query": "Who composed the Brandenburg concertos?"}).content == NO_RESULTS
    for result in results:
        assert result.content == "27 days [1][9].\n\nSources:\n[1] handbook.md, lines 1-3, Leave"
        assert (result.value.answer, len(result.sources)) == ("27 days [1][9].", 2)
    assert ["27 days of paid vacation" in request.messages[-1]["content"] for request in server.requests] == [
        True,
        True,
    ]


def test_an_answer_may_cite_a_range():
    with ChatServer(default="It depends [1][3–4].") as server:
        client = OpenAI(base_url=server.url, api_key="test")
        tool = RAGTool(lambda query: [Passage(name, name) for name in "abcde"], model="test-model", client=client)
        assert tool.call(QUESTION).content.endswith("Sources:\n[1] a\n[3] c\n[4] d")


@pytest.mark.filterwarnings("ignore:`langchain-community` is being sunset:DeprecationWarning")
def test_a_langchain_loaders_first_page_is_page_one(tmp_path):
    from langchain_community.document_loaders import PyPDFium2Loader

    write_pdf(tmp_path / "a.pdf", [["The first page."], ["The second page."]])
    pages = PyPDFium2Loader(str(tmp_path / "a.pdf")).load()
    assert [passage.page for passage in RAGTool(lambda query: pages).call(QUESTION).sources] == [1, 2]


def build_langchain_store():
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.vectorstores import InMemoryVectorStore

    metadata = {"source": "/home/me/a.pdf", "page": 2, "page_label": "3"}
    return InMemoryVectorStore.from_texts(["27 days."], DeterministicFakeEmbedding(size=8), [metadata])


def build_llamaindex_index():
    from llama_index.core import MockEmbedding, VectorStoreIndex
    from llama_index.core.schema import TextNode

    node = TextNode(text="27 days.", metadata={"file_path": "/home/me/a.pdf", "page_label": "3", "source": "3"})
    return VectorStoreIndex([node], embed_model=MockEmbedding(embed_dim=8))


async def search_async(query, k):
    return [Passage("27 days.", "a.pdf", page=3)] * k


@pytest.mark.parametrize(
    "build_retriever",
    [
        lambda: lambda query: [{"text": "27 days.", "source": "a.pdf", "page": 3}],
        lambda: search_async,
        build_langchain_store,
        lambda: build_langchain_store().as_retriever(),
        build_llamaindex_index,
        lambda: build_llamaindex_index().as_retriever(),
    ],
)
async def test_any_retriever_works_sync_and_async(build_retriever):
    tool = RAGTool(build_retriever())
    assert tool.call(QUESTION).content == (await tool.acall(QUESTION)).content == "[1] a.pdf, page 3\n27 days."


async def test_a_sync_retriever_stays_off_the_event_loop():
    result = await RAGTool(lambda query: [threading.current_thread().name]).acall(QUESTION)
    assert result.sources[0].text != threading.current_thread().name


@pytest.mark.parametrize(
    ("retriever", "options", "message"),
    [
        ("docs", {}, "from_folder"),
        (lambda query: [], {"where": {"tenant": "a"}}, "cannot apply where"),
        (lambda query: [], {"k": 0}, "k must"),
        (lambda query: [], {"k": True}, "k must"),
        (lambda query: [], {"budget": 5}, "characters"),
    ],
)
def test_invalid_arguments_raise_usage_error(retriever, options, message):
    with pytest.raises(UsageError, match=message):
        RAGTool(retriever, **options)


async def rerank_async(query, texts):
    return [0] * len(texts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folder": None}, "path of a directory"),
        ({"embedder": "minilm"}, "not an embedder"),
        ({"reranker": "cross-encoder"}, "function of the query"),
        ({"reranker": rerank_async}, "not async"),
    ],
)
def test_from_folder_names_a_wrong_argument(directory, options, message):
    with pytest.raises(UsageError, match=message):
        RAGTool.from_folder(**{"folder": directory, **options})


def test_from_folder_logs_unreadable_files(tmp_path, caplog):
    for name in ("hours.txt", "scan.pdf", ".hidden"):
        (tmp_path / name).write_text("We open at nine.")
    RAGTool.from_folder(tmp_path).close()
    assert "1 of the files" in caplog.text
    assert "'scan.pdf' (damaged" in caplog.text


def test_from_folder_type_hints_resolve():
    assert {"reranker", "options"} <= get_type_hints(RAGTool.from_folder).keys()


async def test_unknown_argument_gives_error_result(knowledge):
    tool, arguments = RAGTool(knowledge), {**QUESTION, "source": "bikes.txt"}
    for result in (tool.call(arguments), await tool.acall(arguments)):
        assert (result.is_error, result.sources) == (True, ())
        assert "source" in result.content


def search_with_optional_context(query, ctx: ToolContext | None = None):
    return [f"{query} for {ctx.deps}"]


async def search_with_leading_context(context: ToolContext[str], query, k):
    return [f"{query} for {context.deps}"]


class ContextRetriever:
    def search(self, query, k=5, *, ctx: ToolContext):
        return [f"{query} for {ctx.deps}"]


@pytest.mark.parametrize("retriever", [search_with_optional_context, search_with_leading_context, ContextRetriever()])
async def test_retriever_receives_tool_context(retriever):
    tool = RAGTool(retriever)
    assert tool.takes_context
    for result in (tool.call({"query": "leave"}, "acme"), await tool.acall({"query": "leave"}, "acme")):
        assert result.sources[0].text == "leave for acme"


def test_retriever_does_not_run_without_context_that_subclass_dropped():
    class ContextDroppingTool(RAGTool):
        def run(self, question):
            return super().run(question)

    assert ContextDroppingTool(lambda query: ["text"]).call(QUESTION).sources[0].text == "text"
    assert isinstance(ContextDroppingTool(search_with_optional_context).call(QUESTION).exception, UsageError)
    with pytest.raises(UsageError, match="run method would be skipped"):
        RAGTool(ContextDroppingTool(lambda query: []))


async def test_override_of_one_retriever_method_serves_sync_and_async_calls():
    class UnfilteredRetriever:
        def search(self, query):
            return ["unfiltered"]

        async def asearch(self, query):
            return ["unfiltered"]

    class SyncOverride(UnfilteredRetriever):
        def search(self, query):
            return ["filtered"]

    class AsyncOverride(UnfilteredRetriever):
        async def asearch(self, query):
            return ["filtered"]

    for tool in (RAGTool(SyncOverride()), RAGTool(AsyncOverride())):
        assert tool.call(QUESTION).sources[0].text == (await tool.acall(QUESTION)).sources[0].text == "filtered"


def build_sync_langchain_retriever():
    from langchain_core.retrievers import BaseRetriever

    class SyncRetriever(BaseRetriever):
        def _get_relevant_documents(self, query):
            return build_langchain_store().similarity_search(query)

    return SyncRetriever()


@pytest.mark.parametrize(
    "build_retriever", [lambda: lambda query: ["27 days."], build_langchain_store, build_sync_langchain_retriever]
)
async def test_async_call_does_not_use_default_executor(build_retriever):
    executor = ThreadPoolExecutor(1)
    executor.shutdown()  # Any job that is submitted now raises.
    asyncio.get_running_loop().set_default_executor(executor)
    assert [passage.text for passage in (await RAGTool(build_retriever()).acall(QUESTION)).sources] == ["27 days."]


def test_reasoning_is_removed_from_answer():
    class ReasoningModel:
        def stream_text(self, messages):
            yield from ["<think>Perhaps [2].</think>", "27 days [1]."]

        astream_text = stream_text

    result = RAGTool(lambda query: [Passage(name, name) for name in "ab"], model=ReasoningModel()).call(QUESTION)
    assert result.content == "27 days [1].\n\nSources:\n[1] a"


def test_budget_above_default_result_limit_is_honored():
    text = "word " * 60_000 + "end"
    assert RAGTool(lambda query: [text], budget=400_000).call(QUESTION).content.endswith(text)
