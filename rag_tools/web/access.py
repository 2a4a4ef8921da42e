"""Decides which requests reach the application, identifies visitors and sets the security headers."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from rag_tools.errors import UsageError

MAX_UPLOAD_BYTES = 100 * 1024 * 1024
_MAX_FORM_BYTES = 16 * 1024  # The sign-in form, or the multipart framing around an upload.
_MIN_TOKEN_CHARACTERS = 16
_VISITOR_COOKIE = "rag_tools_visitor"
_COOKIE_MAX_AGE_SECONDS = 400 * 24 * 3600  # The longest that browsers allow.
_SIGN_IN_PAGE_PATH = Path(__file__).parent / "assets" / "sign_in.html"
_SECURITY_HEADERS = {
    # NiceGUI needs inline scripts and eval, so escaping is what keeps scripts out. The policy blocks remote loads.
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


def check_access_token(host: str, access_token: str | None) -> None:
    """Raise `UsageError` if `access_token` is too short, or is missing although `host` is not a loopback address."""
    advice = 'Generate one with: python -c "import secrets; print(secrets.token_urlsafe())"'
    if access_token is None and not _is_loopback(host):
        raise UsageError(
            f'Other machines can reach host "{host}", so it requires an access token '
            f"(--token, RAG_TOOLS_WEB_TOKEN or access_token=). {advice}"
        )
    if access_token is not None and len(access_token.strip()) < _MIN_TOKEN_CHARACTERS:
        raise UsageError(f"The access token must have at least {_MIN_TOKEN_CHARACTERS} characters. {advice}")


def get_visitor_id(request: Request) -> str:
    """Return the id that `AccessMiddleware` derived from the visitor's cookie."""
    return str(request.state.visitor_id)


class AccessMiddleware:
    """Guards every HTTP request and WebSocket of `app`."""

    def __init__(self, app: ASGIApp, access_token: str | None, allowed_hosts: Sequence[str]) -> None:
        self.app = app
        self._token = access_token.strip().encode() if access_token else b""
        self._allowed_hosts = {_parse_host_name(host) for host in allowed_hosts} - {""}
        # Browsers send a host's cookies to all of its ports, so servers with different tokens need different names.
        self._access_cookie = f"rag_tools_access_{self._compute_signature('cookie name')[:4]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        connection = HTTPConnection(scope)
        if scope["type"] == "websocket":
            is_allowed = self._check_request(connection) is None and self._is_signed_in(connection)
            await (self.app if is_allowed else WebSocketClose())(scope, receive, send)
            return
        visitor_secret = connection.cookies.get(_VISITOR_COOKIE) or secrets.token_urlsafe()
        # The hash is stored, so that reading the database does not reveal a usable cookie.
        connection.state.visitor_id = hashlib.sha256(visitor_secret.encode()).hexdigest()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if headers.get("Content-Type", "").startswith("text/html"):
                    headers.append("Set-Cookie", _format_cookie(connection, _VISITOR_COOKIE, visitor_secret))
            await send(message)

        response = self._check_request(connection) or await self._authenticate_request(Request(scope, receive))
        await (response or self.app)(scope, receive, send_with_headers)

    def _check_request(self, connection: HTTPConnection) -> Response | None:
        """Return the error response for a request with a foreign host or origin, or with too large a body."""
        host = connection.headers.get("Host", "")
        host_name = _parse_host_name(host)
        # DNS rebinding: another site can point its own name at 127.0.0.1. It would not get the access cookie.
        if not (self._token or _is_loopback(host_name) or host_name in self._allowed_hosts):
            return PlainTextResponse("Unknown host name. Add it with --allowed-host or allowed_hosts=.", 400)
        origin_host = connection.headers.get("Origin", f"//{host}").partition("//")[2]
        if origin_host != host and _parse_host_name(origin_host) not in self._allowed_hosts:
            return PlainTextResponse("Cross-origin requests are not allowed.", 403)
        if "Transfer-Encoding" in connection.headers:
            return PlainTextResponse("A request body needs a Content-Length header.", 411)
        max_bytes = _MAX_FORM_BYTES + (MAX_UPLOAD_BYTES if self._is_signed_in(connection) else 0)
        if int(connection.headers.get("Content-Length", 0)) > max_bytes:
            return PlainTextResponse(f"The request body is over the limit of {max_bytes} bytes.", 413)
        return None

    async def _authenticate_request(self, request: Request) -> Response | None:
        """Return the sign-in page, or the redirect that follows it, or None if the request may proceed."""
        if not self._token or (self._is_signed_in(request) and "token" not in request.query_params):
            return None
        submitted_token = request.query_params.get("token", "")
        if request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded"):
            submitted_token = str((await request.form()).get("token", ""))
        if not hmac.compare_digest(submitted_token.strip().encode(), self._token):
            page = _SIGN_IN_PAGE_PATH.read_text(encoding="utf-8")
            return HTMLResponse(
                page.replace("<!-- error -->", "That token is not valid." if submitted_token else ""), 401
            )
        # The URL is relative, so that it stays on this site and keeps a proxy's path prefix.
        query = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
        cookie = _format_cookie(request, self._access_cookie, self._compute_signature("access"))
        return RedirectResponse(f"./?{query}".removesuffix("?"), 303, {"Set-Cookie": cookie})

    def _is_signed_in(self, connection: HTTPConnection) -> bool:
        cookie = connection.cookies.get(self._access_cookie, "")
        return not self._token or hmac.compare_digest(cookie.encode(), self._compute_signature("access").encode())

    def _compute_signature(self, purpose: str) -> str:
        return hmac.new(self._token, purpose.encode(), "sha256").hexdigest()


def _format_cookie(connection: HTTPConnection, name: str, value: str) -> str:
    response = Response()
    response.set_cookie(
        name, value, _COOKIE_MAX_AGE_SECONDS, secure=connection.scope["scheme"] == "https", httponly=True
    )
    return response.headers["Set-Cookie"]


def _parse_host_name(host: str) -> str:
    """Return the lowercase name in "name:port", or "" if it is malformed."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host_name: str) -> bool:
    try:
        return host_name == "localhost" or ip_address(host_name).is_loopback
    except ValueError:
        return False
