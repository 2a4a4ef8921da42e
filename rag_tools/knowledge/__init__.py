"""The knowledge base, and the tool that answers from it."""

from rag_tools.knowledge.document_listing import DocumentInfo
from rag_tools.knowledge.indexing.sync_report import SyncProgress, SyncReport
from rag_tools.knowledge.indexing.watch import DirectoryWatcher
from rag_tools.knowledge.knowledge_base import KnowledgeBase
from rag_tools.knowledge.rag_tool import Findings, RAGTool
from rag_tools.knowledge.retrieval.foreign_retrievers import Retriever
from rag_tools.knowledge.retrieval.passage_conversion import as_passage
from rag_tools.knowledge.stores.protocol import DocumentRecord, DocumentSummary, IndexSettings, Store, StoredDocument

__all__ = [
    "DirectoryWatcher",
    "DocumentInfo",
    "DocumentRecord",
    "DocumentSummary",
    "Findings",
    "IndexSettings",
    "KnowledgeBase",
    "RAGTool",
    "Retriever",
    "Store",
    "StoredDocument",
    "SyncProgress",
    "SyncReport",
    "as_passage",
]
