import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from rag_tools._internal import sqlite_connection
from rag_tools._internal.sqlite_connection import Database


@pytest.fixture
def reader(tmp_path):
    """A connection whose open transaction blocks every truncation of the WAL."""
    with closing(sqlite3.connect(tmp_path / "index", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE items (name); INSERT INTO items VALUES (1)")
        connection.execute("BEGIN")
        connection.execute("SELECT * FROM items").fetchall()
        yield connection


def test_truncation_fails_while_a_reader_outlasts_the_timeout(tmp_path, reader):
    with closing(Database(tmp_path / "index", "The index", timeout=0.05)) as database:
        assert not database.truncate_write_ahead_log()
        reader.commit()
        assert database.truncate_write_ahead_log()


def test_truncation_waits_for_the_checkpoint_of_another_connection(tmp_path, reader, monkeypatch):
    databases = [Database(tmp_path / "index", "The index", timeout=30) for _ in range(2)]
    with closing(databases[0]), closing(databases[1]), ThreadPoolExecutor(2) as pool:
        retry_delays = []
        clock = SimpleNamespace(
            monotonic=time.monotonic, sleep=lambda seconds: (retry_delays.append(seconds), time.sleep(seconds))
        )
        monkeypatch.setattr(sqlite_connection, "time", clock)
        # One checkpoint waits for the reader, so the other finds the checkpoint lock held.
        futures = [pool.submit(database.truncate_write_ahead_log) for database in databases]
        while not retry_delays and not any(future.done() for future in futures):
            time.sleep(0.01)
        reader.commit()
        assert [future.result() for future in futures] == [True, True]
    assert retry_delays
