"""What the framework integrations need beyond the public names. Applications do not import this module."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from rag_tools._internal.argument_checks import (
    check_integer,
    check_option_names,
    check_unique_tool_names,
    is_collection,
)
from rag_tools._internal.concurrency import is_loop_blocked, run_in_thread, run_on_loop
from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.documents.origin import build_document, parse_origin
from rag_tools.embeddings.adapted import AdaptedEmbedder
from rag_tools.knowledge import KnowledgeBase, RAGTool
from rag_tools.knowledge.retrieval.chunk_ranking import normalize_scores
from rag_tools.knowledge.retrieval.scope import ResolvedScope, Scope
from rag_tools.knowledge.stores.filters import merge_filters
from rag_tools.models.capabilities import binds_thinking_to_prefix, supports_tool_additions
from rag_tools.selection import MAX_HISTORY_TURNS, get_pinned_retrieval_names
from rag_tools.selection.offer import ToolGroup, build_addition_message
from rag_tools.selection.permission import ToolPredicate, build_tool_predicate
from rag_tools.selection.selector import MAX_TOOLS_PER_REQUEST
from rag_tools.selection.tool_layout import get_narrowed_names
from rag_tools.selection.tool_search import ToolSearchArguments
from rag_tools.tools.call import build_unknown_tool_result
from rag_tools.tools.citations.passage_records import compact_passage_record, deserialize_passage, serialize_passage
from rag_tools.tools.execution.approval import acheck_approval
from rag_tools.tools.result import MAX_RESULT_CHARACTERS, as_json_data, truncate_content
from rag_tools.tools.schema.inlining import inline_references
from rag_tools.tools.schema.portable import build_portable_schema
from rag_tools.tools.toolbox import Toolbox, as_tool
from rag_tools.tools.validation.argument_errors import check_argument_names

__all__ = [
    "MAX_HISTORY_TURNS",
    "MAX_RESULT_CHARACTERS",
    "MAX_TOOLS_PER_REQUEST",
    "AdaptedEmbedder",
    "ForkSafeLock",
    "ResolvedScope",
    "Scope",
    "ToolGroup",
    "ToolPredicate",
    "ToolSearchArguments",
    "acheck_approval",
    "as_json_data",
    "as_tool",
    "as_toolbox",
    "binds_thinking_to_prefix",
    "build_addition_message",
    "build_document",
    "build_portable_schema",
    "build_tool_predicate",
    "build_unknown_tool_result",
    "check_argument_names",
    "check_integer",
    "check_option_names",
    "check_unique_tool_names",
    "compact_passage_record",
    "deserialize_passage",
    "get_narrowed_names",
    "get_pinned_retrieval_names",
    "inline_references",
    "is_collection",
    "is_loop_blocked",
    "merge_filters",
    "normalize_scores",
    "parse_origin",
    "replace_lone_surrogates",
    "run_in_thread",
    "run_on_loop",
    "score_ranked_texts",
    "serialize_passage",
    "supports_tool_additions",
    "truncate_content",
]


def as_toolbox(sources: Any) -> Toolbox:
    """Convert one tool source or several. A KnowledgeBase becomes a RAGTool."""
    return Toolbox(
        RAGTool(source) if isinstance(source, KnowledgeBase) else source
        for source in (sources if is_collection(sources) else [sources])
    )


def score_ranked_texts(ranking: Sequence[tuple[int, Any]], text_count: int) -> list[float]:
    """Convert the output of a framework's reranker to one score per text. Texts that it dropped come last.

    Args:
        ranking: The index and the score of each returned text, best first. If a score is missing or the scores
            contradict that order, scores are derived from the ranks.
        text_count: The number of texts that the reranker was given.
    """
    scores = [score for _, score in ranking]
    if not all(isinstance(score, Real) for score in scores) or scores != sorted(scores, reverse=True):
        scores = [1 - rank / len(ranking) for rank in range(len(ranking))]
    scores_by_index: dict[int, float] = {}
    for (index, _), score in zip(ranking, scores, strict=True):
        scores_by_index.setdefault(index, float(score))
    lowest_score = min(scores_by_index.values(), default=1.0)
    dropped_score = 0.0 if lowest_score > 0 else lowest_score - 1
    return [scores_by_index.get(index, dropped_score) for index in range(text_count)]
