"""Adapters for LangChain's chat models and embedding models."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from rag_tools import Embedder
from rag_tools.adapters import AdaptedEmbedder


@dataclass(frozen=True)
class LangChainModel:
    """A ChatModel that runs under the calling tool's callbacks, so its tokens appear in streams and traces."""

    model: Runnable[Any, Any]

    def stream_text(self, messages: Any, **options: Any) -> Iterator[str]:
        for chunk in self.model.stream(messages, **options):
            if text := _get_chunk_text(chunk):
                yield text

    async def astream_text(self, messages: Any, **options: Any) -> AsyncIterator[str]:
        async for chunk in self.model.astream(messages, **options):
            if text := _get_chunk_text(chunk):
                yield text


def _get_chunk_text(chunk: BaseMessage | str) -> str:
    # A completion model streams plain strings.
    return chunk if isinstance(chunk, str) else str(chunk.text)


def get_default_tool_choice(model: object) -> Any:
    """Return the `tool_choice` in the model's `model_kwargs`, which it sends with every request, or None."""
    return (getattr(model, "model_kwargs", None) or {}).get("tool_choice")


def import_embeddings(embeddings: Embeddings, identity: str | None = None, max_tokens: int | None = None) -> Embedder:
    """Return `embeddings` as an Embedder."""
    # CacheBackedEmbeddings changes no vector, so the identity is that of the model which it wraps.
    model = getattr(embeddings, "underlying_embeddings", embeddings)
    return AdaptedEmbedder(model, embeddings.embed_documents, embeddings.embed_query, identity, max_tokens)
