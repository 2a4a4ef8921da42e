"""Reduces a text's token vectors to one vector, as the Pooling and Dense modules of sentence-transformers do."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rag_tools.embeddings.embedder import Vectors
from rag_tools.embeddings.onnx.settings import ModelSettings, read_json_file
from rag_tools.errors import EmbeddingError

# Each function takes the token vectors, and the position of the first token that is pooled.
_POOLING_FUNCTIONS: dict[str, Callable[[Vectors, int], Vectors]] = {
    "mean": lambda tokens, start: tokens[start:].mean(axis=0),
    "cls": lambda tokens, start: tokens[start],
    "last": lambda tokens, _: tokens[-1],
    "max": lambda tokens, start: tokens[start:].max(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, start: tokens[start:].sum(axis=0) / (len(tokens) - start) ** 0.5,
    "weightedmean": lambda tokens, start: np.average(tokens[start:], 0, np.arange(start, len(tokens)) + 1),
}
_ACTIVATION_FUNCTIONS: dict[str, Callable[[Vectors], Vectors]] = {
    "Identity": lambda vector: vector,
    "Tanh": np.tanh,
    "ReLU": lambda vector: np.maximum(vector, 0),
}


class Pooler:
    """Applies a model's pooling modes and dense layers. The scale of the result is arbitrary."""

    def __init__(self, directory: Path, settings: ModelSettings) -> None:
        self._modes = settings.pooling.split("+")
        if not _POOLING_FUNCTIONS.keys() >= set(self._modes):
            raise EmbeddingError(
                f"The embedding model in {directory} uses the unsupported pooling mode {settings.pooling!r}. "
                f"The supported modes are {', '.join(_POOLING_FUNCTIONS)}."
            )
        self._dense_layers = [_DenseLayer(directory / path) for path in settings.dense_layers]

    def pool_tokens(self, token_vectors: Vectors, start: int) -> Vectors:
        """Return one vector for the tokens from position `start` on."""
        if self._modes == ["mean"] and not self._dense_layers:
            # The sum has the direction of the mean, and saves one rounding step.
            total: Vectors = token_vectors[start:].sum(axis=0)
            return total
        pooled = [_POOLING_FUNCTIONS[mode](token_vectors, start) for mode in self._modes]
        vector = np.concatenate(pooled, dtype=np.float32)
        for layer in self._dense_layers:
            vector = layer.transform_vector(vector)
        return vector


class _DenseLayer:
    def __init__(self, directory: Path) -> None:
        from safetensors.numpy import load_file

        config = read_json_file(directory / "config.json", dict)
        activation_name = config.get("activation_function", "Tanh").rpartition(".")[2]
        if activation_name not in _ACTIVATION_FUNCTIONS or config.get("use_residual"):
            raise EmbeddingError(
                f"The dense layer in {directory} is not supported. It must have no residual connection, and one of "
                f"the activation functions {', '.join(_ACTIVATION_FUNCTIONS)}."
            )
        tensors = load_file(directory / "model.safetensors")
        self._weight: Vectors = tensors["linear.weight"].astype(np.float32)
        self._bias = np.asarray(tensors.get("linear.bias", 0), np.float32)
        self._activation = _ACTIVATION_FUNCTIONS[activation_name]

    def transform_vector(self, vector: Vectors) -> Vectors:
        return self._activation(np.vecdot(self._weight, vector) + self._bias)
