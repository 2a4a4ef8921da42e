"""Chooses the local directories in which the derived data of a store is cached."""

import shutil
import tempfile
import weakref
from pathlib import Path

from rag_tools._internal.cache_files import get_cache_directory, mark_cache_entry_used, prune_cache_directory
from rag_tools.knowledge.stores.format import hash_namespace

NAMESPACES_DIRECTORY_NAME = "namespaces"
_MAX_CACHED_INDEXES = 64

_temporary_directories: dict[int, Path] = {}


def get_namespace_directory(root_directory: Path, namespace: str) -> Path:
    """Return the cache directory of `namespace`, given that of the default namespace."""
    return root_directory / NAMESPACES_DIRECTORY_NAME / hash_namespace(namespace) if namespace else root_directory


def get_server_cache_directory(store_type: str, index_id: str, owner: object) -> Path:
    """Return the directory for an index on a server, and prune those of unused indexes.

    Args:
        store_type: A name such as "chroma".
        index_id: Identifies the index among all servers of that type.
        owner: If the user's cache directory is not writable, a temporary directory lasts as long as this object.
    """
    try:
        directory = get_cache_directory(store_type, index_id)
    except OSError:  # Containers often have no writable home directory.
        return get_temporary_directory(owner)
    mark_cache_entry_used(directory)
    prune_cache_directory(directory.parent, max_entries=_MAX_CACHED_INDEXES)
    return directory


def get_temporary_directory(owner: object) -> Path:
    """Return a directory that is created on the first call, and deleted when `owner` is garbage-collected."""
    if id(owner) not in _temporary_directories:
        directory = Path(tempfile.mkdtemp(prefix="rag-tools-"))
        _temporary_directories[id(owner)] = directory
        weakref.finalize(owner, _delete_temporary_directory, id(owner), directory)
    return _temporary_directories[id(owner)]


def _delete_temporary_directory(owner_id: int, directory: Path) -> None:
    _temporary_directories.pop(owner_id, None)
    shutil.rmtree(directory, ignore_errors=True)
