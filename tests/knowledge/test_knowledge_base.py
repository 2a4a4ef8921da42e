"""Adding, searching, rebuilding and copying, on either store."""

import asyncio
import datetime
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rag_tools import Document, EmbeddingError, KnowledgeBase, KnowledgeError, UsageError
from tests.knowledge.fixtures import (
    CountingEmbedder,
    build_notes,
    build_paragraphs,
    load_stored_chunks,
    search_all_texts,
    write_files,
)


def test_add_replaces_text_and_metadata_of_same_id(kb):
    kb.add([Document("a", build_paragraphs("old", 3), metadata={"old": 1})])
    kb.add([Document("a", "new", metadata={"new": 2})])
    assert [(p.source, p.folder, p.text, p.metadata) for p in kb.search("old new")] == [("a", None, "new", {"new": 2})]
    kb.delete(["a", "unknown"])
    assert kb.search("new") == []


def test_metadata_change_embeds_nothing(kb, embedder):
    kb.add(Document("a", "text", metadata={"year": 1}))
    kb.add(Document("a", "text", metadata={"year": 2}))
    assert len(embedder.texts) == 1
    assert kb.search("text")[0].metadata == {"year": 2}


def test_last_duplicate_id_wins_across_batches(open_kb, tmp_path):
    kb = open_kb(tmp_path)
    kb.add([Document("a", "kept")])
    kb.add(
        iter(
            [*build_notes(255), Document("a", "passing"), Document("a", "kept"), Document("b", "x"), Document("b", "")]
        )
    )
    assert search_all_texts(kb)["a"] == "kept"
    assert "b" not in search_all_texts(kb)


def test_unusual_text_ids_and_metadata_round_trip(kb):
    metadata = {"tags": ["a", 1], "none": None, "empty": [], "deep": {"a": [{}]}, "#id": 2**70, "text": "\0\ud800"}
    odd = {"day": datetime.date(2026, 1, 2), "count": np.int64(3)}
    kb.add([Document("'; DROP TABLE:%_ 文", "nul\0 lone\ud800 😀", metadata=metadata | odd)])
    (passage,) = kb.search("lone")
    assert (passage.source, passage.text) == ("'; DROP TABLE:%_ 文", "nul  lone? 😀")
    assert passage.metadata == metadata | {"day": "2026-01-02", "count": 3}


@pytest.mark.parametrize(
    "invalid_document",
    ["text", Document("", "x"), Document(1, "x"), Document("b", None), Document("b", "x", metadata={"f": print})],
)
def test_list_with_invalid_document_adds_nothing(open_kb, tmp_path, invalid_document):
    kb = open_kb(tmp_path)
    with pytest.raises(UsageError):
        kb.add([*build_notes(300), invalid_document])
    assert load_stored_chunks(kb) == {}


def test_delete_treats_string_as_one_id(kb):
    kb.add([Document("a", "one"), Document("ab", "two")])
    kb.delete("ab")
    assert search_all_texts(kb) == {"a": "one"}


def test_add_writes_while_consuming_iterator(open_kb, tmp_path):
    kb = open_kb(tmp_path)

    def generate_documents():
        yield from build_notes(2500)
        assert len(load_stored_chunks(kb)) > 1000

    kb.add(generate_documents())
    assert len(load_stored_chunks(kb)) == 2500


def test_add_and_delete_span_several_requests(open_kb, location):
    open_kb(location).add(build_notes(700))
    other = open_kb(location)
    assert len(search_all_texts(other)) == 700
    other.delete([note.id for note in build_notes(699)])
    assert list(search_all_texts(other)) == ["note699"]


def test_second_client_sees_each_change(open_kb, location):
    reader, writer = open_kb(location), open_kb(location)
    assert reader.search("anything") == []
    writer.add([Document("a", "one"), Document("b", "two")])
    assert search_all_texts(reader) == {"a": "one", "b": "two"}
    writer.add([Document("a", "three")])
    writer.delete(["b"])
    assert search_all_texts(reader) == {"a": "three"}


def test_threads_share_one_knowledge_base(kb):
    def add_and_search(tag):
        for note in build_notes(4, tag):
            kb.add([note])
            assert kb.search(note.text, k=1, where={"source": note.id})[0].text == note.text

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_and_search, "abcd"))
    assert len(load_stored_chunks(kb)) == 16


async def test_concurrent_searches_equal_serial_searches(kb):
    kb.add(build_notes(20))
    queries = [f"number {number}" for number in range(20)]
    assert await asyncio.gather(*map(kb.asearch, queries)) == [kb.search(query) for query in queries]


def test_reranker_determines_order(open_kb, location):
    kb = open_kb(location, reranker=lambda query, candidates: [len(text) for text in candidates])
    kb.add([Document("short", "cat"), Document("long", "a dog, and nothing else")])
    assert [passage.source for passage in kb.search("cat")] == ["long", "short"]


@pytest.mark.parametrize("arguments", [(None,), ("q", 0), ("q", "5"), ("q", 5, {"$not": 1})])
def test_search_rejects_invalid_arguments_on_empty_index(open_kb, tmp_path, arguments):
    with pytest.raises(UsageError):
        open_kb(tmp_path).search(*arguments)


def test_search_raises_after_close(kb):
    kb.close()
    with pytest.raises(KnowledgeError, match="closed"):
        kb.search("x")


def test_create_false_creates_nothing(open_kb, location):
    for _ in range(2):
        with pytest.raises(KnowledgeError, match="does not exist"):
            open_kb(location, create=False)


def test_open_rejects_other_embedder_with_same_dimension(open_kb, location):
    open_kb(location).add(build_notes(1))
    with pytest.raises(KnowledgeError, match=r'"words", not "other".*rebuild'):
        open_kb(location, CountingEmbedder("other"))


