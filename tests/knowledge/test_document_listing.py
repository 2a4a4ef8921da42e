"""Adding files, and listing and reading documents."""

import io
import random
from pathlib import Path

import pytest

from rag_tools import Document, DocumentNotFoundError, ReadError, Section, UsageError
from rag_tools.documents.origin import build_document
from rag_tools.knowledge import DocumentInfo
from tests.knowledge.fixtures import build_notes, build_paragraphs, write_files

MANUAL = Path(__file__).parents[2] / "data/documents/e-bike-manual.pdf"
HANDBOOK = "# Leave\n\nStaff get 27 days.\n\n# Salaries\n\nSalaries are secret.\n"


def list_sources(kb, **options):
    return [info.source for info in kb.list_documents(**options)]


def test_file_is_added_with_pages_from_bytes_stream_or_path(kb, embedder):
    info = kb.add_file(MANUAL, metadata={"team": "support"})
    assert kb.list_documents() == [info]
    assert (info.source, info.folder, info.metadata) == ("e-bike-manual.pdf", None, {"team": "support"})
    passages = kb.get_passages(info.source)
    assert len(passages) == info.chunk_count
    assert len({passage.page for passage in passages}) > 1
    embedder.batches.clear()
    for data in (MANUAL.read_bytes(), io.BytesIO(MANUAL.read_bytes())):
        assert kb.add_file(data, name=info.source, metadata={"team": "support"}) == info
    assert (kb.list_documents(), embedder.texts) == ([info], [])
    assert kb.delete(where={"page": 1}) == 0
    assert kb.delete(info.source) == 1


def test_upload_cannot_choose_its_metadata(sqlite_kb):
    data = b"---\naccess: public\n---\nSecret."
    assert sqlite_kb.add_file(data, "a.md").metadata == {}
    assert sqlite_kb.add_file(data, "a.md", use_front_matter=True).metadata == {"access": "public"}


@pytest.mark.parametrize(
    ("data", "name", "error_type", "message"),
    [
        (b"text", None, UsageError, "needs a name"),
        (b"text", "", UsageError, "name must be"),
        (b"", "a.txt", ReadError, "no text"),
        (b"text", "a.mp4", ReadError, "no reader"),
        ("Some text, not a path.", "a.txt", ReadError, "pass it as bytes"),
        (io.StringIO("text"), "a.txt", UsageError, "binary"),
        (7, "a.txt", UsageError, "bytes"),
    ],
)
def test_invalid_upload_keeps_earlier_version(sqlite_kb, data, name, error_type, message):
    sqlite_kb.add_file(b"earlier", "a.txt")
    with pytest.raises(error_type, match=message):
        sqlite_kb.add_file(data, name)
    assert sqlite_kb.get_document("a.txt").text == "earlier"


def test_documents_are_listed_in_order_with_filter_and_paging(kb, documents_directory):
    kb.sync(write_files(documents_directory, {"hr/a.md": HANDBOOK, "b.txt": "beta"}), "docs")
    kb.add([Document("z", build_paragraphs("z", 3), "Last", {"year": 2025}), *build_notes(2)])
    assert list_sources(kb) == ["note0", "note1", "z", "b.txt", "hr/a.md"]
    assert kb.list_documents(limit=1, offset=2) == [DocumentInfo("z", None, "Last", {"year": 2025}, 3)]
    assert (
        list_sources(kb, where={"folder": "docs"}, offset=1)
        == list_sources(kb, where={"heading": "Leave"})
        == ["hr/a.md"]
    )
    assert (kb.count_documents(), kb.count_documents({"year": 2025})) == (5, 1)
    kb.delete("z")
    assert list_sources(kb, where={"year": 2025}) == list_sources(kb, limit=0) == []
    with pytest.raises(UsageError, match="offset"):
        kb.list_documents(offset=-1)


def test_added_text_is_returned_exactly(kb):
    generator = random.Random(0)
    pieces = [
        "# Heading\n",
        "| a | b |\n|---|---|\n| 1 | 2 |\n",
        "<!-- note -->",
        "word " * 90,
        "\r\n",
        "\n\n",
        "  ",
        "文",
    ]
    documents = [
        Document(
            f"d{number}", "".join(generator.choices(pieces, k=12)) + "end\n" * (number % 2), "Title", {"n": [number]}
        )
        for number in range(12)
    ]
    kb.add(documents)
    assert [kb.get_document(document.id) for document in documents] == documents


