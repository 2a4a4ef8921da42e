"""Adapters for chat models and embedding models."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import LLM
from pydantic import Field

from rag_tools import Embedder
from rag_tools.adapters import AdaptedEmbedder, run_in_thread
from rag_tools_llamaindex.messages import export_message

# The largest value that LlamaIndex accepts. An Embedder does its own batching.
_MAX_EMBED_BATCH_SIZE = 2048


@dataclass(frozen=True)
class ImportedChatModel:
    """A LlamaIndex LLM as a `ChatModel`, for `ToolContext.stream_chunks` and `RAGTool(model=...)`."""

    llm: LLM

    def stream_text(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Iterator[str]:
        for chunk in self.llm.stream_chat([export_message(message) for message in messages], **options):
            if chunk.delta:
                yield chunk.delta

    async def astream_text(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> AsyncIterator[str]:
        async for chunk in await self.llm.astream_chat([export_message(message) for message in messages], **options):
            if chunk.delta:
                yield chunk.delta


class ExportedEmbedding(BaseEmbedding):
    """An `Embedder` as a LlamaIndex embedding model."""

    original: Any = Field(exclude=True)

    def _get_query_embedding(self, query: str) -> list[float]:
        vector: list[float] = self.original.embed_queries([query])[0].tolist()
        return vector

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        vectors: list[list[float]] = self.original.embed_documents(texts).tolist()
        return vectors

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await run_in_thread(self._get_query_embedding, query)

    async def _aget_text_embedding(self, text: str) -> list[float]:
        return await run_in_thread(self._get_text_embedding, text)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return await run_in_thread(self._get_text_embeddings, texts)


def export_embedder(embedder: Embedder) -> ExportedEmbedding:
    """Wrap `embedder` as a LlamaIndex embedding model."""
    return ExportedEmbedding(original=embedder, model_name=embedder.identity, embed_batch_size=_MAX_EMBED_BATCH_SIZE)


def import_embedding(model: BaseEmbedding, *, identity: str | None = None, max_tokens: int | None = None) -> Embedder:
    """Wrap a LlamaIndex embedding model as an `Embedder`."""
    return AdaptedEmbedder(model, model.get_text_embedding_batch, model.get_query_embedding, identity, max_tokens)
