"""The state that a knowledge base shares with its namespace views: the connection, and a cache of namespaces."""

import logging
from collections import OrderedDict
from collections.abc import Collection

from rag_tools._internal.cache_files import delete_cache_entry
from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools._internal.sqlite_connection import build_missing_index_error
from rag_tools.documents.chunking import DEFAULT_CHUNK_SIZE
from rag_tools.embeddings.embedder import Embedder, get_format_1_identity
from rag_tools.errors import KnowledgeError, UsageError
from rag_tools.knowledge.document_listing import DocumentListing
from rag_tools.knowledge.indexing.splits.stored_splits import SplitCache
from rag_tools.knowledge.indexing.transfer import reembed_index
from rag_tools.knowledge.retrieval.hybrid_retriever import HybridRetriever
from rag_tools.knowledge.retrieval.in_memory import StoreRetriever
from rag_tools.knowledge.retrieval.reranking import Reranker
from rag_tools.knowledge.retrieval.server_side import ServerRetriever
from rag_tools.knowledge.retrieval.snapshot_cache import drop_cached_documents, update_cache
from rag_tools.knowledge.stores.chroma.external_collection import ExternalCollection
from rag_tools.knowledge.stores.format import FORMAT_VERSION, build_embedder_mismatch_error
from rag_tools.knowledge.stores.protocol import DEFAULT_NAMESPACE, DocumentRecord, IndexSettings, Store
from rag_tools.knowledge.stores.searching import SearchingStore, SearchMode

logger = logging.getLogger(__name__)

_MAX_OPEN_NAMESPACES = 256
_MAX_IDLE_NAMESPACE_BYTES = 512 * 2**20
# Documents may be added one at a time, and a search analyzes fewer chunks than this without a noticeable delay.
_CACHE_UPDATE_MIN_CHUNKS = 200


class OpenNamespace:
    """The store of one namespace, and what this process derives from it. Discarding it loses nothing."""

    def __init__(
        self,
        store: Store,
        embedder: Embedder,
        reranker: Reranker | None,
        search_mode: SearchMode | None,
        timeout: float,
    ) -> None:
        self.store = store
        self.retriever: HybridRetriever
        if isinstance(store, SearchingStore) and (search_mode or store.default_search_mode) == "server":
            self.retriever = ServerRetriever(store, embedder, reranker)
            self.listing = DocumentListing(store, store.iterate_matching_records)
        else:
            self.retriever = StoreRetriever(store, embedder, reranker)
            self.listing = DocumentListing(store)
        self.split_cache = SplitCache()
        self._timeout = timeout
        self._uncached_chunk_count = 0

    @property
    def memory_bytes(self) -> int:
        """An estimate of the memory that this object holds."""
        return self.retriever.memory_bytes + self.listing.memory_bytes

    def record_added_chunks(self, chunk_count: int) -> None:
        """Update the search cache if enough chunks have been added since its last update."""
        self._uncached_chunk_count += chunk_count
        if self._uncached_chunk_count >= _CACHE_UPDATE_MIN_CHUNKS:
            self.update_search_cache()

    def update_search_cache(self) -> None:
        """A process that writes to a server may never search it, so there only deleted documents are dropped."""
        update_cache(self.store, fill=self.store.index_directory is not None, timeout=self._timeout)
        self._uncached_chunk_count = 0

    def delete_added_documents(self, records: Collection[DocumentRecord]) -> None:
        """Delete documents, and the cache segments that hold their vectors. A later update restores the segments."""
        self.store.delete_documents(None, [record.source for record in records])
        self.store.collect_garbage()
        drop_cached_documents(self.store, [record.version for record in records], self._timeout)


