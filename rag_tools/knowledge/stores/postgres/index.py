"""Creates, checks and rebuilds the schema of an index: the operations on all of its namespaces."""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from psycopg import errors, sql

from rag_tools._internal.sqlite_connection import build_missing_index_error
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.cache_directories import get_server_cache_directory
from rag_tools.knowledge.stores.format import (
    build_embedder_mismatch_error,
    build_rebuild_conflict_error,
    check_format_version,
    hash_namespace,
)
from rag_tools.knowledge.stores.postgres.connection import Access, Connection, PostgresClient
from rag_tools.knowledge.stores.postgres.tables import CREATE_TABLES, NAMESPACE_TABLE_NAMES
from rag_tools.knowledge.stores.protocol import IndexSettings
from rag_tools.search.analyzer import ANALYZER_VERSION

logger = logging.getLogger(__name__)

MIN_CHUNKS_FOR_VECTOR_INDEX = 2000
"""A smaller index is scanned. Waiting also lets a first large write build the graph at once, which is much faster."""

_MAX_HNSW_DIMENSION = 4000
_MIN_PGVECTOR_VERSION = (0, 8)  # The first with iterative index scans, which filters need.
_CREATION_LOCK_KEY = int.from_bytes(b"ragtools")
_SELECT_STATE = "SELECT format_version, analyzer_version, embedder, chunk_size, dimension FROM rag_tools_state"


class IndexState(NamedTuple):
    """The row of the table `rag_tools_state`."""

    format_version: int
    analyzer_version: int
    embedder_id: str
    chunk_size: int
    dimension: int | None


def get_vector_index_name(dimension: int | None) -> str:
    """Each dimension has its own partial HNSW index, so that a rebuild can change it without blocking searches."""
    return f"chunks_by_embedding_{dimension}"


