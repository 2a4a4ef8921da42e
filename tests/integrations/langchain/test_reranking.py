import pytest
from langchain_classic.retrievers.document_compressors import CrossEncoderReranker
from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import BaseDocumentCompressor

from rag_tools import Document, KnowledgeBase
from rag_tools_langchain import from_langchain


class LengthScorer(BaseCrossEncoder):
    def score(self, text_pairs):
        return [len(text) for _, text in text_pairs]


class LastDocumentCompressor(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return [documents[-1].model_copy(update={"metadata": documents[-1].metadata | {"relevance_score": -2.0}})]


@pytest.mark.parametrize("source", [LengthScorer(), CrossEncoderReranker(model=LengthScorer(), top_n=1)])
def test_reranker_orders_all_candidates(tmp_path, source):
    texts = ["Refunds.", "Refunds take ten days.", "A refund is paid to the card that was used for the order."]
    with KnowledgeBase(tmp_path, reranker=from_langchain(source)) as knowledge:
        knowledge.add([Document(text=text, id=str(index)) for index, text in enumerate(texts)])
        assert [passage.text for passage in knowledge.search("Refunds")] == texts[::-1]
    assert getattr(source, "top_n", 1) == 1


def test_dropped_texts_score_below_returned_ones():
    assert from_langchain(LastDocumentCompressor())("query", ["same", "same", "same"]) == [-3.0, -3.0, -2.0]