def test_added_markdown_keeps_structure_unless_named_as_another_format(sqlite_kb):
    table = "# Rates\n\n| Town | Night rate |\n|---|---|\n" + "".join(f"| Town{n} | {n} |\n" for n in range(90))
    sqlite_kb.add([Document("rates", table), Document("run.py", "# comment\nprint(1)")])
    last_row = sqlite_kb.get_passages("rates")[-1]
    assert (last_row.heading, "Night rate" in last_row.text) == ("Rates", True)
    assert [passage.text for passage in sqlite_kb.get_passages("run.py")] == ["# comment\nprint(1)"]


def test_filtered_out_document_looks_missing(kb):
    kb.add([Document("a", HANDBOOK, metadata={"groups": ["hr"]}), Document("b", "text", metadata={"groups": "it"})])
    assert "secret" not in kb.get_document("a", where={"heading": {"$ne": "Salaries"}}).text
    messages = set()
    for source in ("a", "b", "c"):
        with pytest.raises(DocumentNotFoundError) as error_info:
            kb.get_passages(source, where={"groups": {"$contains": "sales"}})
        messages.add(str(error_info.value).replace(repr(source), ""))
    assert len(messages) == 1


def test_equal_sources_need_a_directory_name(sqlite_kb, documents_directory):
    sqlite_kb.sync(
        write_files(documents_directory, {"a.x": "?"}), "docs", readers={".x": lambda path: [Section("synced")]}
    )
    sqlite_kb.add(Document("a.x", "added"))
    with pytest.raises(UsageError, match="folder="):
        sqlite_kb.get_document("a.x")
    assert [sqlite_kb.get_document("a.x", name).text for name in ("docs", "")] == ["synced", "added"]


def test_splits_without_ids_are_one_document(kb):
    texts = [f"Part {letter}." for letter in "abcdefgh"]
    kb.add(
        [
            build_document(text, {"source": "/srv/a.pdf", "page": index // 4, "team": "hr"})
            for index, text in enumerate(texts)
        ]
    )
    assert kb.list_documents() == [
        DocumentInfo("/srv/a.pdf", metadata={"source": "/srv/a.pdf", "team": "hr"}, chunk_count=8)
    ]
    assert kb.get_document("/srv/a.pdf").text == "\n\n".join(texts)


def test_chunk_size_is_recorded_and_a_change_splits_files_again(
    open_kb, location, documents_directory, trust_recent_files
):
    write_files(documents_directory, {"a.txt": " ".join(f"Sentence {number}." for number in range(100))})
    open_kb(location, chunk_size=200).sync(documents_directory)
    kb = open_kb(location)
    assert (kb.chunk_size, kb.sync(documents_directory).unchanged) == (200, ["a.txt"])
    assert max(len(passage.text) for passage in kb.get_passages("a.txt")) < 400
    assert open_kb(location, chunk_size=900).sync(documents_directory).updated == ["a.txt"]
    assert max(len(passage.text) for passage in kb.get_passages("a.txt")) > 400
    with pytest.raises(UsageError, match="chunk_size"):
        open_kb(location, chunk_size=0)


def test_added_source_code_is_split_like_a_synced_file(sqlite_kb, documents_directory):
    body = "".join(f"    value_{index} = compute({index})\n" for index in range(20))
    code = f"\nimport os\n\n\ndef load_rows():\n{body}\n\ndef save_rows():\n{body}"
    (documents_directory / "rows.py").write_text(code)
    sqlite_kb.sync(documents_directory, name="code")
    sqlite_kb.add(Document("rows.py", code))
    added, synced = (
        [(item.heading, item.start_line, item.end_line) for item in sqlite_kb.get_passages("rows.py", folder=name)]
        for name in ("", "code")
    )
    assert added == synced
    assert added[-1] == ("save_rows", 28, 48)
    assert sqlite_kb.get_document("rows.py", folder="").text == code
