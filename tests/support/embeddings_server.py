"""An OpenAI-compatible embeddings API on loopback that enforces the real one's limits.

with EmbeddingsServer() as server:
    embedder = OpenAIEmbedder("any-model", api_key="key", base_url=server.base_url)
    server.fail(times=3)        # or server.fail() until server.recover()
    server.requests, server.texts
"""

import base64
import json
import re
import socket
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import tiktoken

from rag_tools.embeddings import default_embedder


def word_vectors(texts, dimensions=64):
    """Return hashed bag-of-words vectors, a fast substitute for embeddings."""
    vectors = np.full((len(texts), dimensions), 1e-3, np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % dimensions] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class EmbeddingsServer:
    """`real` serves MiniLM's vectors. With `api_key`, other keys are rejected. `returns_floats` disables base64."""

    def __init__(
        self,
        *,
        real=False,
        api_key=None,
        returns_floats=False,
        max_inputs=2048,
        max_tokens=8192,
        max_request_tokens=300_000,
    ):
        self.real, self.api_key, self.returns_floats = real, api_key, returns_floats
        self.max_inputs, self.max_tokens, self.max_request_tokens = max_inputs, max_tokens, max_request_tokens
        self.requests = []  # Each request's JSON body, with "path", "headers", "client_port" and "status" added.
        self._remaining_failures, self._failure_status = 0, 500
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.handle_embeddings_request = self._handle_request
        self._server.connections = []
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections:
            with suppress(OSError):  # The client has already closed it.
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def texts(self):
        """Every text that was embedded, in order."""
        return [text for request in self.requests if request["status"] == 200 for text in request["input"]]

    def fail(self, times=float("inf"), status=500):
        """Fail the next `times` requests. The SDK makes three attempts, with a retry delay of 1 ms."""
        self._remaining_failures, self._failure_status = times, status

    def recover(self):
        self._remaining_failures = 0

    def _handle_request(self, path, headers, body):
        body["input"] = [body["input"]] if isinstance(body["input"], str) else body["input"]
        with self._lock:
            status, message = self._find_error(path, headers, body["input"])
            self.requests.append({**body, "path": path, "headers": headers, "status": status})
        if message:
            return status, {"error": {"message": message, "type": "invalid_request_error"}}
        texts = body["input"]
        vectors = (
            default_embedder().embed_documents(texts) if self.real else word_vectors(texts, body.get("dimensions", 64))
        )
        uses_base64 = body.get("encoding_format") == "base64" and not self.returns_floats
        data = [
            {
                "object": "embedding",
                "index": i,
                "embedding": base64.b64encode(row).decode() if uses_base64 else row.tolist(),
            }
            for i, row in enumerate(vectors)
        ]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return 200, {"object": "list", "data": data, "model": body["model"], "usage": usage}

    def _find_error(self, path, headers, texts):
        if not path.split("?")[0].endswith("/embeddings"):
            return 404, "Unknown path."
        key = headers.get("api-key") if "/deployments/" in path else headers.get("authorization", "")[len("Bearer ") :]
        if self.api_key not in (None, key):
            return 401, "Incorrect API key provided."
        if self._remaining_failures > 0:
            self._remaining_failures -= 1
            return self._failure_status, "The server had an error."
        if not texts or not all(texts):
            return 400, "Input cannot be an empty string."
        if len(texts) > self.max_inputs:
            return 400, f"Too many inputs: the maximum is {self.max_inputs}."
        encoding = tiktoken.get_encoding("cl100k_base")
        counts = [len(encoding.encode_ordinary(text)) for text in texts]
        if max(counts) > self.max_tokens:
            return 400, f"This model's maximum context length is {self.max_tokens} tokens."
        if sum(counts) > self.max_request_tokens:
            return 400, f"Requested {sum(counts)} tokens, max {self.max_request_tokens} tokens per request."
        return 200, None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keep connections alive, as the real API does.
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body["client_port"] = self.client_address[1]
        status, response = self.server.handle_embeddings_request(
            self.path, {k.lower(): v for k, v in self.headers.items()}, body
        )
        payload = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(payload)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *arguments):
        pass
