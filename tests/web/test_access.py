import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from rag_tools import UsageError
from rag_tools.web.access import MAX_UPLOAD_BYTES, AccessMiddleware, check_access_token, get_visitor_id

TOKEN = "a-token-for-this-test"
SOCKET_URL = "ws://127.0.0.1:8080/socket"


def create_client(token=None, allowed_hosts=()):
    """Return an in-process client. It opens no socket."""

    async def send_greeting(websocket):
        await websocket.accept()
        await websocket.send_text("connected")
        await websocket.close()

    page = Route("/", lambda request: HTMLResponse(get_visitor_id(request)), methods=["GET", "POST"])
    app = Starlette(routes=[page, WebSocketRoute("/socket", send_greeting)])
    return TestClient(AccessMiddleware(app, token, allowed_hosts), base_url="http://127.0.0.1:8080")


def can_open_websocket(client, **headers):
    try:
        with client.websocket_connect(SOCKET_URL, headers=headers) as websocket:
            return websocket.receive_text() == "connected"
    except WebSocketDisconnect:
        return False


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "chat.test"])
def test_only_loopback_needs_no_token(host):
    for loopback_host in ("127.0.0.1", "::1", "localhost"):
        check_access_token(loopback_host, None)
    check_access_token(host, TOKEN)
    with pytest.raises(UsageError, match="requires an access token"):
        check_access_token(host, None)


@pytest.mark.parametrize("token", ["", "short", " " * 20])
def test_short_token_is_rejected(token):
    with pytest.raises(UsageError, match="at least 16"):
        check_access_token("127.0.0.1", token)


def test_token_guards_pages_and_websockets():
    client = create_client(TOKEN)
    assert client.get("/").status_code == client.get("/?token=incorrécte").status_code == 401
    assert not can_open_websocket(client)
    response = client.get(f"/?token={TOKEN}&chat=1")
    assert (response.status_code, str(response.url)) == (200, "http://127.0.0.1:8080/?chat=1")
    assert TOKEN not in str(client.cookies)
    assert can_open_websocket(client)

    client_of_new_token = create_client(f"new-{TOKEN}")
    client_of_new_token.cookies = client.cookies
    assert client_of_new_token.get("/").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "proxy.test", "Origin": "https://proxy.test"}, 200),
        ({"Origin": "https://proxy.test"}, 200),
        ({"Origin": "http://127.0.0.1:8080"}, 200),
        ({"Host": "elsewhere.test"}, 400),
        ({"Host": "["}, 400),
        ({"Origin": "http://127.0.0.1:9999"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_host_and_origin_are_rejected(headers, status):
    client = create_client(allowed_hosts=["Proxy.test"])
    assert client.get("/", headers=headers).status_code == status
    assert can_open_websocket(client, **headers) == (status == 200)


def test_body_size_is_limited():
    assert create_client().post("/", content=b"x" * 100_000).status_code == 200
    assert create_client(TOKEN).post("/", content=b"x" * 100_000).status_code == 413
    assert create_client().post("/", headers={"Content-Length": str(2 * MAX_UPLOAD_BYTES)}).status_code == 413
    assert create_client().post("/", content=iter([b"x"])).status_code == 411


def test_visitor_id_is_stable_and_distinct():
    first, second = create_client(), create_client()
    assert first.get("/").text == first.get("/").text != second.get("/").text
