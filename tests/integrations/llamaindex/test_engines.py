import asyncio
import json

import pytest
from llama_index.core import MockEmbedding, SQLDatabase, SummaryIndex, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.query_engine import (
    CitationQueryEngine,
    MultiStepQueryEngine,
    NLSQLTableQueryEngine,
    RouterQueryEngine,
    SubQuestionQueryEngine,
)
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.response_synthesizers import get_response_synthesizer
from llama_index.core.schema import Document, IndexNode, TextNode
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from sqlalchemy import create_engine, text

from rag_tools import Passage, RAGTool, ToolContext, ToolError, tool
from rag_tools_llamaindex import from_llamaindex, to_llamaindex
from tests.integrations.llamaindex.agent_runs import build_agent_workflow, build_function_agent
from tests.support.chat_server import call

TEXT = "Staff get 25 days of paid holiday a year."
QUERY = {"query": "How much holiday do staff get?"}


def build_index(node):
    return VectorStoreIndex([node], embed_model=MockEmbedding(4))


def build_rag_tool():
    return RAGTool(lambda query: [Passage(TEXT, "leave.md")])


def get_source_texts(result):
    assert not result.is_error, result.exception
    return [source.text for source in result.sources]


@pytest.fixture
def index():
    return build_index(TextNode(text=TEXT, metadata={"file_name": "leave.md"}))


@pytest.mark.parametrize("node_type", [TextNode, Document])
@pytest.mark.parametrize("metadata", [{}, {"file_name": "leave.md"}])
@pytest.mark.parametrize("use_query_engine_tool", [False, True])
async def test_sub_question_answers_are_not_sources(server, llm, node_type, metadata, use_query_engine_tool):
    inner_engine = build_index(node_type(text=TEXT, metadata=metadata)).as_query_engine(llm=llm)
    engine = SubQuestionQueryEngine.from_defaults(
        [QueryEngineTool.from_defaults(inner_engine, name="hr")],
        llm=llm,
        question_gen=LLMQuestionGenerator.from_defaults(llm),
        verbose=False,
    )
    server.add(json.dumps([{"sub_question": "Holiday?", "tool_name": "hr"}]), "99 days.", "It is 99 days.")
    imported_tool = from_llamaindex(QueryEngineTool.from_defaults(engine) if use_query_engine_tool else engine)
    result = await imported_tool.acall({"input": QUERY["query"]})
    assert (result.content, get_source_texts(result)) == ("It is 99 days.", [TEXT])


def test_multi_step_answers_are_not_sources(index, llm):
    engine = MultiStepQueryEngine(
        index.as_query_engine(llm=llm),
        lambda query_bundle, metadata: query_bundle,
        get_response_synthesizer(llm=llm),
        num_steps=1,
    )
    assert get_source_texts(from_llamaindex(engine).call(QUERY)) == [TEXT]


@pytest.mark.parametrize(("sql", "sql_only"), [("select * from stock", False), ("select 1", True), ("oops", False)])
def test_sql_engine_has_no_sources(server, llm, tmp_path, sql, sql_only):
    database = create_engine(f"sqlite:///{tmp_path}/shop.db")
    with database.begin() as connection:
        connection.execute(text("create table stock (item text)"))
    engine = NLSQLTableQueryEngine(SQLDatabase(database), llm=llm, embed_model=MockEmbedding(4), sql_only=sql_only)
    server.add(sql)
    result = from_llamaindex(engine).call(QUERY)
    database.dispose()
    assert (len(result.value.source_nodes), get_source_texts(result)) == (1, [])


def test_answer_of_nested_engine_is_not_a_source(index, llm):
    nested_engine = IndexNode(text="Holiday rules", index_id="hr", obj=index.as_query_engine(llm=llm))
    outer_index = VectorStoreIndex([TextNode(text="Wi-Fi")], objects=[nested_engine], embed_model=MockEmbedding(4))
    result = from_llamaindex(outer_index.as_query_engine(llm=llm)).call(QUERY)
    assert (len(result.value.source_nodes), get_source_texts(result)) == (2, ["Wi-Fi"])


def test_stored_nodes_without_metadata_or_score_are_sources(llm):
    summary_engine = SummaryIndex([TextNode(text=TEXT)]).as_query_engine(llm=llm)
    citation_engine = CitationQueryEngine.from_args(build_index(TextNode(text=TEXT)), llm=llm)
    assert get_source_texts(from_llamaindex(summary_engine).call(QUERY)) == [TEXT]
    assert get_source_texts(from_llamaindex(citation_engine).call(QUERY)) == [TEXT]


