"""Reads and writes the documents of one namespace on Chroma.

Chroma has no transactions. A document is replaced by adding its new chunks, committing its new version to the manifest,
and then deleting its old chunks. Readers see only the chunks of committed versions.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any, override

import chromadb
import numpy as np

from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Vectors
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.cache_directories import get_namespace_directory
from rag_tools.knowledge.stores.chroma.connection import (
    MAX_FILTER_PREDICATES,
    MAX_RECORDS_PER_REQUEST,
    CollectionDeletedError,
)
from rag_tools.knowledge.stores.chroma.layout import ChromaIndex, NamespaceCollections
from rag_tools.knowledge.stores.chroma.manifest import MAX_CHANGES_PER_COMMIT, DocumentKey, ManifestRecord
from rag_tools.knowledge.stores.chroma.namespace_search import NamespaceSearch
from rag_tools.knowledge.stores.chunk_ids import format_chunk_id
from rag_tools.knowledge.stores.format import get_chunk_details
from rag_tools.knowledge.stores.protocol import (
    DEFAULT_NAMESPACE,
    ChunkId,
    DocumentRecord,
    IndexSettings,
    Store,
    StoredDocument,
)
from rag_tools.knowledge.stores.searching import CandidateQuery, Candidates, SearchingStore, SearchMode

# Uncommitted chunks are deleted at this age. A write is abandoned at half of it, which allows for clock skew.
_ORPHAN_CHUNK_AGE_SECONDS = 3600
_MAX_WRITE_SECONDS = _ORPHAN_CHUNK_AGE_SECONDS // 2
_MIN_SWEEP_INTERVAL_SECONDS = _ORPHAN_CHUNK_AGE_SECONDS // 4
_READ_RETRY_DELAYS_SECONDS = (0.02, 0.1, 0.5, 2)
_MAX_REOPEN_ATTEMPTS = 3
# A chunk's source is stored only for people who inspect the collection, and Chroma Cloud limits the size of a value.
_MAX_SOURCE_CHARACTERS = 1000
_NON_CHUNK_KEYS = frozenset({"source", "hash", "written"})


class ChromaStore(SearchingStore):
    """One namespace of `index`."""

    default_search_mode: SearchMode = "memory"

    def __init__(self, index: ChromaIndex, namespace: str = DEFAULT_NAMESPACE) -> None:
        self.label = index.label
        self._index = index
        self._namespace = namespace
        self._next_sweep_time = 0.0
        self._collections: NamespaceCollections | None = None
        self._search = NamespaceSearch(self)

    @property
    @override
    def cache_directory(self) -> Path:
        return get_namespace_directory(self._index.cache_directory, self._namespace)

    def run_requests[T](self, operation: Callable[[NamespaceCollections], T], *, create: bool = False) -> T | None:
        """Call `operation` with the namespace's collections, and again with the new ones if they were deleted.

        Returns:
            Its result, or None if the namespace has no collections and `create` is false.
        """

        def run_operation() -> T | None:
            collections = self._collections or self._index.open_namespace(self._namespace, create=create)
            self._collections = collections
            with self._index.connection.guard_requests():
                return None if collections is None else operation(collections)

        for _ in range(_MAX_REOPEN_ATTEMPTS):
            with suppress(CollectionDeletedError):
                return run_operation()
            self._collections = None
        return run_operation()

    @override
    def get_settings(self) -> IndexSettings:
        return self._index.settings

    @override
    def save_settings(self, settings: IndexSettings) -> None:
        self._index.save_settings(settings)

    @override
    def with_namespace(self, namespace: str) -> ChromaStore:
        return ChromaStore(self._index, namespace)

    @override
    def list_namespaces(self) -> list[str]:
        return self._index.list_namespaces()

    @override
    def get_revision(self) -> str:
        return self.run_requests(lambda collections: collections.manifest.get_revision()) or ""

    @override
    def iterate_records(self) -> Iterator[DocumentRecord]:
        yield from self.run_requests(lambda collections: collections.manifest.list_sorted_records()) or []

    @override
    def count_documents(self) -> int:
        return len(self._list_entries())

    @override
    def list_versions(self) -> set[str]:
        return {entry.record.version for entry in self._list_entries()}

    @override
    def fetch_records(self, directory_name: str | None, sources: Collection[str]) -> dict[str, DocumentRecord]:
        keys = [(directory_name, source) for source in sources]
        entries = self.run_requests(lambda collections: collections.manifest.fetch_entries(keys)) or []
        return {entry.record.source: entry.record for entry in entries}

    @override
    def load_documents(
        self, versions: Collection[str], *, with_original_text: bool = False
    ) -> Iterator[StoredDocument]:
        entries = self.run_requests(lambda collections: collections.manifest.find_entries(versions)) or []
        all_rows = self._fetch_rows(_list_chunk_ids(entries), ["documents", "metadatas", "embeddings"])
        for entry in entries:
            rows = [row for row in islice(all_rows, entry.record.chunk_count) if row]
            has_text = with_original_text and entry.text_part_count > 0
            original_text = self._read_original_text(entry) if has_text else None
            # Something is missing if the version was replaced during the read.
            if len(rows) == entry.record.chunk_count and has_text == (original_text is not None):
                texts, metadatas, vectors = zip(*rows, strict=True)
                chunks = list(map(parse_chunk, texts, metadatas, strict=True))
                hashes = [metadata["hash"] for metadata in metadatas]
                yield StoredDocument(entry.record, chunks, hashes, np.array(vectors, np.float32), original_text)

    @override
    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        unique_ids = list(dict.fromkeys(ids))
        rows = self._fetch_rows((format_chunk_id(*chunk_id) for chunk_id in unique_ids), ["documents", "metadatas"])
        return {chunk_id: parse_chunk(*row) for chunk_id, row in zip(unique_ids, rows, strict=True) if row}

    @override
    def find_candidates(self, query: CandidateQuery) -> Candidates:
        return self.run_requests(partial(self._search.find_candidates, query)) or Candidates()

    @override
    def fetch_hits(self, ids: Collection[ChunkId]) -> dict[ChunkId, tuple[DocumentRecord, Chunk]]:
        versions = {version for version, _ in ids}
        entries = self.run_requests(lambda collections: collections.manifest.find_entries(versions)) or []
        records = {entry.record.version: entry.record for entry in entries}
        chunks = self.fetch_chunks([chunk_id for chunk_id in ids if chunk_id[0] in records])
        return {chunk_id: (records[chunk_id[0]], chunk) for chunk_id, chunk in chunks.items()}

    @override
    def iterate_matching_records(self, where: Mapping[str, Any]) -> Iterator[DocumentRecord]:
        yield from self.run_requests(partial(self._search.select_records, where)) or []

    @override
    def fetch_vectors(self, hashes: Collection[str]) -> dict[str, Vectors]:
        chunk_ids_by_hash = self.run_requests(partial(_find_chunk_ids_by_hash, hashes)) or {}
        rows = zip(chunk_ids_by_hash, self._fetch_rows(chunk_ids_by_hash.values(), ["embeddings"]), strict=True)
        return {text_hash: np.asarray(row[0], np.float32) for text_hash, row in rows if row}

    @override
    def write_documents(self, documents: Sequence[StoredDocument]) -> None:
        by_key = {(document.record.directory_name, document.record.source): document for document in documents}
        for batch in batched(by_key.items(), MAX_CHANGES_PER_COMMIT):
            self.run_requests(partial(self._write_batch, dict(batch)), create=True)

    @override
    def delete_documents(self, directory_name: str | None, sources: Collection[str]) -> None:
        for batch in batched(self.fetch_records(directory_name, sources), MAX_CHANGES_PER_COMMIT):
            self.run_requests(partial(self._commit_changes, {(directory_name, source): None for source in batch}))

    @override
    def delete_namespace(self) -> None:
        self._index.delete_namespace(self._namespace)
        self._collections = None

    @override
    def collect_garbage(self) -> bool:
        """Delete the records that interrupted or overtaken writers left. No search returns them in the meantime."""
        return time.time() >= self._next_sweep_time and self.run_requests(self._delete_orphans) is not False

    @override
    def rebuild(self, settings: IndexSettings, populate: Callable[[Store], None]) -> None:
        self._index.rebuild(settings, lambda staging_index: populate(ChromaStore(staging_index)))
        self._collections = None

    @override
    def close(self) -> None:
        self._index.connection.close()

    def _list_entries(self) -> list[ManifestRecord]:
        return self.run_requests(lambda collections: collections.manifest.list_entries()) or []

    def _read_original_text(self, entry: ManifestRecord) -> str | None:
        return self.run_requests(lambda collections: collections.manifest.read_original_text(entry))

    def _fetch_rows(self, chunk_ids: Iterable[str], columns: list[str]) -> Iterator[tuple[Any, ...]]:
        """Yield one row per id, in order. The row of a deleted chunk is empty."""

        def fetch_page(ids: list[str], collections: NamespaceCollections) -> dict[str, tuple[Any, ...]]:
            page = _get_with_retries(collections.chunks, ids=ids, include=columns)
            return dict(zip(page["ids"], zip(*(page[column] for column in columns), strict=True), strict=True))

        for batch in batched(chunk_ids, MAX_RECORDS_PER_REQUEST):
            rows = self.run_requests(partial(fetch_page, list(batch))) or {}
            yield from (rows.get(chunk_id, ()) for chunk_id in batch)

    def _write_batch(self, documents: dict[DocumentKey, StoredDocument], collections: NamespaceCollections) -> None:
        start_time = time.time()
        rows = (row for document in documents.values() for row in _build_rows(document, int(start_time)))
        for page in batched(rows, MAX_RECORDS_PER_REQUEST):
            ids, vectors, metadatas, texts = map(list, zip(*page, strict=True))
            collections.chunks.add(ids, np.array(vectors), metadatas, texts)
        entries = collections.manifest.prepare_entries(list(documents.values()), int(start_time))
        if (elapsed_seconds := time.time() - start_time) > _MAX_WRITE_SECONDS:
            raise KnowledgeError(
                f"{self.label} took {elapsed_seconds:.0f} s for one write, over the limit of "
                f"{_MAX_WRITE_SECONDS} s. The batch of {len(documents)} documents was not committed. Retry the write."
            )
        self._commit_changes(dict(zip(documents, entries, strict=True)), collections)

    def _commit_changes(
        self, changes: dict[DocumentKey, ManifestRecord | None], collections: NamespaceCollections
    ) -> None:
        replaced_entries = collections.manifest.fetch_entries(list(changes))
        collections.manifest.commit(changes)
        for batch in batched(_list_chunk_ids(replaced_entries), MAX_RECORDS_PER_REQUEST):
            collections.chunks.delete(list(batch))
        collections.attachments.delete_parts(
            [part_id for entry in replaced_entries for part_id in entry.attachment_ids]
        )
        if not self._index.is_current_root(collections.root):  # See `ChromaIndex.rebuild` for the order.
            raise KnowledgeError(f"{self.label} was rebuilt during a write, which was not stored. Open it again.")

    def _delete_orphans(self, collections: NamespaceCollections) -> bool:
        """Return True if every record belongs to a committed version. A writer adds chunks first, so they tell."""
        now = time.time()
        if collections.chunks.count() == collections.manifest.count_chunks():
            return True
        self._next_sweep_time = now + _MIN_SWEEP_INTERVAL_SECONDS  # A sweep lists every chunk.
        live_versions = self.list_versions()
        # A recent orphan may belong to a writer that has not committed yet.
        is_old: Any = {"written": {"$lt": int(now) - _ORPHAN_CHUNK_AGE_SECONDS}}
        for collection in filter(None, (collections.attachments.find_collection(), collections.chunks)):
            orphan_ids: set[str] = set()
            offset = 0
            while ids := _get_with_retries(collection, limit=MAX_RECORDS_PER_REQUEST, offset=offset, include=[])["ids"]:
                orphan_ids.update(record_id for record_id in ids if record_id.rpartition(":")[0] not in live_versions)
                offset += len(ids)
            for batch in batched(orphan_ids, MAX_RECORDS_PER_REQUEST):
                collection.delete(list(batch), where=is_old)
        return False


def parse_chunk(text: str, metadata: dict[str, Any]) -> Chunk:
    """Convert the document and the metadata of a record in a chunk collection."""
    return Chunk(text, **{key: value for key, value in metadata.items() if key not in _NON_CHUNK_KEYS})


def _get_with_retries(collection: chromadb.Collection, **query: Any) -> Any:
    """Retry an InternalError: Chroma stores text and vectors separately, and a read can fall between two writes."""
    for delay_seconds in _READ_RETRY_DELAYS_SECONDS:
        try:
            return collection.get(**query)
        except chromadb.errors.InternalError:
            time.sleep(delay_seconds)
    return collection.get(**query)


def _find_chunk_ids_by_hash(hashes: Collection[str], collections: NamespaceCollections) -> dict[str, str]:
    chunk_ids_by_hash: dict[str, str] = {}
    for remaining in map(list, batched(hashes, MAX_FILTER_PREDICATES)):
        while remaining:
            where = {"hash": {"$in": remaining}}
            page = _get_with_retries(
                collections.chunks, where=where, limit=MAX_RECORDS_PER_REQUEST, include=["metadatas"]
            )
            page_hashes = (metadata["hash"] for metadata in page["metadatas"])
            chunk_ids_by_hash.update(zip(page_hashes, page["ids"], strict=True))
            if len(page["ids"]) < MAX_RECORDS_PER_REQUEST:
                break
            # Duplicates of one text can fill a page.
            remaining = [text_hash for text_hash in remaining if text_hash not in chunk_ids_by_hash]
    return chunk_ids_by_hash


def _list_chunk_ids(entries: Iterable[ManifestRecord]) -> Iterator[str]:
    records = (entry.record for entry in entries)
    return (format_chunk_id(record.version, position) for record in records for position in range(record.chunk_count))


def _build_rows(document: StoredDocument, write_time: int) -> Iterator[tuple[str, Vectors, dict[str, Any], str]]:
    record = document.record
    for position, (chunk, text_hash) in enumerate(zip(document.chunks, document.hashes, strict=True)):
        metadata = {
            "source": record.source[:_MAX_SOURCE_CHARACTERS],
            "hash": text_hash,
            "written": write_time,
            "start": chunk.start,
            **get_chunk_details(chunk),
        }
        if chunk.page is not None:
            metadata["page"] = chunk.page
        if chunk.heading:
            metadata["heading"] = chunk.heading
        yield format_chunk_id(record.version, position), document.vectors[position], metadata, chunk.text
