import json

import pytest

from rag_tools import EmbeddingError, LocalReranker, UsageError
from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL

QUERY = "How many people live in Berlin?"
# The example on the model card of cross-encoder/ms-marco-MiniLM-L6-v2, and the float32 scores published there.
MODEL_CARD_SCORES = {
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.": 8.607138,
    "Berlin is well known for its museums.": -4.320078,
}


@pytest.fixture(scope="module")
def reranker():
    return LocalReranker()


def test_scores_match_model_card(reranker):
    assert reranker(QUERY, list(MODEL_CARD_SCORES)) == pytest.approx(list(MODEL_CARD_SCORES.values()), abs=1e-3)


def test_score_does_not_depend_on_other_texts(reranker):
    texts = [*MODEL_CARD_SCORES, "", "[SEP] \ud800", "Paris"]
    assert reranker(QUERY, texts) == [reranker(QUERY, [text])[0] for text in texts]
    assert reranker(QUERY, []) == []


def test_long_input_is_truncated(reranker):
    answer, filler = next(iter(MODEL_CARD_SCORES)), "The soup needs salt. " * 5000
    with_answer, without_answer = reranker(QUERY, [answer + filler, filler + answer])
    assert with_answer > 0 > without_answer
    assert len(reranker(filler, [answer])) == 1


@pytest.mark.parametrize("arguments", [(QUERY, "one text"), (None, ["text"]), (QUERY, [1])])
def test_invalid_input_is_rejected(reranker, arguments):
    with pytest.raises(UsageError, match="list of strings"):
        reranker(*arguments)


@pytest.mark.parametrize("options", [{"blend_weight": 0}, {"blend_weight": "1"}, {"threads": 0}])
def test_invalid_option_is_rejected(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        LocalReranker(**options)


def test_embedding_model_is_rejected():
    with pytest.raises(EmbeddingError, match="not a reranking model"):
        LocalReranker(DEFAULT_MODEL).load_model()


def test_classifier_with_three_labels_is_rejected(model_directory):
    config = {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate("abc"))}
    (model_directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(EmbeddingError, match="3 labels"):
        LocalReranker(model_directory).load_model()
