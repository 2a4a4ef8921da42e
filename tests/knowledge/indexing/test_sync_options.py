"""The `include`, `exclude`, `metadata` and `base_url` options of a sync, and front matter."""

import pytest

from rag_tools import UsageError
from tests.knowledge.fixtures import write_files

FILES = {"a.md": "a", "b.txt": "b", "drafts/c.md": "c", "hr/d.md": "d", "hr/drafts/e.md": "e"}


@pytest.mark.parametrize(
    ("options", "expected_texts"),
    [
        ({"include": ["**/*.md"], "exclude": ["drafts/**"]}, "ade"),
        ({"include": "*.md", "exclude": "drafts"}, "ad"),
        ({"include": ["hr", "./b.txt"]}, "bde"),
        ({"include": "hr/*.md"}, "d"),
        ({"exclude": ["*.md", "!a.md"]}, "ab"),
    ],
)
def test_globs_select_files_and_remove_the_others(sqlite_kb, documents_directory, options, expected_texts):
    sqlite_kb.sync(write_files(documents_directory, FILES))
    report = sqlite_kb.sync(documents_directory, **options)
    assert "".join(FILES[info.source] for info in sqlite_kb.list_documents()) == expected_texts
    assert report.skipped == {}


@pytest.mark.parametrize(
    "options",
    [
        {"include": []},
        {"include": "*.{md,txt}"},
        {"exclude": ["drafts\\**"]},
        {"exclude": [None]},
        {"base_url": "javascript:alert(1)"},
        {"base_url": "docs.example"},
        {"metadata": ["team"]},
        {"metadata": lambda path: "team"},
        {"metadata": lambda path: {"a.md": {}}[path]},
    ],
)
def test_invalid_option_changes_nothing(sqlite_kb, documents_directory, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        sqlite_kb.sync(write_files(documents_directory, FILES), **options)
    assert sqlite_kb.list_documents() == []


def test_changed_metadata_and_url_apply_without_embedding(kb, documents_directory, embedder, trust_recent_files):
    write_files(documents_directory, {"hr/my leave.md": "---\nstatus: draft\nteam: none\n---\nLeave is 25 days."})
    teams = {"hr": "people"}

    def sync_and_search(base_url):
        kb.sync(documents_directory, metadata=lambda path: {"team": teams[path.split("/")[0]]}, base_url=base_url)
        (passage,) = kb.search("leave")
        return passage.metadata, passage.url

    assert sync_and_search(None) == ({"status": "draft", "team": "people"}, None)
    embedder.batches.clear()
    teams["hr"] = "staff"
    assert sync_and_search(None) == ({"status": "draft", "team": "staff"}, None)
    assert sync_and_search("https://docs.example/v2")[1] == "https://docs.example/v2/hr/my%20leave.md"
    assert embedder.texts == []


def test_unreadable_file_still_gets_new_metadata(sqlite_kb, documents_directory):
    readers = {".x": lambda path: str(int(path.read_text()))}
    sqlite_kb.sync(write_files(documents_directory, {"a.x": "1"}), readers=readers, metadata={"access": "public"})
    sqlite_kb.sync(write_files(documents_directory, {"a.x": "damaged"}), readers=readers, metadata={"access": "hr"})
    document = sqlite_kb.get_document("a.x")
    assert (document.text, document.metadata) == ("1", {"access": "hr"})