def test_write_rejects_changed_dimension(open_kb, location):
    open_kb(location).add(build_notes(1))
    with pytest.raises(KnowledgeError, match=r"64.*\b8\b"):
        open_kb(location, CountingEmbedder(dimension=8)).add(build_notes(3))


def test_rebuild_keeps_documents_and_rechunks_for_new_embedder(open_kb, location, documents_directory):
    old = open_kb(location)
    old.sync(write_files(documents_directory, {"a.txt": build_paragraphs("file", 2)}))
    old.add([Document("b", "added", "Title", {"n": 1})])
    before = load_stored_chunks(old)

    with pytest.raises(EmbeddingError):
        open_kb(location, CountingEmbedder("small", fail_after=0), rebuild=True)
    assert load_stored_chunks(old) == before

    new = open_kb(location, small := CountingEmbedder("small", dimension=8, max_tokens=100), rebuild=True)
    assert {key: " ".join(chunks) for key, chunks in load_stored_chunks(new).items()} == {
        key: " ".join(chunks) for key, chunks in before.items()
    }
    assert max(map(len, small.texts)) < 300
    assert new.search("added", where={"n": 1})[0].source == "b"
    assert new.sync(documents_directory).unchanged == ["a.txt"]
    for stale in (lambda: old.search("added"), lambda: old.add(build_notes(1))):
        with pytest.raises(KnowledgeError, match='"small", not "words"'):
            stale()


def test_rebuild_aborts_after_concurrent_write(open_kb, location):
    writer = open_kb(location)
    writer.add(build_notes(1))

    class WritingEmbedder(CountingEmbedder):
        def embed_documents(self, batch):
            writer.add([Document("late", "written meanwhile")])
            return super().embed_documents(batch)

    with pytest.raises(KnowledgeError, match="during the rebuild"):
        open_kb(location, WritingEmbedder("other"), rebuild=True)
    assert set(search_all_texts(writer)) == {"note0", "late"}


def test_copy_embeds_nothing_and_returns_same_results(open_kb, location, tmp_path, documents_directory, embedder):
    local = open_kb(tmp_path / "deep/local")
    local.sync(write_files(documents_directory, {"a.txt": build_paragraphs("alpha", 3), "b.txt": "beta"}))
    local.sync(write_files(tmp_path / "more", {"c.txt": "gamma"}), name="manuals")
    local.add([Document("d", "delta", metadata={"n": 1}), Document("zero vector", "...")])
    embedder.batches.clear()

    assert (local.copy_to(location), local.copy_to(location)) == (5, 0)
    copy = open_kb(location)
    assert copy.sync(documents_directory).unchanged == ["a.txt", "b.txt"]
    assert len(copy.folders()) == 2
    assert "manuals" in copy.folders()
    assert embedder.texts == []
    for query in ("alpha part1", "beta", "delta gamma"):
        original_results, copied_results = (kb.search(query, k=9) for kb in (local, copy))
        assert [(p.source, p.text, p.metadata) for p in original_results] == [
            (p.source, p.text, p.metadata) for p in copied_results
        ]
        assert [p.score for p in original_results] == pytest.approx([p.score for p in copied_results], abs=1e-4)


def test_default_embedder_matches_paraphrase(location):
    with KnowledgeBase(location) as kb:
        kb.add([Document("refunds", "Refunds are paid within five days."), Document("cats", "Cats purr when content.")])
        assert kb.search("how do I get my money back?")[0].source == "refunds"


def test_delete_by_filter_removes_only_added_documents(kb, documents_directory):
    kb.sync(write_files(documents_directory, {"a.txt": "file"}))
    kb.add([Document(tenant, tenant, metadata={"tenant": tenant}) for tenant in ("acme", "globex", "initech")])
    assert kb.delete(where={"tenant": "acme"}) == 1
    assert kb.delete(where={"tenant": {"$ne": "globex"}}) == 1
    assert set(search_all_texts(kb)) == {"a.txt", "globex"}


def test_delete_warns_if_filter_matches_only_synced_files(sqlite_kb, documents_directory, caplog):
    sqlite_kb.sync(write_files(documents_directory, {"a.txt": "file"}))
    assert sqlite_kb.delete(where={"source": "a.txt"}) == 0
    assert "only synced files" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"ids": {"tenant": "acme"}}, r"delete\(where=\{'tenant': 'acme'\}\)"),
        ({}, "exactly one"),
        ({"ids": "tenant", "where": {"tenant": "acme"}}, "exactly one"),
        ({"where": {}}, "every added document"),
    ],
)
def test_delete_rejects_ambiguous_arguments(sqlite_kb, arguments, advice):
    sqlite_kb.add(Document("tenant", "text", metadata={"tenant": "acme"}))
    with pytest.raises(UsageError, match=advice):
        sqlite_kb.delete(**arguments)
    assert list(search_all_texts(sqlite_kb)) == ["tenant"]


async def test_blocked_searches_leave_default_executor_free(sqlite_kb, embedder, monkeypatch):
    sqlite_kb.add(build_notes(1))
    is_released, embed_queries = threading.Event(), embedder.embed_queries
    monkeypatch.setattr(embedder, "embed_queries", lambda texts: is_released.wait() and embed_queries(texts))
    searches = [asyncio.create_task(sqlite_kb.asearch("note")) for _ in range(40)]
    await asyncio.sleep(0)
    try:
        assert await asyncio.wait_for(asyncio.to_thread(int, "7"), 30) == 7
    finally:
        is_released.set()
    assert all(await asyncio.gather(*searches))
