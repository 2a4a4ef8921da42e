"""Replaces and deletes the documents of one namespace, together with its postings and statistics."""

import json
import secrets
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from rag_tools.documents.document import Chunk
from rag_tools.knowledge.stores.chunk_terms import CHUNK_BM25, build_bm25_text, hash_keywords
from rag_tools.knowledge.stores.format import get_chunk_details
from rag_tools.knowledge.stores.postgres.connection import Connection
from rag_tools.knowledge.stores.postgres.filter_sql import encode_chunk_fields, encode_document_fields, make_storable
from rag_tools.knowledge.stores.postgres.postings import delete_postings, insert_postings
from rag_tools.knowledge.stores.postgres.tables import (
    format_array,
    pack_terms,
    pack_vector,
    unpack_keywords,
    unpack_terms,
)
from rag_tools.knowledge.stores.protocol import StoredDocument
from rag_tools.search.terms import TermIds

# Bounds the memory that analyzing one very long document takes.
_CHUNKS_PER_BATCH = 4096
_DOCUMENT_TYPES = ["text"] * 9 + ["int4", "int8", "text", "uuid[]", "jsonb", "text"]
# The vector is already in its binary form, which COPY passes on as it would a bytea.
_CHUNK_TYPES = ["text", "int8", "text", "int4", "text", "bytea", "int4", "bytea", "uuid[]", "jsonb", "text", "text"]


