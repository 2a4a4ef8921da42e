"""Validates the options of `KnowledgeBase` and `RAGTool`. Each function returns its argument or raises UsageError."""

import inspect
from collections.abc import Mapping

from rag_tools._internal.argument_checks import check_integer
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.documents.readers import Reader
from rag_tools.embeddings.embedder import Embedder
from rag_tools.errors import UsageError
from rag_tools.knowledge.retrieval.reranking import Reranker
from rag_tools.knowledge.stores.searching import SearchMode

MIN_CHUNK_SIZE = 50
MAX_CHUNK_SIZE = 100_000
MAX_NAMESPACE_BYTES = 256
"""Chroma Cloud's limit for a value in a collection's metadata."""


def validate_namespace(name: object) -> str:
    """Require a non-empty string. An empty one is rejected, so that a missing tenant never selects other documents."""
    is_text = isinstance(name, str) and name.strip() and "\0" not in name and name == replace_lone_surrogates(name)
    if not (isinstance(name, str) and is_text and len(name.encode()) <= MAX_NAMESPACE_BYTES):
        raise UsageError(
            f"A namespace must be a non-empty string of at most {MAX_NAMESPACE_BYTES} bytes, not {name!r:.80}."
        )
    return name


def validate_search_mode(search_mode: SearchMode | None) -> SearchMode | None:
    """Require a known mode, or None for the store's default."""
    if search_mode not in (None, "memory", "server"):
        raise UsageError(f'search_mode must be "memory" or "server", not {search_mode!r:.80}.')
    return search_mode


def validate_chunk_size(chunk_size: int | None) -> int | None:
    """Require a number of characters within the limits, or None."""
    if chunk_size is None:
        return None
    if (size := check_integer(chunk_size, "chunk_size", minimum=MIN_CHUNK_SIZE)) > MAX_CHUNK_SIZE:
        raise UsageError(f"chunk_size must be at most {MAX_CHUNK_SIZE:,} characters, not {size:,}.")
    return size


def validate_embedder(embedder: Embedder) -> Embedder:
    """Require an object that implements the `Embedder` protocol."""
    if not isinstance(embedder, Embedder):
        raise UsageError(
            f"A {type(embedder).__name__} is not an embedder: one has identity, max_tokens, embed_documents and "
            "embed_queries. Use LocalEmbedder(name), OpenAIEmbedder(name), from_langchain(x) or from_llamaindex(x)."
        )
    return embedder


def validate_readers(readers: Mapping[str, Reader] | None) -> dict[str, Reader]:
    """Require a mapping from file extensions to functions."""
    readers = readers or {}
    if not isinstance(readers, Mapping) or not all(
        isinstance(extension, str) and callable(reader) for extension, reader in readers.items()
    ):
        raise UsageError('readers= maps a file extension to a function of the path, as in {".rtf": read_rtf}.')
    return dict(readers)


def validate_reranker(reranker: Reranker | None) -> Reranker | None:
    """Require a synchronous callable, or None."""
    if reranker is not None and (not callable(reranker) or inspect.iscoroutinefunction(reranker)):
        raise UsageError(
            f"reranker= takes a plain (not async) function of the query and a list of texts, not {reranker!r:.80}."
        )
    return reranker
