"""OpenAIEmbedder: embeddings from an OpenAI-compatible endpoint."""

import base64
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rag_tools._internal.fork_barrier import loading_barrier
from rag_tools._internal.fork_safety import ProcessLocal, register_after_fork
from rag_tools._internal.thread_pool import BoundedExecutor
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.embeddings.embedder import Vectors, check_text_sequence, find_status_code
from rag_tools.errors import EmbeddingError, UsageError
from rag_tools.models.openai_endpoint import build_client_settings
from rag_tools.models.sdk.clients import drop_inherited_connections

if TYPE_CHECKING:
    from openai import OpenAI

# An alias is evaluated lazily, so signatures can be inspected without importing the SDK.
type OpenAIClient = OpenAI

# Compatible servers share no error code for an oversized input or request, so the message is matched.
_SIZE_ERROR_PHRASES = ("token", "too large", "too long", "too many", "batch size", "context length")
_MAX_CHARACTERS_PER_TOKEN = 8
_RATE_LIMIT_STATUS = 429


class OpenAIEmbedder:
    """Embeds through OpenAI, Azure OpenAI, or a server with the same API, such as vLLM, Ollama or LiteLLM.

    Args:
        model: The name of the model or deployment.
        api_key: The API key. The default is `OPENAI_API_KEY`.
        base_url: The URL of the API. The default is `OPENAI_BASE_URL`, or OpenAI's own.
        client: An `OpenAI` or `AzureOpenAI` client to use instead of `api_key` and `base_url`.
        dimensions: The vector dimension to request, for a model that supports several.
        max_tokens: The maximum number of tokens that the model reads from one text.
        batch_size: The maximum number of texts per request.
        batch_tokens: The maximum number of tokens per request.
        max_concurrency: The maximum number of requests that one call sends at the same time.
        query_prefix: Text to put before each query.
        document_prefix: Text to put before each document.
        timeout: The timeout per request, in seconds.

    Raises:
        UsageError: If `client` is async or is combined with `api_key` or `base_url`, or a limit is below 1.
    """

    def __init__(
        self,
        model: str = "text-embedding-3-small",
        api_key: str | None = None,
        base_url: str | None = None,
        *,
        client: OpenAIClient | None = None,
        dimensions: int | None = None,
        max_tokens: int = 8192,
        batch_size: int = 2048,
        batch_tokens: int = 300_000,
        max_concurrency: int = 8,
        query_prefix: str = "",
        document_prefix: str = "",
        timeout: float = 60.0,
    ) -> None:
        if client is not None and (api_key or base_url):
            raise UsageError("OpenAIEmbedder takes either client= or api_key= and base_url=, not both.")
        if type(client).__name__.startswith("Async"):
            raise UsageError("OpenAIEmbedder needs a sync client (OpenAI); async callers run it in a thread.")
        if min(max_tokens, batch_size, batch_tokens, max_concurrency) < 1:
            raise UsageError("max_tokens, batch_size, batch_tokens and max_concurrency must be at least 1.")
        self.model = model
        self.max_tokens = max_tokens
        # These names and their order are part of stored identities. The URL is not, so that an index still opens
        # when the model moves to another endpoint.
        options = {"dimensions": dimensions, "query_prefix": query_prefix, "document_prefix": document_prefix}
        self.identity = " ".join([f"openai:{model}", *(f"{key}={value!r}" for key, value in options.items() if value)])
        self._batch_size, self._batch_tokens = batch_size, batch_tokens
        self._max_concurrency = max_concurrency
        self._query_prefix, self._document_prefix = query_prefix, document_prefix
        self._request_options: dict[str, Any] = {"dimensions": dimensions} if dimensions else {}
        self._user_client = client
        self._client_factory = partial(_create_client, api_key, base_url, timeout)
        self._own_client = ProcessLocal(self._client_factory)
        if client is not None:
            register_after_fork(self._drop_inherited_connections)

    def __repr__(self) -> str:
        return f"OpenAIEmbedder({self.model!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_own_client"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._own_client = ProcessLocal(self._client_factory)

    @property
    def client(self) -> OpenAIClient:
        """The client that was passed in, or one that belongs to the current process."""
        return self._own_client.get() if self._user_client is None else self._user_client

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        """Embed texts that will be searched.

        Args:
            texts: The texts. One that the server rejects as too long is truncated.

        Returns:
            One vector per text.

        Raises:
            EmbeddingError: If there is no API key, or a request fails. `status_code` holds the HTTP status.
        """
        return self._embed_texts(texts, self._document_prefix)

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        """Embed search queries.

        Args:
            texts: The queries.

        Returns:
            One vector per query.

        Raises:
            EmbeddingError: If there is no API key, or a request fails. `status_code` holds the HTTP status.
        """
        return self._embed_texts(texts, self._query_prefix)

    def _embed_texts(self, texts: Sequence[str], prefix: str) -> Vectors:
        check_text_sequence(texts)
        if not texts:
            return np.empty((0, 0), np.float32)
        max_characters = _MAX_CHARACTERS_PER_TOKEN * self.max_tokens
        # The API rejects an empty string.
        inputs = [replace_lone_surrogates(prefix + text[:max_characters]) or " " for text in texts]
        batches = list(self._split_batches(inputs))
        is_concurrent = min(len(batches), self._max_concurrency) > 1
        results = self._request_concurrently(batches) if is_concurrent else {}
        # Any batch that the rate limit deferred is sent now, one at a time.
        return np.concatenate(
            [
                results[index] if index in results else self._request_vectors(batch)
                for index, batch in enumerate(batches)
            ]
        )

    def _request_concurrently(self, batches: list[list[str]]) -> dict[int, Vectors]:
        """Return vectors by batch index. No request starts after one fails; a rate limit error is not raised."""
        results: dict[int, Vectors] = {}
        stopped = threading.Event()

        def request_batch(index: int) -> None:
            if stopped.is_set():
                return
            try:
                results[index] = self._request_vectors(batches[index])
            except EmbeddingError as error:
                stopped.set()
                if error.status_code != _RATE_LIMIT_STATUS:
                    raise

        with BoundedExecutor(self._max_concurrency) as pool:
            try:
                list(pool.map(request_batch, range(len(batches))))
            finally:
                stopped.set()
        return results

    def _split_batches(self, texts: list[str]) -> Iterator[list[str]]:
        """A token has at least one byte, so counting bytes keeps a batch within the limit without a tokenizer."""
        batch: list[str] = []
        batch_bytes = 0
        for text in texts:
            text_bytes = len(text.encode())
            if batch and (len(batch) == self._batch_size or batch_bytes + text_bytes > self._batch_tokens):
                yield batch
                batch, batch_bytes = [], 0
            batch.append(text)
            batch_bytes += text_bytes
        yield batch

    def _request_vectors(self, texts: list[str]) -> Vectors:
        client = self.client
        from openai import OpenAIError

        try:
            response = client.embeddings.create(
                model=self.model, input=texts, encoding_format="base64", **self._request_options
            )
        except OpenAIError as error:
            if _is_size_error(error):
                if len(texts) > 1:
                    middle = len(texts) // 2
                    return np.concatenate([self._request_vectors(half) for half in (texts[:middle], texts[middle:])])
                if len(texts[0].encode()) > self.max_tokens:
                    # Truncate an overlong text, as a local model does.
                    return self._request_vectors([texts[0][: len(texts[0]) * 2 // 3]])
            raise EmbeddingError(
                f'Embedding with "{self.model}" at {client.base_url.host} failed: {str(error).rstrip(".")}. '
                "Check model, api_key, base_url and max_tokens.",
                status_code=find_status_code(error),
            ) from error
        try:
            items = sorted(response.data, key=lambda item: item.index or 0)
            if len(items) != len(texts):
                raise ValueError(f"{len(items)} embeddings for {len(texts)} texts")
            return np.array([_decode_embedding(item.embedding) for item in items], np.float32).reshape(len(texts), -1)
        except (AttributeError, TypeError, ValueError) as error:
            raise EmbeddingError(
                f"{client.base_url.host} did not return one embedding per text. "
                "Check that base_url is an OpenAI-compatible API; it usually ends in /v1."
            ) from error

    def _drop_inherited_connections(self) -> None:
        drop_inherited_connections(self._user_client)


def _create_client(api_key: str | None, base_url: str | None, timeout: float) -> OpenAIClient:
    settings = build_client_settings(api_key, base_url, "/embeddings")
    if settings is None:
        raise EmbeddingError("OpenAIEmbedder has no API key. Pass api_key= or set OPENAI_API_KEY.")
    with loading_barrier:
        import openai.resources.embeddings

        return openai.OpenAI(**settings, timeout=timeout)


def _is_size_error(error: Exception) -> bool:
    status_code, message = find_status_code(error), str(error).lower()
    return status_code == 413 or (status_code in (400, 422) and any(map(message.__contains__, _SIZE_ERROR_PHRASES)))


def _decode_embedding(embedding: str | list[float]) -> Vectors:
    """Some servers send a list of numbers although base64 was requested."""
    if isinstance(embedding, str):
        return np.frombuffer(base64.b64decode(embedding), np.float32)
    return np.array(embedding, np.float32)
