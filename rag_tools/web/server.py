"""Assembles the application and runs its HTTP server."""

import hashlib
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from platformdirs import user_data_path

from rag_tools.agent import Agent
from rag_tools.errors import UsageError
from rag_tools.knowledge import DirectoryWatcher, RAGTool
from rag_tools.web.access import AccessMiddleware, check_access_token
from rag_tools.web.chat_service import ChatService
from rag_tools.web.chat_store import ChatStore
from rag_tools.web.document_library import DocumentLibrary
from rag_tools.web.pages.layout import Site
from rag_tools.web.pages.routes import mount_pages

_SHUTDOWN_TIMEOUT_SECONDS = 3


def get_data_directory(source: str | os.PathLike[str], namespace: str | None = None) -> Path:
    """Return the default location of one chatbot's data, under the user's data directory. It is not created.

    Args:
        source: What the chatbot serves: the path of a directory or an index, or the URL of an index.
        namespace: The namespace that it serves.

    Returns:
        A path that differs for each `source` and `namespace`.
    """
    location = os.fspath(source) if "://" in os.fspath(source) else os.path.realpath(source)
    key = hashlib.sha256(os.fsencode(f"{location}\0{namespace or ''}")).hexdigest()[:24]
    return user_data_path("rag-tools", appauthor=False) / "web" / key


def serve_chatbot(
    rag_tool: RAGTool,
    agent: Agent | None = None,
    *,
    data_directory: str | os.PathLike[str],
    watcher: DirectoryWatcher | None = None,
    title: str = "Ask the documents",
    allow_uploads: bool = True,
    host: str = "127.0.0.1",
    port: int = 8080,
    access_token: str | None = None,
    allowed_hosts: Sequence[str] = (),
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Serve the chat, search and documents pages until the process is interrupted. Call it once per process.

    Args:
        rag_tool: A tool over a `KnowledgeBase`. The pages show only the documents in its namespace and filter.
        agent: Answers the questions; give it `rag_tool.get_tools()`. Without one, the start page is the search page.
        data_directory: Where the conversations are stored. It is created if it does not exist.
        watcher: A started watcher, whose changes, skipped files and errors the documents page shows.
        title: The name in the page header.
        allow_uploads: Whether visitors may add and remove uploads. They never may if `rag_tool` has a filter.
        host: The address to listen on. Any other than a loopback address requires `access_token`.
        port: The port, or 0 for a free one.
        access_token: A secret of at least 16 characters, which each visitor enters once.
        allowed_hosts: The host names of reverse proxies in front of the server.
        on_ready: Called with the server's URL when it accepts connections.

    Raises:
        UsageError: If an argument is invalid, or the server cannot listen on `host` and `port`.
        KnowledgeError: If the conversations cannot be stored in `data_directory`.
    """
    check_access_token(host, access_token)
    library = DocumentLibrary(rag_tool, watcher, allow_uploads=allow_uploads)
    with _open_socket(host, port) as listener, closing(ChatStore(Path(data_directory))) as store:
        chats = None if agent is None else ChatService(agent, store)
        url_host = f"[{host}]" if ":" in host else host

        @asynccontextmanager
        async def run_lifespan(app: FastAPI) -> AsyncIterator[None]:
            if on_ready:
                on_ready(f"http://{url_host}:{listener.getsockname()[1]}")
            yield
            if chats:
                await chats.stop_all_answers()

        app = FastAPI(lifespan=run_lifespan, openapi_url=None)
        mount_pages(app, Site(title, library, chats))
        config = uvicorn.Config(
            AccessMiddleware(app, access_token, allowed_hosts),
            log_config=None,
            access_log=False,  # A URL can contain the access token or a search query.
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def _open_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Choose another port or host.") from error
