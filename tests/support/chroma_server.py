"""A real Chroma server on loopback, and a reverse proxy for it."""

import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx


class ChromaServer:
    """`chroma run` on a free port, with its data in `data_directory`."""

    def __init__(self, data_directory):
        self.data_directory = data_directory
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        program = Path(sys.executable).with_name("chroma")
        command = [program, "run", "--path", self.data_directory, "--host", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                httpx.get(f"{self.url}/api/v2/heartbeat").raise_for_status()
                return self
            except httpx.TransportError:
                time.sleep(0.05)
        self.kill()
        raise RuntimeError("chroma run did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


class Gateway:
    """A reverse proxy. If `intercept(path, headers)` returns (status, text), that is sent as the response."""

    def __init__(self, upstream, intercept=lambda path, headers: None):
        self.intercept = intercept
        self.paths = []
        self.bodies = []
        gateway, client = self, httpx.Client(base_url=upstream, timeout=60)

        class Handler(BaseHTTPRequestHandler):
            def forward_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                gateway.paths.append(self.path)
                gateway.bodies.append(body)
                if override := gateway.intercept(self.path, self.headers):
                    status, content = override[0], override[1].encode()
                else:
                    path = self.path[self.path.index("/api/v2") :]
                    response = client.request(self.command, path, content=body, headers=_JSON_HEADERS)
                    status, content = response.status_code, response.content
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_DELETE = forward_request

            def log_message(self, *arguments):
                pass

        self._client = client
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *arguments: None  # Clients that have timed out disconnect.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        self._client.close()


_JSON_HEADERS = {"Content-Type": "application/json"}
