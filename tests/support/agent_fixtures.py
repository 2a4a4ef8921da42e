"""Fixtures that the tests of the agent, the model clients and the examples share."""

import openai
import pytest

from tests.support.chat_server import ChatServer

# An async client can be closed only on the event loop that used it, so test clients keep no connection open.
NO_KEEP_ALIVE = {"Connection": "close"}
MODEL_NAMES_BY_API = {"openai": "scripted", "responses": "openai:gpt-6-sol", "anthropic": "anthropic:claude-sonnet-5-6"}


@pytest.fixture(params=MODEL_NAMES_BY_API)
def api(request, server, monkeypatch):
    """Each API in turn, as that of RAG_TOOLS_MODEL."""
    monkeypatch.setenv("RAG_TOOLS_MODEL", MODEL_NAMES_BY_API[request.param])
    yield request.param
    assert {sent.api for sent in server.requests} <= {request.param}


@pytest.fixture
def server(monkeypatch):
    """The endpoint of any agent that is given no client. No test may send a request that the real API rejects."""
    with ChatServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
        monkeypatch.setenv("RAG_TOOLS_MODEL", "scripted")
        yield server
    assert server.refusals == []


@pytest.fixture(params=[openai.OpenAI, openai.AsyncOpenAI])
def client(request, server):
    return request.param(base_url=server.url, api_key="secret-key-123", max_retries=0, default_headers=NO_KEEP_ALIVE)
