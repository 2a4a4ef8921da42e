import pytest

from rag_tools import Document, RAGTool
from tests.support.tracing import record_spans


@pytest.mark.parametrize("is_knowledge_base", [True, False])
async def test_search_has_one_span_under_the_tool_without_user_text(sqlite_kb, is_knowledge_base):
    sqlite_kb.add(Document("leave.md", "Everyone gets 27 vacation days."))
    tool = RAGTool(sqlite_kb if is_knowledge_base else lambda query: ["Everyone gets 27 vacation days."])
    with record_spans() as get_spans:
        await tool.acall({"query": "vacation days"})
    search_span, tool_span = get_spans()
    assert (search_span.name, search_span.parent.span_id) == ("retrieval", tool_span.context.span_id)
    assert search_span.attributes["rag_tools.retrieval.passage_count"] == 1
    assert "vacation" not in str(dict(search_span.attributes))
