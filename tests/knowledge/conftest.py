import uuid
from contextlib import ExitStack

import pytest

from rag_tools import KnowledgeBase
from rag_tools.knowledge.indexing import fingerprints
from tests.knowledge.fixtures import CountingEmbedder
from tests.support.chroma_server import ChromaServer
from tests.support.postgres_server import PostgresServer


@pytest.fixture(scope="package")
def chroma_server(tmp_path_factory):
    with ChromaServer(tmp_path_factory.mktemp("chroma")) as server:
        yield server


@pytest.fixture(scope="package")
def chroma_client(chroma_server):
    import chromadb

    with chromadb.HttpClient("127.0.0.1", chroma_server.port) as client:
        yield client


@pytest.fixture(scope="package")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server, collection_name):
    return f"{postgres_server.url}?schema={collection_name}"


@pytest.fixture
def collection_name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture(params=["sqlite", "chroma", "postgres"])
def location(request, tmp_path, collection_name):
    if request.param == "sqlite":
        return str(tmp_path / "index")
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"{request.getfixturevalue('chroma_server').url}/{collection_name}"


@pytest.fixture
def embedder():
    return CountingEmbedder()


@pytest.fixture
def open_kb(embedder):
    """A function that opens a knowledge base, which is closed after the test."""
    with ExitStack() as stack:
        yield lambda location, embedder=embedder, **options: stack.enter_context(
            KnowledgeBase(location, embedder, **options)
        )


@pytest.fixture
def kb(open_kb, location):
    return open_kb(location)


@pytest.fixture
def sqlite_kb(open_kb, tmp_path):
    """For behaviour that does not depend on the store."""
    return open_kb(tmp_path / "index")


@pytest.fixture
def documents_directory(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def trust_recent_files(monkeypatch):
    """Make a sync trust the stat signature of a file that was just written."""
    monkeypatch.setattr(fingerprints, "_FINE_CLOCK_TICK_NS", -(10**9))
