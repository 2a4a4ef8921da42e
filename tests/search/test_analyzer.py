import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.search.analyzer import analyze, split_identifier
from rag_tools.search.terms import hash_terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("refunding", "Refunds"),
        ("user id", "getUserID"),
        ("read file", "fs.read_file"),
        ("cafe", "Café"),
        ("café", "cafe\u0301"),
        ("STRASSE", "Straße"),
        ("file", "ﬁle"),
        ("ＡＢＣ", "abc"),
        ("cooperate", "co\u00adoperate"),
        ("电池", "请给电池充电"),
        ("バッテリー", "予備バッテリーを使う"),
        ("배터리", "배터리를 충전하세요"),
        ("แบตเตอรี่", "ชาร์จแบตเตอรี่ก่อน"),
        ("книга", "книгами"),
        ("किताब", "किताबें"),
        ("WHO", "The WHO reports"),
    ],
)
def test_query_terms_match_inflections_and_other_spellings(query, text):
    assert analyze(query)
    assert set(analyze(query)) <= set(analyze(text))


def test_question_words_are_not_terms():
    assert analyze("What is the refund policy's limit?") == ["refund", "polici", "limit"]


def test_identifiers_are_split_into_words():
    assert split_identifier("files.getUserIDs_v2") == "files get User IDs v 2"


@given(st.text())
def test_hash_terms_returns_one_hash_per_analyzed_term(text):
    assert len(hash_terms(text)) == len(analyze(text))


def test_combining_marks_beyond_limit_are_ignored():
    assert analyze("क" + "\u093c\u0951" * 5000) == analyze("क" + "\u093c\u0951" * 15)


@given(st.from_regex(r"\(?[A-Za-z][a-z]{0,6}[.,?)]{0,2}", fullmatch=True) | st.sampled_from(["The", "I", "A", "it."]))
def test_plain_word_has_the_terms_that_it_has_in_a_sentence(word):
    assert analyze(word) == analyze(f"- {word}")
