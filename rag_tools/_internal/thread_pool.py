"""The shared thread pool.

`ThreadPoolExecutor` is not used. It joins its threads at exit, so a hung job would block exit. It also rejects jobs
once the main thread has ended, although the application's other threads may still be running.
"""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, override

from rag_tools._internal.fork_safety import ProcessLocal

IDLE_THREAD_TIMEOUT_SECONDS = 60.0
# How long interpreter exit waits for a blocking call whose caller was cancelled, so that a write can finish.
EXIT_TIMEOUT_SECONDS = 3.0


class _Job[T]:
    def __init__(self, function: Callable[[], T]) -> None:
        self.future: Future[T] = Future()
        self._function = function

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self._function())
            except BaseException as error:
                self.future.set_exception(error)


class _ThreadPool:
    """Runs every job immediately, on an idle thread or a new one, so that hung jobs cannot block others."""

    def __init__(self) -> None:
        self._job_available = threading.Condition()
        self._jobs: deque[_Job[Any]] = deque()
        self._idle_thread_count = 0
        self._awaited_at_exit: set[Future[Any]] = set()

    def submit[T](self, function: Callable[[], T], *, wait_at_exit: bool) -> Future[T]:
        job = _Job(function)
        with self._job_available:
            if self._idle_thread_count <= len(self._jobs):
                threading.Thread(target=self._run_worker, name="rag-tools-worker", daemon=True).start()
                self._idle_thread_count += 1
            self._jobs.append(job)
            self._job_available.notify()
        if wait_at_exit:
            self._awaited_at_exit.add(job.future)
            job.future.add_done_callback(self._awaited_at_exit.discard)
        return job.future

    def wait_for_jobs(self, timeout: float) -> None:
        futures.wait(self._awaited_at_exit.copy(), timeout)

    def _run_worker(self) -> None:
        while job := self._wait_for_job():
            job.run()
            del job  # An idle thread must not keep the job's arguments and result alive.
            with self._job_available:
                self._idle_thread_count += 1

    def _wait_for_job(self) -> _Job[Any] | None:
        with self._job_available:
            self._job_available.wait_for(lambda: self._jobs, IDLE_THREAD_TIMEOUT_SECONDS)
            self._idle_thread_count -= 1
            return self._jobs.popleft() if self._jobs else None


_thread_pool = ProcessLocal(_ThreadPool)
atexit.register(lambda: _thread_pool.get().wait_for_jobs(EXIT_TIMEOUT_SECONDS))


def start_in_thread[T](function: Callable[[], T], *, wait_at_exit: bool = True) -> Future[T]:
    """Call `function` in another thread. With `wait_at_exit`, exit waits for it for up to `EXIT_TIMEOUT_SECONDS`."""
    return _thread_pool.get().submit(function, wait_at_exit=wait_at_exit)


class BoundedExecutor(Executor):
    """Runs jobs in order of submission, on up to `max_threads` threads of the shared pool."""

    def __init__(self, max_threads: int) -> None:
        if max_threads < 1:
            raise ValueError(f"max_threads must be at least 1, not {max_threads}.")
        self._max_threads = max_threads
        self._process_id = os.getpid()
        self._state_changed = threading.Condition()
        self._jobs: deque[_Job[Any]] = deque()
        self._thread_count = 0

    @override
    def submit[T, **P](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        job = _Job(partial(function, *args, **kwargs))
        with self._state_changed:
            self._jobs.append(job)
            if self._thread_count < self._max_threads:
                start_in_thread(self._run_jobs)
                self._thread_count += 1
        return job.future

    @override
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        # The threads no longer run in a forked child or during interpreter finalization, so a wait would never end.
        if sys.is_finalizing() or os.getpid() != self._process_id:
            return
        with self._state_changed:
            if cancel_futures:
                for job in self._jobs:
                    job.future.cancel()
            if wait:  # The count ends below 0 if a KeyboardInterrupt prevented an increment in `submit`.
                self._state_changed.wait_for(lambda: self._thread_count <= 0)

    def _run_jobs(self) -> None:
        while job := self._pop_job():
            job.run()

    def _pop_job(self) -> _Job[Any] | None:
        with self._state_changed:
            if self._jobs:
                return self._jobs.popleft()
            self._thread_count -= 1
            self._state_changed.notify_all()
            return None
