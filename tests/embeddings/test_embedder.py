from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from rag_tools import EmbeddingError
from rag_tools.embeddings.adapted import AdaptedEmbedder
from rag_tools.embeddings.embedder import embed


def build_fixed_embedder(rows):
    return SimpleNamespace(identity="mine", embed_documents=lambda texts: rows)


def test_embed_converts_lists_to_unit_vectors():
    assert embed(build_fixed_embedder([[3, 4], [0, 0]]), ["a", "b"]) == pytest.approx(np.array([[0.6, 0.8], [0, 0]]))


@pytest.mark.parametrize("rows", [[[1, 2]], [[1], [1, 2]], [[1.0], [np.nan]], [[], []], None, "text", [1, 2]])
def test_malformed_vectors_raise_error_that_names_embedder(rows):
    with pytest.raises(EmbeddingError, match='"mine"'):
        embed(build_fixed_embedder(rows), ["a", "b"])


def test_status_code_of_client_exception_is_kept():
    def raise_rate_limit(texts):
        request = httpx.Request("POST", "http://127.0.0.1/embed")
        httpx.Response(429, request=request).raise_for_status()

    plain = SimpleNamespace(identity="mine", embed_documents=raise_rate_limit)
    for embedder in (plain, AdaptedEmbedder(object(), raise_rate_limit, raise_rate_limit, "adapted")):
        with pytest.raises(EmbeddingError) as raised:
            embed(embedder, ["a"])
        assert raised.value.status_code == 429
