"""A sync reuses its last result if nothing has changed. That must never hide a change."""

import os
from dataclasses import replace

import pytest

from rag_tools.knowledge.indexing import fingerprints, sync
from tests.knowledge.fixtures import build_notes, search_all_texts, write_files

pytestmark = pytest.mark.usefixtures("trust_recent_files")

FILES = {"a.txt": "alpha", "b.txt": "beta"}


def test_unchanged_sync_reads_no_file_or_record(open_kb, location, documents_directory, monkeypatch):
    write_files(
        documents_directory,
        FILES | {".hidden": "x", "empty.txt": "", "bad.pdf": "no PDF", "c.png": "x", "half.json": "{ // x"},
    )
    first = open_kb(location).sync(documents_directory)
    assert first.added == ["a.txt", "b.txt", "half.json"]
    assert len(first.skipped) == 5
    kb, steps = open_kb(location), []
    monkeypatch.delattr(sync, "read_files")
    monkeypatch.setattr(type(kb._backend), "list_summaries", None)
    assert kb.sync(documents_directory, on_progress=steps.append) == replace(first, added=[], unchanged=first.added)
    assert [(step.done, step.total) for step in steps] == [(done, 6) for done in range(1, 7)]


def test_edits_renames_and_ignore_rules_are_detected(kb, documents_directory):
    kb.sync(write_files(documents_directory, FILES))
    assert kb.sync(write_files(documents_directory, {"a.txt": "alpha again"})).updated == ["a.txt"]
    (documents_directory / "a.txt").rename(documents_directory / "c.txt")
    assert kb.sync(documents_directory).added == ["c.txt"]
    assert kb.sync(write_files(documents_directory, {".gitignore": "b.txt"})).removed == ["b.txt"]
    assert kb.sync(documents_directory, "another name").added == ["c.txt"]
    assert kb.sync(documents_directory, "another name", readers={".txt": lambda path: "read anew"}).updated == ["c.txt"]


@pytest.mark.parametrize("during", [False, True])
def test_change_by_another_writer_is_reverted(open_kb, location, documents_directory, tmp_path, during):
    def overwrite(step=None):
        if step is None or step.done == step.total:
            open_kb(location).sync(write_files(tmp_path / "other", FILES | {"a.txt": "theirs"}), "shared")

    kb = open_kb(location)
    kb.sync(write_files(documents_directory, FILES), "shared", on_progress=overwrite if during else None)
    if not during:
        overwrite()
    assert kb.sync(documents_directory, "shared").updated == ["a.txt"]


def test_file_added_by_another_writer_after_scan_is_kept(open_kb, location, documents_directory, monkeypatch):
    kb, scan_directory = open_kb(location), sync.scan_directory

    def scan_then_add_file(*arguments):
        scan = scan_directory(*arguments)
        monkeypatch.setattr(sync, "scan_directory", scan_directory)
        open_kb(location).sync(write_files(documents_directory, {"c.txt": "gamma"}))
        return scan

    monkeypatch.setattr(sync, "scan_directory", scan_then_add_file)
    assert kb.sync(write_files(documents_directory, FILES)).removed == []
    assert "c.txt" in search_all_texts(kb)


def test_failed_custom_reader_is_retried(kb, documents_directory):
    responses = ["read at last"]

    def read_flaky(path):
        return responses[-2]

    assert list(kb.sync(write_files(documents_directory, {"a.x": "x"}), readers={".x": read_flaky}).skipped) == ["a.x"]
    responses.append("")
    assert kb.sync(documents_directory, readers={".x": read_flaky}).added == ["a.x"]


def test_file_that_could_not_be_opened_is_retried(kb, documents_directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints.hashlib, "file_digest", lambda *arguments: os.close(-1))
        assert len(kb.sync(write_files(documents_directory, FILES)).skipped) == 2
    assert kb.sync(documents_directory).added == list(FILES)


def test_recently_written_file_is_hashed_again(kb, documents_directory, monkeypatch):
    monkeypatch.setattr(fingerprints, "_FINE_CLOCK_TICK_NS", 10**12)
    scan = sync.scan_directory(write_files(documents_directory, FILES))
    monkeypatch.setattr(sync, "scan_directory", lambda *arguments: scan)  # As if the clock had not ticked.
    kb.sync(documents_directory)
    assert kb.sync(write_files(documents_directory, {"a.txt": "omega"})).updated == ["a.txt"]


@pytest.mark.parametrize("damage", ["", "[]", "{", '{"outcome": 1}', "00000000\n{}"])
def test_damaged_sync_state_is_rebuilt(kb, documents_directory, damage):
    kb.sync(write_files(documents_directory, FILES))
    kb.add(build_notes(1))
    paths = list(kb._backend.cache_directory.glob("*.json"))
    assert len(paths) == 2
    for path in paths:
        path.write_text(damage)
    assert kb.sync(documents_directory).unchanged == list(FILES)


def test_flipped_bits_in_sync_state_are_detected(sqlite_kb, documents_directory):
    sqlite_kb.sync(write_files(documents_directory, FILES))
    for position in range(0, 160, 7):
        for path in sqlite_kb._backend.cache_directory.glob("*.json"):
            content = bytearray(path.read_bytes())
            content[position % len(content)] ^= 1
            path.write_bytes(content)
        assert sqlite_kb.sync(documents_directory).unchanged == list(FILES)


def test_damaged_embedding_cache_is_rebuilt(sqlite_kb, documents_directory):
    sqlite_kb.sync(write_files(documents_directory, {f"{n}.txt": f"old {n}" for n in range(40)}))
    sqlite_kb.sync(write_files(documents_directory, {f"{n}.txt": f"new {n}" for n in range(40)}))
    (cache_path,) = sqlite_kb._backend.cache_directory.glob("embeddings-*.sqlite3")
    cache_path.write_text("junk " * 1000)
    sqlite_kb.sync(write_files(documents_directory, {f"{n}.txt": f"last {n}" for n in range(40)}))
    assert search_all_texts(sqlite_kb) == {f"{n}.txt": f"last {n}" for n in range(40)}
