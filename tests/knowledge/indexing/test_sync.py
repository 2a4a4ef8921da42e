"""A sync makes the index match a directory, on both stores."""

import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_tools import Document, EmbeddingError, KnowledgeBase, KnowledgeError, Section, UsageError
from rag_tools.documents.readers import FileText
from rag_tools.knowledge.indexing import fingerprints
from rag_tools.knowledge.indexing.directory_scan import ScannedFile
from tests.knowledge.fixtures import (
    CountingEmbedder,
    build_paragraphs,
    load_stored_chunks,
    search_all_texts,
    write_files,
)

FILES = {"a.txt": "alpha", "b.txt": "beta", "sub/c.txt": "gamma"}


def test_restart_embeds_nothing(open_kb, location, documents_directory):
    first = open_kb(location)
    assert first.sync(write_files(documents_directory, FILES)).added == list(FILES)
    before = load_stored_chunks(first)
    first.close()

    again = open_kb(location, embedder := CountingEmbedder())
    report = again.sync(documents_directory)
    assert (report.added, report.updated, report.removed, report.unchanged) == ([], [], [], list(FILES))
    assert load_stored_chunks(again) == before
    assert embedder.texts == []


def test_shortened_deleted_and_renamed_files_embed_nothing(kb, documents_directory, embedder):
    kb.sync(write_files(documents_directory, {"long.txt": build_paragraphs("long", 4), **FILES}))
    embedder.batches.clear()
    write_files(documents_directory, {"long.txt": build_paragraphs("long", 2)})
    (documents_directory / "a.txt").unlink()
    (documents_directory / "b.txt").rename(documents_directory / "sub/z.txt")

    report = kb.sync(documents_directory)
    assert (report.added, report.updated, report.removed) == (["sub/z.txt"], ["long.txt"], ["a.txt", "b.txt"])
    counts = {source: len(chunks) for (_, source), chunks in load_stored_chunks(kb).items()}
    assert counts == {"long.txt": 2, "sub/c.txt": 1, "sub/z.txt": 1}
    assert embedder.texts == []


def test_text_moved_to_later_batch_is_not_embedded_again(kb, documents_directory, embedder):
    kb.sync(
        write_files(documents_directory, {"a.txt": build_paragraphs("one", 30), "z.txt": build_paragraphs("two", 30)})
    )
    embedder.batches.clear()
    assert (
        len(
            kb.sync(
                write_files(
                    documents_directory, {"a.txt": build_paragraphs("two", 30), "z.txt": build_paragraphs("one", 30)}
                )
            ).updated
        )
        == 2
    )
    assert embedder.texts == []


def test_small_files_share_batch_and_duplicates_are_embedded_once(kb, documents_directory, embedder):
    kb.sync(write_files(documents_directory, {f"{number}.txt": f"text {number % 10}" for number in range(20)}))
    assert [len(batch) for batch in embedder.batches] == [10]


