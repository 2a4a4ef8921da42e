import os
import pickle
import threading
from typing import get_type_hints

import numpy as np
import pytest
from openai import AsyncOpenAI, OpenAI

from rag_tools import EmbeddingError, OpenAIEmbedder, UsageError
from tests.embeddings.subprocesses import run_python
from tests.support.embeddings_server import EmbeddingsServer, word_vectors


@pytest.fixture
def server():
    with EmbeddingsServer(api_key="key") as server:
        yield server


def test_requests_are_batched_by_count_and_by_tokens(server):
    texts = [f"text {number}" for number in range(2100)] + [f"{number} " + "a " * 500 for number in range(700)]
    vectors = OpenAIEmbedder("model", "key", server.base_url).embed_documents(texts)
    assert np.array_equal(vectors, word_vectors(texts))
    assert [request["status"] for request in server.requests] == [200] * 4


def test_empty_and_overlong_texts_still_get_vectors(server):
    vectors = OpenAIEmbedder("model", "key", server.base_url).embed_documents(["", "a " * 20_000, "\ud83d", "last"])
    assert len(vectors) == 4
    assert np.array_equal(vectors[3], word_vectors(["last"])[0])


def test_a_server_with_lower_limits_and_no_key_or_base64_works():
    texts = [f"text {number}" for number in range(10)]
    with EmbeddingsServer(max_inputs=3, returns_floats=True) as limited_server:
        assert np.array_equal(
            OpenAIEmbedder(base_url=limited_server.base_url).embed_documents(texts), word_vectors(texts)
        )


def test_full_azure_url_is_accepted_as_base_url(server):
    path = "/openai/deployments/mine/embeddings?api-version=2024-10-21"
    OpenAIEmbedder("mine", "key", server.origin + path).embed_queries(["x"])
    assert [(request["path"], request["status"]) for request in server.requests] == [(path, 200)]


def test_client_dimensions_and_prefix_options_are_applied(server):
    client = OpenAI(api_key="key", base_url=server.base_url)
    embedder = OpenAIEmbedder("model", client=client, dimensions=8, query_prefix="query: ")
    assert embedder.embed_queries(["x"]).shape == (1, 8)
    assert server.texts == ["query: x"]
    assert embedder.identity != OpenAIEmbedder("model").identity


def test_transient_error_is_retried_and_persistent_error_is_raised(server):
    embedder = OpenAIEmbedder("model", "key", server.base_url)
    server.fail(times=2, status=429)
    assert len(embedder.embed_queries(["x"])) == 1
    server.fail()
    with pytest.raises(EmbeddingError, match=r'"model" at 127\.0\.0\.1 failed.*500'):
        embedder.embed_queries(["x"])


def test_configuration_errors_name_their_cause(server):
    with pytest.raises(EmbeddingError, match="OPENAI_API_KEY"):
        OpenAIEmbedder().embed_queries(["x"])
    with pytest.raises(EmbeddingError, match="401") as raised:
        OpenAIEmbedder("model", "wrong", server.base_url).embed_queries(["x"])
    assert raised.value.status_code == 401
    with pytest.raises(UsageError, match="sync client"):
        OpenAIEmbedder(client=AsyncOpenAI(api_key="key", base_url=server.base_url))


def test_a_remote_embedder_needs_no_tokenizer(server):
    code = (
        "import sys; from rag_tools import OpenAIEmbedder;"
        f"print(len(OpenAIEmbedder('m', 'key', '{server.base_url}').embed_queries(['x'])), 'tiktoken' in sys.modules)"
    )
    assert run_python(code) == "1 False\n"


def test_type_hints_resolve():
    assert "client" in get_type_hints(OpenAIEmbedder.__init__)


def test_used_embedder_can_be_pickled(server):
    embedder = OpenAIEmbedder("model", "key", server.base_url)
    expected = embedder.embed_queries(["x"])
    assert np.array_equal(pickle.loads(pickle.dumps(embedder)).embed_queries(["x"]), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("arguments", ["api_key='key', base_url=url", "client=OpenAI(api_key='key', base_url=url)"])
def test_forked_child_opens_its_own_connection(server, arguments):
    code = f"""
import os
from openai import OpenAI
from rag_tools import OpenAIEmbedder
url = {server.base_url!r}
embedder = OpenAIEmbedder("model", {arguments})
embedder.embed_queries(["before"])
if os.fork() == 0:
    embedder.embed_queries(["child"])
    os._exit(0)
os.wait()
embedder.embed_queries(["after"])
"""
    run_python(code)
    ports = {request["input"][0]: request["client_port"] for request in server.requests}
    assert ports["before"] == ports["after"] != ports["child"]


def test_batches_are_sent_concurrently_and_keep_their_order(server, monkeypatch):
    barrier = threading.Barrier(3, timeout=30)

    def wait_for_other_requests(texts, dimensions):
        barrier.wait()
        return word_vectors(texts, dimensions)

    monkeypatch.setattr("tests.support.embeddings_server.word_vectors", wait_for_other_requests)
    texts = [f"text {number}" for number in range(12)]
    embedder = OpenAIEmbedder("model", "key", server.base_url, batch_size=2, max_concurrency=3)
    assert embedder.embed_documents(texts) == pytest.approx(word_vectors(texts))
    assert len({request["client_port"] for request in server.requests}) == 3


def test_rate_limited_batches_are_sent_again(server):
    texts = ["one", "two"]
    embedder = OpenAIEmbedder("model", "key", server.base_url, batch_size=1)
    server.fail(times=5, status=429)  # At least one of the two batches exhausts the SDK's three attempts.
    assert embedder.embed_documents(texts) == pytest.approx(word_vectors(texts))
    assert sorted(server.texts) == texts
    server.fail(status=429)
    with pytest.raises(EmbeddingError) as error:
        embedder.embed_documents(texts)
    assert error.value.status_code == 429
