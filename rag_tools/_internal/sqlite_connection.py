"""A connection to a SQLite file that threads and processes share."""

import os
import shutil
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rag_tools._internal.cache_files import create_private_directory
from rag_tools.errors import KnowledgeError

_MIN_FREE_BYTES_FOR_WAL = 64 * 1024
_WAL_RETRY_SECONDS = 0.01

_DAMAGED_ADVICE = "Restore it from a backup, or delete it and sync again."
_NOT_WRITABLE_ADVICE = "Check the permissions of its directory, and that its disk is not full."
_DISK_FULL_ADVICE = "No document was partially written. Free some disk space and retry."
_ADVICE_BY_ERROR_CODE = {
    sqlite3.SQLITE_BUSY: "Another process is writing to it. Retry, or increase timeout=.",
    sqlite3.SQLITE_CANTOPEN: _NOT_WRITABLE_ADVICE,
    sqlite3.SQLITE_READONLY: _NOT_WRITABLE_ADVICE,
    sqlite3.SQLITE_FULL: _DISK_FULL_ADVICE,
    sqlite3.SQLITE_IOERR: _DISK_FULL_ADVICE,
}


class Database:
    """One lazily opened connection. It is reopened after a fork, and when the file is replaced.

    Args:
        path: The database file.
        label: Names the database at the start of error messages.
        timeout: Seconds to wait for another writer.
    """

    def __init__(self, path: Path, label: str, timeout: float) -> None:
        self.path = path.absolute()
        self._label = label
        self._timeout = timeout
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._close_connection: weakref.finalize[[], Database] | None = None
        self._file_identity: object = None
        self._is_immutable = False
        with _registry_lock:
            _databases.add(self)

    def create_file(self) -> None:
        """Create an empty file that only its owner can read, unless it exists. SQLite gives its WAL the same mode."""
        try:
            create_private_directory(self.path.parent)
            # Closing any descriptor of a file releases the process's POSIX locks on it. So an existing file is never
            # opened, and other threads wait here until the new one is closed.
            with _registry_lock, suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise self._build_error(f"cannot be created: {error.strerror}. {_NOT_WRITABLE_ADVICE}") from error

    def is_empty(self) -> bool:
        """Return whether the database has no tables."""
        with self.connect() as connection:
            return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for the exclusive use of this thread. SQLite errors become `KnowledgeError`."""
        with self._lock:
            try:
                yield self._get_connection()
            except sqlite3.Error as error:
                advice = _ADVICE_BY_ERROR_CODE.get(_get_error_code(error), _DAMAGED_ADVICE)
                raise self._build_error(f"cannot be used: {error}. {advice}") from error

    @contextmanager
    def begin_transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Like `connect`, inside a transaction that commits on success and rolls back on an error."""
        with self.connect() as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def enable_write_ahead_log(self) -> None:
        """Let readers continue during a write. SQLite ignores the busy timeout for this pragma, so it is retried."""
        deadline = time.monotonic() + self._timeout
        with self.connect() as connection:
            while True:
                try:
                    connection.execute("PRAGMA journal_mode = WAL")
                    return
                except sqlite3.OperationalError as error:
                    if _get_error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(_WAL_RETRY_SECONDS)

    def truncate_write_ahead_log(self) -> bool:
        """Empty the WAL, and return whether that succeeded before the timeout.

        SQLite waits for readers and writers, but not for another connection's checkpoint, so that case is retried.
        """
        deadline = time.monotonic() + self._timeout
        with self.connect() as connection:
            while True:
                is_blocked, frame_count, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if not is_blocked or frame_count != -1 or time.monotonic() > deadline:
                    return not is_blocked
                time.sleep(_WAL_RETRY_SECONDS)

    def close(self) -> None:
        """Close the connection. The next use opens a new one."""
        with self._lock:
            if self._close_connection is not None:
                self._close_connection()
            self._connection = self._close_connection = None

    def _get_connection(self) -> sqlite3.Connection:
        try:
            stat = self.path.stat()
        except PermissionError as error:
            raise self._build_error(f"cannot be opened: {error.strerror}. {_NOT_WRITABLE_ADVICE}") from error
        except OSError as error:
            raise build_missing_index_error(self._label, self.path) from error
        # Without a WAL, SQLite can read the file only in immutable mode, in which it does not notice changes. The
        # modification time is then part of the identity, so that a change reopens the connection.
        if self._connection is None or self._is_immutable:
            self._is_immutable = not self._can_create_wal()
        file_identity = (stat.st_ino, stat.st_mtime_ns if self._is_immutable else None)
        if self._connection is None or file_identity != self._file_identity:
            self.close()
            uri = self.path.as_uri() + ("?mode=ro&immutable=1" if self._is_immutable else "?mode=rw")
            connection = sqlite3.connect(
                uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
            )
            self._close_connection = weakref.finalize(self, connection.close)
            connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
            self._connection, self._file_identity = connection, file_identity
        return self._connection

    def _can_create_wal(self) -> bool:
        if os.access(f"{self.path}-wal", os.F_OK):
            return True
        if not os.access(self.path.parent, os.W_OK):
            return False
        usage = shutil.disk_usage(self.path.parent)
        return usage.total == 0 or usage.total - usage.used >= _MIN_FREE_BYTES_FOR_WAL  # Some report no total.

    def _build_error(self, problem: str) -> KnowledgeError:
        return KnowledgeError(f"{self._label} {problem}", path=self.path)


def build_missing_index_error(label: str, path: Path | None = None) -> KnowledgeError:
    """Return the error for an index that was opened without permission to create it, or was deleted."""
    message = f"{label} does not exist. Check the location, or sync a directory to it (rag-tools index)."
    return KnowledgeError(message, path=path)


def _get_error_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


# A child must not inherit an open connection: SQLite would believe that it holds the parent's file locks, and a mutex
# that another thread held would stay locked. So a fork waits for running transactions and closes every connection.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.RLock()
_locks_held_during_fork: list[ExitStack] = []


def _close_databases_before_fork() -> None:
    locks = ExitStack()
    locks.enter_context(_registry_lock)
    _locks_held_during_fork.append(locks)
    for database in list(_databases):
        locks.enter_context(database._lock)
        database.close()


def _release_databases_after_fork() -> None:
    _locks_held_during_fork.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_databases_before_fork,
        after_in_parent=_release_databases_after_fork,
        after_in_child=_release_databases_after_fork,
    )
