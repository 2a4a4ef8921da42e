"""Models that have only safetensors weights."""

import json
import math
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rag_tools import EmbeddingError, LocalEmbedder, LocalReranker, default_embedder
from rag_tools.embeddings.onnx import bert_graph, model_files

TEXTS = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
DIMENSION, HEAD_COUNT, POSITION_COUNT = 8, 2, 64
# The query, key, value, attention output, intermediate and output modules, then the two layer norms.
BERT_MODULES = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense "
    "output.dense attention.output.LayerNorm output.LayerNorm"
)
DISTILBERT_MODULES = (
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin ffn.lin1 ffn.lin2 sa_layer_norm "
    "output_layer_norm"
)
MPNET_MODULES = (
    "attention.attn.q attention.attn.k attention.attn.v attention.attn.o intermediate.dense output.dense "
    "attention.LayerNorm output.LayerNorm"
)
ROBERTA_HEAD = ["classifier.dense", "classifier.out_proj"]
LAYOUTS = {
    "bert": ("bert.", "encoder", BERT_MODULES, ["bert.pooler.dense", "classifier"]),
    "distilbert": ("distilbert.", "transformer", DISTILBERT_MODULES, ["pre_classifier", "classifier"]),
    "mpnet": ("mpnet.", "encoder", MPNET_MODULES, ROBERTA_HEAD),
    "roberta": ("roberta.", "encoder", BERT_MODULES, ROBERTA_HEAD),
    "xlm-roberta": ("roberta.", "encoder", BERT_MODULES, ROBERTA_HEAD),
}


