"""The Embedder protocol, and validation of what an embedder returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rag_tools._internal.token_estimate import estimate_tokens
from rag_tools.errors import EmbeddingError, UsageError

Vectors = NDArray[np.float32]
"""A float32 array with one row per text."""


@runtime_checkable
class Embedder(Protocol):
    """Converts texts to vectors. The vectors need not have unit length.

    The optional members `count_tokens`, `condense_document`, `condense_query`, `document_prefix`, `fluency` and
    `cosine_spread` are used if present. See `LocalEmbedder` for their meaning.
    """

    @property
    def identity(self) -> str:
        """The name under which vectors are cached and stored. It must change whenever the vectors would."""

    @property
    def max_tokens(self) -> int:
        """The maximum number of tokens that the model reads from one text."""

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        """Embed texts that will be searched.

        Args:
            texts: The texts.

        Returns:
            One row per text.
        """

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        """Embed search queries.

        Args:
            texts: The queries.

        Returns:
            One row per query.
        """


class Format1Identity(NamedTuple):
    """What an index of format 1 recorded for an embedder.

    Attributes:
        identity: The recorded identity. Several models can share it, so it is valid only for such an index.
        has_same_vectors: False if the model's configuration was misread then, so that the stored vectors are wrong.
    """

    identity: str
    has_same_vectors: bool


def get_format_1_identity(embedder: Embedder) -> Format1Identity:
    """Return what an index of format 1 recorded for `embedder`."""
    return getattr(embedder, "format_1_identity", None) or Format1Identity(embedder.identity, has_same_vectors=True)


def embed(embedder: Embedder, texts: Sequence[str], *, queries: bool = False, unit: bool = True) -> Vectors:
    """Call any embedder and validate its output.

    Args:
        embedder: The embedder.
        texts: The texts to embed.
        queries: Whether the texts are queries rather than documents.
        unit: Whether to scale each non-zero vector to unit length.

    Raises:
        EmbeddingError: If the embedder raises, or does not return one finite vector per text.
    """
    if not texts:
        return np.empty((0, 0), np.float32)
    try:
        output = embedder.embed_queries(texts) if queries else embedder.embed_documents(texts)
    except EmbeddingError:
        raise
    except Exception as error:
        raise EmbeddingError(
            f'Embedder "{embedder.identity}" failed: {type(error).__name__}: {error}',
            status_code=find_status_code(error),
        ) from error
    try:
        vectors = np.asarray(output, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise EmbeddingError(f'Embedder "{embedder.identity}" must return numeric vectors of one dimension.') from error
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
        raise EmbeddingError(
            f'Embedder "{embedder.identity}" returned shape {vectors.shape} for {len(texts)} texts. '
            "It must return one vector per text."
        )
    if not np.isfinite(vectors).all():
        raise EmbeddingError(f'Embedder "{embedder.identity}" returned NaN or infinite values. Check the model.')
    return l2_normalize(vectors) if unit else vectors


def find_status_code(error: BaseException | None) -> int | None:
    """Return the HTTP status that a client library's exception, or its response, carries."""
    status_code = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status_code if isinstance(status_code, int) else None


def check_text_sequence(texts: Sequence[str]) -> None:
    """Reject a single string, which would be embedded character by character."""
    if isinstance(texts, str):
        raise UsageError("An embedder takes a list of texts, not one string. Pass [text].")


def l2_normalize(vectors: Vectors) -> Vectors:
    """Scale each row to unit length. Zero rows stay zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    unit_vectors: Vectors = vectors / np.maximum(norms, np.float32(1e-30))[:, None]
    return unit_vectors


def get_token_counter(embedder: Embedder) -> Callable[[str], int]:
    """Return the embedder's own `count_tokens`, or a function that overestimates the count."""
    return getattr(embedder, "count_tokens", None) or estimate_tokens


def condense_text(embedder: Embedder, text: str, *, is_query: bool = False) -> str:
    """Apply the embedder's `condense_query` or `condense_document`, if it has that method."""
    condense: Callable[[str], str] = getattr(embedder, "condense_query" if is_query else "condense_document", str)
    return condense(text)
