"""The collections that make up an index on Chroma, and the operations on all of its namespaces.

The root collection has the name that the user chose. It records the settings, and holds the chunks of the default
namespace. Every other namespace has a chunk collection that is named after the root's id, so renaming the root replaces
all namespaces at once. Each chunk collection has a manifest, and may have attachments, both named after its id.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import chromadb

from rag_tools._internal.cache_files import delete_cache_entry
from rag_tools._internal.sqlite_connection import build_missing_index_error
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.cache_directories import get_server_cache_directory
from rag_tools.knowledge.stores.chroma.attachments import Attachments
from rag_tools.knowledge.stores.chroma.connection import ChromaConnection
from rag_tools.knowledge.stores.chroma.manifest import Manifest
from rag_tools.knowledge.stores.format import (
    FORMAT_1_CHUNK_SIZE,
    build_embedder_mismatch_error,
    build_rebuild_conflict_error,
    check_format_version,
    hash_namespace,
)
from rag_tools.knowledge.stores.protocol import DEFAULT_NAMESPACE, IndexSettings

# These keys and suffixes are part of the stored format.
_FORMAT_KEY = "rag_tools_format"
_EMBEDDER_KEY = "rag_tools_embedder"
_CHUNK_SIZE_KEY = "rag_tools_chunk_size"
_NAMESPACE_KEY = "rag_tools_namespace"
_STAGING_SUFFIX = ".rebuilding"
_REPLACED_SUFFIX = ".replaced"
_DELETED_SUFFIX = ".deleted"


class NamespaceCollections(NamedTuple):
    """The collections of one namespace, and the root that they belong to."""

    root: chromadb.Collection
    chunks: chromadb.Collection
    manifest: Manifest
    attachments: Attachments


def find_or_restore_collection(connection: ChromaConnection, name: str) -> chromadb.Collection | None:
    """Return the collection `name`. If a rebuild has renamed it but not yet replaced it, rename it back."""
    if (collection := connection.find_collection(name)) is not None:
        return collection
    collection = connection.find_collection(name + _REPLACED_SUFFIX)
    if collection is None or not is_index(collection):
        return connection.find_collection(name)  # A rebuild may have finished between the two requests.
    with connection.guard_requests():
        collection.modify(name=name)
    return collection


def is_index(collection: chromadb.Collection) -> bool:
    """Return whether this library created the collection."""
    return _FORMAT_KEY in (collection.metadata or {})


def write_settings(collection: chromadb.Collection, settings: IndexSettings) -> None:
    """Record `settings` in a root collection. Chroma rejects "hnsw:" keys in an update, so they are omitted."""
    metadata = {key: value for key, value in (collection.metadata or {}).items() if not key.startswith("hnsw:")}
    collection.modify(metadata=metadata | _serialize_settings(settings))


class ChromaIndex:
    """The index whose root collection is `name`. If it is missing, it is created with `new_settings`, if given.

    Attributes:
        settings: The settings, as of opening the index or of the last change through this object.
    """

    def __init__(self, connection: ChromaConnection, name: str, new_settings: IndexSettings | None) -> None:
        self.connection = connection
        self.label = connection.label
        self._name = name
        if new_settings is not None and find_or_restore_collection(connection, name) is None:
            connection.create_collection(name, _serialize_settings(new_settings), is_searched=True)
        self._root = self._find_root()
        self.settings = _parse_settings(self._root)
        self._open_collections(self._root, self._root)  # Reports a lost manifest when the index is opened.

    @cached_property
    def cache_directory(self) -> Path:
        """The local cache directory of the default namespace."""
        return get_server_cache_directory("chroma", str(self._root.id), self)

    def save_settings(self, settings: IndexSettings) -> None:
        """Record `settings`. The records of format 1 are valid in format 2, so this is the whole migration."""
        root = self._find_root()
        if root.metadata[_EMBEDDER_KEY] != settings.embedder_id:
            self._check_embedder(root)
        with self.connection.guard_requests():
            write_settings(root, settings)
        self.settings = settings

    def open_namespace(self, namespace: str, *, create: bool) -> NamespaceCollections | None:
        """Look up the current collections of `namespace`. Return None if it has none and `create` is false."""
        root = self._check_embedder(self._find_root())
        if namespace == DEFAULT_NAMESPACE:
            return self._open_collections(root, root)
        name = _get_namespace_collection_name(root, namespace)
        chunks = self.connection.find_collection(name)
        if chunks is None and create:
            chunks = self.connection.create_collection(name, {_NAMESPACE_KEY: namespace}, is_searched=True)
        return None if chunks is None else self._open_collections(root, chunks)

    def is_current_root(self, root: chromadb.Collection) -> bool:
        """Return whether no rebuild has replaced `root`."""
        current = find_or_restore_collection(self.connection, self._name)
        return current is not None and current.id == root.id

    def list_namespaces(self) -> list[str]:
        """Return the namespaces that hold chunks. This costs one request for each."""
        root = self._find_root()
        with self.connection.guard_requests():
            return sorted(
                chunks.metadata[_NAMESPACE_KEY]
                for chunks in self._list_namespace_collections(root)
                if not chunks.name.endswith(_DELETED_SUFFIX) and self.connection.has_records(chunks)
            )

    def delete_namespace(self, namespace: str) -> None:
        """Delete the collections of a named namespace, including the copies that a killed rebuild left."""
        unused_roots = (self._find_unused_root(suffix) for suffix in (_STAGING_SUFFIX, _REPLACED_SUFFIX))
        for root in (self._find_root(), *filter(None, unused_roots)):
            name = _get_namespace_collection_name(root, namespace)
            if abandoned_chunks := self.connection.find_collection(name + _DELETED_SUFFIX):
                self._delete_collections(abandoned_chunks)
            if chunks := self.connection.find_collection(name):
                # The rename removes the namespace atomically, and lets a repeated call finish an interrupted one.
                with self.connection.guard_requests():
                    chunks.modify(name=name + _DELETED_SUFFIX)
                self._delete_collections(chunks)

    def rebuild(self, settings: IndexSettings, populate: Callable[[ChromaIndex], None]) -> None:
        """Call `populate` with an empty index that has `settings`, then give its root the name of this one's."""
        root = self._find_root()
        revisions = self._read_revisions(root)
        self._delete_unused_index(_STAGING_SUFFIX)
        self._delete_unused_index(_REPLACED_SUFFIX)
        staging_index = ChromaIndex(self.connection, self._name + _STAGING_SUFFIX, settings)
        populate(staging_index)
        try:
            with self.connection.guard_requests():
                root.modify(name=self._name + _REPLACED_SUFFIX)
                # This renames and then checks the revisions; a writer commits and then checks the name. Whichever
                # comes second sees the other, so no acknowledged write is lost.
                if self._read_revisions(root) != revisions:
                    raise build_rebuild_conflict_error(self.label)
                try:
                    staging_index._root.modify(name=self._name)
                except chromadb.errors.ChromaError:  # Another client has restored the old collection.
                    raise build_rebuild_conflict_error(self.label) from None
        except KnowledgeError:
            find_or_restore_collection(self.connection, self._name)
            raise
        delete_cache_entry(self.cache_directory)
        del self.cache_directory
        self._root, self.settings = staging_index._root, settings
        self._delete_unused_index(_REPLACED_SUFFIX)

    def _find_root(self) -> chromadb.Collection:
        root = find_or_restore_collection(self.connection, self._name)
        if root is None:
            raise build_missing_index_error(self.label)
        if not is_index(root):
            raise KnowledgeError(f"{self.label} was not created by rag-tools. Choose another name with collection=.")
        check_format_version(self.label, root.metadata[_FORMAT_KEY])
        return root

    def _check_embedder(self, root: chromadb.Collection) -> chromadb.Collection:
        if (stored_id := root.metadata[_EMBEDDER_KEY]) != self.settings.embedder_id:
            raise build_embedder_mismatch_error(self.label, stored_id, self.settings.embedder_id)
        return root

    def _open_collections(self, root: chromadb.Collection, chunks: chromadb.Collection) -> NamespaceCollections:
        connection, manifest_name = self.connection, _get_manifest_name(chunks)
        manifest = connection.find_collection(manifest_name)
        if manifest is None:
            # A concurrent writer creates the manifest before its first chunk, so check again after counting.
            if connection.has_records(chunks) and connection.find_collection(manifest_name) is None:
                raise KnowledgeError(
                    f'{self.label} has lost its manifest, the collection "{manifest_name}". '
                    "Restore the manifest, or delete the collection and sync again."
                )
            manifest = connection.create_collection(manifest_name)
        attachments = Attachments(connection, _get_attachments_name(chunks))
        return NamespaceCollections(root, chunks, Manifest(manifest, attachments), attachments)

    def _list_namespace_collections(self, root: chromadb.Collection) -> list[chromadb.Collection]:
        prefix = _get_namespace_prefix(root)
        return [collection for collection in self.connection.list_collections() if collection.name.startswith(prefix)]

    def _read_revisions(self, root: chromadb.Collection) -> dict[object, str]:
        with self.connection.guard_requests():
            return {
                chunks.id: self._open_collections(root, chunks).manifest.get_revision()
                for chunks in (root, *self._list_namespace_collections(root))
                if not chunks.name.endswith(_DELETED_SUFFIX)
            }

    def _find_unused_root(self, suffix: str) -> chromadb.Collection | None:
        root = self.connection.find_collection(self._name + suffix)
        return root if root is not None and is_index(root) and root.id != self._root.id else None

    def _delete_unused_index(self, suffix: str) -> None:
        if root := self._find_unused_root(suffix):
            for chunks in (*self._list_namespace_collections(root), root):
                self._delete_collections(chunks)

    def _delete_collections(self, chunks: chromadb.Collection) -> None:
        """Delete `chunks` last, since the names of the other collections are derived from it."""
        for name in (_get_attachments_name(chunks), _get_manifest_name(chunks), chunks.name):
            self.connection.delete_collection(name)


def _serialize_settings(settings: IndexSettings) -> dict[str, Any]:
    return {
        _FORMAT_KEY: settings.format_version,
        _EMBEDDER_KEY: settings.embedder_id,
        _CHUNK_SIZE_KEY: settings.chunk_size,
    }


def _parse_settings(root: chromadb.Collection) -> IndexSettings:
    metadata = root.metadata
    return IndexSettings(
        metadata[_EMBEDDER_KEY], metadata.get(_CHUNK_SIZE_KEY, FORMAT_1_CHUNK_SIZE), metadata[_FORMAT_KEY]
    )


def _get_namespace_prefix(root: chromadb.Collection) -> str:
    return f"rag-tools-namespace-{root.id}-"


def _get_namespace_collection_name(root: chromadb.Collection, namespace: str) -> str:
    return _get_namespace_prefix(root) + hash_namespace(namespace)


def _get_manifest_name(chunks: chromadb.Collection) -> str:
    """Name the manifest by id, so that a collection that is deleted and created again gets an empty one."""
    return f"rag-tools-catalog-{chunks.id}"


def _get_attachments_name(chunks: chromadb.Collection) -> str:
    return f"rag-tools-attachments-{chunks.id}"
