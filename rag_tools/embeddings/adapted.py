"""Wraps another library's embedding model as an Embedder."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from rag_tools.embeddings.embedder import Vectors, find_status_code
from rag_tools.errors import EmbeddingError

# Attributes of embedding classes that affect the vectors. API keys, timeouts and batch sizes do not.
_MODEL_NAME_ATTRIBUTES = ("model", "model_name", "model_id", "deployment", "azure_deployment")
_SETTING_ATTRIBUTES = (
    *("dimensions", "size", "embed_dim", "output_dimensionality", "normalize", "pooling"),
    *("query_instruction", "text_instruction", "input_type", "task"),
)
_TOKEN_LIMIT_ATTRIBUTES = ("embedding_ctx_length", "max_length", "max_seq_length")
# Few models state their limit. This one is safe for the smallest model in common use.
_DEFAULT_MAX_TOKENS = 256
# Its vector is part of stored identities, so this text must not change.
_PROBE_TEXT = "Which model is this?"


class AdaptedEmbedder:
    """An embedder that calls two functions of another library's model.

    Args:
        original: The model. Its class and attributes supply the defaults of `identity` and `max_tokens`.
        embed_documents: Embeds a list of texts.
        embed_query: Embeds one query.
        identity: The name under which vectors are cached and stored.
        max_tokens: The maximum number of tokens that the model reads.
    """

    def __init__(
        self,
        original: object,
        embed_documents: Callable[[list[str]], Sequence[Sequence[float]]],
        embed_query: Callable[[str], Sequence[float]],
        identity: str | None = None,
        max_tokens: int | None = None,
    ) -> None:
        self.original = original
        self._embed_documents, self._embed_query, self._identity = embed_documents, embed_query, identity
        limits = (getattr(original, name, None) for name in _TOKEN_LIMIT_ATTRIBUTES)
        self.max_tokens = max_tokens or next((limit for limit in limits if isinstance(limit, int)), _DEFAULT_MAX_TOKENS)

    @cached_property
    def identity(self) -> str:
        if self._identity:
            return self._identity
        values = {name: getattr(self.original, name, None) for name in (*_MODEL_NAME_ATTRIBUTES, *_SETTING_ATTRIBUTES)}
        attributes = {
            name: value for name, value in values.items() if isinstance(value, str | int | float) and value != "unknown"
        }
        if attributes.keys().isdisjoint(_MODEL_NAME_ATTRIBUTES):
            # Only their output distinguishes two unnamed models of one class. Use coarse features of it, so that
            # rounding differences between machines do not change the identity.
            [vector] = self.embed_queries([_PROBE_TEXT])
            sign_bits = np.packbits(vector[:16] > 0).tobytes().hex()
            attributes["probe"] = f"{vector.size}-{vector.argmax()}-{vector.argmin()}-{sign_bits}"
        return f"{type(self.original).__name__}({', '.join(f'{name}={value}' for name, value in attributes.items())})"

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        return self._call_model(lambda: self._embed_documents(list(texts)))

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        return self._call_model(lambda: [self._embed_query(text) for text in texts])

    def _call_model(self, compute_vectors: Callable[[], Sequence[Sequence[float]]]) -> Vectors:
        try:
            return np.asarray(compute_vectors(), dtype=np.float32)
        except Exception as error:
            # Providers share no error class, and a search falls back to BM25 only after an EmbeddingError.
            raise EmbeddingError(
                f"The embedding model {type(self.original).__name__} failed: {error}",
                status_code=find_status_code(error),
            ) from error
