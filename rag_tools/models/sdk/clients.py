"""Manages SDK clients: caching and closing default ones, and keeping connections within one process."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable
from typing import Any

from rag_tools._internal.concurrency import run_in_thread
from rag_tools._internal.fork_safety import ProcessLocal

type _ClientsByLoop = dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None]]]


# Finalizing an inherited async connection would unregister its socket from the parent's event loop.
_inherited_connections: list[object] = []


def drop_inherited_connections(client: object) -> None:
    """Empty the connection pools of a user's SDK client in a forked child, so that no socket has two readers.

    httpx has no public way to do this, and a new client would lose the user's proxy and TLS settings.
    """
    http_client: Any = getattr(client, "_client", None)
    for transport in (getattr(http_client, "_transport", None), *getattr(http_client, "_mounts", {}).values()):
        if (pool := getattr(transport, "_pool", None)) is not None:
            _inherited_connections.append((pool._connections, pool._requests))
            # Threads of the parent may have held the lock and queued requests.
            pool._connections, pool._requests, pool._optional_thread_lock = [], [], type(pool._optional_thread_lock)()


class SyncClientCache:
    """One sync client per process, which is closed when this object is collected."""

    def __init__(self) -> None:
        self._clients: ProcessLocal[list[Any]] = ProcessLocal(list)
        weakref.finalize(self, _close_clients, self._clients).atexit = False

    def get_client(self, create_client: Callable[[], Any]) -> Any:
        """Return the client of this process, creating it on first use."""
        if not (clients := self._clients.get()):
            clients.append(create_client())  # Threads that race each append one, and all are closed.
        return clients[0]


def _close_clients(clients: ProcessLocal[list[Any]]) -> None:
    for client in clients.get():
        client.close()


class AsyncClientCache:
    """One async client per process and event loop, because neither can share connections."""

    def __init__(self) -> None:
        self._clients: ProcessLocal[_ClientsByLoop] = ProcessLocal(dict)
        # The finalizer keeps the clients out of this object's garbage cycle, so they are closed before their sockets
        # are collected.
        weakref.finalize(self, self._clients.pop)

    async def get_client(self, create_client: Callable[[], Any]) -> Any:
        """Return the client of the running event loop, creating it on first use."""
        loop, clients = asyncio.get_running_loop(), self._clients.get()
        if loop not in clients:
            client = await run_in_thread(create_client)
            closer = _close_on_finalization(client)
            await anext(closer)
            clients.setdefault(loop, (client, closer))
            for other_loop in list(clients):
                if other_loop.is_closed():
                    clients.pop(other_loop, None)
        return clients[loop][0]


async def _close_on_finalization(client: Any) -> AsyncGenerator[None]:
    """Close `client` on its own loop: asyncio finalizes a started generator at loop shutdown or on collection."""
    try:
        yield
    finally:
        await client.close()
