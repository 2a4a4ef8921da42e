"""Reads and writes the documents of one namespace of a local index."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, override

import numpy as np

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Vectors
from rag_tools.knowledge.stores.cache_directories import get_namespace_directory
from rag_tools.knowledge.stores.format import get_chunk_details
from rag_tools.knowledge.stores.protocol import (
    DEFAULT_NAMESPACE,
    ChunkId,
    DocumentRecord,
    DocumentSummary,
    IndexSettings,
    Store,
    StoredDocument,
)
from rag_tools.knowledge.stores.sqlite.database import IndexDatabase

_VECTOR_DTYPE = np.dtype("<f4")
_MAX_DELETIONS_PER_TRANSACTION = 500
_RECORDS_PER_PAGE = 500
_LAST_CODE_POINT = "\U0010ffff"

_RECORD_COLUMNS = "folder, source, version, digest, title, warning, metadata, url, chunk_count"
_CHUNK_COLUMNS = "text, start, page, heading, details"
_SELECT_RECORDS = f"SELECT {_RECORD_COLUMNS} FROM documents WHERE namespace = ?"
_SELECT_SUMMARIES = "SELECT source, version, digest, warning FROM documents WHERE namespace = ? AND folder = ?"
_DELETE_DOCUMENT = "DELETE FROM documents WHERE namespace = ? AND folder = ? AND source = ?"


class SQLiteStore(Store):
    """One namespace of `database`."""

    def __init__(self, database: IndexDatabase, namespace: str = DEFAULT_NAMESPACE) -> None:
        self.label = database.label
        self.index_directory = database.directory
        self._database = database
        self._namespace = namespace

    @property
    @override
    def cache_directory(self) -> Path:
        return get_namespace_directory(self._database.cache_directory, self._namespace)

    @override
    def get_settings(self) -> IndexSettings:
        return self._database.settings

    @override
    def save_settings(self, settings: IndexSettings) -> None:
        self._database.save_settings(settings)

    @override
    def with_namespace(self, namespace: str) -> SQLiteStore:
        return SQLiteStore(self._database, namespace)

    @override
    def list_namespaces(self) -> list[str]:
        with self._database.begin_read() as select:
            return [name for (name,) in select("SELECT name FROM namespaces WHERE name != '' ORDER BY name", ())]

    @override
    def get_revision(self) -> str:
        query = "SELECT embedder, (SELECT revision FROM namespaces WHERE name = ?) FROM state"
        ((embedder_id, revision),) = self._fetch_rows(query)
        self._database.check_embedder(embedder_id)
        return revision or ""

    @override
    def count_documents(self) -> int:
        return int(self._fetch_rows("SELECT count(*) FROM documents WHERE namespace = ?")[0][0])

    @override
    def iterate_records(self) -> Iterator[DocumentRecord]:
        # Each page is a transaction of its own, so that a slow consumer blocks no other thread.
        query = f"{_SELECT_RECORDS} AND (folder, source) > (?, ?) ORDER BY folder, source LIMIT ?"
        last_key = ("", "")
        while rows := self._fetch_rows(query, *last_key, _RECORDS_PER_PAGE):
            yield from map(_parse_record, rows)
            last_key = rows[-1][:2]

    @override
    def list_versions(self) -> set[str]:
        return {version for (version,) in self._fetch_rows("SELECT version FROM documents WHERE namespace = ?")}

    @override
    def list_directory_names(self) -> list[str]:
        # One index lookup per directory. SELECT DISTINCT would scan every document.
        query = "SELECT min(folder) FROM documents WHERE namespace = ? AND folder > ?"
        names = [""]
        while next_name := self._fetch_rows(query, names[-1])[0][0]:
            names.append(next_name)
        return names[1:]

    @override
    def list_records(self, directory_name: str | None) -> dict[str, DocumentRecord]:
        rows = self._fetch_rows(f"{_SELECT_RECORDS} AND folder = ?", directory_name or "")
        return {record.source: record for record in map(_parse_record, rows)}

    @override
    def list_summaries(self, directory_name: str | None) -> dict[str, DocumentSummary]:
        rows = self._fetch_rows(_SELECT_SUMMARIES, directory_name or "")
        return {source: DocumentSummary(*fields) for source, *fields in rows}

    @override
    def find_added_summaries(self, id_prefixes: Collection[str]) -> dict[str, DocumentSummary]:
        query = f"{_SELECT_SUMMARIES} AND source BETWEEN ? AND ?"
        with self._database.begin_read() as select:
            return {
                source: DocumentSummary(*fields)
                for prefix in id_prefixes
                for source, *fields in select(query, (self._namespace, "", prefix, prefix + _LAST_CODE_POINT))
            }

    @override
    def fetch_records(self, directory_name: str | None, sources: Collection[str]) -> dict[str, DocumentRecord]:
        query = f"{_SELECT_RECORDS} AND folder = ? AND source = ?"
        with self._database.begin_read() as select:
            return {
                source: _parse_record(row)
                for source in sources
                for row in select(query, (self._namespace, directory_name or "", source))
            }

    @override
    def load_documents(
        self, versions: Collection[str], *, with_original_text: bool = False
    ) -> Iterator[StoredDocument]:
        text_column = "(SELECT text FROM original_texts WHERE document = id)" if with_original_text else "NULL"
        record_query = f"SELECT id, {text_column}, {_RECORD_COLUMNS} FROM documents WHERE namespace = ? AND version = ?"
        chunk_query = f"SELECT hash, vector, {_CHUNK_COLUMNS} FROM chunks WHERE document = ? ORDER BY position"
        for version in versions:
            with self._database.begin_read() as select:
                if (record_row := select(record_query, (self._namespace, version)).fetchone()) is None:
                    continue
                document_id, original_text, *record_fields = record_row
                chunk_rows = select(chunk_query, (document_id,)).fetchall()
            hashes, blobs = [row[0] for row in chunk_rows], [row[1] for row in chunk_rows]
            vectors = np.frombuffer(b"".join(blobs), _VECTOR_DTYPE).reshape(len(blobs), -1)
            chunks = [_parse_chunk(*row[2:]) for row in chunk_rows]
            yield StoredDocument(_parse_record(record_fields), chunks, hashes, vectors, original_text)

    @override
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        query = (
            f"SELECT {_CHUNK_COLUMNS} FROM chunks "
            "WHERE document = (SELECT id FROM documents WHERE namespace = ? AND version = ?) AND position = ?"
        )
        with self._database.begin_read() as select:
            return {
                (version, position): _parse_chunk(*row)
                for version, position in ids
                for row in select(query, (self._namespace, version, int(position)))
            }

    @override
    def fetch_vectors(self, hashes: Collection[str]) -> dict[str, Vectors]:
        query = "SELECT vector FROM chunks WHERE namespace = ? AND hash = ? LIMIT 1"
        with self._database.begin_read() as select:
            return {
                text_hash: np.frombuffer(blob, _VECTOR_DTYPE)
                for text_hash in hashes
                for (blob,) in select(query, (self._namespace, text_hash))
            }

    @override
    def write_documents(self, documents: Sequence[StoredDocument]) -> None:
        with self._database.begin_write(self._namespace) as connection:
            for document in documents:
                self._check_dimension(connection, document.vectors.shape[1])
                _replace_document(connection, self._namespace, document)

    @override
    def delete_documents(self, directory_name: str | None, sources: Collection[str]) -> None:
        for batch in batched(sources, _MAX_DELETIONS_PER_TRANSACTION):
            with self._database.begin_write(self._namespace) as connection:
                keys = [(self._namespace, directory_name or "", source) for source in batch]
                connection.executemany(_DELETE_DOCUMENT, keys)

    @override
    def delete_namespace(self) -> None:
        with self._database.begin_write(self._namespace) as connection:
            connection.execute("DELETE FROM documents WHERE namespace = ?", (self._namespace,))
        self._database.erase_deleted_data()

    @override
    def collect_garbage(self) -> bool:
        self._database.checkpoint()
        return True

    @override
    def rebuild(self, settings: IndexSettings, populate: Callable[[Store], None]) -> None:
        self._database.rebuild(settings, lambda staging_database: populate(SQLiteStore(staging_database)))

    @override
    def close(self) -> None:
        self._database.close()

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        """Run a query whose first parameter is the namespace."""
        with self._database.begin_read() as select:
            return select(query, (self._namespace, *parameters)).fetchall()

    def _check_dimension(self, connection: sqlite3.Connection, dimension: int) -> None:
        embedder_id, stored_dimension = connection.execute("SELECT embedder, dimensions FROM state").fetchone()
        if stored_dimension is None:
            connection.execute("UPDATE state SET dimensions = ?", (dimension,))
        elif stored_dimension != dimension:
            raise self._database.build_error(
                f'holds vectors of dimension {stored_dimension}, but "{embedder_id}" now returns {dimension}. '
                "Give the changed embedder a new identity, and open the index with rebuild=True."
            )


def _replace_document(connection: sqlite3.Connection, namespace: str, document: StoredDocument) -> None:
    record = document.record
    key = (namespace, record.directory_name or "", record.source)
    fields = (record.version, record.digest, record.title, record.warning, json.dumps(record.metadata), record.url)
    connection.execute(_DELETE_DOCUMENT, key)
    insert = f"INSERT INTO documents (namespace, {_RECORD_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?,?)"
    document_id = connection.execute(insert, (*key, *fields, len(document.chunks))).lastrowid
    rows = zip(document.chunks, document.hashes, document.vectors.astype(_VECTOR_DTYPE, copy=False), strict=True)
    connection.executemany(
        f"INSERT INTO chunks (namespace, document, position, hash, vector, {_CHUNK_COLUMNS}) "
        "VALUES (?,?,?,?,?,?,?,?,?,?)",
        (
            (namespace, document_id, position, text_hash, vector.tobytes(), *_serialize_chunk(chunk))
            for position, (chunk, text_hash, vector) in enumerate(rows)
        ),
    )
    if document.original_text is not None:
        connection.execute("INSERT INTO original_texts VALUES (?, ?)", (document_id, document.original_text))


def _serialize_chunk(chunk: Chunk) -> tuple[object, ...]:
    details = get_chunk_details(chunk)
    return chunk.text, chunk.start, chunk.page, chunk.heading, json.dumps(details) if details else None


def _parse_chunk(text: str, start: int, page: int | None, heading: str, details_json: str | None) -> Chunk:
    return Chunk(text, start, page, heading, **(json.loads(details_json) if details_json else {}))


def _parse_record(row: Sequence[Any]) -> DocumentRecord:
    directory_name, source, version, digest, title, warning, metadata_json, url, chunk_count = row
    metadata = json.loads(metadata_json) if metadata_json != "{}" else {}
    return DocumentRecord(directory_name or None, source, version, digest, title, warning, metadata, url, chunk_count)
