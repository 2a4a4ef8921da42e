"""Reads, writes and prunes cache files.

Writes are atomic and owner-only. Contents are checksummed: a damaged file is deleted and reads as missing, so the
caller rebuilds it.
"""

import json
import logging
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

logger = logging.getLogger(__name__)

TEMPORARY_FILE_SUFFIX = ".tmp"
MAX_UNUSED_SECONDS = 90 * 24 * 3600
# An older temporary file belongs to a writer that was killed.
_MAX_TEMPORARY_FILE_AGE_SECONDS = 3600
# ZIP checksums each member but not the list of members, so the list is stored as a member too.
_ARRAY_NAMES_MEMBER = "_array_names"


def get_cache_directory(*parts: str) -> Path:
    """Return a directory under `RAG_TOOLS_CACHE` or the user's cache directory, creating it if necessary."""
    from platformdirs import user_cache_path

    root = Path(os.environ.get("RAG_TOOLS_CACHE") or user_cache_path("rag-tools", appauthor=False)).expanduser()
    directory = root.joinpath(*parts)
    create_private_directory(directory)
    return directory


def create_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0700. Existing directories keep their mode."""
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
    except FileNotFoundError:
        if directory.parent == directory:
            raise
        create_private_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)


def write_cache_json(path: Path, value: object) -> None:
    """Write `value` as a checksum line followed by JSON. Raises `OSError` if the file cannot be written."""
    payload = json.dumps(value).encode()
    with _write_atomically(path) as file:
        file.write(b"%08x\n%b" % (zlib.crc32(payload), payload))


def read_cache_json(path: Path) -> Any:
    """Return the value that `write_cache_json` wrote, or None if the file is missing or damaged."""

    def parse_json(file: BinaryIO) -> Any:
        checksum, payload = file.readline(), file.read()
        if int(checksum, 16) != zlib.crc32(payload):
            raise ValueError("checksum mismatch")
        return json.loads(payload)

    return _read_cache_file(path, parse_json)


def write_cache_arrays(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Write `arrays` as an .npz archive. Raises `OSError` if the file cannot be written."""
    import numpy as np

    with _write_atomically(path) as file:
        np.savez(file, allow_pickle=False, **arrays, **{_ARRAY_NAMES_MEMBER: list(arrays)})


def read_cache_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]] | None:
    """Return all arrays that `write_cache_arrays` wrote, or only `names`. None if the file is missing or damaged."""
    from zipfile import ZipFile

    from numpy.lib.format import read_array

    def read_member(archive: ZipFile, name: str) -> NDArray[Any]:
        with archive.open(f"{name}.npy") as member:
            array = read_array(member)
            # zipfile verifies the CRC only at the end of a member, and a damaged shape stops the read early.
            if member.read(1):
                raise ValueError(f"array {name!r} has trailing data")
            return array

    def parse_archive(file: BinaryIO) -> dict[str, NDArray[Any]]:
        with ZipFile(file) as archive:
            stored_names = read_member(archive, _ARRAY_NAMES_MEMBER).tolist()
            return {name: read_member(archive, name) for name in (stored_names if names is None else names)}

    return _read_cache_file(path, parse_archive)


def mark_cache_entry_used(path: Path) -> None:
    """Update the modification time of a file or directory, which `prune_cache_directory` reads as its last use."""
    with suppress(OSError):
        os.utime(path)


def delete_cache_entry(path: Path) -> None:
    """Delete a file or a directory tree, ignoring errors."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def prune_cache_directory(
    directory: Path, pattern: str = "*", *, max_entries: int, delete_entry: Callable[[Path], None] = delete_cache_entry
) -> None:
    """Delete the least recently used entries of `directory`, and abandoned temporary files. Never raises `OSError`.

    Args:
        directory: The cache directory.
        pattern: A glob that matches its entries, which may be files or directories.
        max_entries: The number of entries to keep. An entry unused for `MAX_UNUSED_SECONDS` is deleted regardless.
        delete_entry: Deletes one entry. It may skip an entry that is in use.
    """
    for path, age_seconds in _list_entry_ages(directory, f"*{TEMPORARY_FILE_SUFFIX}").items():
        if age_seconds > _MAX_TEMPORARY_FILE_AGE_SECONDS:
            delete_cache_entry(path)
    ages = _list_entry_ages(directory, pattern)
    entries = sorted((path for path in ages if path.suffix != TEMPORARY_FILE_SUFFIX), key=ages.__getitem__)
    for rank, path in enumerate(entries):
        if rank >= max_entries or ages[path] > MAX_UNUSED_SECONDS:
            with suppress(OSError):
                delete_entry(path)


def _list_entry_ages(directory: Path, pattern: str) -> dict[Path, float]:
    now = time.time()
    ages = {}
    for path in directory.glob(pattern):
        with suppress(OSError):  # Another process may have deleted it.
            ages[path] = now - path.lstat().st_mtime
    return ages


@contextmanager
def _write_atomically(path: Path) -> Iterator[BinaryIO]:
    create_private_directory(path.parent)
    descriptor, temporary_name = tempfile.mkstemp(TEMPORARY_FILE_SUFFIX, dir=path.parent)  # mode 0600
    temporary_path = Path(temporary_name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _read_cache_file[T](path: Path, parse: Callable[[BinaryIO], T]) -> T | None:
    try:
        file = path.open("rb")
    except OSError:
        return None
    try:
        with file:
            return parse(file)
    except Exception as error:  # zipfile and NumPy raise many unrelated types for damaged input.
        logger.debug("Deleting the damaged cache file %s: %r", path, error)
        delete_cache_entry(path)
        return None
