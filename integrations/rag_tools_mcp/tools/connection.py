"""Sends requests through an MCP client from any thread or event loop.

A client works only on the event loop that entered it, while a tool can be called from anywhere.
"""

import asyncio
import atexit
import logging
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

from anyio.from_thread import start_blocking_portal
from mcp import Client, ClientSession, MCPError, SessionNotFoundError, StdioServerParameters
from mcp.client import Transport
from mcp.server import MCPServer, Server
from mcp.types import CONNECTION_CLOSED
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from rag_tools import ToolContext, ToolError, UsageError
from rag_tools.adapters import ForkSafeLock, is_loop_blocked, run_in_thread, run_on_loop

logger = logging.getLogger(__name__)

type Peer = Client | ClientSession
type Request[T] = Callable[[Peer], Awaitable[T]]
type ServerAddress = str | StdioServerParameters | Transport | Server[Any] | MCPServer

# How long the client's event loop may take to start a request that another thread submitted.
DISPATCH_TIMEOUT_SECONDS = 10.0

_CLOSED_MESSAGE = "The connection to this tool's MCP server is closed."
_BLOCKED_MESSAGE = (
    "The call was not sent: synchronous code blocks the event loop that the MCP client runs on. Use the "
    "async methods (acall, arun, achat), or give from_mcp a client that is not connected yet."
)


class Connection(Protocol):
    async def send[T](self, request: Request[T], context: ToolContext | None = None) -> T:
        """Run `request` with a connected client. `context` is that of the tool call, and None for listing."""

    def disconnect(self) -> None:
        """Disconnect, if `from_mcp` connected. The next request connects again."""

    def close(self) -> None:
        """Disconnect, if `from_mcp` connected, and reject further requests."""


