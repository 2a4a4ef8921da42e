"""Starts, monitors and stops the processes that run the built-in parsers.

execnet starts a plain subprocess. Unlike multiprocessing and the pools built on it, it does not import `__main__`
again, works in a daemonic process, and starts no resource tracker that outlives the workers.
"""

import atexit
import os
import pickle
import secrets
import shlex
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import execnet
import psutil

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.outline import FileText
from rag_tools.documents.readers.execution.dispatch import TransientReadError
from rag_tools.errors import ReadError

_POLL_INTERVAL_SECONDS = 0.02
_SHUTDOWN_TIMEOUT_SECONDS = 5.0
_IDLE_TIMEOUT_SECONDS = 0.5
_BOOTSTRAP_SOURCE = """
import os, sys
channel.send(os.getpid())
sys.path[:] = map(os.fsdecode, channel.receive())
from rag_tools.documents.readers.execution.worker import serve_requests
serve_requests(channel, os.fsdecode(channel.receive()))
"""


class Worker:
    """One worker process, which reads one file at a time."""

    def __init__(self) -> None:
        self._group = execnet.Group(execmodel="main_thread_only")
        # A forked child inherits this exit handler, and would stop its parent's worker with it.
        atexit.unregister(self._group._cleanup_atexit)
        self._temporary_directory = Path(tempfile.gettempdir(), f"rag-tools-{secrets.token_hex(16)}")
        spec = execnet.XSpec("popen")
        # -P keeps the working directory, which may hold the files being indexed, out of sys.path.
        spec.python = shlex.join([sys.executable, "-P"])
        try:
            self._gateway = self._group.makegateway(spec)
            self._channel = self._gateway.remote_exec(_BOOTSTRAP_SOURCE)
            self._process = psutil.Process(self._channel.receive())
            self._channel.send([os.fsencode(entry) for entry in sys.path])
            self._channel.send(os.fsencode(self._temporary_directory))
        except BaseException:
            self._group.terminate(_SHUTDOWN_TIMEOUT_SECONDS)
            raise

    def is_alive(self) -> bool:
        """Return whether the process can take another request."""
        return not self._channel.isclosed() and self._gateway.hasreceiver()

    def read_file(self, path: Path, file_size: int) -> FileText | ReadError:
        """Return the worker's reply for `path`.

        Raises:
            ReadError: The worker exceeded a limit or exited. It must not be used again.
        """
        timeout_seconds = limits.compute_timeout_seconds(file_size)
        max_memory_bytes = limits.compute_max_memory_bytes(file_size)
        start_time = time.monotonic()
        try:
            initial_memory_bytes = self._process.memory_info().rss  # Earlier files may have left the heap large.
            initial_cpu_seconds = self._get_cpu_seconds()
            self._channel.send(os.fsencode(path.absolute()))
            while True:
                with suppress(self._channel.TimeoutError):
                    reply: FileText | ReadError | None = pickle.loads(self._channel.receive(_POLL_INTERVAL_SECONDS))
                    if reply is not None:
                        return reply
                    timeout_seconds += limits.TIMEOUT_SECONDS_PER_OCR_PAGE
                    max_memory_bytes = limits.compute_max_memory_bytes(file_size) + limits.OCR_MEMORY_BYTES
                # Polled, because macOS and Windows do not enforce a memory rlimit.
                memory_bytes = self._process.memory_info().rss - initial_memory_bytes
                limits.check_size(memory_bytes, max_memory_bytes, "the memory needed to read it")
                if time.monotonic() - start_time > timeout_seconds:
                    # If the worker was mostly waiting for the disk or the CPU, the file may not be the cause.
                    was_busy = self._get_cpu_seconds() - initial_cpu_seconds > timeout_seconds / 2
                    error_type = ReadError if was_busy else TransientReadError
                    raise error_type(f"timed out: reading it took over {timeout_seconds:,.0f} seconds")
        except (EOFError, OSError, psutil.Error, execnet.RemoteError) as error:
            raise TransientReadError("the process that was reading it crashed or was killed") from error

    def _get_cpu_seconds(self) -> float:
        cpu_times = self._process.cpu_times()
        return cpu_times.user + cpu_times.system

    def kill(self) -> None:
        """Kill the process. A `read_file` call in another thread then raises."""
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def close(self) -> None:
        """Kill the process, wait for it, close its pipes and delete its temporary files."""
        self.kill()
        self._group.terminate(_SHUTDOWN_TIMEOUT_SECONDS)
        shutil.rmtree(self._temporary_directory, ignore_errors=True)


class WorkerPool:
    """A thread-safe pool that starts a worker when none is idle, and replaces a worker that fails."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_workers: list[Worker] = []
        self._busy_workers: set[Worker] = set()
        self._is_closed = False

    def read_file(self, path: Path, file_size: int) -> FileText:
        """Read `path` in a worker process, or raise `ReadError`."""
        worker = self._acquire_worker()
        reply = None
        try:
            if self._is_closed:
                raise TransientReadError("reading was cancelled")
            reply = worker.read_file(path, file_size)
        finally:
            self._release_worker(worker, is_reusable=reply is not None)
        if isinstance(reply, ReadError):
            raise reply
        return reply

    def close(self) -> None:
        """Stop all workers. Reads in progress raise `ReadError`."""
        with self._lock:
            self._is_closed = True
            for worker in self._busy_workers:
                worker.kill()
        self._close_idle_workers()

    def _close_idle_workers(self) -> None:
        with self._lock:
            workers, self._idle_workers = self._idle_workers, []
        for worker in workers:
            worker.close()

    def _acquire_worker(self) -> Worker:
        with self._lock:
            worker = self._idle_workers.pop() if self._idle_workers else None
        if worker is not None and not worker.is_alive():
            worker.close()
            worker = None
        if worker is None:
            try:
                worker = Worker()
            except Exception as error:
                raise TransientReadError(f"no process could be started to read it ({type(error).__name__})") from error
        with self._lock:
            self._busy_workers.add(worker)
        return worker

    def _release_worker(self, worker: Worker, *, is_reusable: bool) -> None:
        with self._lock:
            self._busy_workers.remove(worker)
            if is_reusable and not self._is_closed:
                self._idle_workers.append(worker)
                return
        worker.close()


class ExpiringWorkerPool(WorkerPool):
    """A pool that stops its workers once it is idle. Consecutive reads share the cost of starting a process."""

    def __init__(self) -> None:
        super().__init__()
        self._last_release_time = 0.0
        self._is_expiry_scheduled = False

    def _release_worker(self, worker: Worker, *, is_reusable: bool) -> None:
        super()._release_worker(worker, is_reusable=is_reusable)
        with self._lock:
            self._last_release_time = time.monotonic()
            if not self._is_expiry_scheduled:
                threading.Thread(target=self._close_workers_when_idle, name="rag-tools-reader", daemon=True).start()
                self._is_expiry_scheduled = True

    def _close_workers_when_idle(self) -> None:
        while (delay_seconds := self._last_release_time + _IDLE_TIMEOUT_SECONDS - time.monotonic()) > 0:
            time.sleep(delay_seconds)
        with self._lock:
            self._is_expiry_scheduled = False
        self._close_idle_workers()


# By process id, so that a forked child neither uses nor closes its parent's workers.
_shared_pools: dict[int, ExpiringWorkerPool] = {}


def get_shared_pool() -> ExpiringWorkerPool:
    """Return the current process's pool for single reads."""
    return _shared_pools.setdefault(os.getpid(), ExpiringWorkerPool())


atexit.register(lambda: get_shared_pool().close())
