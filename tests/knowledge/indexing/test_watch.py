"""`watch_directory`, with real file system events."""

import shutil
import threading
import time

import pytest

from rag_tools import KnowledgeError
from tests.knowledge.fixtures import search_all_texts, write_files

TIMEOUT_SECONDS = 45


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_changes_are_synced_until_the_block_ends(open_kb, documents_directory):
    kb, reports = open_kb(documents_directory / "index").with_namespace("acme"), []
    write_files(documents_directory, {"a.txt": "alpha", "b.txt": "beta"})
    with kb.watch_directory(documents_directory, exclude="*.log", on_sync=reports.append) as watcher:
        assert reports[0].added == ["a.txt", "b.txt"]
        write_files(documents_directory, {"a.txt": "edited", "new/c.txt": "gamma", "d.log": "excluded"})
        (documents_directory / "b.txt").unlink()
        wait_until(lambda: search_all_texts(kb) == {"a.txt": "edited", "new/c.txt": "gamma"})
        write_files(documents_directory, {"new/c.txt": "delta"})
        wait_until(lambda: reports[-1].updated == ["new/c.txt"])
        assert not watcher.wait(0)
    assert watcher.wait(0)
    assert "rag-tools-watcher" not in [thread.name for thread in threading.enumerate()]


def test_failed_sync_is_reported_and_retried(sqlite_kb, documents_directory, embedder):
    errors = []
    with sqlite_kb.watch_directory(documents_directory, on_error=errors.append) as watcher:
        embedder.fail_after = 0
        write_files(documents_directory, {"a.txt": "alpha"})
        wait_until(lambda: errors)
        embedder.fail_after = None
        wait_until(lambda: watcher.last_error is None)
        assert search_all_texts(sqlite_kb) == {"a.txt": "alpha"}
    assert "the service is down" in str(errors[0])


def test_replaced_directory_is_watched_again(sqlite_kb, documents_directory):
    write_files(documents_directory, {"a.txt": "alpha"})
    with sqlite_kb.watch_directory(documents_directory) as watcher:
        shutil.rmtree(documents_directory)
        wait_until(lambda: watcher.last_error)
        assert search_all_texts(sqlite_kb) == {"a.txt": "alpha"}
        for text in ("restored", "edited"):
            write_files(documents_directory, {"a.txt": text})
            wait_until(lambda text=text: search_all_texts(sqlite_kb) == {"a.txt": text})


def test_missing_directory_raises_on_entry(sqlite_kb, tmp_path):
    with pytest.raises(KnowledgeError, match="cannot be read"), sqlite_kb.watch_directory(tmp_path / "missing"):
        pass