class BorrowedConnection:
    """A client that the application connected on its own event loop, and that the application closes."""

    def __init__(self, peer: Peer, loop: asyncio.AbstractEventLoop) -> None:
        self._peer = peer
        self._loop = loop

    @property
    def is_reachable(self) -> bool:
        """Whether a request from the current context can reach the server."""
        return self._get_stateless_client() is not None or not is_loop_blocked(self._loop)

    def disconnect(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def send[T](self, request: Request[T], context: ToolContext | None = None) -> T:
        if self._loop.is_closed() or not is_connected(self._peer):
            raise ToolError(_CLOSED_MESSAGE)
        if asyncio.get_running_loop() is self._loop:
            return await request(self._peer)
        if is_loop_blocked(self._loop):
            return await self._send_without_loop(request)

        # A Future is either started or cancelled, never both, so the request is never sent twice.
        dispatch: Future[None] = Future()

        async def start_request() -> T:
            if not dispatch.set_running_or_notify_cancel():
                raise asyncio.CancelledError
            return await request(self._peer)

        response = asyncio.ensure_future(_send_on_loop(start_request(), self._loop))
        try:
            await asyncio.wait([response], timeout=DISPATCH_TIMEOUT_SECONDS)
            return await (self._send_without_loop(request) if dispatch.cancel() else response)
        finally:
            dispatch.cancel()
            response.cancel()

    def _get_stateless_client(self) -> Client | None:
        """Return None for stdio and for protocols with sessions: a second connection would lack their state."""
        peer = self._peer
        is_stateless = (
            isinstance(peer, Client)
            and isinstance(peer.server, Server | MCPServer | str)
            and peer.protocol_version in MODERN_PROTOCOL_VERSIONS
        )
        return peer if isinstance(peer, Client) and is_stateless else None

    async def _send_without_loop[T](self, request: Request[T]) -> T:
        """Reach the same server while the client's event loop is blocked."""
        if (client := self._get_stateless_client()) is None:
            logger.error(_BLOCKED_MESSAGE)  # In an agent, only the model would read the error result.
            raise ToolError(_BLOCKED_MESSAGE)
        if not isinstance(client.server, str):
            # An in-process client calls the server's handler in the caller's own task.
            return await request(client)
        fallback_client = replace(client, keep_open_on_network_error=True)
        # The server may itself run on the blocked loop, so connecting needs a timeout.
        async with asyncio.timeout(DISPATCH_TIMEOUT_SECONDS) as timeout, fallback_client:
            timeout.reschedule(None)
            return await request(fallback_client)


class OwnedConnection:
    """Connects on first use, and again after a lost session, a lost connection or a fork."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._was_client_entered = False
        self._session: _ClientThread | None = None
        self._requests: list[Request[Any]] = []
        self._is_closed = False
        self._lock = ForkSafeLock()

    @property
    def is_idle(self) -> bool:
        return not self._requests

    def disconnect(self) -> None:
        with self._lock:
            session, self._session = self._session, None
            if session is not None:
                session.close()

    def close(self) -> None:
        self._is_closed = True
        self.disconnect()

    async def send[T](self, request: Request[T], context: ToolContext | None = None) -> T:
        self._requests.append(request)
        try:
            return await self._send_with_retry(request)
        finally:
            self._requests.remove(request)

    async def _send_with_retry[T](self, request: Request[T]) -> T:
        session = self._session
        if session is None or not session.is_usable:
            session = await run_in_thread(lambda: self._replace_session(session))
        try:
            return await session.send(request)
        except SessionNotFoundError:
            # The server rejected the request without running it, so it is safe to send again.
            return await (await run_in_thread(lambda: self._replace_session(session))).send(request)

    def _replace_session(self, stale_session: _ClientThread | None) -> _ClientThread:
        with self._lock:
            if self._is_closed:
                raise ToolError(_CLOSED_MESSAGE)
            if self._session is None or self._session is stale_session:
                # A Client can be entered only once.
                client = replace(self._client) if self._was_client_entered else self._client
                self._was_client_entered = True
                self._session = _ClientThread(client)
                if stale_session is not None:
                    stale_session.close_when_idle()
            return self._session


class _ClientThread:
    """A connected client on a dedicated event loop thread, which no caller can block."""

    def __init__(self, client: Client) -> None:
        self._process_id = os.getpid()
        self._is_disconnected = False
        self._client = client
        self._lock = ForkSafeLock()
        self._request_count = 0
        self._should_close = False
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal(name="rag-tools-mcp"))
            try:
                stack.enter_context(portal.wrap_async_context_manager(client))
            except Exception as error:
                cause: BaseException = error
                while isinstance(cause, BaseExceptionGroup):
                    cause = cause.exceptions[0]
                raise UsageError(
                    f"Could not connect to the MCP server ({type(cause).__name__}: {cause}). Check its URL or command."
                ) from error
            self._loop = portal.call(asyncio.get_running_loop)
            self._resources = stack.pop_all()
        atexit.register(self.close)

    @property
    def is_usable(self) -> bool:
        return not self._is_disconnected and self._process_id == os.getpid()

    async def send[T](self, request: Request[T]) -> T:
        with self._lock:
            self._request_count += 1
        try:
            if self._loop.is_closed() or not is_connected(self._client):
                raise ToolError(_CLOSED_MESSAGE)
            return await _send_on_loop(request(self._client), self._loop)
        except MCPError as error:
            # The server may have run this request, so only the next one uses a new connection.
            self._is_disconnected |= error.code == CONNECTION_CLOSED
            raise
        finally:
            with self._lock:
                self._request_count -= 1
            if self._should_close:
                await run_in_thread(self.close_when_idle)

    def close_when_idle(self) -> None:
        """Let concurrent requests receive their own 404 and retry, rather than cancelling them."""
        with self._lock:
            self._should_close = True
            is_idle = self._request_count == 0
        if is_idle:
            self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._process_id == os.getpid():  # A forked child has no loop thread, and the session is its parent's.
            self._resources.pop_all().close()


def is_connected(peer: Peer) -> bool:
    try:
        return isinstance(peer, ClientSession) or peer.session is not None
    except RuntimeError:
        return False


async def _send_on_loop[T](request: Awaitable[T], loop: asyncio.AbstractEventLoop) -> T:
    try:
        return await run_on_loop(request, loop)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # The client's loop cancelled the request as it shut down. The caller was not cancelled.
        raise ToolError(_CLOSED_MESSAGE) from None
