import asyncio

import pytest

from rag_tools import Document, RAGTool, UsageError

QUESTION = {"query": "How many vacation days do I get?"}


@pytest.fixture
def tenants_kb(sqlite_kb):
    sqlite_kb.add(Document("default", "Everyone gets 20 vacation days."))
    for tenant in ("acme", "globex"):
        sqlite_kb.with_namespace(tenant).add(
            Document(f"{tenant}-{team}", f"The {team} team gets 27 vacation days.", metadata={"team": team})
            for team in ("hr", "it")
        )
    return sqlite_kb


async def get_tenant(ctx):
    await asyncio.sleep(0)
    return ctx.deps["tenant"]


def get_sources(result):
    return sorted(passage.source for passage in result.sources)


@pytest.mark.parametrize("namespace", [get_tenant, lambda ctx: ctx.deps["tenant"], lambda ctx: get_tenant(ctx)])
async def test_scope_functions_select_namespace_and_filter_per_call(tenants_kb, namespace):
    tool = RAGTool(tenants_kb, namespace=namespace, where=lambda ctx: {"team": ctx.deps["team"]})
    assert tool.takes_context
    requests = [{"tenant": tenant, "team": team} for tenant in ("acme", "globex") for team in ("hr", "it")]
    expected = [["{tenant}-{team}".format_map(deps)] for deps in requests]
    assert [get_sources(tool.call(QUESTION, deps)) for deps in requests] == expected
    assert list(map(get_sources, await asyncio.gather(*(tool.acall(QUESTION, deps) for deps in requests)))) == expected


@pytest.mark.parametrize("parameter", ["namespace", "where"])
@pytest.mark.parametrize("function", [lambda ctx: None, lambda ctx: "", lambda ctx: 7, lambda ctx: {}["private key"]])
async def test_failing_scope_function_gives_error_result(tenants_kb, parameter, function):
    tool = RAGTool(tenants_kb, **{parameter: function})
    for result in (tool.call(QUESTION), await tool.acall(QUESTION)):
        assert result.is_error
        assert f"the {parameter} function" in result.content
        assert "private key" not in result.content
        assert not result.sources


def test_nested_tool_only_narrows(tenants_kb):
    inner = RAGTool(tenants_kb, namespace=lambda ctx: ctx.deps)
    assert get_sources(RAGTool(inner).call(QUESTION, "acme")) == ["acme-hr", "acme-it"]
    assert get_sources(RAGTool(inner, where={"team": "hr"}).call(QUESTION, "acme")) == ["acme-hr"]
    assert RAGTool(inner, namespace="globex").call(QUESTION, "acme").is_error
    assert RAGTool(tenants_kb.with_namespace("acme"), namespace="globex").call(QUESTION).is_error


def test_subclass_that_drops_context_cannot_search(tenants_kb):
    class LoggingTool(RAGTool):
        def run(self, question):
            return super().run(question)

    result = LoggingTool(tenants_kb, namespace=lambda ctx: ctx.deps).call(QUESTION, "acme")
    assert isinstance(result.exception, UsageError)


@pytest.mark.parametrize("options", [{"namespace": "acme"}, {"where": lambda ctx: {}}, {"filter_fields": ["year"]}])
def test_retriever_that_cannot_apply_scope_is_rejected(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        RAGTool(lambda query: [], **options)


def test_relevance_is_computed_within_scope(tenants_kb):
    query = QUESTION["query"]
    assert 0 < RAGTool(tenants_kb, namespace="acme").compute_relevance(query) < 1
    assert RAGTool(tenants_kb, namespace="unknown").compute_relevance(query) == 0
    assert RAGTool(lambda query: []).compute_relevance(query) is None


def test_invalid_filter_from_where_function_gives_error_that_names_cause(tenants_kb):
    tools = RAGTool(tenants_kb, where=lambda ctx: {"groups": {"$contains": None}}).get_tools()
    for tool, arguments in zip(tools, [QUESTION, {}, {"source": "default"}], strict=True):
        result = tool.call(arguments)
        assert result.is_error
        assert "the where function returned an invalid filter" in result.content
        assert "groups" not in result.content
