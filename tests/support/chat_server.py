"""A scripted server on loopback that speaks three model APIs, and rejects what each of them rejects.

The APIs are OpenAI's Chat Completions and Responses, and Anthropic's Messages. chat_apis has their rules and sources.

    with ChatServer(call("weather", city="Oslo"), "It is sunny.") as server:
        client = OpenAI(base_url=server.url, api_key="test")
        ...
    assert server.requests[0].tool_names == ["weather"]

Each request takes the next step of the script, and `default` answers once it has run out. A step is a text, a `call`, a
list of calls, a `Reply`, a `Failure`, a `Dropped`, a `Chunks`, or a function from the `Request` to any of these. For
conversations that run at once, give a function as `default`: it is called on the request's own thread.
"""

import itertools
import json
import socket
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.chat_apis.anthropic_messages import AnthropicRequest
from tests.support.chat_apis.chat_completions import ChatCompletionsRequest
from tests.support.chat_apis.request import Request
from tests.support.chat_apis.responses import ResponsesRequest
from tests.support.chat_apis.steps import Call, Chunks, Dropped, Failure, Reply, call

__all__ = ["DEFAULT_TEXT", "Call", "ChatServer", "Chunks", "Dropped", "Failure", "Reply", "Request", "call"]

DEFAULT_TEXT = "This is the scripted model's answer."
_REQUEST_TYPES_BY_ROUTE = {
    "/chat/completions": ChatCompletionsRequest,
    "/responses": ResponsesRequest,
    "/v1/messages": AnthropicRequest,
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self):
        path = self.path.partition("?")[0]
        request_type = next((kind for route, kind in _REQUEST_TYPES_BY_ROUTE.items() if path.endswith(route)), Request)
        request = request_type(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        request.path, request.headers = self.path, {name.lower(): value for name, value in self.headers.items()}
        request.client_port = self.client_address[1]
        step, ids = self.server.take_step(request), self.server.id_counter
        if isinstance(step, Failure):
            self._send_json(step.status, request.build_error_body(step))
        elif isinstance(step, Chunks):
            is_chat = request.api == "openai"
            self._send_stream(
                request.iterate_scripted_events(step.items, step.finish_reason, ids) if is_chat else step.items
            )
        elif isinstance(step, Dropped):
            self.close_connection = True
            if request.get("stream"):
                self._send_stream(request.iterate_events(Reply(step.text), ids, is_complete=False), step.cleanly)
        elif request.get("stream"):
            self._send_stream(request.iterate_events(step, ids))
        else:
            self._send_json(200, request.build_body(step, ids))

    def _send_json(self, status, body):
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(payload)

    def _send_stream(self, events, is_terminated=True):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            if callable(event):
                event()
            elif isinstance(event, str):
                self._send_bytes(f"data: {event}\n\n".encode())
            else:
                name_line = f"event: {event['type']}\n" if "type" in event else ""
                self._send_bytes(f"{name_line}data: {json.dumps(event)}\n\n".encode())
        if is_terminated:
            self._send_bytes(b"")

    def _send_bytes(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class ChatServer(ThreadingHTTPServer):
    """`url` is the base URL for OpenAI's SDK and `origin` for Anthropic's; `environment` points both at this server.

    `requests` has every request, and `refusals` says why any of them got a 400.
    """

    request_queue_size = 256

    def __init__(self, *script, default=DEFAULT_TEXT):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.environment = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_BASE": self.url,
            "OPENAI_API_KEY": "test",
            "ANTHROPIC_BASE_URL": self.origin,
            "ANTHROPIC_API_KEY": "test",
        }
        self.script = deque(script)
        self.default = default
        self.requests = []
        self.refusals = []
        self.connections = set()
        self.id_counter = itertools.count(1)
        self._script_errors = []

    def add(self, *steps):
        self.script.extend(steps)

    def take_step(self, request):
        if type(request) is Request:
            return Failure(404, f"Unknown URL {request.path}.")
        self.requests.append(request)
        if error_message := request.find_error():
            self.refusals.append(error_message)
            return Failure(400, error_message)
        try:
            step = self.script.popleft()
        except IndexError:
            step = self.default
        try:
            step = step(request) if callable(step) else step
        except Exception as error:
            self._script_errors.append(error)
            return Failure(400, f"The script raised {error!r}.")
        if isinstance(step, str):
            return Reply(step)
        if isinstance(step, Call):
            return Reply(calls=[step])
        return Reply(calls=step) if isinstance(step, list | tuple) else step

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
        if self._script_errors:
            raise self._script_errors[0]
