"""Delays `os.fork` while a thread runs code whose locks a child process could not recover."""

import os
import threading
from contextlib import AbstractContextManager

# filelock blocks its users while a fork is pending, and loading a model uses it inside a barrier. Fork hooks run in
# reverse order of registration, so filelock's must be registered first. Otherwise each side waits for the other.
import filelock  # noqa: F401


def create_fork_barrier() -> AbstractContextManager[object]:
    """Return a reentrant lock that `os.fork` waits for. Create it at module level: it is never unregistered.

    Use it around imports and native code, whose internal locks would stay locked forever in the child.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        # The child continues the thread that forked, so it owns the lock and can release it.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


loading_barrier = create_fork_barrier()
"""Held while a library is imported or a model is loaded."""
