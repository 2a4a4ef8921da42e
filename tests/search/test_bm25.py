import io
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.search import bm25
from rag_tools.search.analyzer import analyze
from rag_tools.search.bm25 import BM25Index

words = st.sampled_from(["refund", "refunds", "the", "e-bike", "getUser", "电池", "Straße", "42", "?"])
texts = st.lists(words, max_size=8).map(" ".join)


@given(st.lists(texts, min_size=1, max_size=8), texts)
def test_scores_are_those_of_textbook_bm25(rows, query):
    counts = [Counter(analyze(row)) for row in rows]
    mean_length = sum(row_counts.total() for row_counts in counts) / len(rows) or 1

    def compute_term_score(term, row):
        document_frequency = sum(term in row_counts for row_counts in counts)
        idf = math.log(1 + (len(rows) - document_frequency + 0.5) / (document_frequency + 0.5))
        return idf * row[term] * 2.2 / (row[term] + 1.2 * (0.25 + 0.75 * row.total() / mean_length))

    expected = [sum(compute_term_score(term, row) for term in set(analyze(query))) for row in counts]
    assert BM25Index(rows).compute_scores(query) == pytest.approx(expected, rel=1e-4)


@given(st.lists(st.tuples(st.lists(texts, max_size=5), st.sets(st.integers(0, 20))), max_size=5), texts)
def test_an_updated_saved_or_compacted_index_scores_as_a_fresh_one(steps, query):
    options = {"bigram_weight": 0.4, "ngram_weight": 0.2}
    index, rows = BM25Index(**options), {}
    for added, removed in steps:
        rows |= dict(enumerate(added, len(index)))
        index = index.with_texts(added).without_rows([row for row in removed if rows.pop(row, None) is not None])
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **index.to_arrays())
    file.seek(0)
    loaded = BM25Index.from_arrays(np.load(file))
    expected = pytest.approx(BM25Index(rows.values(), **options).compute_scores(query, relative=True), rel=1e-5)
    assert loaded.compute_scores(query, relative=True)[list(rows)] == expected
    assert loaded.compact().compute_scores(query, relative=True) == expected
    assert not np.delete(loaded.compute_scores(query), list(rows)).any()


@given(st.lists(texts, max_size=8), st.lists(texts, min_size=1, max_size=4))
def test_score_matrix_has_the_scores_of_each_query(rows, queries):
    index = BM25Index(rows, bigram_weight=0.4).with_texts(["refund 42", "42"]).without_rows([len(rows)])
    assert index.compute_score_matrix(queries).tolist() == [index.compute_scores(query).tolist() for query in queries]


def test_batches_do_not_change_the_scores(monkeypatch):
    rows = [f"item {number} of lot {number % 7}" for number in range(300)]
    expected = BM25Index(rows).compute_scores("lot 3 item 250")
    monkeypatch.setattr(bm25, "MAX_OCCURRENCES_PER_BATCH", 16)
    monkeypatch.setattr(bm25, "_MAX_MERGED_POSTINGS", 100)
    assert BM25Index(rows).compute_scores("lot 3 item 250") == pytest.approx(expected)


def test_field_weight_increases_score():
    in_name, in_description = BM25Index([[("rain", 3), ("sun", 1)], [("sun", 3), ("rain", 1)]]).compute_scores("rain")
    assert in_name > in_description > 0


def test_bigrams_score_phrase_higher():
    separate_score, phrase_score = BM25Index(["leave if sick", "if sick leave"], bigram_weight=0.4).compute_scores(
        "sick leave"
    )
    assert phrase_score > separate_score


@pytest.mark.parametrize(
    ("query", "text"), [("Versicherung", "Krankenversicherungsbeitrag"), ("warrenty", "warranty"), ("email", "e-mail")]
)
def test_ngrams_match_compounds_and_misspellings(query, text):
    assert not BM25Index([text]).compute_scores(query).any()
    assert BM25Index([text, "other"], ngram_weight=0.2).compute_scores(query).astype(bool).tolist() == [True, False]
