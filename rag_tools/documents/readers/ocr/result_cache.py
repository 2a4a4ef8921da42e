"""Keeps recognized pages in the user's cache directory, so that each page is recognized once.

The cache outlives any one index, so it must not reveal a deleted document. Each entry is named after a hash of the
page's pixels, and masked with a key stream from another hash of them: only who has the page can find and read it.
"""

import base64
import hashlib
import json
import logging
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from rag_tools._internal.cache_files import (
    get_cache_directory,
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_json,
    write_cache_json,
)
from rag_tools.documents.readers.layout.fragments import Fragment, Page

logger = logging.getLogger(__name__)

_CACHE_VERSION = 1  # Increment when the same pixels would give another result.
_MAX_CACHED_PAGES = 200_000


class ResultCache:
    """The cache entry of one page. A cache that cannot be used makes reading slower, not wrong."""

    def __init__(self, pixel_bytes: bytes) -> None:
        self._key = hashlib.sha256(f"{_CACHE_VERSION} {version('rapidocr')} ".encode() + pixel_bytes).digest()
        self._file_name = f"{hashlib.sha256(self._key).hexdigest()[:32]}.json"

    def load(self) -> Page | None:
        """Return the page, or None if it is not cached."""
        try:
            path = get_cache_directory("ocr") / self._file_name
        except OSError:
            return None
        if (entry := read_cache_json(path)) is None:
            return None
        mark_cache_entry_used(path)
        fragments, height = json.loads(self._apply_mask(base64.b64decode(entry)))
        return Page([Fragment(*values) for values in fragments], height, is_recognized=True)

    def save(self, page: Page) -> None:
        """Store `page`."""
        entry = base64.b64encode(self._apply_mask(json.dumps([page.fragments, page.height]).encode())).decode()
        try:
            directory = get_cache_directory("ocr")
            write_cache_json(directory / self._file_name, entry)
            _prune_once(directory)
        except OSError as error:
            logger.warning("A recognized page could not be cached, so it may be recognized again: %s", error)

    def _apply_mask(self, data: bytes) -> bytes:
        key_stream = hashlib.shake_256(self._key).digest(len(data))
        return (np.frombuffer(data, np.uint8) ^ np.frombuffer(key_stream, np.uint8)).tobytes()


@cache
def _prune_once(directory: Path) -> None:
    """Prune once per process, because it lists the whole directory."""
    prune_cache_directory(directory, "*.json", max_entries=_MAX_CACHED_PAGES)
