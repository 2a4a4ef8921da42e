"""The keyword options of the converters, by kind of source."""

from collections.abc import Sequence
from typing import Any, TypedDict

from llama_index.core.llms import LLM
from llama_index.core.vector_stores import MetadataFilters
from llama_index.core.workflow import Context

from rag_tools import ApprovalCallback, ChatModel, NamespaceOption, WhereOption


class ExportToolOptions(TypedDict, total=False):
    """Options of `to_llamaindex` for a tool."""

    deps: Any
    strict: bool
    on_approval: ApprovalCallback | None
    approval_timeout: float | None


class ExportKnowledgeBaseOptions(TypedDict, total=False):
    """Options of `to_llamaindex` for a knowledge base."""

    k: int
    namespace: NamespaceOption
    where: WhereOption | MetadataFilters
    deps: Any
    filters: MetadataFilters | None


class ImportEngineOptions(TypedDict, total=False):
    """Options of `from_llamaindex` for a query engine, a chat engine or an agent."""

    name: str
    description: str | None
    return_direct: bool
    timeout: float | None


class ImportToolOptions(ImportEngineOptions, total=False):
    """Options of `from_llamaindex` for a tool or a tool spec."""

    context: Context[Any] | None


class ImportRetrieverOptions(ImportEngineOptions, total=False):
    """Options of `from_llamaindex` for a retriever. They are passed to `RAGTool`."""

    k: int
    budget: int
    model: ChatModel | str | None
    client: Any
    instructions: str
    icon: str | None
    examples: Sequence[str]


class ImportIndexOptions(ImportRetrieverOptions, total=False):
    """Options of `from_llamaindex` for an index."""

    llm: LLM | None
    filters: MetadataFilters | None


class ImportEmbeddingOptions(TypedDict, total=False):
    """Options of `from_llamaindex` for an embedding model."""

    identity: str | None
    max_tokens: int | None
