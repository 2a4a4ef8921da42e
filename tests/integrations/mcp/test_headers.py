"""One HTTP server for many users."""

import asyncio

import pytest
from mcp import Client

from rag_tools import Document, KnowledgeBase, RAGTool, Toolbox, ToolContext, UsageError
from rag_tools_mcp import from_mcp, to_mcp
from rag_tools_mcp.tools import headers
from tests.integrations.mcp.conftest import serve_http


def get_user(ctx: ToolContext) -> str:
    return ctx.host.request.headers.get("x-user", "anonymous")


@pytest.fixture(scope="module")
def user_url():
    with serve_http(to_mcp(get_user).streamable_http_app()) as url:
        yield url


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_concurrent_calls_send_their_own_headers(user_url, mode, monkeypatch):
    monkeypatch.setattr(headers, "MAX_OPEN_CONNECTIONS", 2)
    users = ["a", "b", "c", "a", "d", "b"]
    async with from_mcp(Client(user_url, mode=mode), headers=lambda ctx: {"X-User": ctx.deps}) as (remote,):
        for _ in range(2):
            results = await asyncio.gather(*(remote.acall(deps=user) for user in users))
            assert [result.content for result in results] == users
    assert "closed" in (await remote.acall(deps="e")).content


def test_fixed_headers_are_sent(user_url):
    with from_mcp(user_url, headers={"X-User": "a"}) as (remote,):
        assert remote.call().content == "a"


@pytest.mark.parametrize("deps", [None, {"X-User": None}, {"X-User": "a\r\nX-Role: admin"}])
def test_invalid_headers_fail_the_call(user_url, deps):
    with from_mcp(user_url, headers=lambda ctx: ctx.deps) as (remote,):
        assert isinstance(remote.call(deps=deps).exception, UsageError)


def test_headers_need_a_url():
    with pytest.raises(UsageError, match="needs a URL"):
        from_mcp(Client(to_mcp(get_user)), headers={"X-User": "a"})


def test_each_user_searches_their_own_namespace(tmp_path):
    with KnowledgeBase(tmp_path) as knowledge:
        for user, day_count in (("a", 25), ("b", 30)):
            knowledge.with_namespace(user).add(Document(f"{user}.md", f"Employees get {day_count} days of leave."))
        app = to_mcp(RAGTool(knowledge, namespace=get_user).get_tools()).streamable_http_app()
        with serve_http(app) as url, from_mcp(url, headers=lambda ctx: {"X-User": ctx.deps}) as tools:
            toolbox = Toolbox(tools)
            for user in "ab":
                result = toolbox["search_documents"].call({"query": "days of leave"}, user)
                assert [passage.source for passage in result.sources] == [f"{user}.md"]
            assert not toolbox["read_document"].call({"source": "a.md"}, "a").is_error
            assert toolbox["read_document"].call({"source": "a.md"}, "b").is_error
