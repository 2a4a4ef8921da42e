"""Measures accuracy on labeled queries."""

from rag_tools.evaluation.retrieval import RetrievalAccuracy, RetrievalEvaluation, RetrievalMiss, evaluate_retrieval
from rag_tools.evaluation.tool_selection import Accuracy, Evaluation, Miss, evaluate

__all__ = [
    "Accuracy",
    "Evaluation",
    "Miss",
    "RetrievalAccuracy",
    "RetrievalEvaluation",
    "RetrievalMiss",
    "evaluate",
    "evaluate_retrieval",
]
