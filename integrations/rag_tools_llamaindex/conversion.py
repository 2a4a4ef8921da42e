"""The two converters: `to_llamaindex` and `from_llamaindex`."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack, overload

from llama_index.core import VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.indices.base import BaseIndex
from llama_index.core.llms import LLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.tools import BaseTool, FunctionTool, ToolOutput
from llama_index.core.tools.tool_spec.base import BaseToolSpec
from llama_index.core.vector_stores import MetadataFilters

from rag_tools import (
    ChatModel,
    Document,
    Embedder,
    KnowledgeBase,
    Passage,
    RAGTool,
    Reranker,
    Tool,
    ToolResult,
    UsageError,
    as_passage,
)
from rag_tools.adapters import AdaptedEmbedder, as_tool, check_option_names, check_unique_tool_names, is_collection
from rag_tools_llamaindex.filters import import_filters
from rag_tools_llamaindex.models import ExportedEmbedding, ImportedChatModel, export_embedder, import_embedding
from rag_tools_llamaindex.options import (
    ExportKnowledgeBaseOptions,
    ExportToolOptions,
    ImportEmbeddingOptions,
    ImportEngineOptions,
    ImportIndexOptions,
    ImportRetrieverOptions,
    ImportToolOptions,
)
from rag_tools_llamaindex.reranking import PostprocessorReranker
from rag_tools_llamaindex.retrieval import KnowledgeBaseRetriever, import_document
from rag_tools_llamaindex.tools.engines import ImportedAgent, ImportedChatEngine, ImportedQueryEngine
from rag_tools_llamaindex.tools.exported import ExportedTool
from rag_tools_llamaindex.tools.imported import ImportedTool
from rag_tools_llamaindex.tools.outputs import import_output

Engine = BaseQueryEngine | BaseChatEngine | BaseWorkflowAgent | AgentWorkflow
# The LlamaIndex types that `from_llamaindex` converts to tools.
LlamaIndexToolSource = BaseTool | BaseToolSpec | BaseRetriever | BaseIndex | Engine  # type: ignore[type-arg]
type ToolSource = Tool | Callable[..., Any] | Mapping[str, Any]

# A retriever has its own top-k, so only RAGTool's size budget should shorten its results.
_UNLIMITED_K = 1000


@overload
def to_llamaindex(source: KnowledgeBase, **options: Unpack[ExportKnowledgeBaseOptions]) -> BaseRetriever: ...
@overload
def to_llamaindex(source: ToolSource, **options: Unpack[ExportToolOptions]) -> FunctionTool: ...
@overload
def to_llamaindex(source: Embedder) -> BaseEmbedding: ...
# `T` lets the result be passed where an invariant list is expected, as in `FunctionAgent(tools=...)`.
@overload
def to_llamaindex[T: BaseTool | Callable[..., Any] = FunctionTool](
    source: Iterable[ToolSource], **options: Unpack[ExportToolOptions]
) -> list[T]: ...
@overload
def to_llamaindex(
    source: Iterable[KnowledgeBase], **options: Unpack[ExportKnowledgeBaseOptions]
) -> list[BaseRetriever]: ...
def to_llamaindex(source: Any, **options: Any) -> Any:
    """Convert a tool, a knowledge base or an embedder for use in LlamaIndex.

    Args:
        source: A Tool, a function, a tool definition, a `KnowledgeBase` or an embedder, or a list of them.
        **options: For tools, `deps` (the value of `ToolContext.deps`), `strict` (for an LLM in OpenAI's strict mode),
            `on_approval` (a callback to use instead of `ApprovalRequest` events) and `approval_timeout` (seconds).
            For a knowledge base, `k`, `filters`, `namespace` and `where` (values, or functions of the request's
            `ToolContext`), and `deps` for a request that has none.

    Returns:
        A `FunctionTool`, a retriever or an embedding model, or a list of them. An unchanged result of
        `from_llamaindex` converts back to its original object.

    Raises:
        ToolDefinitionError: A tool cannot run in LlamaIndex, or two tools have the same name.
        UsageError: An option does not apply to `source`.
    """
    if isinstance(source, ImportedTool) and not options and (original := source.unwrap()) is not None:
        return original
    if isinstance(source, Tool):
        return _apply_converter(ExportedTool, source, options)
    if isinstance(source, BaseTool):
        return to_llamaindex(from_llamaindex(source), **options) if options else source
    if isinstance(source, KnowledgeBase):
        return _apply_converter(KnowledgeBaseRetriever, source, options)
    if isinstance(source, AdaptedEmbedder) and isinstance(source.original, BaseEmbedding) and not options:
        return source.original
    if is_collection(source):
        items = [to_llamaindex(item, **options) for item in source]
        check_unique_tool_names(item.metadata.get_name() for item in items if isinstance(item, BaseTool))
        return items
    if isinstance(source, Embedder):
        return _apply_converter(export_embedder, source, options)
    return _apply_converter(ExportedTool, as_tool(source), options)


@overload
def from_llamaindex(source: BaseTool, **options: Unpack[ImportToolOptions]) -> Tool: ...
@overload
def from_llamaindex(source: BaseToolSpec, **options: Unpack[ImportToolOptions]) -> list[Tool]: ...
@overload
def from_llamaindex(source: Engine, **options: Unpack[ImportEngineOptions]) -> Tool: ...
@overload
def from_llamaindex(source: BaseRetriever, **options: Unpack[ImportRetrieverOptions]) -> RAGTool: ...
@overload
def from_llamaindex(source: BaseIndex[Any], **options: Unpack[ImportIndexOptions]) -> Tool: ...
@overload
def from_llamaindex(source: BaseEmbedding, **options: Unpack[ImportEmbeddingOptions]) -> Embedder: ...
@overload
def from_llamaindex(source: BaseNodePostprocessor) -> Reranker: ...
@overload
def from_llamaindex(source: LLM) -> ChatModel: ...
@overload
def from_llamaindex(source: ToolOutput) -> ToolResult: ...
@overload
def from_llamaindex(source: MetadataFilters) -> dict[str, Any]: ...
@overload
def from_llamaindex(source: NodeWithScore) -> Passage: ...
@overload
def from_llamaindex(source: BaseNode) -> Document: ...
@overload
def from_llamaindex(source: Iterable[BaseNode]) -> list[Document]: ...
@overload
def from_llamaindex(source: Iterable[NodeWithScore]) -> list[Passage]: ...
@overload
def from_llamaindex(source: Iterable[ToolOutput]) -> list[ToolResult]: ...
@overload
def from_llamaindex(source: Iterable[LlamaIndexToolSource], **options: Unpack[ImportToolOptions]) -> list[Tool]: ...
def from_llamaindex(source: Any, **options: Any) -> Any:
    """Convert a LlamaIndex object for use in rag-tools or in another framework.

    Args:
        source: A tool, tool spec, query engine, chat engine, agent, retriever, index, embedding model, LLM, reranker,
            document, node, `ToolOutput` or `MetadataFilters`, or a list of them.
        **options: Whatever becomes a Tool takes `name`, `description`, `return_direct` and `timeout`. A tool also
            takes `context`; a retriever, the options of `RAGTool`; an index, those and `llm` and `filters`. An
            embedding model takes `identity` and `max_tokens`.

    Returns:
        A Tool, or for a tool spec a list of Tools. An embedding model becomes an embedder, an LLM a `ChatModel`, a
        node postprocessor a `Reranker`, a document or node a `Document`, a scored node a `Passage`, a `ToolOutput` a
        `ToolResult` and `MetadataFilters` a `where` filter. An unchanged result of `to_llamaindex` converts back to
        its original object.

    Raises:
        ToolDefinitionError: A tool has no name or no JSON Schema, or two tools have the same name.
        UsageError: `source` cannot be converted, or an option does not apply to it.
    """
    if not options:
        if isinstance(source, ExportedTool) and (original := source.unwrap()) is not None:
            return original
        if isinstance(source, ExportedEmbedding):
            return source.original
        if isinstance(source, Tool):
            return source
    if isinstance(source, BaseToolSpec):
        return from_llamaindex(source.to_tool_list(), **options)
    for source_type, converter in _IMPORTERS:
        if isinstance(source, source_type):
            return _apply_converter(converter, source, options)
    if is_collection(source):
        results = [from_llamaindex(item, **options) for item in source]
        items = [item for result in results for item in (result if isinstance(result, list) else [result])]
        check_unique_tool_names(item.name for item in items if isinstance(item, Tool))
        return items
    raise UsageError(
        f"from_llamaindex cannot convert {source!r:.80}. It takes LlamaIndex's tools, tool specs, query engines, chat "
        "engines, agents, retrievers, indexes, embedding models, LLMs, rerankers, documents and MetadataFilters."
    )


def _import_index(
    index: BaseIndex[Any], *, llm: LLM | None = None, k: int = 5, filters: MetadataFilters | None = None, **options: Any
) -> Tool:
    retriever_options: dict[str, Any] = {"similarity_top_k": k}
    if filters is not None:
        # The retrievers of other indexes accept `filters` and ignore it.
        if not isinstance(index, VectorStoreIndex):
            raise UsageError(f"filters= needs a VectorStoreIndex, not a {type(index).__name__}.")
        retriever_options["filters"] = filters
    # Without `llm`, a query engine would send the documents to whichever model LlamaIndex finds an API key for.
    if llm is None:
        return _apply_converter(RAGTool, index.as_retriever(**retriever_options), {"k": k, **options})
    return _apply_converter(ImportedQueryEngine, index.as_query_engine(llm=llm, **retriever_options), options)


def _import_retriever(retriever: BaseRetriever, **options: Any) -> Tool:
    if isinstance(retriever, KnowledgeBaseRetriever) and retriever.scope.takes_context and retriever.deps is None:
        # `RAGTool` has no way to pass its `ToolContext` through a LlamaIndex retriever.
        scoped_tool = RAGTool(retriever.original)
        scoped_tool.scope = retriever.scope
        return _apply_converter(RAGTool, scoped_tool, {"k": retriever.k, **options})
    return _apply_converter(RAGTool, retriever, {"k": _UNLIMITED_K, **options})


_IMPORTERS: tuple[tuple[type, Callable[..., Any]], ...] = (
    (BaseTool, ImportedTool),
    (BaseQueryEngine, ImportedQueryEngine),
    (BaseChatEngine, ImportedChatEngine),
    (BaseWorkflowAgent, ImportedAgent),
    (AgentWorkflow, ImportedAgent),
    (BaseRetriever, _import_retriever),
    (BaseIndex, _import_index),
    (BaseEmbedding, import_embedding),
    (BaseNodePostprocessor, PostprocessorReranker),
    (LLM, ImportedChatModel),
    (ToolOutput, import_output),
    (MetadataFilters, import_filters),
    (NodeWithScore, as_passage),
    (BaseNode, import_document),
)


def _apply_converter[T](converter: Callable[..., T], source: Any, options: Mapping[str, Any]) -> T:
    """Call `converter`, after checking `options` against its keyword-only parameters."""
    if options:
        function = converter.__init__ if inspect.isclass(converter) else converter
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            valid_names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
            check_option_names(options, valid_names, f"Converting {source!r:.60}")
    return converter(source, **options)
