"""The public interface to an index: syncing directories, adding, listing and searching documents, and namespaces."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from rag_tools._internal.argument_checks import check_integer, check_path, is_collection
from rag_tools._internal.concurrency import run_in_thread
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.documents.chunking import DEFAULT_CHUNK_SIZE
from rag_tools.documents.document import Document
from rag_tools.documents.readers import Reader
from rag_tools.embeddings.embedder import Embedder
from rag_tools.embeddings.local import default_embedder
from rag_tools.errors import KnowledgeError, UsageError
from rag_tools.knowledge.document_listing import (
    DocumentInfo,
    DocumentListing,
    build_document_info,
    build_not_found_error,
)
from rag_tools.knowledge.indexing.additions import FileData, add_documents, add_file
from rag_tools.knowledge.indexing.deletion import find_records_to_delete
from rag_tools.knowledge.indexing.directory_names import (
    derive_directory_name,
    resolve_directory_name,
    validate_directory_name,
)
from rag_tools.knowledge.indexing.sync import sync_directory
from rag_tools.knowledge.indexing.sync_options import Patterns, SyncMetadata, SyncOptions
from rag_tools.knowledge.indexing.sync_report import SyncProgress, SyncReport
from rag_tools.knowledge.indexing.sync_state import delete_sync_caches
from rag_tools.knowledge.indexing.transfer import copy_documents, import_collection
from rag_tools.knowledge.indexing.validation import sanitize_text
from rag_tools.knowledge.indexing.watch import DirectoryWatcher
from rag_tools.knowledge.open_index import OpenIndex, OpenNamespace
from rag_tools.knowledge.option_checks import (
    validate_chunk_size,
    validate_embedder,
    validate_namespace,
    validate_readers,
    validate_reranker,
    validate_search_mode,
)
from rag_tools.knowledge.retrieval.hybrid_retriever import HybridRetriever
from rag_tools.knowledge.retrieval.reranking import Reranker
from rag_tools.knowledge.retrieval.search_span import trace_search
from rag_tools.knowledge.retrieval.user_collection import UserCollectionRetriever
from rag_tools.knowledge.stores.chroma.external_collection import ExternalCollection
from rag_tools.knowledge.stores.filters import parse_filter
from rag_tools.knowledge.stores.location import Location, open_store
from rag_tools.knowledge.stores.protocol import DEFAULT_NAMESPACE, IndexSettings, Store
from rag_tools.knowledge.stores.searching import SearchMode
from rag_tools.tools.passage import Passage


class KnowledgeBase:
    """A searchable index of files and documents. Threads and processes may read and write one index concurrently.

    Args:
        location: A directory for a local index; a postgresql:// URL; Chroma, as an http(s) URL, a client or a
            collection; or a `Store`.
        embedder: The embedding model; by default a local one. An index opens only with the embedder that built it.
        collection: The name of the Chroma collection; by default the last segment of the URL's path, or "rag-tools".
            On PostgreSQL, the name of the schema; by default the URL's parameter `schema`, or "rag_tools".
        create: Whether to create the index if it does not exist.
        rebuild: Whether to embed the stored text again if another embedder built the index.
        chunk_size: The target length of a passage, in characters. The index records it, so it need not be passed
            again. After a change, each document is split anew when it is next synced or added.
        readers: Custom readers for `sync` and `add_file`, by file extension: `{".rtf": read_rtf}`.
        reranker: A function of the query and the best candidates' texts that returns one score per text.
        search_mode: "memory" ranks a copy of the index in this process. "server" ranks candidates that the server
            finds, in little memory. The default is "server" on PostgreSQL, and "memory" elsewhere.
        headers: HTTP headers for each request to a Chroma URL, for example for authentication.
        timeout: Seconds to wait for a response from a server, or for another writer.

    Raises:
        UsageError: An argument is invalid.
        KnowledgeError: The index cannot be opened, or another embedder built it.
    """

    def __init__(
        self,
        location: Location,
        embedder: Embedder | None = None,
        *,
        collection: str | None = None,
        create: bool = True,
        rebuild: bool = False,
        chunk_size: int | None = None,
        readers: Mapping[str, Reader] | None = None,
        reranker: Reranker | None = None,
        search_mode: SearchMode | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60.0,
    ) -> None:
        self.embedder = default_embedder() if embedder is None else validate_embedder(embedder)
        self._readers = validate_readers(readers)
        self._reranker = validate_reranker(reranker)
        self._namespace = DEFAULT_NAMESPACE
        self._is_closed = False
        chunk_size, search_mode = validate_chunk_size(chunk_size), validate_search_mode(search_mode)
        new_settings = IndexSettings(self.embedder.identity, chunk_size or DEFAULT_CHUNK_SIZE) if create else None
        backend = open_store(location, new_settings, collection, headers, timeout)
        self._index = OpenIndex(backend, self.embedder, self._reranker, chunk_size, search_mode, timeout)
        self._owns_backend = not isinstance(location, Store)
        try:
            if isinstance(backend, ExternalCollection):
                _check_user_collection(backend, embedder, rebuild)
            else:
                self._index.attach_store(backend, rebuild=rebuild)
        except BaseException:
            self.close()
            raise

    @property
    def namespace(self) -> str | None:
        """The namespace that this object reads and writes, or None for the default one."""
        return self._namespace or None

    @property
    def chunk_size(self) -> int:
        """The target length of a passage, in characters."""
        return self._index.settings.chunk_size

    def with_namespace(self, name: str) -> Self:
        """Return a knowledge base over one namespace, which has its own documents, ids and ranking statistics.

        The call is cheap, and creates nothing until a document is written. The result shares this object's
        connection, need not be closed, and cannot reach any other namespace.

        Args:
            name: Any non-empty text of up to 256 bytes, such as a tenant's id. Names are case-sensitive.

        Returns:
            A knowledge base with the same options.

        Raises:
            UsageError: `name` is invalid, or this object is limited to another namespace.
        """
        view = copy.copy(self)
        view._namespace = self._check_namespace_access(name)
        return view

    def list_namespaces(self) -> list[str]:
        """List the namespaces that hold documents.

        Returns:
            Their names, sorted, without the default namespace. The result of `with_namespace` lists only its own.
        """
        if self._namespace:
            return [self._namespace] if self.list_documents(limit=1) else []
        store = self._find_root_store()
        return [] if store is None else store.list_namespaces()

    def delete_namespace(self, name: str) -> int:
        """Delete a namespace with all of its documents, both added and synced, and erase them from this machine.

        A local index is rewritten to erase them, which takes time in proportion to the size of the whole index.

        Args:
            name: The namespace. An unknown one is ignored.

        Returns:
            The number of documents deleted.

        Raises:
            UsageError: `name` is invalid, or this object is limited to another namespace.
            KnowledgeError: The index cannot be written. Repeating the call finishes an interrupted deletion.
        """
        name = self._check_namespace_access(name)
        return self._index.delete_namespace(self._get_writable_root_store(), name)

    def sync(
        self,
        folder: str | os.PathLike[str],
        name: str | None = None,
        *,
        include: Patterns | None = None,
        exclude: Patterns | None = None,
        metadata: SyncMetadata | None = None,
        base_url: str | None = None,
        force: bool = False,
        readers: Mapping[str, Reader] | None = None,
        on_progress: Callable[[SyncProgress], object] | None = None,
    ) -> SyncReport:
        """Make the index match the files in a directory, embedding only text that it does not hold yet.

        Args:
            folder: The directory. Its subdirectories are included.
            name: The directory's name in the index. By default its path: relative to a local index, else absolute.
            include: Globs in .gitignore syntax, such as "*.md". Only the files that match one are indexed.
            exclude: Globs of the files and subdirectories to leave out. It takes precedence over `include`.
            metadata: The metadata of every file, or a function from a file's relative POSIX path to its metadata.
                It takes precedence over the file's own metadata, such as Markdown front matter.
            base_url: The URL at which the directory is published. A passage's `url` is this plus its file's path.
            force: Whether to allow a sync that removes every document of the directory.
            readers: Custom readers for this directory, in addition to those of the knowledge base.
            on_progress: Called after each file. Without it, a progress bar is shown if stderr is a terminal.

        Returns:
            The files that were added, updated, removed, unchanged and skipped.

        Raises:
            UsageError: An argument is invalid, or the `metadata` function raised an exception.
            KnowledgeError: The directory cannot be read, the index cannot be written, or every document would be
                removed and `force` is false.
            EmbeddingError: The embedder failed. The next sync continues from the documents that were written.
        """
        directory = check_path(folder, "sync() takes the path of a directory")
        options = SyncOptions(include, exclude, metadata, base_url)
        return self._sync_directory(directory, name, options, force, readers, on_progress)

    def watch_directory(
        self,
        directory: str | os.PathLike[str],
        name: str | None = None,
        *,
        include: Patterns | None = None,
        exclude: Patterns | None = None,
        metadata: SyncMetadata | None = None,
        base_url: str | None = None,
        force: bool = False,
        readers: Mapping[str, Reader] | None = None,
        on_progress: Callable[[SyncProgress], object] | None = None,
        on_sync: Callable[[SyncReport], object] | None = None,
        on_error: Callable[[Exception], object] | None = None,
    ) -> DirectoryWatcher:
        """Return a context manager that syncs a directory on entry, and again in the background when its files change.

        Args:
            directory: The directory. Its subdirectories are included.
            name: As in `sync`.
            include: As in `sync`.
            exclude: As in `sync`.
            metadata: As in `sync`.
            base_url: As in `sync`.
            force: As in `sync`.
            readers: As in `sync`.
            on_progress: Called after each file of the first sync.
            on_sync: Called with the report of the first sync, and of each later one that found a change.
            on_error: Called with the error of a background sync, which is then retried. By default it is logged.

        Returns:
            The watcher. It starts when its `with` block is entered.

        Raises:
            UsageError: An argument is invalid.
        """
        # Absolute, because the working directory may change while the watcher runs.
        path = check_path(directory, "watch_directory() takes the path of a directory").absolute()
        options = SyncOptions(include, exclude, metadata, base_url)
        store = self._get_writable_root_store()
        return DirectoryWatcher(
            path,
            partial(self._sync_directory, path, name, options, force, readers),
            index_directory=store.index_directory or store.cache_directory,
            on_progress=on_progress,
            on_sync=on_sync,
            on_error=on_error,
        )

    def add(self, documents: Iterable[Document] | Document) -> None:
        """Add documents, each replacing any with the same id. Unchanged text is not embedded again.

        The text is read as Markdown, unless the id ends in the file extension of another format.
        A LangChain or LlamaIndex document without an id replaces earlier versions with the same source and page.

        Args:
            documents: One document, a list, or an iterator, which is consumed in batches.

        Raises:
            UsageError: A document is invalid. If `documents` is a list, nothing is added.
            KnowledgeError: The index cannot be written.
            EmbeddingError: The embedder failed.
        """
        namespace = self._get_writable_namespace()
        items: Iterable[object] = documents if is_collection(documents) else [documents]
        namespace.record_added_chunks(add_documents(namespace.store, self.embedder, items, namespace.split_cache))

    def add_file(
        self,
        data: FileData,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        use_front_matter: bool = False,
    ) -> DocumentInfo:
        """Add a file, such as an upload, with its pages and headings. It replaces any added document with that name.

        Args:
            data: The file's bytes, an open binary file, or a path.
            name: The document's `source`. Its extension selects the reader. By default it is the name of the file.
            metadata: JSON-compatible values for filters.
            use_front_matter: Whether Markdown front matter becomes metadata. Leave it off for uploads, whose authors
                could otherwise choose who sees them.

        Returns:
            The stored document. Its `warning` says whether part of the file could not be read.

        Raises:
            UsageError: An argument is invalid.
            ReadError: The file is empty, damaged, unsupported or over a limit. An earlier version stays in the index.
            KnowledgeError: The index cannot be written.
            EmbeddingError: The embedder failed.
        """
        namespace = self._get_writable_namespace()
        record = add_file(
            namespace.store,
            self.embedder,
            data,
            name=name,
            metadata=metadata,
            readers=self._readers,
            use_front_matter=use_front_matter,
        )
        namespace.record_added_chunks(record.chunk_count)
        return build_document_info([record])

    def delete(self, ids: Iterable[str] | str | None = None, *, where: Mapping[str, Any] | None = None) -> int:
        """Delete added documents, by id or by filter. Synced files are never deleted: use `sync` or `forget`.

        Args:
            ids: One id or several. Unknown ids are ignored.
            where: A filter, as in `search`. A document is deleted only if all of its passages match.

        Returns:
            The number of documents deleted.

        Raises:
            UsageError: Both or neither of `ids` and `where` are given, or `where` is empty or invalid.
            KnowledgeError: The index cannot be written.
        """
        namespace = self._get_writable_namespace()
        records = find_records_to_delete(namespace.store, ids, where)
        namespace.delete_added_documents(records)
        return len(records)

    def list_documents(
        self, where: Mapping[str, Any] | None = None, limit: int | None = None, offset: int = 0
    ) -> list[DocumentInfo]:
        """List documents, sorted by directory name and source. Added documents come first.

        Args:
            where: A filter, as in `search`. A document is listed if any of its passages matches.
            limit: The maximum number of documents, or None for all.
            offset: The number of documents to skip.

        Returns:
            The documents, without their text.

        Raises:
            UsageError: An argument is invalid, or `where` cannot apply to the stored values.
            KnowledgeError: The index cannot be read.
        """
        offset = check_integer(offset, "offset", minimum=0)
        end = None if limit is None else offset + check_integer(limit, "limit", minimum=0)
        namespace = self._find_namespace()
        documents = namespace.listing.iterate_documents(where) if namespace else iter(())
        return [build_document_info(records) for records in islice(documents, offset, end)]

    def count_documents(self, where: Mapping[str, Any] | None = None) -> int:
        """Count the documents that `list_documents` would return.

        Args:
            where: A filter, as in `search`.

        Returns:
            The number of documents.
        """
        namespace = self._find_namespace()
        return namespace.listing.count_documents(where) if namespace else 0

    def get_document(self, source: str, folder: str | None = None, where: Mapping[str, Any] | None = None) -> Document:
        """Read one document whole.

        Args:
            source: The document's `source`, as in a `Passage` or a `DocumentInfo`.
            folder: The name of its synced directory, or "" for an added document. It is needed only if several
                documents have that source.
            where: A filter, as in `search`. Passages that do not match are left out.

        Returns:
            The text that was added or, for a file, the text that was extracted from it, with the title and metadata.

        Raises:
            DocumentNotFoundError: There is no such document, or none of its passages matches `where`.
            UsageError: An argument is invalid, or several documents have that source.
        """
        return self._get_listing(source, folder).read_document(source, folder, where)

    def get_passages(
        self, source: str, folder: str | None = None, where: Mapping[str, Any] | None = None
    ) -> list[Passage]:
        """Read the passages of one document, in order.

        Args:
            source: As in `get_document`.
            folder: As in `get_document`.
            where: As in `get_document`.

        Returns:
            The passages that match `where`, each with its page, heading and lines.

        Raises:
            DocumentNotFoundError: There is no such document, or none of its passages matches `where`.
            UsageError: An argument is invalid, or several documents have that source.
        """
        return self._get_listing(source, folder).read_passages(source, folder, where)

    def folders(self) -> list[str]:
        """List the synced directories.

        Returns:
            Their names in the index, sorted.
        """
        store = self._find_root_store()
        return [] if store is None else self._index.open_namespace(store, self._namespace).store.list_directory_names()

    def forget(self, name: str | os.PathLike[str]) -> None:
        """Remove a synced directory from the index. Its files are not modified.

        Args:
            name: The directory's name in the index, or its path.

        Raises:
            KnowledgeError: The index has no such directory.
        """
        path = check_path(name, "forget() takes the name or the path of a synced directory")
        namespace = self._get_writable_namespace()
        store = namespace.store
        stored_names = store.list_directory_names()
        candidates = (os.fspath(name), derive_directory_name(Path(os.path.realpath(path)), store.index_directory))
        directory_name = next((candidate for candidate in candidates if candidate in stored_names), None)
        if directory_name is None:
            raise KnowledgeError(
                f'{store.label} has no directory "{name}". It has: {", ".join(stored_names) or "none"}.'
            )
        store.delete_documents(directory_name, list(store.list_summaries(directory_name)))
        store.collect_garbage()
        namespace.update_search_cache()
        delete_sync_caches(store.cache_directory, directory_name)

    def search(self, query: str, k: int = 5, where: Mapping[str, Any] | None = None) -> list[Passage]:
        """Find the passages that best match a query.

        Args:
            query: A question or keywords.
            k: The maximum number of passages.
            where: A filter on metadata and built-in fields, in Chroma's syntax plus `$glob` and `$not_glob`.

        Returns:
            The passages, best first.

        Raises:
            UsageError: An argument is invalid, or `where` cannot apply to the stored values.
            KnowledgeError: The index cannot be read.
            EmbeddingError: The embedder failed.
        """
        if not isinstance(query, str):
            raise UsageError(f"query must be a string, not {type(query).__name__}.")
        k, has_filter = check_integer(k, "k"), parse_filter(where) is not None
        retriever, query = get_retriever(self), replace_lone_surrogates(query)
        if not query.strip():
            return []
        return trace_search(query, k, lambda: retriever.search(query, k, where if has_filter else None))

    async def asearch(self, query: str, k: int = 5, where: Mapping[str, Any] | None = None) -> list[Passage]:
        """Run `search` in a worker thread, outside the event loop's default executor.

        Args:
            query: A question or keywords.
            k: The maximum number of passages.
            where: A filter, as in `search`.

        Returns:
            The passages, best first.
        """
        return await run_in_thread(self.search, query, k, where)

    async def aadd(self, documents: Iterable[Document] | Document) -> None:
        """Run `add` in a worker thread."""
        await run_in_thread(self.add, documents)

    async def aadd_file(
        self,
        data: FileData,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        use_front_matter: bool = False,
    ) -> DocumentInfo:
        """Run `add_file` in a worker thread."""
        return await run_in_thread(partial(self.add_file, data, name, metadata, use_front_matter=use_front_matter))

    async def adelete(self, ids: Iterable[str] | str | None = None, *, where: Mapping[str, Any] | None = None) -> int:
        """Run `delete` in a worker thread."""
        return await run_in_thread(partial(self.delete, ids, where=where))

    def copy_to(
        self,
        location: Location,
        *,
        collection: str | None = None,
        namespace: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60.0,
    ) -> int:
        """Copy every document, with its vectors, to another index, which keeps its other documents.

        Every namespace is copied under its own name; the result of `with_namespace` copies only its own.
        Each record of a Chroma collection that you created becomes one document, with its text, metadata and vector.
        Directories with default names get the names that a sync into the other index would give them.

        Args:
            location: The other index. It is created if it does not exist.
            collection: The name of its Chroma collection or PostgreSQL schema.
            namespace: If given, only this object's namespace is copied, into the namespace with this name.
            headers: HTTP headers for its Chroma URL.
            timeout: Its timeout, in seconds.

        Returns:
            The number of documents written. Documents that it already has are skipped.

        Raises:
            KnowledgeError: Either index cannot be used, or the other was built with another embedder.
        """
        target_name = self._namespace if namespace is None else validate_namespace(namespace)
        target_names = {self._namespace: target_name}
        if not self._namespace and namespace is None:
            target_names |= {name: name for name in self.list_namespaces()}
        user_collection = self._find_user_collection()
        with KnowledgeBase(location, self.embedder, collection=collection, headers=headers, timeout=timeout) as target:
            target_root = target._get_writable_root_store()
            if not target.list_documents(limit=1) and not target.list_namespaces():
                target_root.save_settings(self._index.settings)  # A new index gets this one's chunk size.
            return sum(
                self._copy_namespace(name, user_collection, target._index.open_namespace(target_root, new_name))
                for name, new_name in target_names.items()
            )

    def close(self) -> None:
        """Release the index. A Chroma client or a `Store` that you passed in stays open.

        Closing the result of `with_namespace` affects only that object.
        """
        self._is_closed = True
        if not self._namespace:
            self._index.close(close_backend=self._owns_backend)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @property
    def _backend(self) -> Store | ExternalCollection:
        """The store of the default namespace, or a user's collection."""
        return self._index.backend

    def _check_namespace_access(self, name: str) -> str:
        if validate_namespace(name) != self._namespace and self._namespace:
            raise UsageError(
                f"This KnowledgeBase is limited to one namespace, so it cannot reach {name!r:.80}. "
                "Use the KnowledgeBase that opened the index."
            )
        return name

    def _find_root_store(self, *, for_writing: bool = False) -> Store | None:
        if self._is_closed or self._index.is_closed:
            raise KnowledgeError("This KnowledgeBase has been closed. Open a new one.")
        return self._index.find_store(for_writing=for_writing)

    def _find_user_collection(self) -> ExternalCollection | None:
        """Return the backend if it is a user's collection, whose records are in the default namespace."""
        self._find_root_store()
        backend = self._backend
        return backend if isinstance(backend, ExternalCollection) and not self._namespace else None

    def _find_namespace(self) -> OpenNamespace | None:
        """Return this object's namespace, or None for a user's collection that is still empty."""
        if (store := self._find_root_store()) is not None:
            return self._index.open_namespace(store, self._namespace)
        if isinstance(backend := self._backend, ExternalCollection) and backend.has_external_records:
            raise backend.build_read_only_error()
        return None

    def _get_writable_root_store(self) -> Store:
        self._find_root_store(for_writing=True)
        if isinstance(backend := self._backend, ExternalCollection):
            raise backend.build_read_only_error()
        return backend

    def _get_writable_namespace(self) -> OpenNamespace:
        return self._index.open_namespace(self._get_writable_root_store(), self._namespace)

    def _get_listing(self, source: str, folder: str | None) -> DocumentListing:
        if not isinstance(source, str) or not isinstance(folder, str | None):
            raise UsageError(f"source and folder must be strings, not {source!r:.80} and {folder!r:.80}.")
        namespace = self._find_namespace()
        if namespace is None or any(name != sanitize_text(name) for name in (source, folder or "")):
            raise build_not_found_error(source)
        return namespace.listing

    def _sync_directory(
        self,
        directory: Path,
        name: str | None,
        options: SyncOptions,
        force: bool,
        readers: Mapping[str, Reader] | None,
        on_progress: Callable[[SyncProgress], object] | None,
    ) -> SyncReport:
        namespace = self._get_writable_namespace()
        report = sync_directory(
            namespace.store,
            self.embedder,
            directory,
            name=None if name is None else validate_directory_name(name),
            readers=self._readers | validate_readers(readers),
            options=options,
            chunk_size=self.chunk_size,
            force=force,
            on_progress=on_progress,
        )
        if report.added or report.updated or report.removed:
            namespace.update_search_cache()
        return report

    def _copy_namespace(self, name: str, user_collection: ExternalCollection | None, target: OpenNamespace) -> int:
        def map_directory_name(directory_name: str) -> str:
            directory = resolve_directory_name(directory_name, source.store.index_directory) if source else None
            return derive_directory_name(directory, target.store.index_directory) if directory else directory_name

        if user_collection is not None:
            copied_count = import_collection(user_collection, target.store, self.embedder)
        else:
            source = (self.with_namespace(name) if name else self)._find_namespace()
            copied_count = copy_documents(source.store, target.store, map_directory_name) if source else 0
        target.update_search_cache()
        return copied_count


def get_retriever(knowledge_base: KnowledgeBase) -> HybridRetriever:
    """Return the object that searches the namespace of `knowledge_base`, for the tools that extend its passages."""
    collection = knowledge_base._find_user_collection()
    if collection is None and (namespace := knowledge_base._find_namespace()) is not None:
        return namespace.retriever
    return UserCollectionRetriever(collection, knowledge_base.embedder, knowledge_base._reranker)


def _check_user_collection(collection: ExternalCollection, embedder: Embedder | None, rebuild: bool) -> None:
    if embedder is None:
        raise KnowledgeError(
            f"{collection.label} records no embedder, since rag-tools did not create it. "
            "Pass the one that produced its vectors as embedder=."
        )
    if rebuild and collection.has_records():
        raise collection.build_read_only_error()
