"""Behaviour specific to the SQLite store."""

import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest

from rag_tools import Document, KnowledgeBase, KnowledgeError, LocalEmbedder, UsageError
from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import l2_normalize
from rag_tools.knowledge import DocumentRecord, StoredDocument
from tests.knowledge.fixtures import (
    build_notes,
    find_files_containing,
    search_all_texts,
    write_files,
)

FILES = {"a.txt": "alpha", "b.txt": "beta"}


def run_sql(directory, statement):
    with closing(sqlite3.connect(directory / "index.sqlite3")) as connection:
        connection.executescript(statement)


def test_newer_format_is_rejected(open_kb, tmp_path):
    running = open_kb(tmp_path)
    run_sql(tmp_path, "PRAGMA user_version = 3; DROP TABLE state")
    for use in (
        lambda: open_kb(tmp_path, rebuild=True),
        lambda: running.add(build_notes(1)),
        lambda: running.search("x"),
    ):
        with pytest.raises(KnowledgeError, match=r"format 3.*Upgrade"):
            use()


def test_unrelated_database_files_are_not_modified(open_kb, tmp_path):
    run_sql(tmp_path, "CREATE TABLE theirs (x)")
    with pytest.raises(KnowledgeError, match="another program"):
        open_kb(tmp_path)
    write_files(tmp_path, {"junk/index.sqlite3": "not a database " * 99, "theirs/chroma.sqlite3": "", "file": ""})
    for name, advice in [("junk", "Restore it"), ("theirs", "PersistentClient"), ("file", "cannot be created")]:
        with pytest.raises(KnowledgeError, match=advice):
            open_kb(tmp_path / name)
    assert (tmp_path / "junk/index.sqlite3").read_text() == "not a database " * 99


@pytest.mark.parametrize(
    ("location", "options"),
    [
        (None, {}),
        ("", {}),
        ("localhost:8000", {}),
        ("s3://bucket/index", {}),
        ("index", {"collection": "kb"}),
        ("index", {"headers": {"a": "b"}}),
        ("index", {"timeout": 0}),
        ("index", {"embedder": "a-model-name"}),
        ("index", {"readers": [str]}),
    ],
)
def test_invalid_arguments_create_nothing(tmp_path, monkeypatch, location, options):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError):
        KnowledgeBase(location, **options)
    assert not list(tmp_path.iterdir())


def test_gitignore_hides_index_but_not_user_files(open_kb, tmp_path):
    write_files(
        tmp_path, {"own/a.txt": "alpha", "shared/b.txt": "beta", "shared/.gitignore": "*.log", "shared/c.log": ""}
    )
    for index, directory in [("index", "own"), ("shared", "shared")]:
        kb = open_kb(tmp_path / index)
        assert len(kb.sync(tmp_path / directory).added) == 1
        kb.search("alpha")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    scan = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=tmp_path, text=True)
    assert scan.split() == ["own/a.txt", "shared/.gitignore", "shared/b.txt"]


def test_index_inside_synced_directory_is_excluded(open_kb, documents_directory):
    kb = open_kb(documents_directory / "index")
    kb.sync(write_files(documents_directory, FILES))
    assert kb.sync(documents_directory).skipped == {"index/": "an index"}


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("directory", ["project/docs", "shared-drive"])
def test_moved_or_cloned_project_creates_no_duplicates(open_kb, tmp_path, embedder, move, directory):
    with open_kb(tmp_path / "project/.rag-tools") as kb:
        kb.sync(write_files(tmp_path / directory, FILES))
    (tmp_path / "far").mkdir()
    move(tmp_path / "project", tmp_path / "far/away")
    kb = open_kb(tmp_path / "far/away/.rag-tools")
    assert kb.sync(tmp_path / directory.replace("project", "far/away")).unchanged == list(FILES)
    assert search_all_texts(kb) == FILES
    assert len(embedder.texts) == 2


def test_reader_reopens_recreated_index(open_kb, tmp_path):
    reader = open_kb(tmp_path / "index")
    reader.add(build_notes(1, "old"))
    shutil.rmtree(tmp_path / "index")
    with pytest.raises(KnowledgeError, match="does not exist"):
        reader.search("old")
    open_kb(tmp_path / "index").add(build_notes(1, "new"))
    assert list(search_all_texts(reader)) == list(search_all_texts(open_kb(tmp_path / "index"))) == ["new0"]


def test_read_only_index_can_be_searched(open_kb, tmp_path, monkeypatch):
    with open_kb(tmp_path) as kb:
        kb.add(build_notes(1))
    access = os.access  # Permissions do not bind root, who often runs the tests.
    monkeypatch.setattr(os, "access", lambda path, mode, **options: mode != os.W_OK and access(path, mode, **options))
    kb = open_kb(tmp_path)
    assert list(search_all_texts(kb)) == ["note0"]
    assert not list(tmp_path.glob("*-wal"))
    with pytest.raises(KnowledgeError, match="permissions"):
        kb.add(build_notes(2))


