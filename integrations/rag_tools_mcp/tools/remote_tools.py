"""The list of an MCP server's tools."""

import asyncio
import logging
from collections.abc import Generator, Sequence
from typing import Any, overload

from mcp import Client, ClientSession, types

from rag_tools import Tool, ToolDefinitionError, UsageError, run_sync
from rag_tools.adapters import run_in_thread
from rag_tools_mcp.tools.connection import (
    BorrowedConnection,
    Connection,
    OwnedConnection,
    Peer,
    ServerAddress,
    is_connected,
)
from rag_tools_mcp.tools.headers import ConnectionPool, Headers, HeadersOption
from rag_tools_mcp.tools.imported_tool import ImportedTool
from rag_tools_mcp.tools.server import ToolServer

logger = logging.getLogger(__name__)

MAX_PAGE_COUNT = 10_000


class RemoteTools(Sequence[Tool]):
    """The result of `from_mcp`: a list of tools, an awaitable and a context manager.

    The server's tools are listed once, on first use.

    Args:
        source: The `client` of `from_mcp`.
        headers: As for `from_mcp`.
        list_headers: As for `from_mcp`.
    """

    def __init__(
        self, source: Peer | ServerAddress, headers: HeadersOption | None = None, list_headers: Headers | None = None
    ) -> None:
        self._tools = source.get_original_tools() if isinstance(source, ToolServer) else None
        self._connection = _create_connection(source, headers, list_headers)

    def __await__(self) -> Generator[Any, None, list[Tool]]:
        return self._load_tools().__await__()

    async def __aenter__(self) -> list[Tool]:
        return await self

    async def __aexit__(self, *exception: object) -> None:
        await run_in_thread(self.close)

    def __enter__(self) -> list[Tool]:
        return list(self)

    def __exit__(self, *exception: object) -> None:
        self.close()

    @overload
    def __getitem__(self, index: int) -> Tool: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tool]: ...

    def __getitem__(self, index: int | slice) -> Tool | list[Tool]:
        return self._get_tools()[index]

    def __len__(self) -> int:
        return len(self._get_tools())

    def close(self) -> None:
        """Disconnect from the server, if `from_mcp` made the connection."""
        self._connection.close()

    def _get_tools(self) -> list[Tool]:
        return run_sync(self._load_tools()) if self._tools is None else self._tools

    async def _load_tools(self) -> list[Tool]:
        if self._tools is None:
            if isinstance(self._connection, BorrowedConnection) and not self._connection.is_reachable:
                raise UsageError("This client runs on the current event loop, so write `await from_mcp(client)`.")
            try:
                definitions = await self._connection.send(_list_definitions)
                self._tools = [_import_tool(definition, self._connection) for definition in definitions]
            except BaseException:
                # A failed `with` never calls close, and a retry needs a connection that is not closed.
                await run_in_thread(self._connection.disconnect)
                raise
        return list(self._tools)


def _create_connection(
    source: Peer | ServerAddress, headers: HeadersOption | None, list_headers: Headers | None
) -> Connection:
    has_headers = headers is not None or list_headers is not None
    if isinstance(source, ClientSession) or (isinstance(source, Client) and is_connected(source)):
        if has_headers:
            raise UsageError("headers= cannot change a connected client. Pass its URL to from_mcp.")
        try:
            return BorrowedConnection(source, asyncio.get_running_loop())
        except RuntimeError:
            raise UsageError(
                "Call from_mcp inside the client's `async with` block, or before the client connects."
            ) from None
    if not isinstance(source, Client):
        # By default, one network error would close the client for every later call.
        source = Client(source, keep_open_on_network_error=isinstance(source, str))
    return ConnectionPool(source, headers or {}, list_headers) if has_headers else OwnedConnection(source)


async def _list_definitions(peer: Peer) -> list[types.Tool]:
    session = peer.session if isinstance(peer, Client) else peer
    if session.server_capabilities and session.server_capabilities.tools is None:
        return []
    definitions: dict[str, types.Tool] = {}
    sent_cursors: set[str | None] = set()
    cursor = None
    for _ in range(MAX_PAGE_COUNT):
        sent_cursors.add(cursor)
        page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        has_new_tools = any(definition.name not in definitions for definition in page.tools)
        definitions |= {definition.name: definition for definition in page.tools}
        cursor = page.next_cursor
        is_repeating = cursor in sent_cursors and not has_new_tools
        # An empty string is a valid cursor. A server that means "no more pages" by it starts again when it gets one.
        if cursor is None or (is_repeating and "" in sent_cursors):
            return list(definitions.values())
        if is_repeating:
            break
    raise ToolDefinitionError("The MCP server's list of tools does not end: every page has a nextCursor.")


def _import_tool(definition: types.Tool, connection: Connection) -> ImportedTool:
    try:
        return ImportedTool(definition, connection, validate=True)
    except ToolDefinitionError as error:
        # The user cannot fix the server, and one invalid schema must not make its other tools unusable.
        logger.warning("%s Only the server will validate its calls.", error)
        return ImportedTool(definition, connection, validate=False)
