"""The search cache: snapshots on disk, so that a new process need not load and analyze the whole store.

The cache is a directory of segments, each a snapshot of a few thousand chunks. A writer builds it in bounded memory,
and a change rewrites only the affected segment. Segments hold vectors, term hashes and versions, but no text.
"""

import logging
import secrets
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from rag_tools._internal.cache_files import (
    TEMPORARY_FILE_SUFFIX,
    create_private_directory,
    delete_cache_entry,
    read_cache_arrays,
    write_cache_arrays,
)
from rag_tools.knowledge.retrieval.snapshot import Snapshot
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store, StoredDocument
from rag_tools.search.analyzer import ANALYZER_VERSION
from rag_tools.search.bm25 import BM25Index

logger = logging.getLogger(__name__)

# Increment this when the stored arrays, or the text that a snapshot indexes, change.
_CACHE_VERSION = 2
_CHUNKS_PER_SEGMENT = 4096
_SEGMENT_PATTERN = "*.npz"


def load_snapshot(store: Store) -> Snapshot:
    """Update the cache if no other process is updating it, and return its contents, which may be out of date."""
    update_cache(store, fill=True, timeout=0)
    paths = list((store.cache_directory / "search").glob(_SEGMENT_PATTERN))
    if not paths:
        return Snapshot.create_empty()
    records = {
        record.version: record
        for name in (None, *store.list_directory_names())
        for record in store.list_records(name).values()
    }

    def take_record(version: str) -> DocumentRecord:
        # A deleted or duplicated document gets an empty version, so the next `with_versions` drops it.
        return records.pop(version, None) or DocumentRecord(None, "", "")

    return Snapshot.concatenate(filter(None, (_load_segment(path, take_record) for path in paths)))


def update_cache(store: Store, *, fill: bool, timeout: float) -> None:
    """Remove deleted documents from the cache and, if `fill` is true, add the new ones.

    Does nothing if the directory is read-only or full, or if another process locks it for over `timeout` seconds.
    """
    directory = store.cache_directory / "search"
    try:
        # An empty namespace gets no directory, because any number of unknown names may be searched.
        if directory.exists() or (fill and store.list_versions()):
            create_private_directory(directory)
            with FileLock(directory / "lock", timeout=timeout, mode=0o600):
                _update_segments(directory, store, fill)
    except OSError as error:
        logger.debug("The search cache was not updated: %s", error)


def drop_cached_documents(store: Store, versions: Collection[str], timeout: float) -> None:
    """Delete the segments that hold any of `versions`. The next `update_cache` restores their other documents."""
    directory = store.cache_directory / "search"
    try:
        if versions and directory.exists():
            with FileLock(directory / "lock", timeout=timeout, mode=0o600):
                _delete_temporary_files(directory)
                for path in directory.glob(_SEGMENT_PATTERN):
                    status = path.stat()
                    if not _read_segment_versions(path, status.st_mtime_ns, status.st_size).isdisjoint(versions):
                        path.unlink(missing_ok=True)
    except OSError as error:
        logger.debug("The search cache was not updated: %s", error)


@lru_cache(maxsize=128)
def _read_segment_versions(path: Path, *stat_signature: int) -> frozenset[str]:
    """`stat_signature` is only part of the cache key."""
    arrays = _read_segment_arrays(path, ["cache_version", "versions"])
    return frozenset(arrays["versions"].tolist() if arrays else ())


def _delete_temporary_files(directory: Path) -> None:
    # The lock is held, so any temporary file was left by a killed writer and may contain deleted documents.
    for path in directory.glob(f"*{TEMPORARY_FILE_SUFFIX}"):
        delete_cache_entry(path)


def _update_segments(directory: Path, store: Store, fill: bool) -> None:
    _delete_temporary_files(directory)
    current_versions = store.list_versions()
    missing_versions = set(current_versions)
    stale_segments: deque[Path] = deque()
    partial_segments: list[Path] = []
    for path in directory.glob(_SEGMENT_PATTERN):
        if arrays := _read_segment_arrays(path, ["cache_version", "versions", "chunk_counts"]):
            versions = set(arrays["versions"].tolist())
            missing_versions -= versions
            if versions.isdisjoint(current_versions):
                path.unlink(missing_ok=True)
            elif not versions <= current_versions:
                stale_segments.append(path)
            elif arrays["chunk_counts"].sum() < _CHUNKS_PER_SEGMENT:
                partial_segments.append(path)

    new_documents = iter(store.load_documents(missing_versions) if fill else ())
    try:
        while stale_segments:
            _rewrite_segment(stale_segments[0], current_versions, new_documents)
            stale_segments.popleft()
    finally:  # A segment that could not be rewritten must not keep deleted documents.
        for path in stale_segments:
            path.unlink(missing_ok=True)
    for document in new_documents:
        path = partial_segments.pop() if partial_segments else directory / f"{secrets.token_hex(8)}.npz"
        _rewrite_segment(path, current_versions, chain([document], new_documents))


def _rewrite_segment(path: Path, current_versions: set[str], new_documents: Iterator[StoredDocument]) -> None:
    """Keep the segment's current documents, and add from `new_documents` until it is full."""
    segment = _load_segment(path, lambda version: DocumentRecord(None, "", version)) or Snapshot.create_empty()
    versions = current_versions.intersection(record.version for record in segment.records)
    segment = segment.with_versions(versions, lambda _: ()).compact()

    def take_documents(free_row_count: int) -> Iterator[StoredDocument]:
        while free_row_count > 0 and (document := next(new_documents, None)):
            free_row_count -= len(document.chunks)
            yield document

    added_documents = take_documents(_CHUNKS_PER_SEGMENT - segment.row_count)
    segment = segment.with_versions(versions, lambda _: added_documents)
    if segment.records:
        write_cache_arrays(
            path,
            {
                "cache_version": [_CACHE_VERSION, ANALYZER_VERSION],
                "versions": [record.version for record in segment.records],
                "chunk_counts": segment.chunk_counts,
                "vectors": segment.vectors,
                **segment.bm25.to_arrays(),
            },
        )


def _load_segment(path: Path, get_record: Callable[[str], DocumentRecord]) -> Snapshot | None:
    if (arrays := _read_segment_arrays(path)) is None:
        return None
    records = list(map(get_record, arrays["versions"].tolist()))
    is_live = np.ones(len(records), bool)
    return Snapshot(records, arrays["chunk_counts"], is_live, arrays["vectors"], BM25Index.from_arrays(arrays))


def _read_segment_arrays(path: Path, names: list[str] | None = None) -> dict[str, NDArray[Any]] | None:
    """A segment that is damaged or has another cache version is deleted, so that the next update rebuilds it."""
    arrays = read_cache_arrays(path, names)
    if arrays is not None and not np.array_equal(arrays.get("cache_version", ()), [_CACHE_VERSION, ANALYZER_VERSION]):
        delete_cache_entry(path)
        return None
    return arrays
