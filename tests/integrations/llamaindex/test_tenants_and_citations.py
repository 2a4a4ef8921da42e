import asyncio
import json
import re

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.query_engine import CitationQueryEngine
from llama_index.core.tools import RetrieverTool, ToolOutput
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.core.workflow import Context

from rag_tools import Document, Findings, KnowledgeBase, RAGTool, ToolError, resolve_citations, tool
from rag_tools_llamaindex import ApprovalRequest, SelectingAgent, from_llamaindex, to_llamaindex
from tests.integrations.llamaindex.agent_runs import (
    build_agent_workflow,
    build_function_agent,
    collect_events,
    serialize_messages,
)
from tests.support.chat_server import call

LEAVE_TEXT = "Employees get 27 days of paid vacation each year."
PARKING_TEXT = "Visitors park their cars in the garage behind the office."


@pytest.fixture(scope="module")
def knowledge(tmp_path_factory):
    with KnowledgeBase(tmp_path_factory.mktemp("index")) as knowledge:
        knowledge.add([Document("leave.md", LEAVE_TEXT), Document("parking.md", PARKING_TEXT)])
        for tenant in ("acme", "globex"):
            knowledge.with_namespace(tenant).add(
                Document(f"{tenant}-{year}.md", f"Vacation at {tenant} in {year}.", metadata={"year": year})
                for year in (2025, 2026)
            )
        yield knowledge


def get_tenant(ctx):
    return ctx.deps["tenant"]


def build_selecting_agent(tools, llm):
    return SelectingAgent(tools, llm=llm)


def find_header_numbers(replies):
    return [int(number) for reply in replies for number in re.findall(r"^\[(\d+)\] ", reply, re.MULTILINE)]


async def test_retriever_reads_the_scope_of_the_run(knowledge, server, llm):
    retriever = to_llamaindex(knowledge, namespace=get_tenant, where=lambda ctx: {"year": ctx.deps["year"]})
    agent = FunctionAgent(tools=[RetrieverTool.from_defaults(retriever, name="search", description="Search.")], llm=llm)
    for tenant, year in (("acme", 2025), ("globex", 2026)):
        server.add(call("search", input="vacation"), "Done.")
        await agent.run("Vacation?", deps={"tenant": tenant, "year": year})
        assert re.findall(r"\w+-\d+\.md", server.requests[-1].tool_replies[0]) == [f"{tenant}-{year}.md"]


@pytest.mark.parametrize("wrap", [lambda retriever: retriever, RetrieverTool.from_defaults])
async def test_imported_retriever_reads_the_scope_of_concurrent_calls(wrap, knowledge):
    filters = MetadataFilters(filters=[MetadataFilter(key="year", value=2026)])
    search = from_llamaindex(wrap(to_llamaindex(knowledge, namespace=get_tenant, filters=filters)))
    arguments, tenants = {search.schema["required"][0]: "vacation"}, ["acme", "globex"] * 3
    results = await asyncio.gather(*(search.acall(arguments, {"tenant": tenant}) for tenant in tenants))
    assert [[source.source for source in result.sources] for result in results] == [
        [f"{tenant}-2026.md"] for tenant in tenants
    ]
    assert search.call(arguments, {"tenant": "acme"}).sources[0].source == "acme-2026.md"
    assert search.call(arguments).is_error


def test_retriever_without_deps_reads_nothing(knowledge):
    with pytest.raises(ToolError, match="No documents were read"):
        to_llamaindex(knowledge, namespace=get_tenant).retrieve("vacation")
    nodes = to_llamaindex(knowledge, namespace=get_tenant, deps={"tenant": "acme"}).retrieve("vacation")
    assert {node.metadata["source"] for node in nodes} == {"acme-2025.md", "acme-2026.md"}


@pytest.mark.parametrize("build_agent", [build_function_agent, build_selecting_agent])
async def test_browsing_tools_read_the_scope_of_the_run(build_agent, knowledge, server, llm):
    server.add([call("list_documents"), call("read_document", source="globex-2025.md")], "Done.")
    tools = to_llamaindex(RAGTool(knowledge, namespace=get_tenant).get_tools())
    await build_agent(tools, llm).run("List the documents and read one", deps={"tenant": "acme"})
    listing, reading = sorted(server.requests[1].tool_replies, key=lambda reply: reply.startswith("Error"))
    assert "acme-2025.md" in listing
    assert "globex" not in listing
    assert reading.startswith("Error")


