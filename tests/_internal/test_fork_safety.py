import subprocess
import sys
import textwrap
import weakref

import pytest

from rag_tools._internal.fork_safety import ProcessLocal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")

PRELUDE = """
import asyncio, os, signal, threading
from rag_tools._internal.concurrency import run_in_thread, run_sync
from rag_tools._internal.fork_safety import ForkSafeLock, ProcessLocal

def print_in_child(function):
    if os.fork() == 0:
        signal.alarm(30)
        print(function(), flush=True)
        os._exit(0)
    os.wait()
"""


def run_script(source):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.split()


def test_lock_held_by_another_thread_is_released_only_in_the_child():
    assert run_script("""
        lock = ForkSafeLock()
        acquired = threading.Event()
        threading.Thread(target=lambda: (lock.acquire(), acquired.set(), threading.Event().wait()), daemon=True).start()
        acquired.wait()
        print_in_child(lambda: lock.acquire(blocking=False))
        print(lock.acquire(blocking=False))
    """) == ["True", "False"]


def test_lock_held_by_the_forking_thread_can_be_released_in_the_child():
    assert run_script("""
        lock = ForkSafeLock()
        with lock:
            print_in_child(lock.release)
    """) == ["None"]


def test_child_creates_its_own_value_and_does_not_finalize_the_inherited_one():
    assert run_script("""
        closed = []
        class Connection:
            def __init__(self):
                self.pid = os.getpid()
            def __del__(self):
                closed.append(self.pid)
        connection = ProcessLocal(Connection)
        connection.get()
        print_in_child(lambda: connection.get().pid == os.getpid() and not closed)
        print(connection.get().pid == os.getpid())
    """) == ["True", "True"]


def test_background_loop_and_thread_pool_work_in_the_child():
    assert run_script("""
        run_sync(run_in_thread(int))
        print_in_child(lambda: run_sync(run_in_thread(int, "7")))
    """) == ["7"]


def test_value_is_created_once_until_it_is_popped():
    local = ProcessLocal(list)
    assert local.pop() is None
    value = local.get()
    assert local.get() is value
    assert local.pop() is value
    assert local.get() is not value


def test_registration_does_not_keep_the_object_alive():
    reference = weakref.ref(ProcessLocal(list))
    assert reference() is None


def test_fork_waits_for_a_thread_that_uses_filelock_inside_the_loading_barrier():
    script = """
import os, threading, time
from rag_tools._internal.fork_barrier import loading_barrier
from filelock import FileLock
entered = threading.Event()
def load_model():
    with loading_barrier:
        entered.set()
        time.sleep(0.3)
        type("Lock", (FileLock,), {})
threading.Thread(target=load_model).start()
entered.wait()
if os.fork() == 0:
    os._exit(0)
print("forked")
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=30)
    assert process.stdout == "forked\n"
