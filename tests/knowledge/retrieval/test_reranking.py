import pytest

from rag_tools import LocalReranker, Passage
from rag_tools.knowledge.retrieval.reranking import rerank_passages

QUERY = "How many people live in Berlin?"
PASSAGES = [
    Passage("It is known for its museums.", "museums", score=30, title="Berlin", heading="Berlin > Culture"),
    Passage("It has 3.5 million inhabitants.", "census", score=1, title="Berlin", heading="Population"),
]
FORMATTED_TEXTS = [f"Berlin > Culture\n{PASSAGES[0].text}", f"Berlin\nPopulation\n{PASSAGES[1].text}"]


def test_custom_reranker_receives_title_and_heading_and_determines_order():
    calls = []
    reranked = rerank_passages(lambda *arguments: calls.append(arguments) or [0.1, 0.2], QUERY, PASSAGES)
    assert calls == [(QUERY, FORMATTED_TEXTS)]
    assert [(passage.text, passage.score) for passage in reranked] == [(PASSAGES[1].text, 0.2), (PASSAGES[0].text, 0.1)]


def test_local_reranker_is_blended_with_retrieval_score():
    reranker = LocalReranker(blend_weight=0.5)
    logits = reranker(QUERY, FORMATTED_TEXTS)
    scores = [passage.score for passage in rerank_passages(reranker, QUERY, PASSAGES)]
    assert scores == pytest.approx([30 + logits[0] / 2, 1 + logits[1] / 2])
    reranker.blend_weight = None
    assert [passage.source for passage in rerank_passages(reranker, QUERY, PASSAGES)] == ["census", "museums"]
