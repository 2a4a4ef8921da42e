"""HTTP headers that depend on the call, so that one MCP server can serve many users."""

import inspect
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import replace

import httpx2
from mcp import Client

from rag_tools import ToolContext, UsageError
from rag_tools.adapters import ForkSafeLock, run_in_thread
from rag_tools_mcp.tools.connection import OwnedConnection, Request

type Headers = Mapping[str, str]
type HeadersOption = Headers | Callable[[ToolContext], Headers | Awaitable[Headers]]

MAX_OPEN_CONNECTIONS = 32


class ConnectionPool:
    """Keeps one connection for each distinct set of headers, so that users share no session and no cookies."""

    def __init__(self, client: Client, headers: HeadersOption, list_headers: Headers | None) -> None:
        if not isinstance(client.server, str) or client.auth is not None:
            raise UsageError("headers= needs a URL, or an unconnected Client that has a URL and no auth=.")
        self._client, self._headers = client, headers
        self._list_headers = _check_headers(list_headers or ({} if callable(headers) else headers))
        self._connections: OrderedDict[frozenset[tuple[str, str]], OwnedConnection] = OrderedDict()
        self._is_closed = False
        self._lock = ForkSafeLock()

    async def send[T](self, request: Request[T], context: ToolContext | None = None) -> T:
        connection, evicted_connection = self._get_connection(await self._resolve_headers(context))
        try:
            return await connection.send(request)
        finally:
            if evicted_connection is not None:
                await run_in_thread(evicted_connection.disconnect)

    def disconnect(self) -> None:
        with self._lock:
            connections = list(self._connections.values())
        for connection in connections:
            connection.close() if self._is_closed else connection.disconnect()

    def close(self) -> None:
        self._is_closed = True
        self.disconnect()

    async def _resolve_headers(self, context: ToolContext | None) -> Headers:
        if context is None:
            return self._list_headers
        headers = self._headers(context) if callable(self._headers) else self._headers
        return _check_headers(await headers if inspect.isawaitable(headers) else headers)

    def _get_connection(self, headers: Headers) -> tuple[OwnedConnection, OwnedConnection | None]:
        """Return the connection for `headers`, and the least recently used idle one if the pool is now too large."""
        key = frozenset(headers.items())
        with self._lock:
            if key not in self._connections:
                self._connections[key] = OwnedConnection(replace(self._client, auth=_HeaderAuth(headers)))
            connection = self._connections[key]
            self._connections.move_to_end(key)
            if self._is_closed:
                connection.close()
            if len(self._connections) > MAX_OPEN_CONNECTIONS:
                for other_key, other_connection in self._connections.items():
                    if other_key != key and other_connection.is_idle:
                        return connection, self._connections.pop(other_key)
            return connection, None


class _HeaderAuth(httpx2.Auth):
    """The SDK's `Client` takes headers only through an `Auth`."""

    def __init__(self, headers: Headers) -> None:
        self._headers = dict(headers)

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response]:
        request.headers.update(self._headers)
        yield request


def _check_headers(headers: object) -> Headers:
    """The messages omit the values, which are usually credentials."""
    if not isinstance(headers, Mapping):
        raise UsageError(f"headers must be a dict of strings, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not all(isinstance(text, str) and text.isascii() and text.isprintable() for text in (name, value)):
            raise UsageError(f"The name and value of the header {name!r:.80} must be printable ASCII strings.")
    return headers
