from ._internal.concurrency import iterate_sync, run_sync
from .agent import Agent, Conversation, Reply, ToolFinished, ToolProgress, ToolStarted
from .documents import Document, FileText, Reader, Section, format_passages, read_file
from .embeddings import Embedder, LocalEmbedder, OpenAIEmbedder, default_embedder
from .errors import (
    EmbeddingError,
    KnowledgeError,
    MissingExtraError,
    ModelError,
    RagToolsError,
    ReadError,
    ToolDefinitionError,
    ToolError,
    UsageError,
)
from .evaluation import Evaluation, evaluate
from .knowledge import Findings, KnowledgeBase, RAGTool, Retriever, SyncProgress, SyncReport, as_passage
from .models import OpenAIChatModel
from .selection import Allow, Offer, RetrievalAugmentedToolSelector, Selection, SelectionPolicy, ToolSelector
from .tools import ChatModel, Image, Tool, Toolbox, ToolCall, ToolContext, ToolResult, legal_name, tool
from .tools.passage import Passage

__version__: str

__all__ = [
    "Agent",
    "Allow",
    "ChatModel",
    "Conversation",
    "Document",
    "Embedder",
    "EmbeddingError",
    "Evaluation",
    "FileText",
    "Findings",
    "Image",
    "KnowledgeBase",
    "KnowledgeError",
    "LocalEmbedder",
    "MissingExtraError",
    "ModelError",
    "Offer",
    "OpenAIChatModel",
    "OpenAIEmbedder",
    "Passage",
    "RAGTool",
    "RagToolsError",
    "ReadError",
    "Reader",
    "Reply",
    "RetrievalAugmentedToolSelector",
    "Retriever",
    "Section",
    "Selection",
    "SelectionPolicy",
    "SyncProgress",
    "SyncReport",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolDefinitionError",
    "ToolError",
    "ToolFinished",
    "ToolProgress",
    "ToolResult",
    "ToolSelector",
    "ToolStarted",
    "Toolbox",
    "UsageError",
    "as_passage",
    "default_embedder",
    "evaluate",
    "format_passages",
    "iterate_sync",
    "legal_name",
    "read_file",
    "run_sync",
    "tool",
]
