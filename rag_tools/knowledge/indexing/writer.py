"""Embeds chunks in batches and writes whole documents to a store. A text whose vector is known is not embedded."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from rag_tools.documents.chunking import DEFAULT_CHUNK_SIZE, Chunker
from rag_tools.documents.document import Chunk
from rag_tools.embeddings.cache import EmbeddingCache
from rag_tools.embeddings.embedder import Embedder, Vectors, embed
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store, StoredDocument

# The batch size, in chunks, doubles after each write: small batches save progress early, and large ones embed fastest.
_INITIAL_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 512
# A batch grows further only while it is embedded quickly, so a failure loses little work. An embedding service needs
# batches of this size to receive several requests concurrently.
_MAX_FAST_BATCH_SIZE = 4096
_MAX_FAST_BATCH_SECONDS = 3.0


def hash_text(text: str) -> str:
    """Return the hash under which stores keep a text's vector. It is part of the stored format."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _PendingDocument(NamedTuple):
    record: DocumentRecord
    chunks: Sequence[Chunk]
    replaced_version: str | None
    original_text: str | None


class DocumentWriter:
    """Buffers one batch of chunks, or one document if that is larger. Create it with `open_writer`.

    Attributes:
        chunk_size: The target length of a chunk that the index records.
        chunker: Splits text into chunks that fit the embedder.
        written_chunk_count: The number of chunks written to the store so far.
    """

    def __init__(self, store: Store, embedder: Embedder, embedding_cache: EmbeddingCache) -> None:
        settings = store.get_settings()
        self.chunk_size = settings.chunk_size if settings else DEFAULT_CHUNK_SIZE
        self.chunker = Chunker(embedder, chunk_size=self.chunk_size)
        self.written_chunk_count = 0
        self._store = store
        self._embedder = embedder
        self._embedding_cache = embedding_cache
        self._batch_size = _INITIAL_BATCH_SIZE
        self._pending_documents: list[_PendingDocument] = []
        self._pending_chunk_count = 0

    @property
    def pending_sources(self) -> set[str]:
        """The sources of the buffered documents."""
        return {document.record.source for document in self._pending_documents}

    def add_document(
        self,
        record: DocumentRecord,
        chunks: Sequence[Chunk],
        replaced_version: str | None = None,
        original_text: str | None = None,
    ) -> None:
        """Buffer a document. `replaced_version` is its version in the store, if it has one."""
        if self._pending_chunk_count + len(chunks) > self._batch_size:
            self.flush()
        record = replace(record, chunk_count=len(chunks))
        self._pending_documents.append(_PendingDocument(record, chunks, replaced_version, original_text))
        self._pending_chunk_count += len(chunks)

    def flush(self, *, is_final: bool = False) -> None:
        """Embed and write the buffered documents. `is_final` means that no more documents will be added."""
        documents, self._pending_documents, self._pending_chunk_count = self._pending_documents, [], 0
        if not documents:
            return
        texts_by_hash: dict[str, str] = {}
        hashes_per_document = []
        for record, chunks, _, _ in documents:
            texts = [self.chunker.build_embedding_input(record.title, chunk) for chunk in chunks]
            hashes = [hash_text(text) for text in texts]
            texts_by_hash.update(zip(hashes, texts, strict=True))
            hashes_per_document.append(hashes)
        start_time = time.monotonic()
        vectors = self._find_or_compute_vectors(texts_by_hash)
        is_fast = time.monotonic() - start_time < _MAX_FAST_BATCH_SECONDS
        if not is_final:
            self._cache_replaced_vectors(documents, retained_vectors=vectors)
        self._store.write_documents(
            [
                StoredDocument(record, chunks, hashes, np.stack([vectors[text_hash] for text_hash in hashes]), text)
                for (record, chunks, _, text), hashes in zip(documents, hashes_per_document, strict=True)
            ]
        )
        self.written_chunk_count += sum(map(len, hashes_per_document))
        self._batch_size = min(
            self._batch_size * 2, _MAX_FAST_BATCH_SIZE if is_fast else max(self._batch_size, _MAX_BATCH_SIZE)
        )

    def _find_or_compute_vectors(self, texts_by_hash: dict[str, str]) -> dict[str, Vectors]:
        """Return a vector for each hash: from the store, else from the embedding cache, else from the embedder."""
        vectors = self._store.fetch_vectors(texts_by_hash)
        vectors |= self._embedding_cache.get_vectors(texts_by_hash.keys() - vectors.keys())
        missing_hashes = [text_hash for text_hash in texts_by_hash if text_hash not in vectors]
        batch_size = max(self._batch_size, _MAX_BATCH_SIZE)
        for hashes in batched(missing_hashes, batch_size):
            rows = embed(self._embedder, [texts_by_hash[text_hash] for text_hash in hashes])
            new_vectors = dict(zip(hashes, rows, strict=True))
            if len(missing_hashes) > batch_size:
                # A long document is written only when complete. After a failure, the next attempt resumes from here.
                self._embedding_cache.put_vectors(new_vectors)
            vectors |= new_vectors
        return vectors

    def _cache_replaced_vectors(self, documents: list[_PendingDocument], retained_vectors: dict[str, Vectors]) -> None:
        """Save the vectors that this write removes from the store, since their text may have moved to a later file."""
        replaced_versions = [document.replaced_version for document in documents if document.replaced_version]
        self._embedding_cache.put_vectors(
            {
                text_hash: vector
                for document in self._store.load_documents(replaced_versions)
                for text_hash, vector in zip(document.hashes, document.vectors, strict=True)
                if text_hash not in retained_vectors
            }
        )


@contextmanager
def open_writer(store: Store, embedder: Embedder) -> Iterator[DocumentWriter]:
    """Yield a writer, and flush it on exit. After an error, written documents stay and buffered ones are dropped."""
    # The cache holds vectors that no stored document has, so it is cleared once everything is written.
    embedding_cache = EmbeddingCache(store.cache_directory / f"embeddings-{hash_text(embedder.identity)}.sqlite3")
    writer = DocumentWriter(store, embedder, embedding_cache)
    yield writer
    writer.flush(is_final=True)
    embedding_cache.clear()
    store.collect_garbage()