def test_edit_with_same_size_and_mtime_is_detected(kb, documents_directory, monkeypatch):
    monkeypatch.setattr(fingerprints, "_FINE_CLOCK_TICK_NS", 0)
    kb.sync(write_files(documents_directory, FILES))
    before = (documents_directory / "a.txt").stat()
    while (documents_directory / "a.txt").stat().st_ctime_ns == before.st_ctime_ns:
        write_files(documents_directory, {"a.txt": "omega"})
    os.utime(documents_directory / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert kb.sync(documents_directory).updated == ["a.txt"]


def test_hash_of_recently_written_file_is_not_cached(tmp_path):
    def is_edit_detected(timestamp_ns):
        path = write_files(tmp_path, {"a.txt": "alpha"}) / "a.txt"
        file = ScannedFile(str(path), 5, timestamp_ns, timestamp_ns)
        hasher = fingerprints.FileHasher({})
        first_hash = hasher.hash_file("a.txt", file)
        path.write_text("omega")
        return fingerprints.FileHasher(hasher.new_entries).hash_file("a.txt", file) != first_hash

    assert is_edit_detected(time.time_ns() + 10**11)
    assert not is_edit_detected(time.time_ns() - 10**11)


def test_file_changed_during_read_is_read_again(kb, documents_directory):
    edits = ["edited meanwhile"]

    def read_while_editing(path):
        if edits:
            path.write_text(edits.pop())
        return path.read_text()

    kb.sync(write_files(documents_directory, {"a.x": "original"}), readers={".x": read_while_editing})
    kb.sync(write_files(documents_directory, {"a.x": "original"}), readers={".x": read_while_editing})
    assert search_all_texts(kb) == {"a.x": "original"}


def test_progress_counts_every_file(kb, documents_directory):
    progress = []
    kb.sync(write_files(documents_directory, {**FILES, "photo.jpg": "?"}), on_progress=progress.append)
    assert [(step.done, step.total) for step in progress] == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert progress[-1].path == "sub/c.txt"


def test_equal_sources_in_different_directories_do_not_collide(kb, tmp_path):
    first = kb.sync(write_files(tmp_path / "one/docs", {"a.txt": "first"})).folder
    second = kb.sync(write_files(tmp_path / "two/docs", {"a.txt": "second"})).folder
    kb.add([Document("a.txt", "added")])
    kb.sync(tmp_path / "one/docs")
    assert load_stored_chunks(kb) == {
        (first, "a.txt"): ["first"],
        (second, "a.txt"): ["second"],
        (None, "a.txt"): ["added"],
    }
    assert kb.folders() == [first, second]

    kb.delete(["a.txt"])
    kb.forget(tmp_path / "one/docs")
    assert load_stored_chunks(kb) == {(second, "a.txt"): ["second"]}
    with pytest.raises(KnowledgeError, match=r"no directory .*two/docs"):
        kb.forget("manuals")
    kb.forget(second)
    assert kb.search("second") == []


def test_named_directory_can_move(kb, documents_directory, tmp_path):
    kb.sync(write_files(documents_directory, FILES), name="manuals")
    assert kb.sync(documents_directory.rename(tmp_path / "elsewhere"), name="manuals").unchanged == list(FILES)
    assert kb.search("alpha")[0].folder == "manuals"


def test_equivalent_paths_name_one_directory(kb, documents_directory, tmp_path, monkeypatch):
    kb.sync(write_files(documents_directory, FILES))
    (tmp_path / "link").symlink_to(documents_directory)
    monkeypatch.chdir(tmp_path)
    assert kb.sync("./docs/").unchanged == kb.sync("link").unchanged == list(FILES)


def test_missing_directory_deletes_nothing_even_with_force(kb, documents_directory):
    kb.sync(write_files(documents_directory, FILES))
    shutil.rmtree(documents_directory)
    with pytest.raises(KnowledgeError, match="mounted"):
        kb.sync(documents_directory, force=True)
    assert search_all_texts(kb) == FILES


@pytest.mark.parametrize("remaining_files", [{}, {"NOT_MOUNTED.txt": "stray"}, dict.fromkeys(FILES, "")])
def test_removing_every_document_requires_force(kb, documents_directory, remaining_files):
    kb.sync(write_files(documents_directory, FILES))
    shutil.rmtree(documents_directory)
    documents_directory.mkdir()
    for _ in range(2):
        with pytest.raises(KnowledgeError, match="force=True"):
            kb.sync(write_files(documents_directory, remaining_files))
    assert search_all_texts(kb) == FILES
    assert kb.sync(documents_directory, force=True).removed == list(FILES)


def test_renaming_every_file_does_not_require_force(kb, documents_directory):
    kb.sync(write_files(documents_directory, {"a.txt": "alpha"}))
    (documents_directory / "a.txt").rename(documents_directory / "b.txt")
    kb.sync(documents_directory)
    assert search_all_texts(kb) == {"b.txt": "alpha"}


def test_emptied_and_ignored_files_are_removed(kb, documents_directory):
    kb.sync(write_files(documents_directory, FILES))
    report = kb.sync(write_files(documents_directory, {"a.txt": " \n", ".gitignore": "sub/"}))
    assert report.removed == ["a.txt", "sub/c.txt"]
    assert "empty" in report.skipped["a.txt"]
    assert "ignored" in report.skipped["sub/"]
    assert search_all_texts(kb) == {"b.txt": "beta"}


def test_unreadable_file_keeps_its_passages(kb, documents_directory):
    readers = {".num": lambda path: f"number {int(path.read_text())}"}
    kb.sync(write_files(documents_directory, {"a.num": "1", "b.num": "2"}), readers=readers)
    write_files(documents_directory, {"a.num": "one", "b.num": "3"})
    for _ in range(2):
        assert "old passages are kept" in kb.sync(documents_directory, readers=readers).skipped["a.num"]
    assert search_all_texts(kb) == {"a.num": "number 1", "b.num": "number 3"}


def test_unreadable_subdirectory_keeps_its_passages(kb, documents_directory, monkeypatch):
    kb.sync(write_files(documents_directory, FILES))
    scandir = os.scandir

    def deny_subdirectory(path):  # Permissions do not bind root, who often runs the tests.
        if Path(path).name == "sub":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_subdirectory)
        report = kb.sync(documents_directory)
    assert "Permission denied" in report.skipped["sub/"]
    assert search_all_texts(kb) == FILES


def test_partially_read_file_is_reported_at_every_sync(open_kb, location, documents_directory):
    half = FileText((Section("page one", 1, "Intro"),), warning="page 2 has no text")
    kb = open_kb(location, readers={".scan": lambda path: half})
    write_files(documents_directory, {"a.scan": "?"})
    assert (
        kb.sync(documents_directory).skipped == kb.sync(documents_directory).skipped == {"a.scan": "page 2 has no text"}
    )
    assert [(p.text, p.page, p.heading) for p in kb.search("page")] == [("page one", 1, "Intro")]


