"""Stores embeddings on disk, so that a text is not embedded twice."""

import hashlib
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path

import numpy as np

from rag_tools._internal.cache_files import (
    create_private_directory,
    get_cache_directory,
    mark_cache_entry_used,
    prune_cache_directory,
)
from rag_tools._internal.fork_barrier import create_fork_barrier
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.embeddings.embedder import Embedder, Vectors, embed

logger = logging.getLogger(__name__)

_DEFAULT_MAX_BYTES = 512 * 2**20
_MAX_CACHED_EMBEDDERS = 8
# Each batch is saved as soon as it is embedded, so an interrupted run keeps its progress.
_EMBEDDING_BATCH_SIZE = 2048
_MAX_KEYS_PER_QUERY = 900
_BUSY_TIMEOUT_SECONDS = 10
# These describe the environment. Any other error means that the file is damaged.
_ENVIRONMENT_ERROR_CODES = frozenset(
    {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}
)
_SETUP_SCRIPT = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER);
"""
# A child process that inherited an open transaction would find the file locked forever.
_transaction_barrier = create_fork_barrier()


class EmbeddingCache:
    """A SQLite file that maps keys to the vectors of one embedder. Threads and processes may share it.

    No method raises for a storage error: a damaged file is replaced, and an unwritable one logs a warning. Each call
    opens its own connection, so there is nothing to close.

    Args:
        path: The file. The first `put_vectors` creates it, with mode 0600.
        max_bytes: The limit on the total size of the vectors. The oldest are evicted first.
    """

    def __init__(self, path: Path, max_bytes: int = _DEFAULT_MAX_BYTES) -> None:
        self.path = path
        self._max_bytes = max_bytes

    def get_vectors(self, keys: Iterable[str]) -> dict[str, Vectors]:
        """Return the vectors of those `keys` that are cached and intact."""
        encoded_keys = [key.encode() for key in keys]

        def select_vectors(connection: sqlite3.Connection) -> dict[str, Vectors]:
            vectors = {}
            for batch in batched(encoded_keys, _MAX_KEYS_PER_QUERY):
                query = (
                    "SELECT CAST(key AS BLOB), CAST(vector AS BLOB), CAST(checksum AS INTEGER) FROM vectors "
                    f"WHERE key IN ({','.join('?' * len(batch))})"
                )
                for key, data, checksum in connection.execute(query, batch):
                    # SQLite detects a damaged page structure, but not changed bytes inside a value.
                    if key and data and _compute_checksum(key, data) == checksum:
                        vectors[key.decode()] = np.frombuffer(data, "<f4")
            return vectors

        return self._run_transaction(select_vectors) or {}

    def put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        """Store `vectors`, and evict the oldest ones if the total exceeds `max_bytes`."""
        rows = [(key.encode(), np.asarray(vector, "<f4").tobytes()) for key, vector in vectors.items()]

        def insert_vectors(connection: sqlite3.Connection) -> None:
            values = ((key, data, _compute_checksum(key, data)) for key, data in rows)
            connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", values)
            max_row_count = self._max_bytes // len(rows[0][1])
            connection.execute(
                "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", (max_row_count,)
            )

        if rows:
            self._run_transaction(insert_vectors, create=True)

    def clear(self) -> None:
        """Delete all vectors and release their disk space."""

        def delete_vectors(connection: sqlite3.Connection) -> None:
            # The file stays, because another process may have it open.
            if connection.execute("SELECT 1 FROM vectors").fetchone():
                connection.executescript("DELETE FROM vectors; VACUUM")

        self._run_transaction(delete_vectors)

    def _run_transaction[T](self, operation: Callable[[sqlite3.Connection], T], *, create: bool = False) -> T | None:
        def connect_and_run() -> T | None:
            if create:
                create_private_directory(self.path.parent)
                # Never open an existing file here: closing it would release this process's SQLite locks.
                with suppress(FileExistsError):
                    self.path.touch(mode=0o600, exist_ok=False)
            elif not self.path.exists():
                return None
            uri = f"{self.path.absolute().as_uri()}?mode=rw"
            with (
                _transaction_barrier,
                closing(sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_SECONDS, uri=True)) as connection,
                connection,
            ):
                connection.executescript(_SETUP_SCRIPT)
                return operation(connection)

        try:
            try:
                return connect_and_run()
            # sqlite3 raises UnicodeDecodeError if its error message quotes a damaged schema.
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _ENVIRONMENT_ERROR_CODES:
                    raise
                self.path.unlink(missing_ok=True)
                logger.warning("The embedding cache %s was damaged (%s) and is being rebuilt.", self.path, error)
                return connect_and_run()
        except (sqlite3.Error, OSError) as error:
            logger.warning("The embedding cache %s cannot be used: %s", self.path, error)
            return None


class CachedEmbedder:
    """Wraps an embedder and caches its document vectors in the user's cache directory. Queries are not cached."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    @property
    def identity(self) -> str:
        return self._embedder.identity

    @property
    def max_tokens(self) -> int:
        return self._embedder.max_tokens

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        return self._embedder.embed_queries(texts)

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        if not texts:
            return np.empty((0, 0), np.float32)
        try:
            directory = get_cache_directory("tool-vectors")
        except OSError as error:
            logger.warning("Embeddings are not cached (%s). Set RAG_TOOLS_CACHE to a writable directory.", error)
            return embed(self._embedder, texts)
        cache = EmbeddingCache(directory / f"{_hash_text(self.identity)}.sqlite3")
        keys = [_hash_text(text) for text in texts]
        texts_by_key = dict(zip(keys, texts, strict=True))
        vectors = cache.get_vectors(texts_by_key)
        vectors |= self._embed_and_store({key: text for key, text in texts_by_key.items() if key not in vectors}, cache)
        if len(set(map(len, vectors.values()))) > 1:
            logger.warning('The vectors cached for "%s" differ in dimension and are recomputed.', self.identity)
            vectors = self._embed_and_store(texts_by_key, cache)
        mark_cache_entry_used(cache.path)
        prune_cache_directory(directory, "*.sqlite3", max_entries=_MAX_CACHED_EMBEDDERS)
        return np.array([vectors[key] for key in keys], np.float32)

    def _embed_and_store(self, texts_by_key: dict[str, str], cache: EmbeddingCache) -> dict[str, Vectors]:
        vectors: dict[str, Vectors] = {}
        for keys in batched(texts_by_key, _EMBEDDING_BATCH_SIZE):
            batch_vectors = dict(zip(keys, embed(self._embedder, [texts_by_key[key] for key in keys]), strict=True))
            cache.put_vectors(batch_vectors)
            vectors |= batch_vectors
        return vectors


def _hash_text(text: str) -> str:
    return hashlib.blake2b(replace_lone_surrogates(text).encode(), digest_size=16).hexdigest()


def _compute_checksum(key: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key))