def test_similarity_cutoff_keeps_only_the_relevant_passage(knowledge):
    nodes = to_llamaindex(knowledge).retrieve("How many days of paid vacation do employees get?")
    assert [0 <= node.score <= 1 for node in nodes] == [True, True]
    assert [node.text for node in SimilarityPostprocessor(similarity_cutoff=0.7).postprocess_nodes(nodes)] == [
        LEAVE_TEXT
    ]


@pytest.mark.parametrize("build_agent", [build_function_agent, build_agent_workflow, build_selecting_agent])
async def test_parallel_searches_get_distinct_numbers_in_each_turn(build_agent, knowledge, server, llm):
    agent = build_agent(to_llamaindex([RAGTool(knowledge, k=1)]), llm)
    context, memory = Context(agent), ChatMemoryBuffer.from_defaults(llm=llm)
    server.add([call("search_documents", query="paid vacation"), call("search_documents", query="garage")], "Done.")
    await agent.run("Tell me", ctx=context, memory=memory)
    assert sorted(find_header_numbers(server.requests[1].tool_replies)) == [1, 2]
    server.add(call("search_documents", query="garage"), "Done.")
    await agent.run("Tell me", ctx=context, memory=memory)
    assert find_header_numbers(server.requests[3].tool_replies[-1:]) == [1]


async def test_citation_query_engine_continues_the_numbers_of_the_turn(knowledge, server, llm):
    engine = CitationQueryEngine(to_llamaindex(knowledge, k=1), llm=llm)
    tools = to_llamaindex([RAGTool(knowledge, k=1), from_llamaindex(engine, name="ask")])
    server.add(
        call("search_documents", query="paid vacation"), call("ask", query="garage"), "In the garage [1].", "Ok."
    )
    results = await collect_events(FunctionAgent(tools=tools, llm=llm).run("Tell me"), ToolCallResult)
    assert server.requests[-1].tool_replies[-1] == "In the garage [2]."
    sources = [source for result in results for source in from_llamaindex(result.tool_output).sources]
    assert [(source.source, source.text) for source in resolve_citations("See [2].", sources)] == [
        ("parking.md", PARKING_TEXT)
    ]


async def test_checkpoint_keeps_numbers_and_sources_without_copying_passages(knowledge, server, llm):
    @tool(requires_approval=True)
    def confirm() -> str:
        """Confirm."""
        return "confirmed"

    agent = FunctionAgent(tools=to_llamaindex([RAGTool(knowledge, k=1), confirm]), llm=llm)
    server.add(call("search_documents", query="paid vacation"), call("confirm"))
    server.add(call("search_documents", query="garage"), "Done.")
    handler = agent.run("Tell me")
    async for request in handler.stream_events():
        if isinstance(request, ApprovalRequest):
            break
    checkpoint, memory = json.dumps(handler.ctx.to_dict()), await handler.ctx.store.get("memory")
    await handler.cancel_run()
    # LlamaIndex stores the text of every tool result in the pending messages and in the turn's list of calls.
    assert checkpoint.count(LEAVE_TEXT) == checkpoint.count("[1] leave.md") == 2

    handler = agent.run(ctx=Context.from_dict(agent, json.loads(checkpoint)))
    await handler.ctx.store.set("memory", memory)
    handler.ctx.send_event(request.approve())
    outputs = [tool_call.tool_output for tool_call in (await handler).tool_calls]
    sources = [source for result in from_llamaindex(outputs) for source in result.sources]
    assert [(source.number, source.text) for source in sources] == [(1, LEAVE_TEXT), (2, PARKING_TEXT)]
    assert isinstance(outputs[-1].raw_output, Findings)
    assert json.dumps([handler.ctx.to_dict(), serialize_messages(memory)]).count(LEAVE_TEXT) == 1


@pytest.mark.parametrize(
    ("old", "new", "expected_text"), [("[1]", "Found:\n[1]", LEAVE_TEXT), (LEAVE_TEXT, "x" * 200, "")]
)
def test_editing_a_stored_output_never_gives_a_source_other_text(old, new, expected_text, knowledge):
    output = to_llamaindex(RAGTool(knowledge, k=1)).call(query="paid vacation")
    stored_output = ToolOutput.model_validate_json(output.model_dump_json())
    stored_output.content = stored_output.content.replace(old, new)
    assert [source.text for source in from_llamaindex(stored_output).sources] == [expected_text]
