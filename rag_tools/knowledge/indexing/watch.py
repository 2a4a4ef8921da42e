"""Repeats a sync in a background thread whenever the files of a directory change."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from rag_tools.errors import UsageError
from rag_tools.knowledge.indexing.sync_report import SyncProgress, SyncReport
from rag_tools.knowledge.stores.sqlite.database import DATABASE_FILE_NAME

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25
_MIN_RETRY_SECONDS = 1.0
# Network drives and container mounts may send no events. A sync without changes costs only a scan.
_RESCAN_INTERVAL_SECONDS = 60.0


class _StopRequestedError(Exception):
    """Ends a running sync after its current file."""


class DirectoryWatcher:
    """The context manager that `KnowledgeBase.watch_directory` returns.

    Entering it syncs the directory once, and raises if that fails. Leaving it stops the background thread.

    Attributes:
        last_report: The report of the last successful sync.
        last_error: The error of the last sync, or None if it succeeded. A failed sync is retried.
    """

    def __init__(
        self,
        directory: Path,
        sync: Callable[[Callable[[SyncProgress], object]], SyncReport],
        *,
        index_directory: Path,
        on_progress: Callable[[SyncProgress], object] | None,
        on_sync: Callable[[SyncReport], object] | None,
        on_error: Callable[[Exception], object] | None,
    ) -> None:
        self.last_report: SyncReport | None = None
        self.last_error: Exception | None = None
        self._directory = directory
        self._sync = sync
        self._index_directory = Path(os.path.realpath(index_directory))
        self._on_progress, self._on_sync, self._on_error = on_progress, on_sync, on_error
        self._stop_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._retry_seconds = _MIN_RETRY_SECONDS

    def __enter__(self) -> Self:
        if self._thread is not None:
            raise UsageError("This watcher has already been started. Call watch_directory() again for a new one.")
        self.last_report = self._sync(self._on_progress or self._check_stop_event)
        if self._on_sync:
            self._on_sync(self.last_report)
        self._thread = threading.Thread(target=self._run_until_stopped, name="rag-tools-watcher", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the watcher is stopped.

        Args:
            timeout: The maximum number of seconds, or None for no limit.

        Returns:
            Whether the watcher has been stopped.
        """
        return self._stop_event.wait(timeout)

    def stop(self) -> None:
        """Stop watching. A running sync ends after its current file, and the next sync continues from there."""
        self._stop_event.set()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _run_until_stopped(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._watch_current_directory()
            except _StopRequestedError:
                return
            except Exception as error:  # The directory is missing, or the system has no watches left.
                self._stop_event.wait(self._report_error(error))
                with suppress(_StopRequestedError):
                    self._run_sync()

    def _watch_current_directory(self) -> None:
        """Return when the watcher is stopped, or when the path leads to another directory than at the start."""
        from watchfiles import watch

        root = Path(os.path.realpath(self._directory))
        inode = root.stat().st_ino
        batches = watch(
            root,
            watch_filter=None,
            stop_event=self._stop_event,
            rust_timeout=int(_POLL_INTERVAL_SECONDS * 1000),
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        next_sync_time = 0.0  # The first sync finds the changes from before the watch began.
        with closing(batches):
            for changes in batches:
                paths = [Path(path) for _, path in changes]
                is_deleted = any(change.name == "deleted" and Path(path) == root for change, path in changes)
                if is_deleted or self._directory.stat().st_ino != inode:
                    return
                if time.monotonic() >= next_sync_time or self._has_relevant_path(root, paths):
                    delay_seconds = self._run_sync()
                    next_sync_time = time.monotonic() + delay_seconds

    def _has_relevant_path(self, root: Path, paths: Sequence[Path]) -> bool:
        """Ignore hidden files, and the index itself, whose changes would cause an endless series of syncs."""
        for path in paths:
            parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
            is_hidden = any(part.startswith(".") and part != ".gitignore" for part in parts)
            is_in_index = self._index_directory != root and path.is_relative_to(self._index_directory)
            if not (is_hidden or is_in_index or path.name.startswith(DATABASE_FILE_NAME)):
                return True
        return False

    def _run_sync(self) -> float:
        """Sync once, and return the seconds until the next sync if no file changes."""
        try:
            report = self._sync(self._check_stop_event)
            previous_report, self.last_report, self.last_error = self.last_report, report, None
            has_new_problems = previous_report is None or report.unread_files != previous_report.unread_files
            if self._on_sync and (report.added or report.updated or report.removed or has_new_problems):
                self._on_sync(report)
        except _StopRequestedError:
            raise
        except Exception as error:
            return self._report_error(error)
        self._retry_seconds = _MIN_RETRY_SECONDS
        return _RESCAN_INTERVAL_SECONDS

    def _report_error(self, error: Exception) -> float:
        """Record `error`, and return the seconds until the retry. The delay doubles with each consecutive error."""
        self.last_error, delay_seconds = error, self._retry_seconds
        self._retry_seconds = min(2 * delay_seconds, _RESCAN_INTERVAL_SECONDS)
        try:
            if self._on_error is None:
                logger.warning(
                    'Syncing "%s" failed, and is retried in %.0f s: %s', self._directory, delay_seconds, error
                )
            else:
                self._on_error(error)
        except Exception:
            logger.exception("on_error raised an exception.")
        return delay_seconds

    def _check_stop_event(self, progress: SyncProgress) -> None:
        if self._stop_event.is_set():
            raise _StopRequestedError
