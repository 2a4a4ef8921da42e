from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Passage
from rag_tools.knowledge.retrieval.sentence_matching import RESCORED_PASSAGE_COUNT, boost_sentence_matches


def build_passages(texts):
    return [Passage(text, str(index), score=-0.01 * index) for index, text in enumerate(texts)]


def test_terms_in_one_sentence_outrank_the_same_terms_in_several():
    passages = build_passages(["A study began. Incubation varies. The period ended.", "Incubation periods: a study."])
    assert boost_sentence_matches(passages, "Which study gives the incubation period?", 1)[0].source == "1"


def test_number_inside_another_number_is_not_a_match():
    passages = build_passages(["Nothing here.", "Room 1200 is closed."])
    assert boost_sentence_matches(passages, "12", 2) == passages


@given(st.lists(st.text("abc. \n", max_size=20), max_size=RESCORED_PASSAGE_COUNT + 5), st.text("abc é日", max_size=8))
def test_result_is_sorted_and_a_smaller_k_gives_its_prefix(texts, query):
    passages = build_passages(texts)
    boosted = boost_sentence_matches(passages, query, len(passages))
    assert sorted(passage.source for passage in boosted) == sorted(passage.source for passage in passages)
    assert [passage.score for passage in boosted] == sorted((passage.score for passage in boosted), reverse=True)
    assert boost_sentence_matches(passages, query, 3) == boosted[:3]
