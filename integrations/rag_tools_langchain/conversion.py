"""`to_langchain` and `from_langchain`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

from langchain_core.callbacks import Callbacks
from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import BaseDocumentCompressor
from langchain_core.documents import Document as LangChainDocument
from langchain_core.embeddings import Embeddings
from langchain_core.messages import ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, BaseToolkit
from langchain_core.vectorstores import VectorStore

from rag_tools import (
    ChatModel,
    Document,
    Embedder,
    KnowledgeBase,
    NamespaceOption,
    RAGTool,
    RAGToolOptions,
    Reranker,
    Tool,
    ToolDefinitionError,
    ToolResult,
    WhereOption,
)
from rag_tools.adapters import (
    as_tool,
    build_document,
    check_option_names,
    check_unique_tool_names,
    is_collection,
)
from rag_tools_langchain.models import import_embeddings
from rag_tools_langchain.reranking import CompressorReranker, CrossEncoderReranker
from rag_tools_langchain.retrieval import KnowledgeRetriever
from rag_tools_langchain.tools.exported import ExportedTool
from rag_tools_langchain.tools.imported import ImportedTool
from rag_tools_langchain.tools.results import to_tool_result

ToolSource = Tool | BaseTool | Callable[..., Any] | dict[str, Any]


class ExportToolOptions(TypedDict, total=False):
    """The options of `to_langchain` for a tool: defaults for its ToolContext, then BaseTool's fields."""

    deps: Any
    model: Runnable[Any, Any] | ChatModel | None
    name: str
    description: str
    args_schema: dict[str, Any]
    return_direct: bool
    verbose: bool
    callbacks: Callbacks
    tags: list[str] | None
    metadata: dict[str, Any] | None
    extras: dict[str, Any] | None
    handle_tool_error: bool | str | Callable[..., Any] | None
    handle_validation_error: bool | str | Callable[..., str] | None
    response_format: str


class ExportRetrieverOptions(TypedDict, total=False):
    """The options of `to_langchain` for a KnowledgeBase."""

    k: int
    namespace: NamespaceOption
    where: WhereOption
    name: str
    tags: list[str] | None
    metadata: dict[str, Any] | None


class ImportToolOptions(TypedDict, total=False):
    """The options of `from_langchain` for a tool."""

    name: str | None
    description: str | None
    inject: Mapping[str, Any] | None


class ImportEmbeddingsOptions(TypedDict, total=False):
    """The options of `from_langchain` for an embedding model."""

    identity: str | None
    max_tokens: int | None


@overload
def to_langchain(source: KnowledgeBase, **options: Unpack[ExportRetrieverOptions]) -> BaseRetriever: ...
@overload
def to_langchain(source: ToolSource, **options: Unpack[ExportToolOptions]) -> BaseTool: ...
@overload
def to_langchain(
    source: Iterable[ToolSource | KnowledgeBase], **options: Unpack[ExportToolOptions]
) -> list[BaseTool]: ...
def to_langchain(source: Any, **options: Any) -> Any:
    """Convert a tool or a KnowledgeBase, or a collection of them, to LangChain.

    Args:
        source: A Tool, a function, a tool definition, a KnowledgeBase, or a list or Toolbox of them. A LangChain tool
            is returned unchanged, and an unmodified result of `from_langchain` is unwrapped.
        **options: For a tool, `deps`, `model` (for `ctx.stream_chunks`) and BaseTool's fields, such as `tags`,
            `callbacks` and `extras`. For a KnowledgeBase, `k`, `name`, `tags` and `metadata`, and `namespace` and
            `where`, which may be functions of a ToolContext.

    Returns:
        A BaseTool for a tool, and a BaseRetriever for a KnowledgeBase. For a collection, a list of tools, in which
        a KnowledgeBase is a RAGTool.

    Raises:
        ToolDefinitionError: `source` cannot be converted or requires another framework, or two tools share a name.
        UsageError: An option does not apply to `source`.
    """
    if isinstance(source, BaseTool):
        check_option_names(options, (), f'"{source.name}" is already a LangChain tool, so to_langchain')
        return source
    if isinstance(source, KnowledgeBase):
        check_option_names(options, ExportRetrieverOptions.__optional_keys__, "to_langchain, for a KnowledgeBase,")
        return KnowledgeRetriever(knowledge=source, **options)
    if is_collection(source) and not callable(source):
        tools = (RAGTool(item) if isinstance(item, KnowledgeBase) else item for item in source)
        return _convert_all(to_langchain, tools, options)

    tool = as_tool(source)
    tool.check_runs_in("LangGraph")
    if options:
        check_option_names(options, ExportToolOptions.__optional_keys__, "to_langchain")
    elif isinstance(tool, ImportedTool) and tool.is_unmodified:
        return tool.original
    return ExportedTool.from_tool(tool, **options)