def test_index_on_full_disk_can_be_searched_and_later_written(open_kb, tmp_path, monkeypatch):
    with open_kb(tmp_path) as kb:
        kb.add(build_notes(1))
    full = shutil.disk_usage(tmp_path)._replace(total=10**9, used=10**9, free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    kb = open_kb(tmp_path)
    assert list(search_all_texts(kb)) == ["note0"]
    assert not list(tmp_path.glob("*-wal"))
    with pytest.raises(KnowledgeError, match="not full"):
        kb.add(build_notes(2))
    monkeypatch.undo()
    kb.add(build_notes(2))
    assert len(search_all_texts(kb)) == 2


def test_blocked_write_times_out_and_searches_continue(open_kb, tmp_path):
    kb = open_kb(tmp_path, timeout=0.05)
    kb.add(build_notes(1))
    with closing(sqlite3.connect(tmp_path / "index.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert list(search_all_texts(open_kb(tmp_path))) == ["note0"]
        with pytest.raises(KnowledgeError, match="Another process"):
            kb.add(build_notes(2))


def test_deleted_text_is_erased_from_disk(open_kb, tmp_path):
    kb = open_kb(tmp_path)
    kb.add([Document("secret", "zanzibar " * 5000), *build_notes(3)])
    kb.search("zanzibar")
    assert find_files_containing(tmp_path, b"zanzibar")
    kb.delete(["secret"])
    assert not find_files_containing(tmp_path, b"zanzibar")


def test_forget_erases_file_names_from_disk(open_kb, tmp_path, documents_directory, trust_recent_files):
    kb = open_kb(tmp_path / "index")
    kb.sync(write_files(documents_directory, {"zanzibar.txt": "alpha", "zanzibar.png": "beta"}), "trip")
    assert find_files_containing(tmp_path / "index", b"zanzibar.txt")
    assert find_files_containing(tmp_path / "index", b"zanzibar.png")
    kb.forget("trip")
    assert not find_files_containing(tmp_path / "index", b"zanzibar")


def test_default_embedder_identity_is_stable():
    assert LocalEmbedder().identity == "Xenova/all-MiniLM-L6-v2"


@pytest.mark.parametrize("directory_exists", [False, True])
def test_new_index_is_readable_only_by_owner(open_kb, tmp_path, documents_directory, directory_exists):
    index_directory = tmp_path / "index"
    previous_umask = os.umask(0o022)
    try:
        if directory_exists:
            index_directory.mkdir()
        kb = open_kb(index_directory)
        kb.sync(write_files(documents_directory, FILES))
        kb.search("alpha")
    finally:
        os.umask(previous_umask)
    modes = {path.name: path.stat().st_mode & 0o077 for path in index_directory.iterdir() if path.name != ".gitignore"}
    assert modes == dict.fromkeys(["index.sqlite3", "index.sqlite3-wal", "index.sqlite3-shm", ".index-cache"], 0)
    assert index_directory.stat().st_mode & 0o077 == (0o055 if directory_exists else 0)


def test_deleted_namespace_leaves_no_bytes(open_kb, tmp_path, documents_directory, embedder, trust_recent_files):
    kb, generator = open_kb(tmp_path / "index"), random.Random(0)
    other_handle = open_kb(tmp_path / "index")
    kb.with_namespace("zanzibar").add(Document("zanzibar.md", "# zanzibar\n\nzanzibar"))
    # Interleaved rows of many sizes make SQLite move them between pages, which leaves stale copies.
    for _ in range(200):
        name = generator.choice(["zanzibar", "other", "zz"])
        documents = [
            StoredDocument(
                DocumentRecord(None, f"{name}{generator.randrange(1000)}", generator.randbytes(12).hex()),
                [Chunk(f"{name} " * generator.randrange(1, 90))],
                [generator.randbytes(16).hex()],
                np.full((1, 64), 1 / 8, np.float32),
            )
            for _ in range(20)
        ]
        kb._backend.with_namespace(name).write_documents(documents)
    kb.with_namespace("zanzibar").sync(write_files(documents_directory, {"zanzibar.txt": "zanzibar has spice farms"}))
    assert other_handle.with_namespace("zanzibar").search("zanzibar")
    write_files(tmp_path / "index", {".index-cache/rebuild/index.sqlite3": "zanzibar, from a killed rebuild"})
    vector = l2_normalize(embedder.embed_queries(["zanzibar has spice farms"])).tobytes()
    document_count = kb.with_namespace("other").count_documents()
    assert find_files_containing(tmp_path / "index", vector)

    kb.delete_namespace("zanzibar")
    assert not find_files_containing(tmp_path / "index", b"zanzibar")
    assert not find_files_containing(tmp_path / "index", vector)
    assert other_handle.with_namespace("zanzibar").search("zanzibar") == []
    assert kb.with_namespace("other").count_documents() == document_count


def test_namespace_deletion_reports_a_reader_that_blocks_erasure(open_kb, tmp_path):
    kb = open_kb(tmp_path, timeout=0.05)
    kb.with_namespace("acme").add(Document("secret", "zanzibar"))
    with closing(sqlite3.connect(tmp_path / "index.sqlite3")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM chunks").fetchall()
        with pytest.raises(KnowledgeError, match="Repeat the deletion"):
            kb.delete_namespace("acme")
    kb.delete_namespace("acme")
    assert not find_files_containing(tmp_path, b"zanzibar")
