import pytest

from tests.integrations.llamaindex.agent_runs import create_llm
from tests.support.chat_server import ChatServer


@pytest.fixture(scope="session")
def shared_server():
    with ChatServer() as chat_server:
        yield chat_server


@pytest.fixture
def server(shared_server):
    default_step = shared_server.default
    yield shared_server
    refusals, unused_steps = list(shared_server.refusals), list(shared_server.script)
    shared_server.default = default_step
    for records in (shared_server.script, shared_server.requests, shared_server.refusals):
        records.clear()
    assert (refusals, unused_steps) == ([], [])


@pytest.fixture
def llm(server):
    return create_llm(server)
