"""The indexes that `RAGTool.from_folder` keeps in the user's cache directory, and their pruning.

An index directory holds a record of its source directory, and one lock file (a lease) for each open tool. An index is
deleted when its source directory is gone or it is among the least recently used, but never while it is leased.
"""

import hashlib
import logging
import os
import secrets
from pathlib import Path

from filelock import FileLock, Timeout

from rag_tools._internal.cache_files import (
    create_private_directory,
    delete_cache_entry,
    get_cache_directory,
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_json,
    write_cache_json,
)
from rag_tools.errors import KnowledgeError

logger = logging.getLogger(__name__)

_MAX_CACHED_INDEXES = 128
_LOCK_TIMEOUT_SECONDS = 60
_SOURCE_RECORD_NAME = "source-directory.json"
_LEASE_SUFFIX = ".lease"


class IndexLease:
    """Reserves the cached index of `source_directory` for one embedder, until `release` or the end of the process.

    Attributes:
        index_directory: The location of the index.
    """

    def __init__(self, source_directory: Path, embedder_id: str) -> None:
        key = hashlib.sha256(os.fsencode(source_directory) + b"\0" + embedder_id.encode()).hexdigest()[:24]
        self._process_id = os.getpid()
        try:
            self.index_directory = get_cache_directory("indexes") / key
            self._lease_path = self.index_directory / f"{secrets.token_hex(8)}{_LEASE_SUFFIX}"
            self._lease_lock = _create_lock(self._lease_path)
            with _create_pruning_lock():
                create_private_directory(self.index_directory)
                _delete_expired_leases(self.index_directory)
                self._lease_lock.acquire()
                write_cache_json(self.index_directory / _SOURCE_RECORD_NAME, str(source_directory))
        except OSError as error:
            raise KnowledgeError(
                f"The index cannot be created in the cache: {error}. Set RAG_TOOLS_CACHE to a writable directory."
            ) from error

    def release(self) -> None:
        """Allow the index to be pruned. In a forked child this does nothing, because the parent holds the lease."""
        if os.getpid() == self._process_id:
            self._lease_lock.release()
            delete_cache_entry(self._lease_path)
            mark_cache_entry_used(self.index_directory)


def prune_cached_indexes() -> None:
    """Delete the indexes of deleted directories, and the least recently used ones beyond the limit."""
    try:
        root = get_cache_directory("indexes")
        with _create_pruning_lock():
            for record_path in list(root.glob(f"*/{_SOURCE_RECORD_NAME}")):
                source_directory = read_cache_json(record_path)
                if not isinstance(source_directory, str) or not Path(source_directory).is_dir():
                    _delete_index_unless_leased(record_path.parent)
            prune_cache_directory(root, max_entries=_MAX_CACHED_INDEXES, delete_entry=_delete_index_unless_leased)
    except OSError as error:
        logger.warning("The cached indexes were not pruned: %s", error)


def _delete_index_unless_leased(index_directory: Path) -> None:
    _delete_expired_leases(index_directory)
    if not any(index_directory.glob(f"*{_LEASE_SUFFIX}")):
        delete_cache_entry(index_directory)


def _delete_expired_leases(index_directory: Path) -> None:
    """Delete the lease files that no process has locked."""
    for path in list(index_directory.glob(f"*{_LEASE_SUFFIX}")):
        try:
            with _create_lock(path, timeout=0):
                pass
        except Timeout:
            continue
        delete_cache_entry(path)


def _create_pruning_lock() -> FileLock:
    """Return the lock that keeps one process from pruning an index while another takes a lease on it."""
    return _create_lock(get_cache_directory() / "indexes.lock")


def _create_lock(path: Path, timeout: float = _LOCK_TIMEOUT_SECONDS) -> FileLock:
    return FileLock(path, timeout=timeout, mode=0o600, thread_local=False)
