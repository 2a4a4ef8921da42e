"""Writers keep the search cache up to date, and remove deleted documents from it."""

import errno
import shutil

import numpy as np
import pytest

from rag_tools import Document
from rag_tools.knowledge.retrieval import snapshot_cache
from rag_tools.knowledge.stores.sqlite import SQLiteStore
from rag_tools.search.bm25 import BM25Index
from rag_tools.search.terms import hash_terms
from tests.knowledge.fixtures import build_notes, write_files

FILES = {f"{number}.txt": f"crate {number} holds {number % 7} ropes" for number in range(25)}


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(snapshot_cache, "_CHUNKS_PER_SEGMENT", 10)


@pytest.fixture
def index(open_kb, tmp_path, documents_directory):
    open_kb(tmp_path / "index").sync(write_files(documents_directory, FILES))
    return tmp_path / "index"


def list_segments(kb):
    return sorted(kb._backend.cache_directory.glob("search/*.npz"))


def count_cached_rows(kb):
    """Return the number of cached vectors, and of cached rows that contain the secret word."""
    vectors = secret_rows = 0
    for path in list_segments(kb):
        with np.load(path) as arrays:
            vectors += len(arrays["vectors"])
            for postings in BM25Index.from_arrays(arrays)._segments:
                secret_rows += sum(span.stop - span.start for span in postings.find_terms(hash_terms("zanzibar"))[1])
    return vectors, secret_rows


def get_ranking(kb):
    return [(passage.source, round(passage.score, 4)) for passage in kb.search("crate 12 with 5 ropes", k=100)]


def get_ranking_without_cache(open_kb, index):
    shutil.copytree(index, index.with_name("copy"), ignore=shutil.ignore_patterns(".index-cache"))
    (index.with_name("copy") / ".index-cache").touch()
    return get_ranking(open_kb(index.with_name("copy")))


def test_the_first_search_after_a_sync_or_a_large_add_reads_no_document(open_kb, index, monkeypatch):
    long_lived_kb = open_kb(index)
    long_lived_kb.search("crate")
    open_kb(index).add(build_notes(200))
    expected, load = get_ranking_without_cache(open_kb, index), SQLiteStore.load_documents
    monkeypatch.setattr(
        SQLiteStore, "load_documents", lambda store, versions: pytest.fail() if versions else load(store, ())
    )
    assert get_ranking(open_kb(index)) == get_ranking(long_lived_kb) == expected


def test_edit_rewrites_one_segment(open_kb, index, documents_directory):
    kb = open_kb(index)
    before = {path.read_bytes() for path in list_segments(kb)}
    kb.sync(write_files(documents_directory, {"12.txt": "crate 12 is empty"}))
    after = {path.read_bytes() for path in list_segments(kb)}
    assert (len(before), len(after), len(after - before)) == (3, 3, 1)
    assert get_ranking(kb) == get_ranking_without_cache(open_kb, index)


@pytest.mark.parametrize("operation", ["edit", "remove", "forget", "delete"])
def test_deleted_text_leaves_no_rows_in_cache(open_kb, location, documents_directory, tmp_path, operation):
    kb = open_kb(location, search_mode="memory")
    other = write_files(tmp_path / "other", {"a.txt": "alpha", "trip.txt": "zanzibar"})
    kb.sync(write_files(documents_directory, FILES))
    kb.sync(other)
    kb.add([Document("secret", "zanzibar")])
    kb.search("crate")
    assert count_cached_rows(kb) == (28, 2)
    if operation == "delete":
        kb.delete(["secret"])
        assert count_cached_rows(kb)[1] <= 1
        open_kb(location, search_mode="memory").search("crate")  # Restores the rest of the deleted segment.
    elif operation == "forget":
        kb.forget(other)
    else:
        kb.sync(write_files(other, {"trip.txt": "" if operation == "remove" else "redacted"}))
    edited = 28 if kb._backend.index_directory else 27
    assert count_cached_rows(kb) == ({"edit": edited, "forget": 26}.get(operation, 27), 1)


def test_stale_segment_is_deleted_when_disk_is_full(open_kb, index, documents_directory, monkeypatch):
    def raise_disk_full(*arguments, **arrays):
        raise OSError(errno.ENOSPC, "No space left on device")

    kb = open_kb(index)
    monkeypatch.setattr(np, "savez", raise_disk_full)
    (documents_directory / "3.txt").unlink()
    assert kb.sync(documents_directory).removed == ["3.txt"]
    assert len(list_segments(kb)) == 2
    assert get_ranking(kb) == get_ranking_without_cache(open_kb, index)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:999], lambda data: data[:2500] + bytes(99) + data[2599:]]
)
def test_segment_has_no_text_and_is_rebuilt_if_damaged(open_kb, index, damage):
    for path in list_segments(open_kb(index)):
        assert b"crate" not in path.read_bytes()
        path.write_bytes(damage(path.read_bytes()))
    assert get_ranking(open_kb(index)) == get_ranking(open_kb(index)) == get_ranking_without_cache(open_kb, index)
    assert count_cached_rows(open_kb(index)) == (25, 0)


def test_duplicated_segment_counts_once(open_kb, index):
    first, *_ = list_segments(open_kb(index))
    shutil.copy(first, first.with_name("restored.npz"))
    assert get_ranking(open_kb(index)) == get_ranking_without_cache(open_kb, index)