def write_random_model(directory, model_type="bert", **config):
    """Write a one-layer classifier. Return a NumPy forward pass from token ids and type ids to its two logits."""
    random, tensors = np.random.default_rng(0), {}
    prefix, stack, modules, head = LAYOUTS[model_type]

    def add_tensor(name, *shape):
        tensors[name] = random.normal(0, 0.5, shape).astype(np.float32)
        return tensors[name]

    def add_linear(name, size=DIMENSION):
        weight, bias = add_tensor(f"{name}.weight", size, DIMENSION), add_tensor(f"{name}.bias", size)
        return lambda x: x @ weight.T + bias

    def add_norm(name):
        weight, bias = add_tensor(f"{name}.weight", DIMENSION), add_tensor(f"{name}.bias", DIMENSION)
        return lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weight + bias

    words = add_tensor(f"{prefix}embeddings.word_embeddings.weight", 30522, DIMENSION)
    positions = add_tensor(f"{prefix}embeddings.position_embeddings.weight", POSITION_COUNT, DIMENSION)
    types, relative_bias = np.zeros((2, DIMENSION)), np.zeros((32, HEAD_COUNT))
    if modules == BERT_MODULES:
        types = add_tensor(f"{prefix}embeddings.token_type_embeddings.weight", 2, DIMENSION)
    if model_type == "mpnet":
        relative_bias = add_tensor(f"{prefix}encoder.relative_attention_bias.weight", 32, HEAD_COUNT)
    names = [f"{prefix}{stack}.layer.0.{name}" for name in modules.split()]
    *projections, attention_output, intermediate, output = map(add_linear, names[:6])
    attention_norm, output_norm, embedding_norm = map(add_norm, [*names[6:], f"{prefix}embeddings.LayerNorm"])
    dense, classifier = add_linear(head[0]), add_linear(head[1], 2)

    def get_bucket(offset):
        distance = abs(offset)
        return 16 * (offset > 0) + (distance if distance < 8 else 8 + int(2 * math.log2(distance / 8)))

    def compute_logits(token_ids, type_ids):
        indices = np.arange(len(token_ids))
        x = embedding_norm(words[token_ids] + types[type_ids] + positions[indices + 2 * (head == ROBERTA_HEAD)])
        query, key, value = (project(x).reshape(len(x), HEAD_COUNT, -1) for project in projections)
        scores = np.einsum("ihd,jhd->ijh", query, key) / math.sqrt(DIMENSION / HEAD_COUNT)
        weights = np.exp(scores + relative_bias[[[get_bucket(j - i) for j in indices] for i in indices]])
        context = np.einsum("ijh,jhd->ihd", weights / weights.sum(1, keepdims=True), value).reshape(x.shape)
        x = attention_norm(x + attention_output(context))
        inner = intermediate(x)
        x = output_norm(x + output(inner * (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2))
        return classifier(np.maximum(dense(x[0]), 0) if model_type == "distilbert" else np.tanh(dense(x[0])))

    counts = ("n_layers", "n_heads") if model_type == "distilbert" else ("num_hidden_layers", "num_attention_heads")
    config |= dict(zip(counts, (1, HEAD_COUNT), strict=True))
    config |= {"model_type": model_type, "max_position_embeddings": POSITION_COUNT}
    (directory / "config.json").write_text(json.dumps({"architectures": ["XForSequenceClassification"], **config}))
    save_file(tensors, directory / "model.safetensors")
    return compute_logits


@pytest.fixture
def directory(model_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(tmp_path / "cache"))
    shutil.move(model_directory / "onnx", tmp_path / "onnx")
    return model_directory


@pytest.mark.parametrize("model_type", LAYOUTS)
def test_classifier_matches_numpy_forward_pass(directory, model_type):
    compute_logits = write_random_model(directory, model_type)
    logits = compute_logits([101, 1037, 102, *[1038, 1039] * 10, 102], [0] * 3 + [1] * 21)
    reranker = LocalReranker(directory)
    assert reranker("a", ["b c " * 10]) == pytest.approx([logits[1] - logits[0]], abs=1e-4)
    assert math.isfinite(reranker("a", ["b " * 500])[0])


def test_vectors_match_onnx_export_of_same_weights():
    vectors = LocalEmbedder("sentence-transformers/all-MiniLM-L6-v2").embed_documents(TEXTS)
    # The export is quantized to int8, so the vectors are not identical.
    assert np.vecdot(vectors, default_embedder().embed_documents(TEXTS)).min() > 0.98


def test_e5_uses_query_and_passage_prefixes():
    embedder = LocalEmbedder("intfloat/e5-small-v2")
    query_vector, document_vector = embedder.embed_queries(["rain"])[0], embedder.embed_documents(["rain"])[0]
    unprefixed = LocalEmbedder("intfloat/e5-small-v2", document_prefix="")
    expected = unprefixed.embed_documents(["query: rain", "passage: rain"])
    assert np.array([query_vector, document_vector]) == pytest.approx(expected, abs=1e-5)


def test_onnx_file_is_preferred(directory, tmp_path):
    write_random_model(directory)
    assert LocalEmbedder(directory).embed_queries(["a"]).shape == (1, DIMENSION)
    shutil.move(tmp_path / "onnx", directory / "onnx")
    assert LocalEmbedder(directory).embed_queries(["a"]).shape == (1, 384)


def test_graph_is_cached_and_rebuilt_if_damaged_or_stale(directory, tmp_path, monkeypatch):
    calls, build_graph = [], bert_graph.build_graph
    monkeypatch.setattr(bert_graph, "build_graph", lambda files: calls.append(files) or build_graph(files))
    write_random_model(directory)
    expected = LocalReranker(directory)("a", ["b"])
    assert (LocalReranker(directory)("a", ["b"]), len(calls)) == (expected, 1)
    [path] = (tmp_path / "cache" / "model-graphs").iterdir()
    path.write_bytes(path.read_bytes()[:-1000])
    assert (LocalReranker(directory)("a", ["b"]), len(calls)) == (expected, 2)
    identity = LocalEmbedder(directory).identity
    write_random_model(directory, layer_norm_eps=1.0)
    assert LocalReranker(directory)("a", ["b"]) != expected
    assert LocalEmbedder(directory).identity != identity


def test_model_loads_without_writable_cache(directory, tmp_path, caplog):
    write_random_model(directory)
    (tmp_path / "cache").write_text("a file, not a directory")
    assert LocalEmbedder(directory).embed_queries(["a"]).shape == (1, DIMENSION)
    assert "not cached" in caplog.text


@pytest.mark.parametrize(
    ("config", "message"),
    [({"model_type": "gpt2"}, "model_type='gpt2'"), ({"model_type": "bert", "hidden_act": "silu"}, "hidden_act")],
)
def test_unsupported_architecture_is_rejected(directory, config, message):
    write_random_model(directory)
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(EmbeddingError, match=f"{message}.*ONNX export"):
        LocalEmbedder(directory).embed_queries(["a"])


def test_missing_tensor_is_named(directory):
    write_random_model(directory)
    tensors = load_file(directory / "model.safetensors")
    del tensors["classifier.bias"]
    save_file(tensors, directory / "model.safetensors")
    with pytest.raises(EmbeddingError, match=r"no tensor 'classifier\.bias'"):
        LocalReranker(directory).load_model()


def test_hub_is_asked_once_for_onnx_file_of_cached_model(directory, tmp_path, monkeypatch):
    write_random_model(directory)
    repository, requested_names = tmp_path / "hub" / "models--owner--model", []
    shutil.copytree(directory, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(model_files, "_download_optional_file", lambda _, name, revision: requested_names.append(name))
    for _ in range(2):
        assert model_files.find_model("owner/model").needs_conversion
    assert requested_names.count("onnx/model.onnx") == 1