def test_is_retrieval_survives_round_trips(index, llm):
    engine, retriever = index.as_query_engine(llm=llm), index.as_retriever()
    sources = [index, retriever, engine, index.as_chat_engine(llm=llm)]
    sources += [QueryEngineTool.from_defaults(engine), RetrieverTool.from_defaults(retriever)]
    for source in [*sources, FunctionTool.from_defaults(get_source_texts)]:
        imported_tool = from_llamaindex(source)
        round_trips = [from_llamaindex(to_llamaindex(imported_tool, **options)) for options in ({}, {"deps": 1})]
        assert [item.is_retrieval for item in (imported_tool, *round_trips)] == [source in sources] * 3


@pytest.mark.parametrize("chat_mode", ["context", "condense_question", "condense_plus_context"])
async def test_chat_engine_calls_share_no_history(index, server, llm, chat_mode):
    engine = index.as_chat_engine(chat_mode=chat_mode, llm=llm)
    imported_tool = from_llamaindex(engine)
    server.add("First answer.", "Second answer.")
    results = [imported_tool.call({"query": "My salary is secret"}), await imported_tool.acall(QUERY)]
    assert [result.content for result in results] == ["First answer.", "Second answer."]
    assert [source.source for result in results for source in result.sources] == ["leave.md"] * 2
    assert "secret" not in json.dumps(server.requests[1])
    assert engine.chat_history == []


@pytest.mark.parametrize("build_agent", [build_function_agent, build_agent_workflow])
async def test_agent_as_tool_forwards_deps_progress_and_sources(server, llm, build_agent):
    def get_deps(ctx: ToolContext) -> str:
        ctx.progress("Working")
        return ctx.deps

    inner_agent = build_agent(to_llamaindex([build_rag_tool(), get_deps]), llm)
    imported_tool, progress = from_llamaindex(inner_agent, name="hr"), []
    server.add(call("get_deps"), call("search_documents", QUERY), "25 days.")
    result = await imported_tool.acall(QUERY, "tenant", on_progress=progress.append)
    assert (result.content, get_source_texts(result), progress) == ("25 days.", [TEXT], ["Working"])
    assert server.requests[1].tool_replies == ["tenant"]

    server.add(call("hr", QUERY), "Inner answer.", "Outer answer.")
    assert str(await build_function_agent([to_llamaindex(imported_tool)], llm).run("Ask HR")) == "Outer answer."
    assert server.requests[-1].tool_replies == ["Inner answer."]


async def test_agent_as_tool_returns_error_when_it_requests_input(server, llm):
    async def request_approval(ctx: Context) -> str:
        return (await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent())).response

    server.add(call("request_approval"))
    result = await from_llamaindex(FunctionAgent(name="clerk", tools=[request_approval], llm=llm)).acall(QUERY)
    assert result.is_error
    assert '"clerk" requested user input' in result.content


async def test_cancelling_agent_as_tool_cancels_its_run(server, llm):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def wait_forever() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    server.add(call("wait_forever"))
    task = asyncio.create_task(from_llamaindex(FunctionAgent(tools=[wait_forever], llm=llm)).acall(QUERY))
    await started.wait()
    task.cancel()
    await asyncio.wait_for(cancelled.wait(), 20)
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_rag_tool_serves_router_query_engine(index, server, llm):
    tools = [QueryEngineTool.from_defaults(index.as_query_engine(llm=llm)), to_llamaindex(build_rag_tool())]
    router = RouterQueryEngine(LLMSingleSelector.from_defaults(llm), tools, llm=llm)
    server.add(*['[{"choice": 2, "reason": "documents"}]'] * 2)
    for response in (router.query("Holiday?"), await router.aquery("Holiday?")):
        assert str(response) == f"[1] leave.md\n{TEXT}"
        assert [node.metadata["source"] for node in response.source_nodes] == ["leave.md"]


def test_query_engine_raises_for_tool_error_and_needs_one_argument():
    @tool
    def search(query: str) -> str:
        raise ToolError("The index is offline.")

    with pytest.raises(ToolError, match="offline"):
        to_llamaindex(search).query_engine.query("Holiday?")
    with pytest.raises(AttributeError, match="exactly one argument"):
        _ = to_llamaindex(tool(lambda first, second: first, name="pair")).query_engine
