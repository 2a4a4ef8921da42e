import pytest

from rag_tools import Document, RAGTool, UsageError


@pytest.fixture
def tools(sqlite_kb):
    sqlite_kb.add(
        Document(source, f"The refund policy, edition {source}.", metadata={"owner": "Dana", **metadata})
        for source, metadata in {
            "a": {"year": 2023, "product tags": ["bike", "tent"], "code": "7", "public": True},
            "b": {"year": 2024, "product tags": "bike", "code": "8", "public": True},
            "c": {"year": 2025, "public": True},
            "secret": {"year": 2024, "public": False},
        }.items()
    )
    return RAGTool(sqlite_kb, where={"public": True}, filter_fields=["year", "product tags", "code"]).get_tools()


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "abc"),
        ({"year": None}, "abc"),
        ({"year": 2024}, "b"),
        ({"year": "2024"}, "b"),
        ({"year": [2023, 2025]}, "ac"),
        ({"year": {"min": 2024}}, "bc"),
        ({"year": {"min": 2023, "max": 2024}, "code": 7}, "a"),
        ({"product tags": "bike"}, "ab"),
        ({"product tags": "tent"}, "a"),
        ({"year": 1999}, ""),
    ],
)
def test_model_filters_narrow_the_scope(tools, filters, expected):
    search_tool, list_tool, _ = tools
    result = search_tool.call({"query": "refund policy", **filters})
    assert not result.is_error, result.content
    assert sorted(passage.source for passage in result.sources) == list(expected)
    assert [document.source for document in list_tool.call(filters).value] == list(expected)


def test_model_sees_only_filter_fields(tools):
    for tool, arguments in zip(tools, [{"query": "refund policy"}, {}, {"source": "c"}], strict=True):
        content = tool.call(arguments).content
        assert "(year: 2025)" in content
        assert "Dana" not in content


@pytest.mark.parametrize("filters", [{"public": False}, {"year": {"$ne": 0}}, {"filter_0": 1}, {"code": {"min": 1}}])
def test_other_fields_and_operators_give_error_result(tools, filters):
    assert tools[0].call({"query": "refund policy", **filters}).is_error


@pytest.mark.parametrize("filter_fields", ["year", [""], ["$or"], [1], ["query"]])
def test_invalid_filter_fields_are_rejected(sqlite_kb, filter_fields):
    with pytest.raises(UsageError, match="filter_fields"):
        RAGTool(sqlite_kb, filter_fields=filter_fields)
