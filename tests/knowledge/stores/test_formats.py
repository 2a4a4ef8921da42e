"""Indexes that earlier versions wrote. The fixtures stand for users' indexes, so they must never be regenerated."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rag_tools import Document, KnowledgeError
from rag_tools.embeddings.embedder import Format1Identity
from tests.knowledge.fixtures import CountingEmbedder, build_notes, write_files
from tests.support.chroma_server import Gateway

FIXTURE_DIRECTORY = Path(__file__).parent


@pytest.fixture(params=["sqlite", "chroma"])
def restore_index(request, tmp_path, collection_name):
    """A function that restores the fixture of a format, and returns its location."""

    def restore_sqlite(format_version):
        shutil.copy(FIXTURE_DIRECTORY / f"format-{format_version}.sqlite3", tmp_path / "index.sqlite3")
        return tmp_path

    def restore_chroma(format_version):
        saved = json.loads((FIXTURE_DIRECTORY / f"format-{format_version}-chroma.json").read_text("utf-8"))
        if format_version == 1:
            saved = [
                {"name": "{root}", "metadata": saved["metadata"], "records": saved["chunks"]},
                {"name": "rag-tools-catalog-{0}", "metadata": None, "records": saved["catalog"]},
            ]
        client, ids = request.getfixturevalue("chroma_client"), []
        for fields in saved:  # A name refers to the id of an earlier collection by its index.
            name = fields["name"].format(*ids, root=collection_name)
            collection = client.create_collection(name, metadata=fields["metadata"], embedding_function=None)
            collection.add(**fields["records"])
            ids.append(collection.id)
        return f"{request.getfixturevalue('chroma_server').url}/{collection_name}"

    return restore_sqlite if request.param == "sqlite" else restore_chroma


def build_renamed_embedder(identity, has_same_vectors=True):
    embedder = CountingEmbedder(identity)
    embedder.format_1_identity = Format1Identity("words", has_same_vectors)
    return embedder


def assert_format_1_contents(kb):
    leave, memo = (kb.search(query, k=1)[0] for query in ("leave days", "café"))
    assert (Path(leave.folder).name, leave.source, leave.page, leave.heading) == ("docs", "handbook.x", 2, "Leave")
    assert leave.text == "Staff get thirty days of leave."
    assert (memo.folder, memo.source, memo.metadata) == (None, "memo", {"tags": ["food"], "owner": None})
    assert kb.get_document("memo").text == "The café opens at eight."
    assert [(info.source, info.chunk_count) for info in kb.list_documents()] == [
        (source, len(kb.get_passages(source))) for source in ("memo", "handbook.x")
    ]
    assert (kb.list_namespaces(), kb.with_namespace("acme").search("café"), kb.chunk_size) == ([], [], 800)


def test_format_1_is_migrated_without_embedding(open_kb, restore_index, embedder):
    location = restore_index(1)
    kb = open_kb(location)
    assert open_kb(location)._backend.get_settings().format_version == 2
    assert_format_1_contents(kb)
    kb.add([Document("copy", "The café opens at eight.", "Memo")])
    assert embedder.texts == []
    assert kb.delete(["memo", "copy"]) == 2
    assert {passage.source for passage in kb.search("café")} == {"handbook.x"}


def test_wrong_embedder_does_not_migrate_but_can_rebuild(open_kb, restore_index):
    location = restore_index(1)
    with pytest.raises(KnowledgeError, match='built with the embedder "words"'):
        open_kb(location, CountingEmbedder("other"))
    assert_format_1_contents(open_kb(location, CountingEmbedder("other", dimension=128), rebuild=True))


@pytest.mark.parametrize("has_same_vectors", [True, False])
def test_format_1_identity_is_rewritten(open_kb, restore_index, has_same_vectors):
    location, embedder = restore_index(1), build_renamed_embedder("words@1", has_same_vectors)
    assert_format_1_contents(open_kb(location, embedder))
    assert bool(embedder.texts) != has_same_vectors
    with pytest.raises(KnowledgeError, match='built with the embedder "words@1"'):
        open_kb(location, build_renamed_embedder("words@2"))


def test_format_1_identity_is_not_accepted_from_format_2(open_kb, restore_index):
    with pytest.raises(KnowledgeError, match='built with the embedder "words"'):
        open_kb(restore_index(2), build_renamed_embedder("words@1"))


def test_format_2_opens(open_kb, restore_index, embedder):
    kb = open_kb(restore_index(2))
    assert (kb.chunk_size, kb.list_namespaces()) == (300, ["acme"])
    first, second = kb.get_passages("guide.x")
    assert (first.folder, first.url, first.metadata) == ("docs", "https://docs.example/guide.x", {"team": "hr"})
    assert (second.page, second.page_label, second.heading, second.start_line, second.end_line) == (
        2,
        "iv",
        "Leave",
        7,
        8,
    )
    assert kb.get_document("guide.x").text == "Welcome.\n\nStaff get thirty days\nof leave."
    acme = kb.with_namespace("acme")
    assert acme.get_document("memo") == Document(
        "memo", "# Café\n\nIt opens at eight.\n", "Memo", {"note": "x" * 17_000}
    )
    assert [passage.source for passage in acme.search("opens")] == ["memo"]
    assert embedder.texts == []


def test_migration_survives_kill_at_every_statement(open_kb, tmp_path, embedder):
    command = [sys.executable, "-m", "tests.knowledge.stores.migration_worker"]
    subprocess.run(
        [*command, FIXTURE_DIRECTORY / "format-1.sqlite3", tmp_path], check=True, cwd=FIXTURE_DIRECTORY.parents[2]
    )
    format_versions = set()
    for directory in tmp_path.iterdir():
        with closing(sqlite3.connect(directory / "index.sqlite3")) as connection:
            format_versions.add(connection.execute("PRAGMA user_version").fetchone()[0])
        with open_kb(directory) as kb:
            assert_format_1_contents(kb)
    assert (format_versions, embedder.texts) == ({1, 2}, [])


def test_migration_deletes_old_embedding_cache(open_kb, tmp_path):
    shutil.copy(FIXTURE_DIRECTORY / "format-1.sqlite3", tmp_path / "index.sqlite3")
    write_files(tmp_path, {".index-cache/spare-0123.sqlite3": "vectors"})
    open_kb(tmp_path)
    assert not list(tmp_path.rglob("spare-*"))


def test_read_only_format_1_is_searched_and_migrated_when_writable(open_kb, tmp_path, monkeypatch):
    path = shutil.copy(FIXTURE_DIRECTORY / "format-1.sqlite3", tmp_path / "index.sqlite3")
    access = os.access  # Permissions do not bind root, who often runs the tests.
    monkeypatch.setattr(os, "access", lambda path, mode, **options: mode != os.W_OK and access(path, mode, **options))
    kb, reader = open_kb(tmp_path), open_kb(tmp_path)
    assert_format_1_contents(kb)
    with pytest.raises(KnowledgeError, match="permissions"):
        kb.add(build_notes(1))
    assert Path(path).read_bytes() == (FIXTURE_DIRECTORY / "format-1.sqlite3").read_bytes()
    monkeypatch.undo()
    kb.with_namespace("globex").add(build_notes(1))
    assert (reader.list_namespaces(), reader.count_documents()) == (["globex"], 2)


@pytest.mark.parametrize("restore_index", ["chroma"], indirect=True)
def test_format_1_on_chroma_is_searched_with_read_only_credentials(open_kb, restore_index, chroma_server):
    def reject_collection_update(path, headers):
        is_update = path.split("/")[-2] == "collections" and int(headers.get("Content-Length", 0))
        return (403, "read-only") if is_update else None

    location = restore_index(1)
    with Gateway(chroma_server.url, reject_collection_update) as gateway:
        kb = open_kb(location.replace(chroma_server.url, gateway.url))
        assert_format_1_contents(kb)
        with pytest.raises(KnowledgeError, match="denied access"):
            kb.add(build_notes(1))
