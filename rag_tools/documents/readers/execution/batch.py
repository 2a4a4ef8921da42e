"""The entry points: read one file, an upload, a Markdown string, or many files in parallel."""

import io
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rag_tools._internal.thread_pool import BoundedExecutor
from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import normalize_newlines
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.execution.dispatch import (
    Reader,
    check_supported,
    get_checked_size,
    needs_worker,
    read_in_process,
    sanitize_file_text,
    translate_read_errors,
)
from rag_tools.documents.readers.execution.worker_pool import WorkerPool, get_shared_pool
from rag_tools.errors import ReadError

# Embedding is much slower than reading, so more workers would only use more memory.
_WORKER_COUNT = 2
MAX_READ_AHEAD_FILES = 4
_MAX_TEMPORARY_NAME_CHARACTERS = 60  # At most 240 bytes of UTF-8.


def read_file(path: str | os.PathLike[str], readers: Mapping[str, Reader] | None = None) -> FileText:
    """Read one file into sections, as a sync does.

    Built-in parsers run in a worker process, with limits on time and memory.

    Args:
        path: The file. Its extension selects the reader.
        readers: Your own readers by file extension, such as ".rtf". They take precedence over the built-in readers,
            and run in the calling thread.

    Returns:
        The file's sections and title, and a warning if part of it was not read.

    Raises:
        ReadError: The file is missing, damaged, encrypted, unsupported or over a limit. The message holds no absolute
            path; the error's `path` field does.
    """
    path, readers = Path(path), readers or {}
    return _read_in_worker(path, get_shared_pool()) if needs_worker(path, readers) else read_in_process(path, readers)


def read_upload(data: bytes | BinaryIO, name: str, readers: Mapping[str, Reader] | None = None) -> FileText:
    """Read a file's content like `read_file`, with the same limits. It is copied to a private temporary directory.

    Args:
        data: The content, or a binary file that is read from its current position.
        name: The file's name. Its extension selects the reader. It is never used as a path.
        readers: Your own readers by file extension.

    Raises:
        ReadError: As for `read_file`. The error's `path` field is `name`.
    """
    stream = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
    file_name = re.sub(r"[^\w .+-]", "_", re.split(r"[/\\]", name)[-1])[-_MAX_TEMPORARY_NAME_CHARACTERS:].rstrip(". ")
    with translate_read_errors(Path(name)), tempfile.TemporaryDirectory(prefix="rag-tools-") as directory:
        path = Path(directory, file_name or "upload")
        check_supported(path, readers or {})
        with path.open("wb") as file:
            while block := stream.read(limits.MEGABYTE):
                limits.check_file_size(file.tell() + len(block))
                file.write(block)
        return read_file(path, readers)


def parse_markdown(text: str) -> FileText:
    """Return what `read_file` returns for a Markdown file that contains `text`. Runs in the calling thread.

    Raises:
        ReadError: `text` is over the size limit, or nested too deeply.
    """
    from rag_tools.documents.readers.markdown import convert_markdown  # Loads markdown-it, lxml and PyYAML.

    return sanitize_file_text(convert_markdown(normalize_newlines(text.removeprefix("\ufeff")), Outline()))


def read_files(
    paths: Iterable[str | os.PathLike[str]], readers: Mapping[str, Reader] | None = None
) -> Generator[FileText | ReadError]:
    """Read files like `read_file`, ahead of the consumer.

    Workers start on demand, and stop when the generator is exhausted or closed.

    Args:
        paths: The files. They are consumed in the calling thread, at most `MAX_READ_AHEAD_FILES` ahead of the results.
        readers: Your own readers by file extension.

    Yields:
        The text or the error of each file, in the order of `paths`.
    """
    readers = readers or {}
    pool = WorkerPool()
    executor = BoundedExecutor(_WORKER_COUNT)
    pending_reads: deque[Callable[[], FileText]] = deque()
    try:
        for path in map(Path, paths):
            if needs_worker(path, readers):
                pending_reads.append(executor.submit(_read_in_worker, path, pool).result)
            else:
                pending_reads.append(partial(read_in_process, path, readers))
            if len(pending_reads) > MAX_READ_AHEAD_FILES:
                yield _get_result_or_error(pending_reads.popleft())
        while pending_reads:
            yield _get_result_or_error(pending_reads.popleft())
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        pool.close()
        executor.shutdown()


def _read_in_worker(path: Path, pool: WorkerPool) -> FileText:
    with translate_read_errors(path):
        size = get_checked_size(path)
        return pool.read_file(path, size) if size else FileText()


def _get_result_or_error(get_result: Callable[[], FileText]) -> FileText | ReadError:
    try:
        return get_result()
    except ReadError as error:
        return error
