"""What this machine caches about a synced directory between syncs. Losing it makes the next sync slower, not wrong."""

import hashlib
import logging
import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from rag_tools._internal.cache_files import (
    delete_cache_entry,
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_json,
    write_cache_json,
)

logger = logging.getLogger(__name__)

_STATE_PREFIX = "sync-"
_FILE_HASHES_PREFIX = "files-"
_MAX_CACHED_DIRECTORIES = 1024


class SyncResult(BaseModel):
    """The result of a sync, which is still correct while `revision` and `input_hash` are unchanged.

    Attributes:
        revision: The store's revision after the sync.
        input_hash: A hash of the scanned files' paths and stat signatures, and of how files are read.
        skip_reasons: The entries of `SyncReport.skipped` for files that were empty, or not or only partially read.
        unindexed_paths: The scanned files that are not reported as added, updated or unchanged.
    """

    revision: str
    input_hash: str
    skip_reasons: dict[str, str]
    unindexed_paths: list[str]


class SyncState(BaseModel):
    """The last sync of one directory into one index.

    Attributes:
        directory_name: The name under which it was synced.
        default_name: Its default name at the last sync without `name=`. A change shows that the index has moved.
        result: The result, or None if the next sync must examine every file.
    """

    directory_name: str | None = None
    default_name: str | None = None
    result: SyncResult | None = None


class SyncCache:
    """The two cache files of one directory: its `SyncState`, and its file hashes. A damaged file reads as empty."""

    def __init__(self, cache_directory: Path, directory: Path) -> None:
        key = hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]
        self._state_path = cache_directory / f"{_STATE_PREFIX}{key}.json"
        self._file_hashes_path = _get_file_hashes_path(self._state_path)

    def load_state(self) -> SyncState:
        """Return the state of the last sync."""
        mark_cache_entry_used(self._state_path)
        return _read_state(self._state_path)

    def load_file_hashes(self) -> dict[str, str]:
        """Return the entries that `FileHasher` saved. Only a sync that finds a change needs them."""
        return read_cache_json(self._file_hashes_path) or {}

    def save(self, state: SyncState, file_hashes: dict[str, str]) -> None:
        """Write both files, and delete those of directories that have not been synced for a long time."""
        try:
            write_cache_json(self._state_path, state.model_dump())
            write_cache_json(self._file_hashes_path, file_hashes)
        except OSError as error:
            logger.warning("The sync state could not be cached, so the next sync will be slower: %s", error)
        prune_cache_directory(
            self._state_path.parent,
            f"{_STATE_PREFIX}*.json",
            max_entries=_MAX_CACHED_DIRECTORIES,
            delete_entry=_delete_cache_files,
        )


def delete_sync_caches(cache_directory: Path, directory_name: str) -> None:
    """Delete the cache files of the directory with this name, since they contain its file names."""
    for state_path in cache_directory.glob(f"{_STATE_PREFIX}*.json"):
        if _read_state(state_path).directory_name in (directory_name, None):  # None: the file is damaged.
            _delete_cache_files(state_path)


def _read_state(state_path: Path) -> SyncState:
    try:
        return SyncState.model_validate(read_cache_json(state_path))
    except ValidationError:
        return SyncState()


def _get_file_hashes_path(state_path: Path) -> Path:
    return state_path.with_name(_FILE_HASHES_PREFIX + state_path.name.removeprefix(_STATE_PREFIX))


def _delete_cache_files(state_path: Path) -> None:
    delete_cache_entry(_get_file_hashes_path(state_path))
    delete_cache_entry(state_path)
