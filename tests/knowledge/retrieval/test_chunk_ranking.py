from unittest.mock import Mock

import numpy as np

from rag_tools import Document, KnowledgeBase, Passage, RAGTool
from rag_tools.knowledge.retrieval import chunk_ranking
from rag_tools.knowledge.retrieval.chunk_ranking import compute_relatedness, normalize_scores


def test_normalized_scores_keep_order_between_0_and_1():
    scores = normalize_scores([Passage("", "", score=score) for score in (1e6, 12, 5, 0.5, -3, -1e6)])
    assert scores == sorted(set(scores), reverse=True)
    assert (scores[0], scores[2], scores[-1]) == (1, 0.5, 0)


def test_probabilities_of_a_reranker_are_kept():
    assert normalize_scores([Passage("", "", score=score) for score in (0.9, 0.1)]) == [0.9, 0.1]


def test_weak_match_is_related_only_in_a_small_index():
    dense_scores, bm25_scores = np.array([8, 3, 1], np.float32), np.array([0, 0.3, 0], np.float32)
    assert compute_relatedness(dense_scores, bm25_scores, "sick leave", 5).tolist() == [True, True, False]
    assert compute_relatedness(dense_scores, bm25_scores, "sick leave", 10**6).tolist() == [True, False, False]


def test_each_version_of_a_changelog_is_found(tmp_path):
    versions = [f"{major}.{minor}.{patch}" for major in (1, 2) for minor in range(3) for patch in range(3)]
    changes = ["Changed the default port.", "New dark theme.", "Updated translations."]
    text = "".join(f"## {version}\n\n- {changes[index % 4 % 3]}\n\n" for index, version in enumerate(versions))
    with KnowledgeBase(tmp_path) as knowledge:
        knowledge.add(Document("changelog", text))
        tool = RAGTool(knowledge, k=2)
        for version in versions:
            assert version in [passage.heading for passage in tool.call({"query": f"What is in {version}?"}).sources]
        assert not tool.call({"query": "Who composed the Brandenburg concertos?"}).sources


def test_scan_in_a_second_thread_gives_the_same_passages(tmp_path, monkeypatch):
    with KnowledgeBase(tmp_path) as knowledge:
        knowledge.add([Document(name, f"The {name} is serviced yearly.") for name in ("pump", "valve", "boiler")])
        expected = knowledge.search("central heating")
        monkeypatch.setattr(chunk_ranking, "_MIN_ROWS_FOR_SECOND_THREAD", 1)
        monkeypatch.setattr(
            chunk_ranking, "start_in_thread", start_in_thread := Mock(wraps=chunk_ranking.start_in_thread)
        )
        assert knowledge.search("central heating") == expected
    start_in_thread.assert_called_once()
    assert expected[0].source == "boiler"
