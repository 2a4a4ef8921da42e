"""Retrieval tools with the same description are selected by what the caller's scope holds."""

import pytest
from langchain.agents import create_agent

from rag_tools import Document, KnowledgeBase, RAGTool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from tests.support.chat_server import call

TEXT = "The kiln is fired at 1280 degrees."
QUESTION = "At how many degrees is the kiln fired?"


@pytest.fixture(scope="module")
def archive_tools(tmp_path_factory):
    with KnowledgeBase(tmp_path_factory.mktemp("index")) as knowledge:
        for namespace in ("acme-1", "globex-3"):
            knowledge.with_namespace(namespace).add([Document(id="kiln.md", text=TEXT)])
        yield [
            RAGTool(
                knowledge,
                name=f"archive_{index}",
                description="Search an archive.",
                namespace=lambda ctx, index=index: f"{ctx.deps}-{index}",
            )
            for index in range(5)
        ]


@pytest.mark.parametrize("deps_source", ["context", "config"])
def test_middleware_routes_by_the_deps_of_the_run(deps_source, archive_tools, server, llm, invoke, tools):
    agent = create_agent(llm, [*to_langchain(archive_tools), *tools], middleware=[ToolSelectorMiddleware(k=1)])
    for tenant, expected_name in (("acme", "archive_1"), ("globex", "archive_3")):
        options = {"context": tenant} if deps_source == "context" else {"config": {"configurable": {"deps": tenant}}}
        server.add(call(expected_name, query=QUESTION), "Done.")
        invoke(agent, {"messages": [("user", QUESTION)]}, **options)
        assert [name for name in server.requests[-2].tool_names if name.startswith("archive")] == [expected_name]
        assert TEXT in server.requests[-1].tool_replies[0]
