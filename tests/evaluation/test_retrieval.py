import json
import math

import pytest

from rag_tools import Document, KnowledgeBase, RetrievalMiss, UsageError, evaluate_retrieval
from rag_tools.evaluation.metrics import compute_span_recall

TEXTS = {"first": "Rank 1: 27 days of leave.", "second": "Rank 2: receipts.", "third": "Rank 3: parking."}


@pytest.fixture(scope="module")
def knowledge(tmp_path_factory):
    def rank_by_number(query, texts):
        return [-int(text.partition("Rank ")[2][0]) for text in texts]

    with KnowledgeBase(tmp_path_factory.mktemp("index"), reranker=rank_by_number) as knowledge:
        knowledge.add([Document(source, text) for source, text in TEXTS.items()])
        yield knowledge


def test_metrics_are_averaged_over_queries_with_their_label(knowledge):
    queries = [
        {"query": "rank", "relevant": ["second", "third"]},
        {"query": "rank", "relevant": "first", "spans": ["27\n days", "parking"]},
    ]
    progress = []
    evaluation = evaluate_retrieval(knowledge, iter(queries), [2, 1], on_progress=progress.append)
    assert (evaluation.at[1].recall, evaluation.at[1].characters) == (0.5, len(TEXTS["first"]))
    assert (evaluation.at[2].recall, evaluation.at[2].mrr, evaluation.at[2].span_recall) == (0.75, 0.75, 0.5)
    assert evaluation.at[2].ndcg == pytest.approx((1 + 1 / (math.log2(3) + 1)) / 2)
    assert evaluation.misses == [
        RetrievalMiss("rank", ["third"], [], ["first", "second"]),
        RetrievalMiss("rank", [], ["parking"], ["first", "second"]),
    ]
    assert progress == [1, 2]
    assert json.loads(json.dumps(evaluation.to_dict()))["at"]["2"]["recall"] == 0.75


def test_grades_are_ndcg_gains(knowledge):
    evaluation = evaluate_retrieval(knowledge, [{"query": "rank", "relevant": {"first": 0, "second": 1, "third": 3}}])
    assert evaluation.at[3].ndcg == pytest.approx((1 / math.log2(3) + 3 / 2) / (3 + 1 / math.log2(3)))
    assert (evaluation.at[3].mrr, evaluation.at[3].span_recall, evaluation.misses) == (0.5, None, [])


def test_filter_applies_and_unlabeled_metrics_print_as_dashes(knowledge):
    evaluation = evaluate_retrieval(knowledge, [{"query": "rank", "spans": "parking"}], [1], where={"source": "third"})
    assert str(evaluation).splitlines()[1].split() == ["1", "-", "-", "-", "100.0%", "16"]


def test_span_recall_respects_character_budget():
    assert compute_span_recall(["one  two", "three"], ["one two", "three"], max_characters=10) == 0.5


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([], "no queries"),
        ("queries.jsonl", "list of labeled queries"),
        (["rank"], "Query 1 must be a mapping"),
        ([{"query": "rank"}], 'Query 1 has no "relevant"'),
        ([{"query": "rank", "relevant": [1]}], "non-empty strings"),
        ([{"query": "rank", "spans": [" "]}], "non-empty strings"),
        ([{"query": "rank", "relevant": {"first": "high"}}], "must be numbers"),
    ],
)
def test_malformed_queries_are_rejected(knowledge, queries, message):
    with pytest.raises(UsageError, match=message):
        evaluate_retrieval(knowledge, queries)
