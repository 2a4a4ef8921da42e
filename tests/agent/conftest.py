import openai
import pytest

from tests.support.chat_server import ChatServer


@pytest.fixture
def server(monkeypatch):
    """The endpoint of any agent that is given no client. No test may send a request that the real API refuses."""
    with ChatServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("RAG_TOOLS_MODEL", "scripted")
        yield server
    assert server.refusals == []


@pytest.fixture(params=[openai.OpenAI, openai.AsyncOpenAI])
def client(request, server):
    return request.param(base_url=server.url, api_key="secret-key-123", max_retries=0)
