import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from mcp import Client, StdioServerParameters

from rag_tools import Toolbox
from rag_tools_mcp import from_mcp, to_mcp
from tests.integrations.mcp.served_tools import TOOLS


@contextmanager
def serve_http(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def url():
    with serve_http(to_mcp(TOOLS).streamable_http_app()) as url:
        yield url


@pytest.fixture(scope="session")
def command():
    root = Path(__file__).parents[3]
    return StdioServerParameters(command=sys.executable, args=["-m", "tests.integrations.mcp.served_tools"], cwd=root)


@pytest.fixture(scope="session")
def clients(url, command):
    """A client factory for each transport. "legacy" is the protocol with a handshake and sessions."""
    return {
        "in process": lambda: Client(to_mcp(TOOLS)),
        "in process, legacy": lambda: Client(to_mcp(TOOLS), mode="legacy"),
        "http": lambda: Client(url),
        "http, legacy": lambda: Client(url, mode="legacy"),
        "stdio": lambda: Client(command),
    }


@pytest.fixture(scope="session", params=["in process", "in process, legacy", "http", "http, legacy", "stdio"])
def remote(request, clients):
    with from_mcp(clients[request.param]()) as tools:
        yield Toolbox(tools)
