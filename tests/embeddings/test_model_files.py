"""How a model's files determine its settings and its identity."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from rag_tools import Document, EmbeddingError, KnowledgeBase, KnowledgeError, LocalEmbedder, default_embedder
from rag_tools.embeddings.embedder import get_format_1_identity
from rag_tools.embeddings.onnx import identity
from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL

TEXT = "charge the battery indoors"
WEIGHTS = "onnx/model_quantized.onnx"
POOLING = "1_Pooling/config.json"


def write_json_files(directory, values_by_name):
    for name, value in values_by_name.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(json.dumps(value))
    return directory


def approximate_unit_vector(vector):
    return pytest.approx(vector / np.linalg.norm(vector), abs=1e-5)


def move_weights_to_external_file(directory, location):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(directory / "onnx/model.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", location)
    onnxruntime.InferenceSession(str(directory / WEIGHTS), options)
    (directory / WEIGHTS).unlink()
    return directory / "onnx" / location


@pytest.mark.parametrize(
    ("config", "pool_tokens"),
    [
        ({"pooling_mode": "cls"}, lambda tokens: tokens[0]),
        ({"pooling_mode": ["lasttoken"]}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "mean"}, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_max_tokens": True}, lambda tokens: tokens.max(0)),
        ({"pooling_mode": "weightedmean"}, lambda tokens: np.arange(1, len(tokens) + 1) @ tokens),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, lambda t: np.append(t[0], t.mean(0))),
    ],
)
def test_pooling_follows_configuration(model_directory, config, pool_tokens):
    embedder = LocalEmbedder(write_json_files(model_directory, {POOLING: config}))
    tokens, _ = default_embedder().embed_tokens(TEXT)
    assert embedder.embed_documents([TEXT])[0] == approximate_unit_vector(pool_tokens(tokens))


def test_unknown_pooling_mode_is_rejected(model_directory):
    with pytest.raises(EmbeddingError, match="unsupported pooling mode 'latent'"):
        LocalEmbedder(write_json_files(model_directory, {POOLING: {"pooling_mode": "latent"}})).embed_queries([TEXT])


def test_prefix_can_be_excluded_from_pooling(model_directory):
    files = {POOLING: {"pooling_mode": "mean", "include_prompt": False}}
    embedder = LocalEmbedder(write_json_files(model_directory, files), query_prefix="find ")
    tokens, _ = default_embedder().embed_tokens(f"find {TEXT}")
    assert embedder.embed_queries([TEXT])[0] == approximate_unit_vector(tokens[2:].mean(0))


def test_dense_layer_is_applied_after_pooling(model_directory):
    modules = [
        {"path": "pool", "type": "sentence_transformers.models.Pooling"},
        {"path": "2_Dense", "type": "sentence_transformers.models.Dense"},
    ]
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    files = {"modules.json": modules, "pool/config.json": {"pooling_mode": "cls"}, "2_Dense/config.json": dense}
    write_json_files(model_directory, files)
    weight, bias = np.random.default_rng(0).normal(0, 0.1, (8, 384)).astype(np.float32), np.full(8, 0.2, np.float32)
    save_file({"linear.weight": weight, "linear.bias": bias}, model_directory / "2_Dense/model.safetensors")
    tokens, _ = default_embedder().embed_tokens(TEXT)
    expected = approximate_unit_vector(np.tanh(weight @ tokens[0] + bias))
    assert LocalEmbedder(model_directory).embed_documents([TEXT])[0] == expected


@pytest.mark.parametrize(
    ("tokenizer_limit", "other_files", "expected"),
    [
        (128, {POOLING: {"pooling_mode": "mean"}}, 128),
        (384, {POOLING: {"pooling_mode": "mean"}}, 384),
        (8192, {POOLING: {"pooling_mode": "mean"}}, 512),
        (10**30, {POOLING: {"pooling_mode": "mean"}}, 256),
        (512, {"sentence_bert_config.json": {"max_seq_length": 64}}, 64),
        (512, {}, 256),
        (128, {}, 128),
    ],
)
def test_token_limit_is_read_from_tokenizer_config(model_directory, tokenizer_limit, other_files, expected):
    write_json_files(model_directory, {"tokenizer_config.json": {"model_max_length": tokenizer_limit}, **other_files})
    assert LocalEmbedder(model_directory).max_tokens == expected


@pytest.mark.parametrize("min_cached_bytes", [0, 10**9], ids=["cached digests", "uncached digests"])
def test_identity_depends_on_external_data_but_not_path(model_directory, tmp_path, monkeypatch, min_cached_bytes):
    monkeypatch.setattr(identity, "_MIN_CACHED_FILE_BYTES", min_cached_bytes)
    data_path = move_weights_to_external_file(model_directory, "tensors.bin")
    original = LocalEmbedder(model_directory)
    assert original.embed_queries([TEXT]).shape == (1, 384)
    assert original.identity == LocalEmbedder(model_directory).identity
    assert original.identity == LocalEmbedder(shutil.copytree(model_directory, tmp_path / "moved")).identity
    content = data_path.read_bytes()
    data_path.unlink()
    data_path.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    assert LocalEmbedder(model_directory).identity != original.identity


def test_identity_depends_on_tokenizer_and_settings(model_directory):
    identities = [LocalEmbedder(model_directory).identity]
    tokenizer = json.loads((model_directory / "tokenizer.json").read_bytes())
    tokenizer["normalizer"]["lowercase"] = False
    for files in [{"tokenizer.json": tokenizer}, {POOLING: {"pooling_mode": "cls"}}]:
        identities.append(LocalEmbedder(write_json_files(model_directory, files)).identity)
    assert identities[0] == DEFAULT_MODEL
    assert len(set(identities)) == 3


def test_index_rejects_updated_hub_model(model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--owner--model"

    def add_revision(commit):
        shutil.copytree(model_directory, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    add_revision("a" * 40)
    with KnowledgeBase(tmp_path / "index", LocalEmbedder("owner/model")) as knowledge:
        knowledge.add([Document("battery", TEXT)])
    add_revision("b" * 40)
    KnowledgeBase(tmp_path / "index", LocalEmbedder("owner/model")).close()
    move_weights_to_external_file(model_directory, "tensors.bin")
    add_revision("c" * 40)
    assert get_format_1_identity(LocalEmbedder("owner/model")) == ("owner/model", True)
    with pytest.raises(KnowledgeError, match="rebuild"):
        KnowledgeBase(tmp_path / "index", LocalEmbedder("owner/model"))


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        ({"pooling_mode": "mean"}, {}, (DEFAULT_MODEL, True)),
        ({"pooling_mode_cls_token": True}, {}, (DEFAULT_MODEL, True)),
        ({"pooling_mode": "cls"}, {}, (DEFAULT_MODEL, False)),
        ({"pooling_mode": "cls"}, {"pooling": "cls"}, (f"{DEFAULT_MODEL} pooling='cls'", True)),
    ],
)
def test_format_1_identity_reports_misread_pooling(model_directory, config, options, expected):
    embedder = LocalEmbedder(write_json_files(model_directory, {POOLING: config}), **options)
    assert get_format_1_identity(embedder) == expected
