"""Embedding models, local and remote, the embedding cache, and the local reranker."""

from rag_tools.embeddings.embedder import Embedder
from rag_tools.embeddings.local import LocalEmbedder, default_embedder
from rag_tools.embeddings.openai import OpenAIEmbedder
from rag_tools.embeddings.reranker import LocalReranker

__all__ = ["Embedder", "LocalEmbedder", "LocalReranker", "OpenAIEmbedder", "default_embedder"]
