"""The tables of a PostgreSQL index, and the encoding of their rows. Both are part of the stored format."""

import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Vectors
from rag_tools.knowledge.stores.protocol import DocumentRecord
from rag_tools.search.bm25 import TermCounts
from rag_tools.search.postings import TERM_MASK
from rag_tools.search.terms import TermIds

NAMESPACE_TABLE_NAMES = ("namespaces", "documents", "chunks", "terms", "postings")
"""The tables whose keys all start with the namespace, so that they can be partitioned by it."""

# The collation "C" orders text as Python does. There are no foreign keys, which would hinder partitioning.
CREATE_TABLES = """
CREATE TABLE {schema}.rag_tools_state (  -- Qualified, because search_path skips a schema that the role may not use.
    format_version integer PRIMARY KEY,
    analyzer_version integer NOT NULL,
    embedder text NOT NULL,
    chunk_size integer NOT NULL,
    dimension integer);
CREATE TABLE namespaces (  -- A row exists only while its namespace holds documents.
    namespace text COLLATE "C" PRIMARY KEY,
    revision text NOT NULL DEFAULT '',
    next_chunk_id bigint NOT NULL DEFAULT 0,
    chunk_count bigint NOT NULL DEFAULT 0,
    word_count bigint NOT NULL DEFAULT 0);
CREATE TABLE documents (
    namespace text COLLATE "C" NOT NULL,
    folder text COLLATE "C" NOT NULL,  -- '' for an added document
    source text COLLATE "C" NOT NULL,
    version text COLLATE "C" NOT NULL,
    digest text NOT NULL,
    title text NOT NULL,
    warning text NOT NULL,
    metadata text NOT NULL,  -- JSON; jsonb would reorder keys and reject some values
    url text NOT NULL,
    chunk_count integer NOT NULL,
    first_chunk_id bigint NOT NULL,  -- the ids of a document's chunks are consecutive
    cited_source text COLLATE "C" NOT NULL,
    filter_tokens uuid[] NOT NULL,
    filter_values jsonb NOT NULL,
    original_text text,
    PRIMARY KEY (namespace, folder, source),
    UNIQUE (namespace, version));
CREATE INDEX documents_by_filter_token ON documents USING gin (filter_tokens) WITH (gin_pending_list_limit = 256);
CREATE TABLE chunks (
    namespace text COLLATE "C" NOT NULL,
    id bigint NOT NULL,
    version text COLLATE "C" NOT NULL,
    position integer NOT NULL,
    hash text COLLATE "C" NOT NULL,  -- of the text that was embedded
    embedding vector NOT NULL,  -- of unit length
    word_count integer NOT NULL,
    terms bytea NOT NULL,
    filter_tokens uuid[] NOT NULL,
    filter_values jsonb NOT NULL,
    text text NOT NULL,
    details text NOT NULL,  -- the other fields of the chunk, as JSON
    PRIMARY KEY (namespace, id));
ALTER TABLE chunks ALTER embedding SET STORAGE MAIN, ALTER terms SET STORAGE EXTERNAL;
CREATE INDEX chunks_by_hash ON chunks (namespace, hash);
CREATE TABLE terms (  -- The document frequency of every term.
    namespace text COLLATE "C" NOT NULL,
    term bigint NOT NULL,
    chunk_count integer NOT NULL,
    PRIMARY KEY (namespace, term)) WITH (fillfactor = 80);
CREATE TABLE postings (  -- The chunks that contain each keyword.
    namespace text COLLATE "C" NOT NULL,
    term bigint NOT NULL,
    block bigint NOT NULL,
    entries bytea NOT NULL,
    PRIMARY KEY (namespace, term, block));
ALTER TABLE postings ALTER entries SET STORAGE EXTERNAL;
"""

RECORD_COLUMNS = "d.folder, d.source, d.version, d.digest, d.title, d.warning, d.metadata, d.url, d.chunk_count"
"""The columns of `documents d` that `parse_record` takes."""

_VECTOR_HEADER = struct.Struct(">HH")
# A packed term has its hash in the bits of TERM_MASK, then this flag, and its count in the lowest 16 bits.
_KEYWORD_FLAG = 1 << 16


def parse_record(row: Sequence[Any]) -> DocumentRecord:
    """Convert the values of `RECORD_COLUMNS`."""
    directory_name, source, version, digest, title, warning, metadata_json, url, chunk_count = row
    metadata = json.loads(metadata_json)
    return DocumentRecord(directory_name or None, source, version, digest, title, warning, metadata, url, chunk_count)


def parse_chunk(text: str, details_json: str) -> Chunk:
    """Convert the columns `text` and `details`."""
    return Chunk(text, **json.loads(details_json))


def pack_vector(vector: Vectors) -> bytes:
    """Return the binary form of pgvector's type `vector`."""
    return _VECTOR_HEADER.pack(len(vector), 0) + vector.astype(">f4").tobytes()


def unpack_vector(data: bytes) -> Vectors:
    """Convert the result of `vector_send`."""
    return np.frombuffer(data, ">f4", offset=_VECTOR_HEADER.size).astype(np.float32)


def pack_terms(term_counts: TermCounts, is_keyword: np.ndarray) -> bytes:
    """Return the column `terms`. `is_keyword` marks the terms that have a posting."""
    return bytes((term_counts.terms | term_counts.counts | is_keyword * _KEYWORD_FLAG).astype("<i8").data)


def unpack_terms(data: bytes, word_count: int) -> TermCounts:
    """Convert the columns `terms` and `word_count`."""
    packed = np.frombuffer(data, "<i8")
    return TermCounts(packed & TERM_MASK, packed.astype(np.uint16), word_count)


def unpack_keywords(data: bytes) -> TermIds:
    """Return the terms in the column `terms` that have a posting."""
    packed = np.frombuffer(data, "<i8")
    keywords: TermIds = packed[packed & _KEYWORD_FLAG != 0] & TERM_MASK
    return keywords


def format_array(values: np.ndarray) -> str:
    """Return numbers as the text of an array parameter, which psycopg would build several times more slowly."""
    return f"{{{str(values.tolist())[1:-1]}}}"
