"""Reads, writes and searches the documents of one namespace in PostgreSQL."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched, groupby
from pathlib import Path
from typing import Any, override

import numpy as np
from psycopg import sql

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Vectors
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.bulk_reading import batch_by_chunk_count, load_current_versions
from rag_tools.knowledge.stores.cache_directories import get_namespace_directory
from rag_tools.knowledge.stores.filters import names_chunk_field, parse_filter
from rag_tools.knowledge.stores.postgres.candidates import SELECT_DIRECTORY_NAMES, CandidateFinder
from rag_tools.knowledge.stores.postgres.connection import Access, Connection, PostgresClient
from rag_tools.knowledge.stores.postgres.filter_checks import DOCUMENT_CHUNKS_JOIN, check_filter
from rag_tools.knowledge.stores.postgres.filter_sql import ConditionBuilder, make_storable
from rag_tools.knowledge.stores.postgres.index import PostgresIndex
from rag_tools.knowledge.stores.postgres.tables import (
    NAMESPACE_TABLE_NAMES,
    RECORD_COLUMNS,
    parse_chunk,
    parse_record,
    unpack_vector,
)
from rag_tools.knowledge.stores.postgres.url import parse_postgres_url
from rag_tools.knowledge.stores.postgres.writing import NamespaceWriter
from rag_tools.knowledge.stores.protocol import (
    DEFAULT_NAMESPACE,
    ChunkId,
    DocumentRecord,
    DocumentSummary,
    IndexSettings,
    Store,
    StoredDocument,
)
from rag_tools.knowledge.stores.searching import CandidateQuery, Candidates, SearchingStore
from rag_tools.search.analyzer import ANALYZER_VERSION

logger = logging.getLogger(__name__)

_MAX_DELETIONS_PER_TRANSACTION = 500
_RECORDS_PER_PAGE = 500
_DOCUMENTS_PER_READ = 64

_SELECT_RECORDS = f"SELECT {RECORD_COLUMNS} FROM documents d WHERE namespace = %(namespace)s"
# Each lateral subquery is one index lookup, whatever statistics the planner has.
_REQUESTED_CHUNKS = """unnest(%(versions)s::text[], %(positions)s::integer[]) AS requested (version, position)
    CROSS JOIN LATERAL (SELECT * FROM documents WHERE namespace = %(namespace)s AND version = requested.version
        AND requested.position BETWEEN 0 AND chunk_count - 1 OFFSET 0) d
    CROSS JOIN LATERAL (SELECT * FROM chunks WHERE namespace = %(namespace)s
        AND id = d.first_chunk_id + requested.position OFFSET 0) c"""


def open_postgres_store(
    url: str, collection_name: str | None, new_settings: IndexSettings | None, timeout: float
) -> PostgresStore:
    """Open the default namespace of the index at `url`. A missing index is created with `new_settings`, if given."""
    client = PostgresClient(parse_postgres_url(url, collection_name), timeout)
    try:
        store = PostgresStore(PostgresIndex(client, client.url.schema_name, new_settings))
        store.update_terms()
    except BaseException:
        client.close()
        raise
    return store


class PostgresStore(SearchingStore):
    """One namespace of `index`."""

    def __init__(self, index: PostgresIndex, namespace: str = DEFAULT_NAMESPACE) -> None:
        self.label = index.label
        self._index = index
        self._namespace = namespace
        self._finder = CandidateFinder(index, namespace)

    @property
    @override
    def cache_directory(self) -> Path:
        return get_namespace_directory(self._index.cache_directory, self._namespace)

    def update_terms(self) -> None:
        """Analyze every chunk again if an earlier release's analyzer produced the stored terms. Nothing is embedded."""

        def copy_namespaces(target_root: Store) -> None:
            for namespace in (DEFAULT_NAMESPACE, *self.list_namespaces()):
                source, target = self.with_namespace(namespace), target_root.with_namespace(namespace)
                for batch in batch_by_chunk_count(load_current_versions(source, source.iterate_records())):
                    target.write_documents(batch)

        if self._index.analyzer_version < ANALYZER_VERSION:
            try:
                self.rebuild(self.get_settings(), copy_namespaces)
            except KnowledgeError as error:
                logger.warning("Some keywords will not match until the tables' owner opens the index. %s", error)

    @override
    def get_settings(self) -> IndexSettings:
        return self._index.settings

    @override
    def save_settings(self, settings: IndexSettings) -> None:
        self._index.save_settings(settings)

    @override
    def with_namespace(self, namespace: str) -> PostgresStore:
        return PostgresStore(self._index, namespace)

    @override
    def list_namespaces(self) -> list[str]:
        return [
            name for (name,) in self._fetch_rows("SELECT namespace FROM namespaces WHERE namespace > '' ORDER BY 1")
        ]

    @override
    def get_revision(self) -> str:
        def read_revision(connection: Connection) -> str:
            self._index.read_state(connection)
            query = "SELECT revision FROM namespaces WHERE namespace = %s"
            return str((connection.execute(query, [self._namespace]).fetchone() or [""])[0])

        return self._index.run_transaction("read", read_revision)

    @override
    def count_documents(self) -> int:
        return int(self._fetch_rows("SELECT count(*) FROM documents WHERE namespace = %(namespace)s")[0][0])

    @override
    def iterate_records(self) -> Iterator[DocumentRecord]:
        return self._iterate_pages("TRUE", {})

    @override
    def iterate_matching_records(self, where: Mapping[str, Any]) -> Iterator[DocumentRecord]:
        root = parse_filter(where)
        self._index.run_transaction("read", lambda connection: check_filter(connection, self._namespace, where))
        builder = ConditionBuilder(self._namespace)
        condition = builder.compile_filter(root)
        if names_chunk_field(root):
            condition = (
                "(SELECT TRUE FROM chunks c WHERE namespace = d.namespace AND id >= d.first_chunk_id "
                f"AND id < d.first_chunk_id + d.chunk_count AND {condition} LIMIT 1)"
            )
        return self._iterate_pages(condition, builder.parameters)

    @override
    def list_versions(self) -> set[str]:
        return {row[0] for row in self._fetch_rows("SELECT version FROM documents WHERE namespace = %(namespace)s")}

    @override
    def list_directory_names(self) -> list[str]:
        return [name for (name,) in self._fetch_rows(SELECT_DIRECTORY_NAMES)]

    @override
    def list_records(self, directory_name: str | None) -> dict[str, DocumentRecord]:
        rows = self._fetch_rows(f"{_SELECT_RECORDS} AND folder = %(folder)s", folder=directory_name or "")
        return {record.source: record for record in map(parse_record, rows)}

    @override
    def list_summaries(self, directory_name: str | None) -> dict[str, DocumentSummary]:
        rows = self._fetch_rows(
            "SELECT source, version, digest, warning FROM documents "
            "WHERE namespace = %(namespace)s AND folder = %(folder)s",
            folder=directory_name or "",
        )
        return {source: DocumentSummary(*fields) for source, *fields in rows}

    @override
    def find_added_summaries(self, id_prefixes: Collection[str]) -> dict[str, DocumentSummary]:
        if not id_prefixes:
            return {}
        rows = self._fetch_rows(
            "SELECT d.* FROM unnest(%(prefixes)s::text[]) prefix CROSS JOIN LATERAL (SELECT source, version, digest, "
            "warning FROM documents WHERE namespace = %(namespace)s AND folder = '' "
            "AND source BETWEEN prefix AND prefix || %(last_code_point)s OFFSET 0) d",
            prefixes=list(map(make_storable, id_prefixes)),
            last_code_point="\U0010ffff",
        )
        return {source: DocumentSummary(*fields) for source, *fields in rows}

    @override
    def fetch_records(self, directory_name: str | None, sources: Collection[str]) -> dict[str, DocumentRecord]:
        query = f"{_SELECT_RECORDS} AND folder = %(folder)s AND source = ANY(%(sources)s)"
        rows = self._fetch_rows(query, folder=directory_name or "", sources=list(sources)) if sources else []
        return {record.source: record for record in map(parse_record, rows)}

    @override
    def load_documents(
        self, versions: Collection[str], *, with_original_text: bool = False
    ) -> Iterator[StoredDocument]:
        def fetch_documents(batch: Sequence[str], connection: Connection) -> list[StoredDocument]:
            condition = "d.namespace = %s AND d.version = ANY(%s)"
            text_column = "original_text" if with_original_text else "NULL"
            document_rows = connection.execute(
                f"SELECT {text_column}, {RECORD_COLUMNS} FROM documents d WHERE {condition}",
                [self._namespace, list(batch)],
            ).fetchall()
            chunk_rows = connection.execute(
                f"SELECT d.version, c.position, hash, vector_send(embedding), text, details "
                f"FROM {DOCUMENT_CHUNKS_JOIN} WHERE {condition}",
                [self._namespace, list(batch)],
                binary=True,
            ).fetchall()
            rows_by_version = {version: list(rows) for version, rows in groupby(sorted(chunk_rows), lambda row: row[0])}
            documents = []
            for original_text, *record_fields in document_rows:
                record = parse_record(record_fields)
                rows = rows_by_version[record.version]
                chunks, vectors = [parse_chunk(*row[4:]) for row in rows], [unpack_vector(row[3]) for row in rows]
                documents.append(
                    StoredDocument(record, chunks, [row[2] for row in rows], np.stack(vectors), original_text)
                )
            return documents

        for batch in batched(versions, _DOCUMENTS_PER_READ):
            yield from self._index.run_transaction("read", partial(fetch_documents, batch))

    @override
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        return {(row[0], row[1]): parse_chunk(*row[2:]) for row in self._fetch_chunk_rows(ids, "")}

    @override
    def fetch_hits(self, ids: Collection[ChunkId]) -> dict[ChunkId, tuple[DocumentRecord, Chunk]]:
        rows = self._fetch_chunk_rows(ids, f", {RECORD_COLUMNS}")
        return {(row[0], row[1]): (parse_record(row[4:]), parse_chunk(*row[2:4])) for row in rows}

    @override
    def fetch_vectors(self, hashes: Collection[str]) -> dict[str, Vectors]:
        rows = self._fetch_rows(
            "SELECT requested, vector_send(embedding) FROM unnest(%(hashes)s::text[]) requested CROSS JOIN LATERAL ("
            "SELECT embedding FROM chunks WHERE namespace = %(namespace)s AND hash = requested "
            "ORDER BY hash LIMIT 1) c",
            hashes=list(hashes),
        )
        return {text_hash: unpack_vector(data) for text_hash, data in rows}

    @override
    def find_candidates(self, query: CandidateQuery) -> Candidates:
        return self._index.run_transaction("search", partial(self._finder.find_candidates, query))

    @override
    def write_documents(self, documents: Sequence[StoredDocument]) -> None:
        by_key = {document.record.sort_key: document for document in documents}

        def replace_documents(writer: NamespaceWriter) -> None:
            for directory_name, keys in groupby(sorted(by_key), lambda key: key[0]):
                writer.delete_documents(directory_name, [source for _, source in keys])
            writer.insert_documents(list(by_key.values()))

        if documents:
            self._run_write(replace_documents, {document.vectors.shape[1] for document in documents})

    @override
    def delete_documents(self, directory_name: str | None, sources: Collection[str]) -> None:
        for batch in batched(sources, _MAX_DELETIONS_PER_TRANSACTION):
            self._run_write(partial(NamespaceWriter.delete_documents, directory_name=directory_name, sources=batch))

    @override
    def delete_namespace(self) -> None:
        def delete_rows(connection: Connection) -> None:
            self._index.read_state(connection, lock="FOR KEY SHARE")
            NamespaceWriter(connection, self._namespace)  # Takes the namespace's lock.
            for table in map(sql.Identifier, NAMESPACE_TABLE_NAMES):
                connection.execute(sql.SQL("DELETE FROM {} WHERE namespace = %s").format(table), [self._namespace])

        self._index.run_transaction("write", delete_rows)

    @override
    def collect_garbage(self) -> bool:
        """An interrupted write leaves nothing behind. This call ends each series of writes, so it builds the graph."""
        self._index.create_vector_index()
        return True

    @override
    def rebuild(self, settings: IndexSettings, populate: Callable[[Store], None]) -> None:
        self._index.rebuild(settings, lambda staging_index: populate(PostgresStore(staging_index)))

    @override
    def close(self) -> None:
        self._index.client.close()

    def _fetch_rows(self, query: str, access: Access = "read", /, **parameters: object) -> list[tuple[Any, ...]]:
        parameters["namespace"] = self._namespace
        return self._index.run_transaction(
            access, lambda connection: connection.execute(query, parameters, binary=True).fetchall()
        )

    def _fetch_chunk_rows(self, ids: Collection[ChunkId], extra_columns: str) -> list[tuple[Any, ...]]:
        return self._fetch_rows(
            f"SELECT c.version, c.position, c.text, c.details {extra_columns} FROM {_REQUESTED_CHUNKS}",
            "search",
            versions=[version for version, _ in ids],
            positions=[int(position) for _, position in ids],
        )

    def _iterate_pages(self, condition: str, parameters: Mapping[str, Any]) -> Iterator[DocumentRecord]:
        """Each page is a transaction of its own, so that a slow consumer holds no connection."""
        query = (
            f"{_SELECT_RECORDS} AND (namespace, folder, source) > (%(namespace)s, %(folder)s, %(source)s) "
            f"AND {condition} ORDER BY namespace, folder, source LIMIT {_RECORDS_PER_PAGE}"
        )
        folder = source = ""
        while True:
            rows = self._fetch_rows(query, **parameters, folder=folder, source=source)
            yield from map(parse_record, rows)
            if len(rows) < _RECORDS_PER_PAGE:
                return
            folder, source = rows[-1][:2]

    def _run_write(self, write: Callable[[NamespaceWriter], None], dimensions: Collection[int] = ()) -> None:
        def run_locked(connection: Connection) -> None:
            state = self._index.read_state(connection, lock="FOR KEY SHARE")  # Excludes the last step of a rebuild.
            for dimension in dimensions:
                if state.dimension is None:
                    connection.execute("UPDATE rag_tools_state SET dimension = coalesce(dimension, %s)", [dimension])
                    state = self._index.read_state(connection)
                self._index.check_dimension(state, dimension)
            writer = NamespaceWriter(connection, self._namespace)
            write(writer)
            writer.finish()

        self._index.run_transaction("write", run_locked)