class PostgresIndex:
    """The index in the schema `schema_name`. If it is missing, it is created with `new_settings`, if given.

    Attributes:
        settings: The settings, as of opening the index or of the last change through this object.
        analyzer_version: The version of the analyzer that produced the stored terms, likewise.
    """

    def __init__(self, client: PostgresClient, schema_name: str, new_settings: IndexSettings | None) -> None:
        self.client, self.label = client, client.label
        self._schema_name = schema_name
        self._is_staging = schema_name != client.url.schema_name
        self._may_create_vector_index = not self._is_staging
        state = self.run_transaction("read", self._find_state)
        if state is None and new_settings is not None:
            state = self.run_transaction("write", partial(self._create_tables, new_settings))
        if state is None:
            raise build_missing_index_error(self.label)
        self.settings = IndexSettings(state.embedder_id, state.chunk_size, state.format_version)
        self.analyzer_version = state.analyzer_version

    @cached_property
    def cache_directory(self) -> Path:
        """The local cache directory of the default namespace."""
        return get_server_cache_directory("postgres", hash_namespace(self.label), self)

    def run_transaction[T](self, access: Access, operation: Callable[[Connection], T]) -> T:
        """Call `operation` in a transaction on this index's tables."""
        return self.client.run_transaction(self._schema_name, access, operation)

    def read_state(self, connection: Connection, *, lock: str = "") -> IndexState:
        """Return the state, or raise if another process has rebuilt the index. `lock` is a locking clause."""
        state = IndexState(*connection.execute(f"{_SELECT_STATE} {lock}").fetchall()[0])
        check_format_version(self.label, state.format_version)
        if state.embedder_id != self.settings.embedder_id:
            raise build_embedder_mismatch_error(self.label, state.embedder_id, self.settings.embedder_id)
        return state

    def check_dimension(self, state: IndexState, dimension: int) -> None:
        """Raise a KnowledgeError if the index holds vectors of another dimension."""
        if state.dimension not in (None, dimension):
            raise KnowledgeError(
                f'{self.label} holds vectors of dimension {state.dimension}, but "{state.embedder_id}" now returns '
                f"dimension {dimension}. Give the changed embedder a new identity, and open the index with "
                "rebuild=True."
            )

    def save_settings(self, settings: IndexSettings) -> None:
        """Record the chunk size of `settings`. Only a rebuild changes the others."""

        def update_state(connection: Connection) -> None:
            self.read_state(connection, lock="FOR NO KEY UPDATE")
            connection.execute("UPDATE rag_tools_state SET chunk_size = %s", [settings.chunk_size])

        self.run_transaction("write", update_state)
        self.settings = settings

    def create_vector_index(self) -> None:
        """Build the HNSW index if the index has grown to need it. Writers wait meanwhile, but searches do not."""
        if not self._may_create_vector_index:
            return
        try:
            if self.run_transaction("read", self._needs_vector_index):
                self.run_transaction("write", self._build_vector_index)
        except KnowledgeError as error:
            self._may_create_vector_index = False
            logger.warning("Searches scan every vector until a write by the tables' owner builds the index. %s", error)

    def rebuild(self, settings: IndexSettings, populate: Callable[[PostgresIndex], None]) -> None:
        """Call `populate` with an empty index that has `settings`, then replace the rows of this one with its rows.

        The tables stay, with their privileges and partitions, and serve searches until the replacement is committed.
        """
        revisions = self.run_transaction("write", _read_revisions)
        # A user's schema cannot have this name, which contains spaces.
        staging_prefix = f"rag-tools rebuild {hash_namespace(self._schema_name)[:16]} "
        staging_name = staging_prefix + secrets.token_hex(8)
        try:
            populate(PostgresIndex(self.client, staging_name, settings))
            self.run_transaction("write", partial(self._replace_rows, staging_name, revisions))
        except BaseException:
            with suppress(KnowledgeError):
                self.run_transaction("write", partial(_drop_schemas, staging_name))
            raise
        self.settings, self.analyzer_version = settings, ANALYZER_VERSION
        self.run_transaction("write", partial(_drop_schemas, staging_prefix))  # Also those of killed rebuilds.
        self.create_vector_index()

    def _find_state(self, connection: Connection) -> IndexState | None:
        # The catalog also lists a table that this role may not read, so that the next query reports the privilege.
        query = "SELECT FROM pg_catalog.pg_tables WHERE schemaname = %s AND tablename = 'rag_tools_state'"
        if not connection.execute(query, [self._schema_name]).rowcount:
            return None
        table = sql.Identifier(self._schema_name, "rag_tools_state")
        ((format_version,),) = connection.execute(sql.SQL("SELECT format_version FROM {}").format(table))
        check_format_version(self.label, format_version)
        return IndexState(*connection.execute(_SELECT_STATE).fetchall()[0])

    def _create_tables(self, settings: IndexSettings, connection: Connection) -> IndexState:
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK_KEY])
        if state := self._find_state(connection):
            return state
        extension_schema = self._create_extension(connection)
        schema = sql.Identifier(self._schema_name)
        # CREATE SCHEMA IF NOT EXISTS would need the privilege to create one even if it exists.
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [self._schema_name]).rowcount:
            connection.execute(sql.SQL("CREATE SCHEMA {}").format(schema))
        connection.execute(sql.SQL("SET LOCAL search_path = {}, {}").format(schema, sql.Identifier(extension_schema)))
        try:
            connection.execute(sql.SQL(CREATE_TABLES).format(schema=schema))
        except errors.DuplicateTable as error:
            raise KnowledgeError(
                f"{self.label} cannot be created: {error.diag.message_primary} in that schema. "
                "Choose another schema with collection=."
            ) from None
        state = IndexState(settings.format_version, ANALYZER_VERSION, settings.embedder_id, settings.chunk_size, None)
        connection.execute("INSERT INTO rag_tools_state VALUES (%s, %s, %s, %s, %s)", state)
        return state

    def _create_extension(self, connection: Connection) -> str:
        """Create pgvector's extension if it is missing, and return the name of its schema."""
        query = (
            "SELECT extversion, nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace "
            "WHERE extname = 'vector'"
        )
        if not connection.execute(query).rowcount:
            if not connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
                raise KnowledgeError(
                    f"{self.label} cannot be created, because the server lacks the extension pgvector. "
                    "Install it there, or enable it in the settings of your hosted database."
                )
            try:
                # In the database's default schema, since dropping the index's own would drop the extension too.
                connection.execute("SET LOCAL search_path TO DEFAULT; CREATE EXTENSION vector")
            except errors.InsufficientPrivilege:
                raise KnowledgeError(
                    f"{self.label} cannot be created, because this role may not create the extension pgvector. "
                    'Have an administrator run "CREATE EXTENSION vector" in that database.'
                ) from None
        ((version, schema_name),) = connection.execute(query)
        if tuple(map(int, version.split(".")[:2])) < _MIN_PGVECTOR_VERSION:
            raise KnowledgeError(
                f"{self.label} needs pgvector 0.8 or later, but the database has {version}. "
                'Upgrade it on the server, and run "ALTER EXTENSION vector UPDATE".'
            )
        return str(schema_name)

    def _needs_vector_index(self, connection: Connection) -> bool:
        dimension = self.read_state(connection).dimension
        if dimension is None or dimension > _MAX_HNSW_DIMENSION:
            return False
        query = "SELECT CASE WHEN to_regclass(%s) IS NULL THEN (SELECT sum(chunk_count) FROM namespaces) END"
        ((chunk_count,),) = connection.execute(query, [get_vector_index_name(dimension)])
        return bool((chunk_count or 0) >= MIN_CHUNKS_FOR_VECTOR_INDEX)

    def _build_vector_index(self, connection: Connection) -> None:
        dimension = self.read_state(connection, lock="FOR UPDATE").dimension
        # A parallel build needs as much shared memory, which a container seldom has.
        connection.execute(
            "SELECT set_config('max_parallel_maintenance_workers', '0', true), set_config('maintenance_work_mem', "
            "greatest(setting::bigint, 256 * 1024)::text, true) FROM pg_settings WHERE name = 'maintenance_work_mem'"
        )
        statement = sql.SQL(
            "CREATE INDEX IF NOT EXISTS {name} ON chunks USING hnsw ((embedding::halfvec({dimension})) halfvec_ip_ops) "
            "WHERE vector_dims(embedding) = {dimension}"
        )
        connection.execute(statement.format(name=sql.Identifier(get_vector_index_name(dimension)), dimension=dimension))
        connection.execute("ANALYZE documents, chunks")

    def _replace_rows(self, staging_name: str, revisions: dict[str, str], connection: Connection) -> None:
        # Every writer holds a shared lock on this row, and checks the embedder after it gets the lock.
        self.read_state(connection, lock="FOR UPDATE")
        if _read_revisions(connection) != revisions:
            raise build_rebuild_conflict_error(self.label)
        staging = sql.Identifier(staging_name)
        for table in map(sql.Identifier, NAMESPACE_TABLE_NAMES):
            connection.execute(sql.SQL("DELETE FROM {0}; INSERT INTO {0} SELECT * FROM {1}.{0}").format(table, staging))
        columns = sql.SQL("analyzer_version, embedder, chunk_size, dimension")
        statement = sql.SQL("UPDATE rag_tools_state SET ({0}) = (SELECT {0} FROM {1}.rag_tools_state)")
        connection.execute(statement.format(columns, staging))


def _read_revisions(connection: Connection) -> dict[str, str]:
    return dict(connection.execute("SELECT namespace, revision FROM namespaces").fetchall())


def _drop_schemas(name_prefix: str, connection: Connection) -> None:
    for (name,) in connection.execute("SELECT nspname FROM pg_namespace WHERE starts_with(nspname, %s)", [name_prefix]):
        connection.execute(sql.SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(sql.Identifier(name)))