@overload
def from_langchain(source: BaseTool | Tool, **options: Unpack[ImportToolOptions]) -> Tool: ...
@overload
def from_langchain(source: BaseRetriever | VectorStore, **options: Unpack[RAGToolOptions]) -> RAGTool: ...
@overload
def from_langchain(source: Embeddings, **options: Unpack[ImportEmbeddingsOptions]) -> Embedder: ...
@overload
def from_langchain(source: BaseDocumentCompressor | BaseCrossEncoder) -> Reranker: ...
@overload
def from_langchain(source: LangChainDocument) -> Document: ...
@overload
def from_langchain(source: ToolMessage) -> ToolResult: ...
@overload
def from_langchain(
    source: BaseToolkit | Iterable[BaseTool | Tool], **options: Unpack[ImportToolOptions]
) -> list[Tool]: ...
@overload
def from_langchain(
    source: Iterable[BaseRetriever | VectorStore], **options: Unpack[RAGToolOptions]
) -> list[RAGTool]: ...
@overload
def from_langchain(source: Iterable[BaseTool | Tool | BaseRetriever | VectorStore]) -> list[Tool]: ...
@overload
def from_langchain(source: Iterable[LangChainDocument]) -> list[Document]: ...
@overload
def from_langchain(source: Iterable[ToolMessage]) -> list[ToolResult]: ...
def from_langchain(source: Any, **options: Any) -> Any:
    """Convert a LangChain object, or a collection of them, to rag-tools.

    Args:
        source: A tool, retriever, vector store, embedding model, document compressor, cross-encoder, document or tool
            message, or a list or toolkit of them. A Tool is returned unchanged, and an unmodified result of
            `to_langchain` is unwrapped.
        **options: For a tool, `name`, `description` and `inject`, which maps injected arguments to their values. For
            a retriever or a vector store, those of RAGTool. For an embedding model, `identity` and `max_tokens`.

    Returns:
        A Tool for a tool, a RAGTool for a retriever or a vector store, an Embedder for an embedding model, a Reranker
        for a compressor or a cross-encoder, a Document for a document, a ToolResult for a tool message, and a list of
        those for a collection.

    Raises:
        ToolDefinitionError: `source` cannot be converted or requires a running graph, or two tools share a name.
        UsageError: An option does not apply to `source`.
    """
    match source:
        case BaseTool():
            check_option_names(options, ImportToolOptions.__optional_keys__, "from_langchain, for a tool,")
            if isinstance(source, ExportedTool) and source.is_unmodified and options.keys() <= {"inject"}:
                return source.tool
            return ImportedTool(source, **options)
        case KnowledgeRetriever():
            scoped_tool = RAGTool(source.knowledge, namespace=source.namespace, where=source.where)
            return RAGTool(scoped_tool, **{"k": source.k, **options})
        case BaseRetriever() | VectorStore():
            return RAGTool(source, **options)
        case Embeddings():
            check_option_names(options, ImportEmbeddingsOptions.__optional_keys__, "from_langchain, for embeddings,")
            return import_embeddings(source, **options)
        case BaseDocumentCompressor():
            check_option_names(options, (), "from_langchain, for a reranker,")
            return CompressorReranker(source)
        case BaseCrossEncoder():
            check_option_names(options, (), "from_langchain, for a reranker,")
            return CrossEncoderReranker(source)
        case LangChainDocument():
            check_option_names(options, (), "from_langchain, for a document,")
            return build_document(source.page_content, source.metadata, id=source.id)
        case ToolMessage():
            check_option_names(options, (), "from_langchain, for a message,")
            return replace(to_tool_result(source), name=source.name or "", call_id=source.tool_call_id)
        case Tool():
            check_option_names(options, (), f'"{source.name}" is already converted, so from_langchain')
            return source
        case BaseToolkit():
            return _convert_all(from_langchain, source.get_tools(), options)
    if is_collection(source):
        return _convert_all(from_langchain, source, options)
    raise ToolDefinitionError(
        f"from_langchain cannot convert a {type(source).__name__}. It takes LangChain's tools, toolkits, retrievers, "
        "vector stores, embedding models, rerankers, documents and tool messages. Convert a Runnable with its "
        "as_tool() first, and a function with rag_tools.tool."
    )


def _convert_all(convert: Callable[..., Any], sources: Iterable[Any], options: dict[str, Any]) -> list[Any]:
    converted_items = [convert(source, **options) for source in sources]
    check_unique_tool_names(item.name for item in converted_items if isinstance(item, Tool | BaseTool))
    return converted_items
