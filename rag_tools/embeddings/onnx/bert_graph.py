"""Builds a float32 ONNX graph from the safetensors weights of a BERT-family model.

The graph takes one unpadded sequence, so it has no attention mask. It is not quantized: dynamic int8 quantization
saves a third of the time, but distorts the vectors of some models (cosine 0.90 to the original for all-mpnet-base-v2).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

from rag_tools.embeddings.onnx.architectures import read_architecture
from rag_tools.embeddings.onnx.model_files import ModelFiles
from rag_tools.embeddings.onnx.settings import read_json_file
from rag_tools.errors import EmbeddingError

_FUSED_DOMAIN = "com.microsoft"
_FUSED_OPERATORS = frozenset({"Gelu", "MultiHeadAttention"})
_OPSET_VERSION = 17
_IR_VERSION = 8
# A protobuf message must be smaller than 2 GiB.
_MAX_CONSTANT_BYTES = 2 * 10**9
_INPUT_NAMES = ("input_ids", "token_type_ids", "position_ids")
_RELATIVE_BIAS_TENSOR = "encoder.relative_attention_bias.weight"
_MAX_RELATIVE_DISTANCE = 128


def build_graph(files: ModelFiles) -> bytes:
    """Return a serialized ONNX model that outputs token vectors, or logits if `files.is_classifier`."""
    with safe_open(files.weights, "numpy") as tensors:
        return _GraphBuilder(files, tensors).build_model()


class _GraphBuilder:
    """Each `_add` method appends nodes or a constant, and returns the name of the resulting value."""

    def __init__(self, files: ModelFiles, tensors: Any) -> None:
        self._files, self._tensors = files, tensors
        self._architecture = read_architecture(files.directory, str(files.directory))
        self._config: dict[str, Any] = read_json_file(files.directory / "config.json", dict)
        # A model with a task head prefixes its encoder's tensors, and early checkpoints use TensorFlow's names.
        prefix = f"{self._config['model_type'].removeprefix('xlm-')}."
        self._stored_names = {
            name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): name
            for name in list(tensors.keys())
        }
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._constant_bytes = 0

    def build_model(self) -> bytes:
        hidden = self._add_embeddings()
        attention_bias = self._add_relative_bias() if _RELATIVE_BIAS_TENSOR in self._stored_names else ""
        for index in range(self._config.get("num_hidden_layers") or self._config["n_layers"]):
            hidden = self._add_layer(hidden, index, attention_bias)
        output = self._add_classifier(hidden) if self._files.is_classifier else hidden
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"]) for name in _INPUT_NAMES]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "encoder", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET_VERSION), helper.make_opsetid(_FUSED_DOMAIN, 1)]
        serialized: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()
        return serialized

    def _add_embeddings(self) -> str:
        positions = self._read_tensor("embeddings.position_embeddings.weight")[self._architecture.first_position :]
        total = self._add_node(
            "Add",
            self._add_node("Gather", self._add_tensor("embeddings.word_embeddings.weight"), "input_ids"),
            self._add_node("Gather", self._add_constant(positions), "position_ids"),
        )
        if (name := "embeddings.token_type_embeddings.weight") in self._stored_names:
            total = self._add_node("Add", total, self._add_node("Gather", self._add_tensor(name), "token_type_ids"))
        return self._add_layer_norm(total, "embeddings.LayerNorm")

    def _add_relative_bias(self) -> str:
        """Add MPNet's attention bias, of shape (1, heads, tokens, tokens), which depends on two tokens' distance."""
        table, max_offset = self._read_tensor(_RELATIVE_BIAS_TENSOR), self._config["max_position_embeddings"]
        buckets = _compute_relative_buckets(np.arange(-max_offset, max_offset + 1), len(table))
        query_positions = self._add_node("Transpose", "position_ids")
        offsets = self._add_node("Sub", "position_ids", query_positions)
        indices = self._add_node("Add", offsets, self._add_constant(np.array(max_offset, np.int64)))
        return self._add_node("Gather", self._add_constant(table[buckets].T[None]), indices, axis=2)

    def _add_layer(self, hidden: str, index: int, attention_bias: str) -> str:
        names = self._architecture.layer
        prefix = names.prefix.format(index)
        projections = [self._add_linear(hidden, prefix + name) for name in names.query_key_value]
        head_count = self._config.get("num_attention_heads") or self._config["n_heads"]
        # The empty names omit the optional projection bias and padding mask.
        context = self._add_node("MultiHeadAttention", *projections, "", "", attention_bias, num_heads=head_count)
        attended = self._add_linear(context, prefix + names.attention_output)
        hidden = self._add_layer_norm(self._add_node("Add", attended, hidden), prefix + names.attention_norm)
        intermediate = self._add_node("Gelu", self._add_linear(hidden, prefix + names.intermediate))
        output = self._add_linear(intermediate, prefix + names.output)
        return self._add_layer_norm(self._add_node("Add", output, hidden), prefix + names.output_norm)

    def _add_classifier(self, hidden: str) -> str:
        dense, activation, projection = self._architecture.classifier
        first_token = self._add_node("Gather", hidden, self._add_constant(np.array(0, np.int64)), axis=1)
        return self._add_linear(self._add_node(activation, self._add_linear(first_token, dense)), projection)

    def _add_linear(self, value: str, module: str) -> str:
        product = self._add_node("MatMul", value, self._add_constant(self._read_tensor(f"{module}.weight").T))
        return self._add_node("Add", product, self._add_tensor(f"{module}.bias"))

    def _add_layer_norm(self, value: str, module: str) -> str:
        weight, bias = self._add_tensor(f"{module}.weight"), self._add_tensor(f"{module}.bias")
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        return self._add_node("LayerNormalization", value, weight, bias, epsilon=epsilon)

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        domain = _FUSED_DOMAIN if operator in _FUSED_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, inputs, [name], domain=domain, **attributes))
        return name

    def _add_tensor(self, name: str) -> str:
        return self._add_constant(self._read_tensor(name))

    def _add_constant(self, array: NDArray[Any]) -> str:
        self._constant_bytes += array.nbytes
        if self._constant_bytes > _MAX_CONSTANT_BYTES:
            raise EmbeddingError(f"{self._files.weights} exceeds 2 GB as float32. Use an ONNX export of the model.")
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _read_tensor(self, name: str) -> NDArray[np.float32]:
        if name not in self._stored_names:
            raise EmbeddingError(f"{self._files.weights} has no tensor {name!r}, which its config.json requires.")
        return np.asarray(self._tensors.get_tensor(self._stored_names[name]), np.float32)


def _compute_relative_buckets(offsets: NDArray[np.int64], bucket_count: int) -> NDArray[np.int64]:
    """Each direction has half of the buckets: one per short distance, then logarithmically wider ones."""
    direction_count, exact_count = bucket_count // 2, bucket_count // 4
    distances = np.abs(offsets)
    fractions = np.log2(np.maximum(distances, 1) / exact_count) / np.log2(_MAX_RELATIVE_DISTANCE / exact_count)
    wide_buckets = np.minimum(exact_count + (fractions * exact_count).astype(np.int64), direction_count - 1)
    buckets: NDArray[np.int64] = np.where(distances < exact_count, distances, wide_buckets)
    buckets[offsets > 0] += direction_count
    return buckets
