"""Selects the tools that a model needs for a request."""

from rag_tools.selection.compat import RetrievalAugmentedToolSelector
from rag_tools.selection.learning.generation import GenerationProgress
from rag_tools.selection.offer import Offer, OfferState, ToolAddition, ToolGroup
from rag_tools.selection.permission import Allow
from rag_tools.selection.policy import SelectionPolicy
from rag_tools.selection.ranking.ranker import MAX_HISTORY_TURNS
from rag_tools.selection.retrieval_tools import get_pinned_retrieval_names
from rag_tools.selection.selection import Choice, Selection
from rag_tools.selection.selector import MAX_TOOLS_PER_REQUEST, ToolSelector

__all__ = [
    "MAX_HISTORY_TURNS",
    "MAX_TOOLS_PER_REQUEST",
    "Allow",
    "Choice",
    "GenerationProgress",
    "Offer",
    "OfferState",
    "RetrievalAugmentedToolSelector",
    "Selection",
    "SelectionPolicy",
    "ToolAddition",
    "ToolGroup",
    "ToolSelector",
    "get_pinned_retrieval_names",
]
