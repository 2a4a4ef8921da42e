import pytest

from tests.support.chat_server import ChatServer


@pytest.fixture(scope="module")
def server():
    with ChatServer() as chat_server:
        yield chat_server
