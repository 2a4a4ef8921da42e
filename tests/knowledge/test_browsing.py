import re

import pytest

from rag_tools import Document, KnowledgeBase, RAGTool, Toolbox, UsageError
from tests.support.sample_files import write_pdf

HANDBOOK = "# Handbook\n\n" + "".join(
    f"## {name}\n\n" + "".join(f"{name} rule {number} applies to all staff. " * 6 + "\n\n" for number in range(12))
    for name in ("Leave", "Sick leave", "Travel")
)


def read_all_pages(tool, arguments, parameter):
    results = [tool.call(arguments)]
    while match := re.search(rf"{parameter}=(\d+)\.$", results[-1].content):
        results.append(tool.call({**arguments, parameter: int(match[1])}))
    assert not any(result.is_error for result in results), results[-1].content
    return results


def test_tool_names_are_unique_across_rag_tools(sqlite_kb):
    tools = [*RAGTool(sqlite_kb).get_tools(), *RAGTool(sqlite_kb, name="faq").get_tools()]
    assert [tool.name for tool in Toolbox(tools)] == [
        *("search_documents", "list_documents", "read_document"),
        *("faq", "faq_list_documents", "faq_read_document"),
    ]


def test_list_continues_within_budget(sqlite_kb):
    sqlite_kb.add([Document(f"note-{number:02}", "Text.", f"Note {number}") for number in range(40)])
    _, list_tool, _ = RAGTool(sqlite_kb, budget=300).get_tools()
    results = read_all_pages(list_tool, {}, "offset")
    assert len(results) > 2
    assert max(len(result.content) for result in results) <= 300
    assert [document for result in results for document in result.value] == sqlite_kb.list_documents()
    assert list_tool.call({"name_contains": "NOTE 7"}).content == "- note-07 | Note 7\n\nDocuments 1-1 of 1."
    assert list_tool.call({"offset": 10**30}).content == "There are only 40 documents."


@pytest.mark.parametrize("budget", [150, 500, 2000])
def test_read_returns_whole_document_in_order_within_budget(sqlite_kb, budget):
    sqlite_kb.add(Document("handbook.md", HANDBOOK))
    results = read_all_pages(RAGTool(sqlite_kb, budget=budget).get_tools()[2], {"source": "handbook.md"}, "position")
    text = "".join(passage.text for result in results for passage in result.sources)
    assert "".join(text.split()) == "".join(HANDBOOK.replace("#", "").split())
    assert max(len(result.content) for result in results) <= budget
    assert results[-1].content.endswith("End of the document.")


async def test_read_selects_section_by_whole_heading(sqlite_kb):
    sqlite_kb.add(Document("handbook.md", HANDBOOK))
    read_tool = RAGTool(sqlite_kb).get_tools()[2]
    [passage] = (await read_tool.acall({"source": "handbook.md", "section": "leave"})).sources
    assert passage.heading == "Handbook > Leave"
    assert passage.text.count("Leave rule") == 72
    result = read_tool.call({"source": "handbook.md", "section": "Pensions"})
    assert result.is_error
    assert "- Handbook > Travel" in result.content


def test_read_selects_page(sqlite_kb, tmp_path):
    write_pdf(tmp_path / "manual.pdf", [["Battery"], ["Chain"]])
    sqlite_kb.add_file(tmp_path / "manual.pdf")
    read_tool = RAGTool(sqlite_kb).get_tools()[2]
    assert [passage.text for passage in read_tool.call({"source": "manual.pdf", "page": 2}).sources] == ["Chain"]
    assert "Its pages are 1 to 2" in read_tool.call({"source": "manual.pdf", "page": 3}).content


def test_document_outside_scope_looks_like_missing_document(kb):
    arguments = {"source": "hr/pay.md"}
    _, list_tool, read_tool = RAGTool(kb, namespace=lambda ctx: ctx.deps, where={"team": "it"}).get_tools()
    kb.with_namespace("acme").add(Document("wifi.md", "Ask for the password.", metadata={"team": "it"}))

    def call_tools():
        calls = [(list_tool, {}), (read_tool, arguments), (read_tool, {"source": "hr/"})]
        return [tool.call(arguments, "acme").content for tool, arguments in calls]

    expected = call_tools()
    kb.with_namespace("acme").add(Document("hr/pay.md", "Salaries.", metadata={"team": "hr"}))
    kb.with_namespace("globex").add(Document("hr/pay.md", "Salaries.", metadata={"team": "it"}))
    assert call_tools() == expected
    assert "Salaries." in read_tool.call(arguments, "globex").content
    assert all(tool.call(arguments, None).is_error for tool in (list_tool, read_tool))


def test_read_omits_sections_outside_scope(sqlite_kb):
    sqlite_kb.add(Document("handbook.md", HANDBOOK))
    read_tool = RAGTool(sqlite_kb, where={"heading": "Handbook > Travel"}).get_tools()[2]
    for arguments in ({}, {"section": "Leave"}):
        content = read_tool.call({"source": "handbook.md", **arguments}).content
        assert "Travel" in content
        assert "Leave rule" not in content
        assert "Sick" not in content


def test_listed_names_can_be_read_and_have_no_absolute_path(sqlite_kb, tmp_path):
    for name in ("current", "archive"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rules.txt").write_text(f"The {name} rules.")
        sqlite_kb.sync(tmp_path / name, name=str(tmp_path / name))
    sqlite_kb.add(Document(str(tmp_path / "loaded.txt"), "The loaded rules."))
    _, list_tool, read_tool = RAGTool(sqlite_kb).get_tools()
    sources = re.findall(r"^- (.*)", list_tool.call({}).content, re.MULTILINE)
    assert {source: read_tool.call({"source": source}).sources[0].text for source in sources} == {
        "loaded.txt": "The loaded rules.",
        "archive: rules.txt": "The archive rules.",
        "current: rules.txt": "The current rules.",
    }
    assert '"archive: rules.txt"' in read_tool.call({"source": "rules.txt"}).content


def test_get_tools_rejects_search_override_that_it_would_bypass(tmp_path):
    class TenantKnowledgeBase(KnowledgeBase):
        def search(self, query, k=5, where=None):
            return super().search(query, k, {"tenant": "acme"})

    with TenantKnowledgeBase(tmp_path) as knowledge:
        for retriever in (knowledge, lambda query: []):
            with pytest.raises(UsageError, match="would bypass"):
                RAGTool(retriever).get_tools()


def test_read_finds_labelled_source_without_listing_all_documents(sqlite_kb, tmp_path, monkeypatch):
    for name in ("sales", "support"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "faq.md").write_text(f"Ask the {name} team.")
        sqlite_kb.sync(tmp_path / name)
    filters, list_documents = [], sqlite_kb.list_documents
    monkeypatch.setattr(sqlite_kb, "list_documents", lambda where: filters.append(where) or list_documents(where))
    result = RAGTool(sqlite_kb).get_tools()[2].call({"source": "support: faq.md"})
    assert [passage.text for passage in result.sources] == ["Ask the support team."]
    assert filters
    assert all(filters)