class OpenIndex:
    """An index with a verified embedder. It keeps the most recently used namespaces in memory.

    Attributes:
        backend: The store of the default namespace, or a Chroma collection that rag-tools did not create.
        settings: The settings of the index, in the current format.
    """

    def __init__(
        self,
        backend: Store | ExternalCollection,
        embedder: Embedder,
        reranker: Reranker | None,
        chunk_size: int | None,
        search_mode: SearchMode | None,
        timeout: float,
    ) -> None:
        self.backend = backend
        self.settings = IndexSettings(embedder.identity, chunk_size or DEFAULT_CHUNK_SIZE)
        self.is_closed = False
        self._embedder = embedder
        self._reranker = reranker
        self._requested_chunk_size = chunk_size
        self._search_mode = search_mode
        self._timeout = timeout
        self._needs_migration = False
        self._namespaces: OrderedDict[str, OpenNamespace] = OrderedDict()
        self._namespaces_lock = ForkSafeLock()

    def attach_store(self, store: Store, *, rebuild: bool = False) -> None:
        """Verify the embedder of `store`, and migrate or rebuild it if necessary."""
        if self._search_mode == "server" and not isinstance(store, SearchingStore):
            raise UsageError(f'{store.label} is searched in memory. search_mode="server" needs PostgreSQL or Chroma.')
        stored = store.get_settings()
        if stored is None:
            raise build_missing_index_error(store.label)
        self.settings = IndexSettings(self._embedder.identity, self._requested_chunk_size or stored.chunk_size)
        needs_rebuild = self._check_embedder(store, stored, rebuild)
        if stored.format_version < FORMAT_VERSION:
            for path in store.cache_directory.glob("spare-*.sqlite3*"):  # The embedding cache of format 1.
                delete_cache_entry(path)
        if needs_rebuild:
            store.rebuild(self.settings, lambda staging_store: reembed_index(store, staging_store, self._embedder))
            self._clear_search_caches(store)
        elif stored != self.settings:
            self._save_settings(store, stored)
        self.backend = store

    def find_store(self, *, for_writing: bool = False) -> Store | None:
        """Return the default namespace's store, or None for a user's collection.

        An empty collection becomes a store when any process first writes to it.
        """
        backend = self.backend
        if isinstance(backend, ExternalCollection):
            if (store := backend.open_as_store(self.settings if for_writing else None)) is None:
                return None
            self.attach_store(store)
            backend = store
        if for_writing and self._needs_migration:
            backend.save_settings(self.settings)
            self._needs_migration = False
        return backend

    def open_namespace(self, root_store: Store, name: str) -> OpenNamespace:
        """Return the namespace `name`. If it is not in memory, the least recently used ones may be discarded."""
        with self._namespaces_lock:
            if (namespace := self._namespaces.get(name)) is not None:
                self._namespaces.move_to_end(name)
                return namespace
            sizes = [idle_namespace.memory_bytes for idle_namespace in self._namespaces.values()]
            # The most recently used namespace stays whatever its size, since loading it again would take longest.
            while len(sizes) >= _MAX_OPEN_NAMESPACES or sum(sizes[:-1]) > _MAX_IDLE_NAMESPACE_BYTES:
                self._namespaces.popitem(last=False)
                del sizes[0]
            store = root_store if name == DEFAULT_NAMESPACE else root_store.with_namespace(name)
            namespace = OpenNamespace(store, self._embedder, self._reranker, self._search_mode, self._timeout)
            self._namespaces[name] = namespace
            return namespace

    def delete_namespace(self, root_store: Store, name: str) -> int:
        """Delete a named namespace from the store, from this machine's cache and from memory."""
        store = self.open_namespace(root_store, name).store
        document_count = store.count_documents()
        try:
            store.delete_namespace()
        finally:
            # This waits for any process that is still writing the deleted documents to the search cache.
            update_cache(store, fill=False, timeout=self._timeout)
            delete_cache_entry(store.cache_directory)
            with self._namespaces_lock:
                self._namespaces.pop(name, None)
        return document_count

    def close(self, *, close_backend: bool) -> None:
        """Release the memory and, with `close_backend`, the connection."""
        self.is_closed = True
        with self._namespaces_lock:
            self._namespaces.clear()
        if close_backend:
            self.backend.close()

    def _check_embedder(self, store: Store, stored: IndexSettings, rebuild: bool) -> bool:
        """Return whether the stored text must be embedded again. Raise if that requires `rebuild`."""
        if stored.embedder_id == self.settings.embedder_id:
            return False
        # Several models can share an identity of format 1, so it is not accepted from a later format.
        if stored.format_version == 1:
            format_1 = get_format_1_identity(self._embedder)
            if stored.embedder_id == format_1.identity:
                if not format_1.has_same_vectors:
                    logger.warning(
                        "%s holds vectors from a misread model configuration, so it is rebuilt.", store.label
                    )
                return not format_1.has_same_vectors
        if not rebuild:
            identity = self.settings.embedder_id
            raise build_embedder_mismatch_error(store.label, stored.embedder_id, identity, store.index_directory)
        return True

    def _save_settings(self, store: Store, stored: IndexSettings) -> None:
        try:
            store.save_settings(self.settings)
        except KnowledgeError as error:
            if stored.chunk_size != self.settings.chunk_size:
                raise
            # A read-only index of an earlier format can still be searched. The first write migrates it, or fails.
            logger.info("The migration to format %d is postponed: %s", FORMAT_VERSION, error)
            self._needs_migration = True

    def _clear_search_caches(self, store: Store) -> None:
        """Replace the cached vectors of the previous embedder."""
        for name in (DEFAULT_NAMESPACE, *store.list_namespaces()):
            self.open_namespace(store, name).update_search_cache()
