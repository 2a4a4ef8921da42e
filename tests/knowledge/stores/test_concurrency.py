"""Real processes that are killed, run out of disk space, fork, or write concurrently."""

import json
import multiprocessing
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rag_tools import Document, KnowledgeError
from rag_tools.knowledge.stores.chroma import store as chroma_store
from tests.knowledge.fixtures import build_notes, build_paragraphs, load_stored_chunks, search_all_texts, write_files
from tests.support.chroma_server import Gateway

NAMES = [f"{number:02}.txt" for number in range(24)]
OLD, NEW = ("old",) * 5, ("new",) * 4


def start_worker(location, directory, **options):
    command = [sys.executable, "-m", "tests.knowledge.stores.sync_worker", location, directory, json.dumps(options)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=Path(__file__).parents[3], stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def sync_then_edit(kb, documents_directory):
    kb.sync(write_files(documents_directory, {name: build_paragraphs(f"old {name}", 5) for name in NAMES}))
    write_files(documents_directory, {name: build_paragraphs(f"new {name}", 4) for name in NAMES})


def get_document_states(kb):
    states = {
        source: tuple(chunk[:3] for chunk in chunks)
        for (directory, source), chunks in load_stored_chunks(kb).items()
        if directory
    }
    assert sorted(states) == NAMES
    return set(states.values())


@pytest.mark.parametrize("kill_at", [("INSERT INTO chunks", 43), ("UPDATE state SET revision", 2)])
def test_writer_killed_in_transaction_leaves_documents_whole(open_kb, tmp_path, documents_directory, kill_at):
    sync_then_edit(kb := open_kb(tmp_path / "index"), documents_directory)
    worker = start_worker(tmp_path / "index", documents_directory, kill_at=kill_at)
    worker.communicate()
    assert worker.returncode == -signal.SIGKILL
    assert get_document_states(kb) == get_document_states(open_kb(tmp_path / "index")) == {OLD, NEW}
    kb.sync(documents_directory)
    assert get_document_states(kb) == {NEW}


def test_writer_killed_before_postgres_commit_leaves_documents_whole(open_kb, postgres_url, documents_directory):
    sync_then_edit(kb := open_kb(postgres_url), documents_directory)
    worker = start_worker(postgres_url, documents_directory, kill_at_write=2)
    worker.communicate()
    assert worker.returncode == -signal.SIGKILL
    assert get_document_states(kb) == {OLD, NEW}
    assert len(kb.search("part0", k=999)) == sum(map(len, load_stored_chunks(kb).values()))
    kb.sync(documents_directory)
    assert get_document_states(kb) == {NEW}


@pytest.mark.parametrize("step", ["/upsert", "/delete"])
def test_writer_killed_around_chroma_commit_leaves_documents_whole(
    open_kb, chroma_server, chroma_client, collection_name, documents_directory, step, monkeypatch
):
    sync_then_edit(kb := open_kb(f"{chroma_server.url}/{collection_name}"), documents_directory)

    def kill_at_second_request(path, headers):
        if sum(path.endswith(step) for path in gateway.paths) == 2:
            worker.kill()
            return 502, "the client is gone"
        return None

    with Gateway(chroma_server.url, kill_at_second_request) as gateway:
        worker = start_worker(f"{gateway.url}/{collection_name}", documents_directory)
        worker.communicate()
    assert worker.returncode == -signal.SIGKILL
    assert get_document_states(kb) <= {OLD, NEW}
    assert len(kb.search("part0", k=999)) == sum(map(len, load_stored_chunks(kb).values()))

    kb.sync(documents_directory)
    assert get_document_states(kb) == {NEW}
    assert (
        chroma_client.get_collection(collection_name).count() > 24 * 4
    )  # They could be those of a writer that is still at work.
    monkeypatch.setattr(chroma_store, "time", FutureClock)
    kb.sync(documents_directory)
    assert chroma_client.get_collection(collection_name).count() == 24 * 4
    assert get_document_states(kb) == {NEW}


class FutureClock:
    @staticmethod
    def time():
        return 2**33


def test_full_disk_is_reported_and_loses_nothing(open_kb, tmp_path, documents_directory):
    sync_then_edit(kb := open_kb(tmp_path / "index"), documents_directory)
    worker = start_worker(tmp_path / "index", documents_directory, file_size=300_000)
    assert "Free some disk space" in worker.communicate()[1]
    assert get_document_states(kb) == {OLD, NEW}
    kb.sync(documents_directory)
    assert get_document_states(kb) == {NEW}


@pytest.mark.parametrize("is_new_index", [True, False], ids=["racing to create the index", "replacing documents"])
def test_two_writers_and_a_reader_lose_nothing(open_kb, location, documents_directory, is_new_index):
    if is_new_index:
        write_files(documents_directory, {name: build_paragraphs(f"new {name}", 4) for name in NAMES})
    else:
        sync_then_edit(open_kb(location), documents_directory)
    workers = [start_worker(location, documents_directory, tag=tag) for tag in ("left", "right")]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
    for worker in workers:
        print(file=worker.stdin, flush=True)

    readers = [open_kb(location, search_mode=mode) for mode in ["memory", "server"][: 1 + ("://" in location)]]
    while any(worker.poll() is None for worker in workers):
        for reader in readers:
            chunk_tags = tuple(passage.text[:3] for passage in reader.search("part0", k=99, where={"source": "07.txt"}))
            assert chunk_tags in (OLD, NEW) or (is_new_index and not chunk_tags)
    assert [(worker.communicate()[1], worker.returncode) for worker in workers] == [("", 0)] * 2
    assert get_document_states(reader) == {NEW}
    assert len(reader.search("number", k=999)) == 24 * 4 + 30


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_can_write_to_parent_index(kb):
    kb.add(build_notes(1, "parent"))
    child = multiprocessing.get_context("fork").Process(target=kb.add, args=[build_notes(1, "child")])
    child.start()
    child.join()
    assert set(search_all_texts(kb)) == {"parent0", "child0"}


def run_in_forked_children(function, count):
    """Return the exit code of each child. A child that hangs is killed."""
    children = [multiprocessing.get_context("fork").Process(target=function, args=[index]) for index in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
        child.join()
    return [child.exitcode for child in children]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_forked_during_searches_get_their_own_results(kb):
    kb.add(build_notes(4))
    is_done = threading.Event()

    def search_note(index):
        for _ in range(5):
            (passage,) = kb.search("note", where={"source": f"note{index}"})
            assert passage.text == f"note number {index}"

    def search_until_done():
        while not is_done.is_set():
            search_note(0)

    search_note(0)
    thread = threading.Thread(target=search_until_done)
    thread.start()
    try:
        assert run_in_forked_children(search_note, 4) == [0] * 4
    finally:
        is_done.set()
        thread.join()
    kb.add(Document("parent", "written after the forks"))
    assert len(search_all_texts(kb)) == 5


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_embedded_chroma_raises_in_forked_child(open_kb, tmp_path):
    import chromadb

    def search_and_expect_error(index):
        with pytest.raises(KnowledgeError, match="forked process"):
            kb.search("note")

    with chromadb.PersistentClient(tmp_path, chromadb.Settings(anonymized_telemetry=False)) as client:
        kb = open_kb(client)
        kb.add(build_notes(1))
        assert run_in_forked_children(search_and_expect_error, 1) == [0]
