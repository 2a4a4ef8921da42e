"""LocalEmbedder: embeddings from an ONNX model on this machine."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools.embeddings import condensing
from rag_tools.embeddings.embedder import Format1Identity, Vectors, check_text_sequence, l2_normalize
from rag_tools.embeddings.onnx.identity import (
    compute_format_1_identity,
    compute_model_identity,
    has_same_document_vectors,
)
from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL, MODEL_VARIABLE, ModelFiles, find_model
from rag_tools.embeddings.onnx.pooling import Pooler
from rag_tools.embeddings.onnx.session import (
    MAX_CHARACTERS_PER_TOKEN,
    OnnxEncoder,
    get_default_thread_count,
    guard_model_loading,
)
from rag_tools.embeddings.onnx.settings import ModelSettings, read_format_1_settings
from rag_tools.errors import EmbeddingError, UsageError

_MIN_TOKEN_LIMIT = 8
_LAST_LATIN_LETTER = "\u024f"
_FLUENCY_SAMPLE_CHARACTERS = 1000
_WORD_PATTERN = re.compile(r"\s*(?:[^\s、。，；！？]+[、。，；！？]*|[、。，；！？]+)")


class LocalEmbedder:
    """Runs a sentence embedding model with ONNX Runtime. It loads on first use and is thread-safe.

    `pooling`, the prefixes and `max_tokens` default to what the model's files state.

    Args:
        model: A Hugging Face id or a directory, with ONNX weights or the safetensors weights of a BERT-family model.
            The default is `RAG_TOOLS_EMBEDDING_MODEL`, or all-MiniLM-L6-v2.
        pooling: How token vectors are reduced to one vector.
        query_prefix: Text to put before each query.
        document_prefix: Text to put before each document.
        max_tokens: The length at which an input is truncated.
        threads: The number of inference threads. The default is the number of usable cores, up to 8.

    Raises:
        UsageError: If `pooling`, `max_tokens` or `threads` is invalid.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        pooling: Literal["mean", "cls", "last"] | None = None,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
        max_tokens: int | None = None,
        threads: int | None = None,
    ) -> None:
        if pooling not in (None, "mean", "cls", "last"):
            raise UsageError(f'pooling must be "mean", "cls" or "last", not {pooling!r}.')
        if max_tokens is not None and max_tokens < _MIN_TOKEN_LIMIT:
            raise UsageError(f"max_tokens must be at least {_MIN_TOKEN_LIMIT}, not {max_tokens}.")
        if threads is not None and threads < 0:
            raise UsageError(f"threads must be positive, or None for the usable cores, not {threads}.")
        self.model = os.fspath(model or os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)
        # These names and their order are part of stored identities.
        options = {
            "pooling": pooling,
            "query_prefix": query_prefix,
            "document_prefix": document_prefix,
            "max_tokens": max_tokens,
        }
        self._overrides: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        self._thread_count = threads or get_default_thread_count()
        self._loading_lock = ForkSafeLock()
        self._encoder: OnnxEncoder | None = None

    def __repr__(self) -> str:
        return f"LocalEmbedder({self.model!r})"

    @cached_property
    def identity(self) -> str:
        """A name that depends on the content of the model's files and on the options, but not on the path."""
        try:
            return self._append_overrides(compute_model_identity(self.model, self._files))
        except EmbeddingError:
            if self.model != DEFAULT_MODEL:
                raise
            # An index must open without the default model, so that keyword search remains available.
            return self._append_overrides(DEFAULT_MODEL)

    @cached_property
    def format_1_identity(self) -> Format1Identity:
        """What an index of format 1 recorded for this model."""
        if self.model == DEFAULT_MODEL and self.identity == self._append_overrides(DEFAULT_MODEL):
            return Format1Identity(self.identity, has_same_vectors=True)
        old_settings = replace(read_format_1_settings(self._files.directory, Path(self.model).name), **self._overrides)
        return Format1Identity(
            self._append_overrides(compute_format_1_identity(self.model, self._files)),
            has_same_document_vectors(old_settings, self._settings),
        )

    @property
    def max_tokens(self) -> int:
        """The length at which an input is truncated, including special tokens and the prefix."""
        return self._settings.max_tokens

    @property
    def pooling(self) -> str:
        """The pooling mode."""
        return self._settings.pooling

    @property
    def pools_by_mean(self) -> bool:
        """Whether a text's vector is the mean of all its token vectors, with no further layer."""
        return self.pooling == "mean" and self._settings.pools_prefix and not self._settings.dense_layers

    @property
    def document_prefix(self) -> str:
        """The text that is put before each document."""
        return self._settings.document_prefix

    @property
    def cosine_spread(self) -> float | None:
        """The standard deviation, around 0, of the cosine similarity of unrelated texts. None if it is unknown."""
        return self._settings.cosine_spread

    def fluency(self, text: str) -> float:
        """Estimate how well the model represents a text.

        Args:
            text: A query.

        Returns:
            A weight from 0.1 to 1. For an English model it falls with the fraction of non-Latin letters.
        """
        if text.isascii() or not self._settings.is_english_only:
            return 1.0
        letters = [character for character in text[:_FLUENCY_SAMPLE_CHARACTERS] if character.isalpha()]
        return 1 - 0.9 * sum(letter > _LAST_LATIN_LETTER for letter in letters) / max(len(letters), 1)

    def condense_document(self, text: str) -> str:
        """Remove what barely affects a chunk's vector, so that it is embedded faster.

        Args:
            text: The chunk.

        Returns:
            For the default model and prose, `text` without English stopwords, punctuation, and most words'
            occurrences after the second. Otherwise `text`.
        """
        return condensing.condense_document(text) if self._supports_condensing else text

    def condense_query(self, text: str) -> str:
        """Like `condense_document`, for a query. Question words stay, and punctuation except a final "?"."""
        return condensing.condense_query(text) if self._supports_condensing else text

    def count_tokens(self, text: str) -> int:
        """Count the tokens of a text.

        Args:
            text: The text.

        Returns:
            The number of tokens, without special tokens or a prefix.
        """
        return len(self._tokenize_text(text))

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        """Embed texts that will be searched.

        Args:
            texts: The texts. Each is truncated to `max_tokens`.

        Returns:
            One unit vector per text.

        Raises:
            EmbeddingError: If the model cannot be found or loaded.
        """
        return self._embed_texts(texts, self._settings.document_prefix)

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        """Embed search queries.

        Args:
            texts: The queries. Each is truncated to `max_tokens`.

        Returns:
            One unit vector per query.

        Raises:
            EmbeddingError: If the model cannot be found or loaded.
        """
        return self._embed_texts(texts, self._settings.query_prefix)

    def embed_tokens(self, query: str, *, condense: bool = False) -> tuple[Vectors, NDArray[np.int64]]:
        """Embed each token of a query, in one inference call.

        Args:
            query: The query.
            condense: Whether to skip stopwords, as `condense_query` does.

        Returns:
            One vector per token, and the (start, end) offsets of the word that contains each token. Special tokens and
            the prefix have the offsets (0, 0). If `pools_by_mean`, the vectors' sum has the direction of the query's.
        """
        encoder = self._load_encoder()
        token_ids = encoder.prefix_token_ids + self._tokenize_text(self._settings.query_prefix.rstrip())
        spans = [(0, 0)] * len(token_ids)
        limit = self.max_tokens - len(encoder.suffix_token_ids)
        words = list(_WORD_PATTERN.finditer(query[: limit * MAX_CHARACTERS_PER_TOKEN].rstrip()))
        if condense and self._supports_condensing:
            words = [word for word in words if not condensing.is_skipped_in_query(word[0].strip())] or words
        for word in words:
            word_token_ids = self._tokenize_text(word[0])
            token_ids += word_token_ids
            spans += [(word.end() - len(word[0].lstrip()), word.end())] * len(word_token_ids)
            if len(token_ids) >= limit:
                break
        spans = spans[:limit] + [(0, 0)] * len(encoder.suffix_token_ids)
        return encoder.run_inference(token_ids[:limit] + encoder.suffix_token_ids), np.array(spans, np.int64)

    @property
    def _supports_condensing(self) -> bool:
        return condensing.supports_condensing(self.identity)

    @cached_property
    def _files(self) -> ModelFiles:
        return find_model(self.model)

    @cached_property
    def _settings(self) -> ModelSettings:
        settings = replace(self._files.settings, **self._overrides)
        if "max_tokens" in self._overrides and settings.max_positions and settings.max_tokens > settings.max_positions:
            raise UsageError(f'"{self.model}" reads at most {settings.max_positions} tokens. Lower max_tokens.')
        return settings

    @cached_property
    def _pooler(self) -> Pooler:
        settings = self._settings
        with guard_model_loading(self._files.directory):
            return Pooler(self._files.directory, settings)

    def _load_encoder(self) -> OnnxEncoder:
        if self._encoder is None:
            with self._loading_lock:
                self._encoder = self._encoder or OnnxEncoder(self._files, self._thread_count)
        return self._encoder

    def _append_overrides(self, model_identity: str) -> str:
        return " ".join([model_identity, *(f"{name}={value!r}" for name, value in self._overrides.items())])

    def _tokenize_text(self, text: str) -> list[int]:
        return self._load_encoder().tokenize_text(text.lower() if self._settings.lowercases_input else text)

    def _embed_texts(self, texts: Sequence[str], prefix: str) -> Vectors:
        check_text_sequence(texts)
        encoder, pooler = self._load_encoder(), self._pooler
        limit = self.max_tokens - len(encoder.prefix_token_ids) - len(encoder.suffix_token_ids)
        excluded_token_count = 0
        if prefix and not self._settings.pools_prefix:
            excluded_token_count = len(encoder.prefix_token_ids) + self.count_tokens(prefix)

        def embed_text(text: str, is_concurrent: bool = False) -> Vectors:
            text_ids = self._tokenize_text(prefix + text[: limit * MAX_CHARACTERS_PER_TOKEN])[:limit]
            token_ids = encoder.prefix_token_ids + text_ids + encoder.suffix_token_ids
            token_vectors = encoder.run_inference(token_ids, is_concurrent=is_concurrent)
            if len(token_vectors) < len(token_ids):  # The model's graph includes its pooling and dense layers.
                return token_vectors.ravel()
            return pooler.pool_tokens(token_vectors, min(excluded_token_count, len(token_ids) - 1))

        if not texts:
            return np.empty((0, len(embed_text(""))), np.float32)
        return l2_normalize(np.array(encoder.map_texts(embed_text, texts)))


_get_shared_embedder = cache(LocalEmbedder)


def default_embedder() -> LocalEmbedder:
    """Return the embedder that selectors and knowledge bases share by default, so that the model is loaded once.

    Returns:
        A `LocalEmbedder` for `RAG_TOOLS_EMBEDDING_MODEL`, or for all-MiniLM-L6-v2 if that variable is not set.
    """
    return _get_shared_embedder(os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)
