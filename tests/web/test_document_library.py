import pytest

from rag_tools import Document, KnowledgeBase, Passage, RAGTool, UsageError
from rag_tools.web.document_library import DocumentLibrary, locate_passage


@pytest.fixture
def knowledge_base(tmp_path):
    with KnowledgeBase(tmp_path / "index") as knowledge_base:
        knowledge_base.add(Document("public.md", "Lunch is at noon.", metadata={"audience": "all"}))
        knowledge_base.add(Document("private.md", "Salaries rise in May.", metadata={"audience": "board"}))
        yield knowledge_base


async def test_filter_limits_listing_and_reading_and_disables_uploads(knowledge_base):
    library = DocumentLibrary(RAGTool(knowledge_base, where={"audience": "all"}), None, allow_uploads=True)
    assert [document.source for document in await library.list_documents()] == ["public.md"]
    assert len(await library.read_passages("public.md", None)) == 1
    assert await library.read_passages("private.md", None) == []
    assert not library.allows_uploads


async def test_upload_goes_to_the_tools_namespace(knowledge_base):
    library = DocumentLibrary(RAGTool(knowledge_base, namespace="team"), None, allow_uploads=True)
    await library.add_upload("notes.txt", b"Some notes.")
    assert [document.source for document in await library.list_documents()] == ["notes.txt"]
    assert knowledge_base.count_documents() == 2


async def test_upload_replaces_only_another_upload(knowledge_base):
    library = DocumentLibrary(RAGTool(knowledge_base), None, allow_uploads=True)
    await library.add_upload("notes.txt", b"First version.")
    await library.add_upload("notes.txt", b"Second version.")
    assert knowledge_base.get_document("notes.txt").text == "Second version."
    with pytest.raises(UsageError, match="not an upload"):
        await library.add_upload("public.md", b"Lunch is cancelled.")


def test_scope_that_depends_on_the_request_is_rejected(knowledge_base):
    with pytest.raises(UsageError, match="not functions"):
        DocumentLibrary(RAGTool(knowledge_base, namespace=lambda ctx: "team"), None, allow_uploads=True)


@pytest.mark.parametrize(
    ("text", "page", "expected"),
    [("Bb bb.\n\nCc cc.", 1, [1, 2]), ("Cc …", 1, [2]), ("Aa aa.", 2, [4]), ("Changed.", 1, [])],
)
def test_locate_passage_finds_merged_truncated_and_repeated_text(text, page, expected):
    texts_and_pages = [("Aa aa.", 1), ("Bb bb.", 1), ("Cc cc.", 1), ("Dd dd.", 2), ("Aa aa.", 2)]
    passages = [Passage(text, "a.pdf", page=page) for text, page in texts_and_pages]
    assert list(locate_passage(Passage(text, "a.pdf", page=page), passages)) == expected
