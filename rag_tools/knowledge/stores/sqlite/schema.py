"""The tables of a local index, and their migration from format 1. Table and column names are part of the format."""

import secrets
import sqlite3

from rag_tools.knowledge.stores.format import FORMAT_1_CHUNK_SIZE, FORMAT_VERSION
from rag_tools.knowledge.stores.protocol import IndexSettings

APPLICATION_ID = int.from_bytes(b"RAGT")

TABLE_NAMES = ("state", "namespaces", "documents", "chunks", "original_texts")
"""Each table comes after those that it references."""

# A new index is created in format 1 and migrated, so that every index of format 2 has the same tables.
_FORMAT_1_STATEMENTS = (
    "CREATE TABLE state (embedder TEXT NOT NULL, dimensions INTEGER, revision TEXT NOT NULL)",
    "CREATE TABLE documents (id, folder, source, version, digest, title, warning, metadata)",
    """CREATE TABLE chunks (
        document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
        position INTEGER NOT NULL,
        start INTEGER NOT NULL,
        page INTEGER,
        heading TEXT NOT NULL,
        hash TEXT NOT NULL,  -- of the text that was embedded
        text TEXT NOT NULL,
        vector BLOB NOT NULL,  -- little-endian float32, of unit length
        PRIMARY KEY (document, position))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
)

_SELECT_FORMAT_1_DOCUMENTS = """SELECT id, '' AS namespace, folder, source, version, digest, title, warning, metadata,
    '' AS url, (SELECT count(*) FROM main.chunks WHERE document = id) AS chunk_count FROM main.documents"""

_FORMAT_2_STATEMENTS = (
    f"ALTER TABLE state ADD COLUMN chunk_size INTEGER NOT NULL DEFAULT {FORMAT_1_CHUNK_SIZE}",
    # A namespace has a row here only while it holds documents. The default namespace is named ''.
    "CREATE TABLE namespaces (name TEXT PRIMARY KEY, revision TEXT NOT NULL) WITHOUT ROWID",
    "INSERT INTO namespaces SELECT '', revision FROM state WHERE EXISTS (SELECT 1 FROM documents)",
    # SQLite cannot alter a UNIQUE constraint, so this table is copied. The chunks and their vectors stay in place.
    """CREATE TABLE new_documents (
        id INTEGER PRIMARY KEY,
        namespace TEXT NOT NULL,
        folder TEXT NOT NULL,  -- '' for an added document
        source TEXT NOT NULL,
        version TEXT NOT NULL UNIQUE,
        digest TEXT NOT NULL,
        title TEXT NOT NULL,
        warning TEXT NOT NULL,
        metadata TEXT NOT NULL,  -- a JSON object
        url TEXT NOT NULL,
        chunk_count INTEGER NOT NULL,
        UNIQUE (namespace, folder, source))""",
    f"INSERT INTO new_documents {_SELECT_FORMAT_1_DOCUMENTS}",
    "DROP TABLE documents",
    "ALTER TABLE new_documents RENAME TO documents",
    "ALTER TABLE chunks ADD COLUMN namespace TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE chunks ADD COLUMN details TEXT",  # A JSON object from `get_chunk_details`, or NULL if it is empty.
    "DROP INDEX IF EXISTS chunks_by_hash",
    "CREATE INDEX chunks_by_hash ON chunks (namespace, hash)",
    """CREATE TABLE original_texts (
        document INTEGER PRIMARY KEY REFERENCES documents ON DELETE CASCADE,
        text TEXT NOT NULL)""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

FORMAT_1_VIEWS = f"""WITH
    state AS (SELECT *, {FORMAT_1_CHUNK_SIZE} AS chunk_size FROM main.state),
    namespaces AS (SELECT '' AS name, revision FROM main.state),
    documents AS NOT MATERIALIZED ({_SELECT_FORMAT_1_DOCUMENTS}),
    chunks AS NOT MATERIALIZED (SELECT *, '' AS namespace, NULL AS details FROM main.chunks),
    original_texts AS (SELECT NULL AS document, NULL AS text WHERE 0)
"""
"""A prefix that lets a query for format 2 read an index of format 1, such as one that is read-only."""


def create_tables(connection: sqlite3.Connection, settings: IndexSettings) -> None:
    """Create the tables of a new index, in the caller's transaction."""
    for statement in _FORMAT_1_STATEMENTS:
        connection.execute(statement)
    connection.execute("INSERT INTO state VALUES (?, NULL, ?)", (settings.embedder_id, secrets.token_hex(8)))
    migrate_tables(connection)
    connection.execute("UPDATE state SET chunk_size = ?", (settings.chunk_size,))


def migrate_tables(connection: sqlite3.Connection) -> None:
    """Migrate format 1 in the caller's transaction. Foreign keys must be off, or DROP TABLE would delete the chunks."""
    for statement in _FORMAT_2_STATEMENTS:
        connection.execute(statement)
