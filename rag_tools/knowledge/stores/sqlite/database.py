"""The file of a local index, which all of its namespaces share: creating, migrating, rebuilding and compacting it."""

import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from rag_tools._internal.cache_files import create_private_directory
from rag_tools._internal.sqlite_connection import Database, build_missing_index_error
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.format import (
    FORMAT_VERSION,
    build_embedder_mismatch_error,
    build_rebuild_conflict_error,
    check_format_version,
)
from rag_tools.knowledge.stores.protocol import IndexSettings
from rag_tools.knowledge.stores.sqlite import schema

DATABASE_FILE_NAME = "index.sqlite3"
_CACHE_DIRECTORY_NAME = ".index-cache"

type Select = Callable[[str, Sequence[object]], sqlite3.Cursor]
"""Runs a query that is written for the current format, with its parameters."""


class IndexDatabase:
    """The index in `directory`. If there is none, one is created with `new_settings`, unless that is None.

    Attributes:
        settings: The settings, as of opening the index or of the last change through this object.
    """

    def __init__(self, directory: Path, new_settings: IndexSettings | None, timeout: float) -> None:
        self.label = f'The index "{directory}"'
        self.directory = directory.resolve()
        self.cache_directory = self.directory / _CACHE_DIRECTORY_NAME
        self._staging_directory = self.cache_directory / "rebuild"
        self._timeout = timeout
        self._needs_checkpoint = False
        self._database = Database(self.directory / DATABASE_FILE_NAME, self.label, timeout)
        try:
            self.settings = self._open_or_create(new_settings)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def begin_read(self) -> Iterator[Select]:
        """Open a read transaction. The format is checked each time, because another process may migrate the index."""
        with self._database.begin_transaction() as connection:
            prefix = self._get_query_prefix(connection)
            yield lambda query, parameters: connection.execute(prefix + query, parameters)

    @contextmanager
    def begin_write(self, namespace: str) -> Iterator[sqlite3.Connection]:
        """Open a write transaction that also updates the revision of `namespace`, if it changes any row."""
        with self._database.begin_transaction(write=True) as connection:
            self.check_embedder(self._read_settings(connection).embedder_id)
            initial_change_count = connection.total_changes
            yield connection
            if connection.total_changes != initial_change_count:
                self._needs_checkpoint = True
                revision = secrets.token_hex(8)
                connection.execute("UPDATE state SET revision = ?", (revision,))
                connection.execute("DELETE FROM namespaces WHERE name = ?", (namespace,))
                insert = "INSERT INTO namespaces SELECT namespace, ? FROM documents WHERE namespace = ? LIMIT 1"
                connection.execute(insert, (revision, namespace))

    def check_embedder(self, stored_id: str) -> None:
        """Raise if another process has rebuilt the index with another embedder since it was opened."""
        if stored_id != self.settings.embedder_id:
            raise build_embedder_mismatch_error(self.label, stored_id, self.settings.embedder_id, self.directory)

    def save_settings(self, settings: IndexSettings) -> None:
        """Record `settings`, and migrate format 1, in one transaction."""
        with self._begin_schema_change() as connection:
            stored = self._read_settings(connection)
            if stored.embedder_id != settings.embedder_id:
                self.check_embedder(stored.embedder_id)
            if stored.format_version < FORMAT_VERSION:
                schema.migrate_tables(connection)
            connection.execute(
                "UPDATE state SET embedder = ?, chunk_size = ?", (settings.embedder_id, settings.chunk_size)
            )
        self.settings = settings
        self._needs_checkpoint = True
        self.checkpoint()

    def checkpoint(self) -> None:
        """Release free pages and empty the WAL, which holds deleted text and is not yet synced to disk."""
        if self._needs_checkpoint:
            self._needs_checkpoint = False
            with self._database.connect() as connection:
                connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def erase_deleted_data(self) -> None:
        """Rewrite the file. `secure_delete` misses the stale copies of rows that were moved between pages."""
        from filelock import Timeout

        with self._database.connect() as connection:
            connection.execute("VACUUM")
        if not self._database.truncate_write_ahead_log():
            raise self.build_error(
                "is being read by a long transaction of another process, so the deleted documents are still in its "
                "write-ahead log. Repeat the deletion when that transaction has ended."
            )
        if self._staging_directory.exists():
            # A running rebuild holds the lock. It will detect the deletion, and discard its own copy.
            with suppress(Timeout), self._lock_staging_directory(timeout=0):
                pass

    def rebuild(self, settings: IndexSettings, populate: Callable[[IndexDatabase], None]) -> None:
        """Call `populate` with an empty index that has `settings`, then replace all tables in one transaction."""
        try:
            create_private_directory(self.cache_directory)
            lock = self._lock_staging_directory(timeout=-1)
        except OSError as error:
            raise self.build_error(f"cannot be rebuilt: {error.strerror}. Check that it is writable.") from error
        with lock:
            with self._database.begin_transaction() as connection:
                self.settings, revision = self._read_settings(connection), _read_index_revision(connection)
            if self.settings == settings:  # Another process rebuilt it while this one waited for the lock.
                return
            try:
                with closing(IndexDatabase(self._staging_directory, settings, self._timeout)) as staging_database:
                    populate(staging_database)
                self._replace_tables(revision)
            finally:
                shutil.rmtree(self._staging_directory, ignore_errors=True)
        self.settings = settings
        self._needs_checkpoint = True
        self.checkpoint()

    def close(self) -> None:
        """Close the connection."""
        self._database.close()

    def build_error(self, problem: str) -> KnowledgeError:
        """Return an error whose message is the label followed by `problem`."""
        return KnowledgeError(f"{self.label} {problem}", path=self.directory)

    def _open_or_create(self, new_settings: IndexSettings | None) -> IndexSettings:
        if new_settings is not None:
            if not os.access(self._database.path, os.F_OK):
                self._write_gitignore()
            self._database.create_file()
        if self._database.is_empty():
            if new_settings is None:
                raise build_missing_index_error(self.label, self._database.path)
            self._create_tables(new_settings)
        with self._database.begin_transaction() as connection:
            if connection.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
                raise self.build_error(f"has an {DATABASE_FILE_NAME} of another program. Choose another directory.")
            return self._read_settings(connection)

    def _write_gitignore(self) -> None:
        try:
            create_private_directory(self.directory)
            # "*" would also hide the user's files, if the directory has any.
            own_names = (DATABASE_FILE_NAME, ".gitignore")
            has_other_files = any(not path.name.startswith(own_names) for path in self.directory.iterdir())
            with (self.directory / ".gitignore").open("ab") as file:
                index_rules = f"\n/{DATABASE_FILE_NAME}*\n/{_CACHE_DIRECTORY_NAME}/\n".encode()
                file.write(index_rules if has_other_files or file.tell() else b"*\n")
        except OSError as error:
            raise self.build_error(f"cannot be created: {error.strerror}. Choose a writable directory.") from error

    def _create_tables(self, settings: IndexSettings) -> None:
        with self._database.connect() as connection:
            # A chunk with its vector fills over half of a default 4 kB page, which would waste the rest.
            connection.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL")
        self._database.enable_write_ahead_log()
        with self._begin_schema_change() as connection:
            if self._database.is_empty():  # Another process may have created them first.
                schema.create_tables(connection, settings)

    @contextmanager
    def _begin_schema_change(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction without foreign keys. SQLite ignores that pragma inside a transaction."""
        with self._database.connect() as connection:
            connection.execute("PRAGMA foreign_keys = OFF")
            try:
                with self._database.begin_transaction(write=True):
                    yield connection
            finally:
                connection.execute("PRAGMA foreign_keys = ON")

    def _lock_staging_directory(self, timeout: float) -> AbstractContextManager[object]:
        """Acquire the rebuild lock, and delete the copy that a killed rebuild left."""
        from filelock import FileLock

        lock = FileLock(self.cache_directory / "rebuild.lock", timeout=timeout).acquire()
        shutil.rmtree(self._staging_directory, ignore_errors=True)
        return lock

    def _replace_tables(self, expected_revision: str) -> None:
        with self._database.connect() as connection:
            connection.execute("ATTACH ? AS staging", (str(self._staging_directory / DATABASE_FILE_NAME),))
            try:
                with self._begin_schema_change():
                    if _read_index_revision(connection) != expected_revision:
                        raise build_rebuild_conflict_error(self.label, self.directory)
                    if self._read_settings(connection).format_version < FORMAT_VERSION:
                        schema.migrate_tables(connection)
                    for table in schema.TABLE_NAMES:
                        connection.execute(f"DELETE FROM main.{table}")
                        connection.execute(f"INSERT INTO main.{table} SELECT * FROM staging.{table}")
            finally:
                connection.execute("DETACH staging")

    def _read_format_version(self, connection: sqlite3.Connection) -> int:
        format_version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        check_format_version(self.label, format_version, self.directory)
        return format_version

    def _get_query_prefix(self, connection: sqlite3.Connection) -> str:
        return "" if self._read_format_version(connection) == FORMAT_VERSION else schema.FORMAT_1_VIEWS

    def _read_settings(self, connection: sqlite3.Connection) -> IndexSettings:
        query = self._get_query_prefix(connection) + "SELECT embedder, chunk_size FROM state"
        embedder_id, chunk_size = connection.execute(query).fetchone()
        return IndexSettings(embedder_id, chunk_size, self._read_format_version(connection))


def _read_index_revision(connection: sqlite3.Connection) -> str:
    """Return the token that changes with every write to any namespace."""
    revision: str = connection.execute("SELECT revision FROM main.state").fetchone()[0]
    return revision
