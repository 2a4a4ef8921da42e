import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from rag_tools import EmbeddingError, LocalEmbedder, UsageError, default_embedder
from tests.embeddings.subprocesses import run_python


def test_similar_texts_have_higher_cosine_similarity():
    query, near, far = default_embedder().embed_documents(["my money back", "refund policy", "battery range"])
    assert query @ near > query @ far + 0.2


def test_a_vector_does_not_depend_on_its_batch():
    texts = ["short", "a much longer text " * 30, "", "\ud83d", "[SEP] 电池", "x" * 100_000]
    individual_vectors = np.concatenate([default_embedder().embed_documents([text]) for text in texts])
    assert np.array_equal(default_embedder().embed_documents(texts), individual_vectors)


def test_input_is_truncated_at_max_tokens():
    vectors = default_embedder().embed_documents(["word " * count + end for count in (253, 254) for end in "ab"])
    assert not np.array_equal(vectors[0], vectors[1])
    assert np.array_equal(vectors[2], vectors[3])


def test_token_vectors_sum_to_query_vector_and_have_word_spans():
    query = "Book a flight, then email the itinerary"
    tokens, spans = default_embedder().embed_tokens(query)
    total = tokens.sum(axis=0)
    assert total / np.linalg.norm(total) == pytest.approx(default_embedder().embed_queries([query])[0], abs=1e-5)
    assert list(dict.fromkeys(query[start:end] for start, end in spans[1:-1])) == query.split()


def test_english_model_has_low_fluency_for_other_scripts():
    assert [default_embedder().fluency(text) for text in ("PTO", "Größe")] == [1, 1]
    assert default_embedder().fluency("电池能用多久") == pytest.approx(0.1)


def test_environment_variable_selects_local_copy_with_default_identity(model_directory, monkeypatch):
    original = default_embedder()
    monkeypatch.setenv("RAG_TOOLS_EMBEDDING_MODEL", str(model_directory))
    copy = default_embedder()
    assert (copy.model, copy.identity) == (str(model_directory), original.identity)
    assert np.array_equal(copy.embed_queries(["hello"]), original.embed_queries(["hello"]))


def test_configuration_files_set_pooling_prefixes_and_token_limit(model_directory):
    (model_directory / "1_Pooling").mkdir()
    (model_directory / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    (model_directory / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    (model_directory / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": "find: "}}))
    embedder = LocalEmbedder(model_directory)
    assert embedder.max_tokens == 64
    assert np.array_equal(embedder.embed_queries(["x"]), LocalEmbedder(pooling="cls").embed_documents(["find: x"]))


def test_options_that_change_the_vectors_change_the_identity():
    assert LocalEmbedder(pooling="cls").identity != LocalEmbedder().identity


def test_model_without_config_file_is_rejected(model_directory):
    (model_directory / "config.json").unlink()
    with pytest.raises(EmbeddingError, match=r"config\.json"):
        LocalEmbedder(model_directory).embed_queries(["x"])


def test_max_tokens_above_position_limit_is_rejected():
    with pytest.raises(UsageError, match="at most 512 tokens"):
        LocalEmbedder(max_tokens=1024).embed_queries(["x"])


def test_damaged_or_incomplete_model_raises_embedding_error(model_directory):
    (model_directory / "onnx/model_quantized.onnx").write_bytes(b"cut off")
    with pytest.raises(EmbeddingError, match="cannot be loaded"):
        LocalEmbedder(model_directory).embed_queries(["x"])
    with pytest.raises(EmbeddingError, match=r"needs tokenizer\.json"):
        LocalEmbedder(model_directory.parent).embed_queries(["x"])


def test_download_error_explains_how_to_use_local_copy(tmp_path):
    code = "from rag_tools import default_embedder; default_embedder().embed_queries(['x'])"
    last_line = run_python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)).splitlines()[-1]
    assert "EmbeddingError" in last_line
    assert "RAG_TOOLS_EMBEDDING_MODEL" in last_line


@pytest.mark.parametrize("not_found_headers", [{}, {"x-error-code": "EntryNotFound"}], ids=["mirror", "hub"])
def test_a_model_downloads_although_optional_files_are_missing(model_directory, tmp_path, not_found_headers):
    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = model_directory / self.path.partition("/resolve/main/")[2]
            body = file.read_bytes() if file.is_file() else b""
            file_headers = {"etag": hashlib.sha256(body).hexdigest(), "x-repo-commit": "a" * 40}
            self.send_response(200 if body else 404)
            for name, value in {**(file_headers if body else not_found_headers), "content-length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        code = "from rag_tools import default_embedder; print(default_embedder().embed_queries(['x']).shape)"
        hub_url = f"http://127.0.0.1:{hub.server_port}"
        output = run_python(code, HF_ENDPOINT=hub_url, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="0")
        hub.shutdown()
    assert output.startswith("(1, 384)")


def test_a_cached_model_loads_without_the_network(monkeypatch):
    default_embedder().embed_queries(["x"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("asked the hub"))
    assert LocalEmbedder().embed_queries(["x"]).shape == (1, 384)
