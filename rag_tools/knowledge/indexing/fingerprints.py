"""Computes the hashes that tell a sync what has changed: of file contents, and of the code that reads them."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path

from rag_tools.documents import chunking
from rag_tools.documents.readers import READER_VERSION, Reader, TransientReadError, check_file_size, is_ocr_available
from rag_tools.knowledge.indexing.directory_scan import DirectoryScan, ScannedFile
from rag_tools.knowledge.indexing.sync_options import FileAttributes

# Two writes within one tick of a file system's clock have equal timestamps. File systems that store fractions of a
# second tick at least every 16 ms; FAT ticks every 2 s. These limits add a margin.
_FINE_CLOCK_TICK_NS = 100_000_000
_COARSE_CLOCK_TICK_NS = 2_100_000_000


class FileHasher:
    """Hashes file contents, reusing the cached hash of a file whose stat signature is unchanged.

    Attributes:
        new_entries: The cache entries for the next sync: `"<content hash> <signature hash>"` by relative path.
        has_recent_files: Whether a file was so new that another write might not change its stat signature. The hash
            of such a file is not cached.
    """

    def __init__(self, cached_entries: Mapping[str, str]) -> None:
        self._cached_entries = cached_entries
        self.new_entries: dict[str, str] = {}
        self.has_recent_files = False

    def hash_file(self, relative_path: str, file: ScannedFile) -> str:
        """Return the hash of the file's bytes, or raise a ReadError."""
        signature_hash = str(hash(file.stat_signature))  # The hash of integers is equal in every process.
        content_hash, _, cached_signature_hash = self._cached_entries.get(relative_path, "").partition(" ")
        if cached_signature_hash != signature_hash:
            is_recent = _is_recently_written(file)  # Checked before the read, which can take longer than a tick.
            content_hash = _hash_content(file)
            if is_recent:
                self.has_recent_files = True
                return content_hash
        self.new_entries[relative_path] = f"{content_hash} {signature_hash}"
        return content_hash


def compute_pipeline_version(chunk_size: int, custom_reader: Reader | None = None) -> str:
    """Return a string that changes whenever the same bytes would be read or chunked differently."""
    version = f"{READER_VERSION}.{chunking.CHUNKER_VERSION}.{chunk_size}"
    return version if custom_reader is None else f"{version}/{_hash_reader_code(custom_reader)}"


def hash_sync_inputs(
    directory_name: str,
    scan: DirectoryScan,
    readers: Mapping[str, Reader],
    attributes: Mapping[str, FileAttributes],
    chunk_size: int,
) -> str:
    """Hash everything that the result of a sync depends on, except the index. No file is opened."""
    reader_hashes = sorted((extension, _hash_reader_code(reader)) for extension, reader in readers.items())
    signatures_hash = hash(tuple(file.stat_signature for file in scan.files.values()))
    pipeline = (compute_pipeline_version(chunk_size), reader_hashes, is_ocr_available())
    inputs = (directory_name, pipeline, list(scan.inaccessible), signatures_hash)
    fingerprints = (file_attributes.fingerprint for file_attributes in attributes.values())
    return hashlib.sha256("\0".join([repr(inputs), *scan.files, *fingerprints]).encode()).hexdigest()


def has_changed_since_scan(file: ScannedFile) -> bool:
    """Return whether the file was written or deleted after it was scanned."""
    try:
        stat = Path(file.path).stat()
    except OSError:
        return True
    return (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) != file.stat_signature


def _is_recently_written(file: ScannedFile) -> bool:
    tick_ns = _FINE_CLOCK_TICK_NS if file.mtime_ns % 10**9 else _COARSE_CLOCK_TICK_NS
    return time.time_ns() - max(file.mtime_ns, file.ctime_ns) <= tick_ns


def _hash_content(file: ScannedFile) -> str:
    check_file_size(file.size)
    try:
        with Path(file.path).open("rb", buffering=0) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError as error:
        raise TransientReadError(f"cannot be opened: {error.strerror}", path=Path(file.path)) from error


def _hash_reader_code(reader: Reader) -> str:
    """Hash a custom reader's name and bytecode, so that replacing or editing it causes its files to be read again."""
    name = getattr(reader, "__qualname__", type(reader).__qualname__)
    body = None
    if code := getattr(reader, "__code__", None):
        constants = [constant for constant in code.co_consts if isinstance(constant, str | int | float)]
        body = (code.co_code, code.co_names, constants)
    return hashlib.sha256(repr((name, body)).encode()).hexdigest()[:8]