class NamespaceWriter:
    """Changes one namespace in the transaction of `connection`. Call `finish` before it is committed.

    It locks the namespace's row first. Writers to one namespace therefore take turns and cannot deadlock on the rows of
    common terms, whereas writers to different namespaces do not wait for each other.
    """

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection, self._namespace = connection, namespace
        ((self._next_chunk_id, self._chunk_count, self._word_count),) = connection.execute(
            "INSERT INTO namespaces (namespace) VALUES (%s) ON CONFLICT (namespace) DO UPDATE SET revision = '' "
            "RETURNING next_chunk_id, chunk_count, word_count",
            [namespace],
        )

    def delete_documents(self, directory_name: str | None, sources: Sequence[str]) -> None:
        """Delete those of the documents that exist."""
        id_ranges = self._connection.execute(
            "DELETE FROM documents WHERE namespace = %s AND folder = %s AND source = ANY(%s) "
            "RETURNING first_chunk_id, chunk_count",
            [self._namespace, directory_name or "", list(sources)],
        ).fetchall()
        chunk_ids = (chunk_id for first, count in id_ranges for chunk_id in range(first, first + count))
        for batch in batched(chunk_ids, _CHUNKS_PER_BATCH):
            self._delete_chunks(batch)

    def insert_documents(self, documents: Sequence[StoredDocument]) -> None:
        """Insert documents whose keys are not in use."""
        document_rows, chunk_keys = [], []
        for document in documents:
            document_rows.append(self._build_document_row(document))
            chunk_keys += [(self._next_chunk_id + index, document, index) for index in range(len(document.chunks))]
            self._next_chunk_id += len(document.chunks)
        self._copy_rows("documents", _DOCUMENT_TYPES, document_rows)
        for batch in batched(chunk_keys, _CHUNKS_PER_BATCH):
            self._insert_chunks(batch)

    def finish(self) -> None:
        """Record the namespace's new revision and statistics."""
        if not self._chunk_count:
            self._connection.execute("DELETE FROM namespaces WHERE namespace = %s", [self._namespace])
            return
        self._connection.execute(
            "UPDATE namespaces SET revision = %s, next_chunk_id = %s, chunk_count = %s, word_count = %s "
            "WHERE namespace = %s",
            [secrets.token_hex(8), self._next_chunk_id, self._chunk_count, self._word_count, self._namespace],
        )

    def _build_document_row(self, document: StoredDocument) -> tuple[object, ...]:
        record = document.record
        tokens, values = encode_document_fields(self._namespace, record)
        return (
            *(self._namespace, record.directory_name or "", record.source, record.version, record.digest),
            *(record.title, record.warning, json.dumps(record.metadata), record.url, len(document.chunks)),
            *(self._next_chunk_id, make_storable(record.cited_source), tokens, Jsonb(values), document.original_text),
        )

    def _insert_chunks(self, chunk_keys: Sequence[tuple[int, StoredDocument, int]]) -> None:
        rows, all_terms, keywords, keyword_counts, word_counts = [], [], [], [], []
        for chunk_id, document, index in chunk_keys:
            record, chunk = document.record, document.chunks[index]
            text = build_bm25_text(record, chunk)
            term_counts = CHUNK_BM25.count_terms(text)
            is_keyword = np.zeros(len(term_counts.terms), bool)
            is_keyword[term_counts.terms.searchsorted(hash_keywords(text))] = True
            tokens, values = encode_chunk_fields(self._namespace, record, chunk)
            rows.append(
                (
                    *(self._namespace, chunk_id, record.version, index, document.hashes[index]),
                    *(pack_vector(document.vectors[index]), term_counts.length, pack_terms(term_counts, is_keyword)),
                    *(tokens, Jsonb(values), chunk.text, _serialize_details(chunk)),
                )
            )
            all_terms.append(term_counts.terms)
            keywords.append(term_counts.terms[is_keyword])
            keyword_counts.append(term_counts.counts[is_keyword])
            word_counts.append(term_counts.length)
        self._copy_rows("chunks", _CHUNK_TYPES, rows)
        self._chunk_count += len(rows)
        self._word_count += sum(word_counts)
        self._connection.execute(
            "INSERT INTO terms SELECT %s, unnest(%s::bigint[]), unnest(%s::integer[]) "
            "ON CONFLICT (namespace, term) DO UPDATE SET chunk_count = terms.chunk_count + excluded.chunk_count",
            [self._namespace, *_count_chunks_per_term(all_terms)],
        )
        posting_counts = list(map(len, keywords))
        saturations = CHUNK_BM25.compute_saturations(
            np.concatenate(keyword_counts), np.repeat(word_counts, posting_counts), self._word_count / self._chunk_count
        )
        posting_ids = np.repeat([key[0] for key in chunk_keys], posting_counts)
        insert_postings(self._connection, self._namespace, np.concatenate(keywords), posting_ids, saturations)

    def _delete_chunks(self, chunk_ids: Sequence[int]) -> None:
        connection, namespace = self._connection, self._namespace
        rows = connection.execute(
            "DELETE FROM chunks WHERE namespace = %s AND id = ANY(%s::bigint[]) RETURNING id, terms, word_count",
            [namespace, list(chunk_ids)],
            binary=True,
        ).fetchall()
        self._chunk_count -= len(rows)
        self._word_count -= sum(word_count for _, _, word_count in rows)
        keywords = [unpack_keywords(packed_terms) for _, packed_terms, _ in rows]
        posting_ids = np.repeat([row[0] for row in rows], list(map(len, keywords)))
        delete_postings(connection, namespace, np.concatenate(keywords), posting_ids)
        terms, chunk_counts = _count_chunks_per_term([unpack_terms(*row[1:]).terms for row in rows])
        connection.execute(
            "INSERT INTO terms SELECT %s, unnest(%s::bigint[]), unnest(%s::integer[]) "
            "ON CONFLICT (namespace, term) DO UPDATE SET chunk_count = terms.chunk_count - excluded.chunk_count",
            [namespace, terms, chunk_counts],
        )
        connection.execute(
            "DELETE FROM terms WHERE namespace = %s AND term = ANY(%s::bigint[]) AND chunk_count = 0",
            [namespace, terms],
        )

    def _copy_rows(self, table_name: str, type_names: list[str], rows: Iterable[Sequence[Any]]) -> None:
        with self._connection.cursor() as cursor, cursor.copy(f"COPY {table_name} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(type_names)
            for row in rows:
                copy.write_row(row)


def _count_chunks_per_term(terms_per_chunk: Sequence[TermIds]) -> tuple[str, str]:
    terms, chunk_counts = np.unique(np.concatenate(terms_per_chunk), return_counts=True)
    return format_array(terms), format_array(chunk_counts)


def _serialize_details(chunk: Chunk) -> str:
    return json.dumps({"start": chunk.start, "page": chunk.page, "heading": chunk.heading, **get_chunk_details(chunk)})
