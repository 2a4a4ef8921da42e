"""Locks and per-process state that remain usable in a forked child process.

A child inherits its parent's memory and sockets, but only the thread that forked. A lock that another thread held is
never released in the child, and a connection that both processes use mixes their responses.
"""

import itertools
import os
import threading
import weakref
from collections.abc import Callable

_after_fork_methods: dict[int, weakref.WeakMethod[Callable[[], None]]] = {}
_registration_ids = itertools.count()
# Finalizing an inherited value could close the parent's connection, or join threads that the child does not have.
_inherited_values: list[object] = []


def register_after_fork(method: Callable[[], None]) -> None:
    """Call the bound `method` in every forked child, in registration order, without keeping its object alive."""
    registration_id, methods = next(_registration_ids), _after_fork_methods
    methods[registration_id] = weakref.WeakMethod(method, lambda _: methods.pop(registration_id, None))


def _run_after_fork_methods() -> None:
    for reference in _after_fork_methods.copy().values():
        if (method := reference()) is not None:
            method()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_after_fork_methods)


class ForkSafeLock:
    """A reentrant lock that is released in a forked child if another thread held it during the fork.

    That thread's work is left unfinished in the child. Update the protected state with a single assignment, or keep
    it in a `ProcessLocal`.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        register_after_fork(self._replace_if_orphaned)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        """Acquire the lock, as `threading.RLock.acquire` does."""
        return self._lock.acquire(blocking, timeout)

    def release(self) -> None:
        """Release the lock."""
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception_info: object) -> None:
        self._lock.release()

    def _replace_if_orphaned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class ProcessLocal[T]:
    """A value, such as a connection, that each process creates for itself on first use.

    Args:
        factory: Creates the value. If it raises, the next `get` calls it again.
    """

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._lock = ForkSafeLock()
        self._value: T | None = None
        register_after_fork(self._discard_inherited_value)

    def get(self) -> T:
        """Return this process's value, creating it if necessary."""
        if (value := self._value) is not None:
            return value
        with self._lock:
            if self._value is None:
                self._value = self._factory()
            return self._value

    def pop(self) -> T | None:
        """Remove and return this process's value, so that the caller can close it. Return None if there is none."""
        with self._lock:
            value, self._value = self._value, None
            return value

    def _discard_inherited_value(self) -> None:
        if self._value is not None:
            _inherited_values.append(self._value)
            self._value = None