def test_changed_reader_reads_file_again(kb, documents_directory):
    kb.sync(write_files(documents_directory, {"a.txt": "alpha"}))
    kb.sync(documents_directory, readers={".txt": lambda path: path.read_text().upper()})
    assert search_all_texts(kb) == {"a.txt": "ALPHA"}
    kb.sync(documents_directory, readers={".txt": lambda path: path.read_text().title()})
    assert search_all_texts(kb) == {"a.txt": "Alpha"}


def test_embedder_failure_leaves_documents_whole_and_next_sync_resumes(open_kb, location, documents_directory):
    names = [f"{number:02}.txt" for number in range(12)]
    open_kb(location).sync(
        write_files(documents_directory, {name: build_paragraphs(f"old {name}", 5) for name in names})
    )
    write_files(documents_directory, {name: build_paragraphs(f"new {name}", 4) for name in names})
    failing = open_kb(location, first := CountingEmbedder(fail_after=1))
    with pytest.raises(EmbeddingError, match="service is down"):
        failing.sync(documents_directory)
    states = {tuple(chunk[:3] for chunk in chunks) for chunks in load_stored_chunks(failing).values()}
    assert states == {("old",) * 5, ("new",) * 4}

    open_kb(location, second := CountingEmbedder()).sync(documents_directory)
    assert {len(chunks) for chunks in load_stored_chunks(failing).values()} == {4}
    assert len(first.texts) + len(second.texts) == 48


def test_long_document_resumes_from_last_batch(open_kb, location, documents_directory):
    readers = {".x": lambda path: [f"row {number}" for number in range(6000)]}
    failing = open_kb(location, first := CountingEmbedder(dimension=4, fail_after=5), readers=readers)
    with pytest.raises(EmbeddingError):
        failing.sync(write_files(documents_directory, {"big.x": "?"}))
    assert load_stored_chunks(failing) == {}

    kb = open_kb(location, second := CountingEmbedder(dimension=4), readers=readers)
    kb.sync(documents_directory)
    assert [len(chunks) for chunks in load_stored_chunks(kb).values()] == [6000]
    assert len(first.texts) + len(second.texts) == 6000


@pytest.mark.parametrize(("directory", "name"), [(None, None), ("", None), (".", ""), (".", 3)])
def test_sync_rejects_invalid_directory_or_name(open_kb, tmp_path, directory, name):
    with pytest.raises(UsageError):
        open_kb(tmp_path).sync(directory, name)


directory_contents = st.dictionaries(
    st.sampled_from(["a.txt", "b.md", "é ü.txt", "s/a.txt"]), st.sampled_from(["", "x", "y", "zz"])
)


@settings(max_examples=20)
@given(st.lists(directory_contents, min_size=2, max_size=5))
def test_index_matches_directory_after_any_edits(tmp_path_factory, history):
    root = tmp_path_factory.mktemp("edits")
    (documents_directory := root / "docs").mkdir()
    before = {}
    with KnowledgeBase(root / "index", CountingEmbedder()) as kb:
        for files in history:
            for path in documents_directory.rglob("*.*"):
                if path.relative_to(documents_directory).as_posix() not in files:
                    path.unlink()
            report = kb.sync(write_files(documents_directory, files), force=True)
            expected = {name: text for name, text in files.items() if text}
            assert search_all_texts(kb) == expected
            assert set(report.added) == expected.keys() - before.keys()
            assert set(report.removed) == before.keys() - expected.keys()
            assert set(report.unchanged) == {name for name in expected if before.get(name) == expected[name]}
            before = expected


def test_new_reader_version_reads_files_again(sqlite_kb, documents_directory, trust_recent_files, monkeypatch):
    sqlite_kb.sync(write_files(documents_directory, FILES))
    monkeypatch.setattr(fingerprints, "READER_VERSION", fingerprints.READER_VERSION + 1)
    assert sqlite_kb.sync(documents_directory).updated == list(FILES)


def test_unread_files_omits_hidden_entries(sqlite_kb, documents_directory):
    report = sqlite_kb.sync(write_files(documents_directory, {".git/config": "x", "sub/.env": "x", "photo.png": "x"}))
    assert report.skipped.keys() == {".git/", "sub/.env", "photo.png"}
    assert list(report.unread_files) == ["photo.png"]


def test_error_has_path_of_missing_directory(sqlite_kb, tmp_path):
    with pytest.raises(KnowledgeError) as error_info:
        sqlite_kb.sync(tmp_path / "missing")
    assert error_info.value.path == tmp_path / "missing"
