import subprocess
import sys
import threading

import pytest

from rag_tools import LocalEmbedder, UsageError
from rag_tools._internal.thread_pool import BoundedExecutor


def test_executor_runs_exactly_max_threads_jobs_concurrently_and_keeps_the_order():
    barrier, running, running_counts = threading.Barrier(3, timeout=30), [], []

    def compute_square(number):
        running.append(number)
        barrier.wait()
        running_counts.append(len(running))
        running.remove(number)
        return number * number

    with BoundedExecutor(3) as executor:
        assert list(executor.map(compute_square, range(12))) == [number * number for number in range(12)]
    assert max(running_counts) == 3


def test_failed_job_does_not_stop_later_jobs():
    with BoundedExecutor(1) as executor:
        failed, succeeded = executor.submit(int, "x"), executor.submit(int, "7")
    assert succeeded.result(0) == 7
    with pytest.raises(ValueError, match="invalid literal"):
        failed.result(0)


def test_shutdown_cancels_queued_jobs_and_waits_for_the_running_one():
    executor, started, released = BoundedExecutor(1), threading.Event(), threading.Event()
    running = executor.submit(lambda: (started.set(), released.wait(30))[1])
    queued = executor.submit(int, "7")
    assert started.wait(30)
    queued.add_done_callback(lambda _: released.set())
    executor.shutdown(cancel_futures=True)
    assert (running.result(0), queued.cancelled()) == (True, True)


def test_thread_that_outlives_the_main_thread_can_index_and_search(tmp_path):
    script = """
import sys, threading
from rag_tools import Document, KnowledgeBase, LocalEmbedder
knowledge = KnowledgeBase(sys.argv[1], LocalEmbedder(threads=2))
def index_and_search():
    threading.main_thread().join()
    knowledge.add([Document(fruit, f"The {fruit} is ripe.") for fruit in "apple pear plum fig lime".split()])
    print(knowledge.search("plum")[0].source)
threading.Thread(target=index_and_search).start()
"""
    process = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=120)
    assert (process.stdout, process.stderr) == ("plum\n", "")


def test_negative_thread_count_is_rejected():
    with pytest.raises(ValueError, match="max_threads must be at least 1, not -1"):
        BoundedExecutor(-1)
    with pytest.raises(UsageError, match="threads must be positive"):
        LocalEmbedder(threads=-1)


def test_shutdown_waits_for_a_hung_job_neither_in_a_forked_child_nor_at_exit():
    script = """
import os, threading
from rag_tools._internal import thread_pool
thread_pool.EXIT_TIMEOUT_SECONDS = 0
executor = thread_pool.BoundedExecutor(1)
def run_jobs():
    with executor:
        yield executor.submit(threading.Event().wait)
jobs = run_jobs()
next(jobs)
if os.fork() == 0:
    executor.shutdown()
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    process = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr) == ("7\n", "")
