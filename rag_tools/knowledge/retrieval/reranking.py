"""Reorders retrieved passages with a reranker."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Real

import numpy as np

from rag_tools.embeddings.reranker import LocalReranker
from rag_tools.errors import KnowledgeError
from rag_tools.tools.passage import Passage

logger = logging.getLogger(__name__)

Reranker = Callable[[str, list[str]], Iterable[float]]
"""A function that takes a query and texts, and returns one score per text. Higher is better."""


def rerank_passages(reranker: Reranker, query: str, passages: list[Passage]) -> list[Passage]:
    """Return `passages` with new scores, best first. If the reranker raises, return them unchanged.

    A `LocalReranker`'s scores are blended with the passages' own. Any other reranker's scores replace them.
    """
    if not passages:
        return []
    try:
        scores = list(reranker(query, [_format_passage(passage) for passage in passages]))
    except Exception:
        logger.warning("The reranker failed, so the passages keep their original order.", exc_info=True)
        return passages
    if len(scores) != len(passages) or not all(map(_is_valid_score, scores)):
        raise KnowledgeError(
            f"The reranker must return one number per text, in the order of the texts. For {len(passages)} texts it "
            f"returned {scores!r:.80}."
        )
    if isinstance(reranker, LocalReranker) and (weight := reranker.blend_weight):
        scores = [passage.score + weight * score for passage, score in zip(passages, scores, strict=True)]
    rescored = [replace(passage, score=float(score)) for passage, score in zip(passages, scores, strict=True)]
    return sorted(rescored, key=lambda passage: -passage.score)


def _format_passage(passage: Passage) -> str:
    """Prepend the title and heading, which often name the subject that the text only refers to."""
    title = "" if passage.heading.startswith(passage.title) else passage.title
    return "\n".join(filter(None, (title, passage.heading, passage.text)))


def _is_valid_score(score: object) -> bool:
    return isinstance(score, Real | np.bool_) and score == score  # NaN is not equal to itself.
