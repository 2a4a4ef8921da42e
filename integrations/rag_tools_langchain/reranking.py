"""A LangChain document compressor or cross-encoder as the reranker of a KnowledgeBase."""

from dataclasses import dataclass

from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import BaseDocumentCompressor, Document

from rag_tools.adapters import score_ranked_texts

_INDEX_KEY = "rag_tools_index"


@dataclass(frozen=True)
class CrossEncoderReranker:
    """Scores each text with `model`."""

    model: BaseCrossEncoder

    def __call__(self, query: str, texts: list[str]) -> list[float]:
        return [float(score) for score in self.model.score([(query, text) for text in texts])]


@dataclass(frozen=True)
class CompressorReranker:
    """Scores texts by the order in which `compressor` returns them. Those that it drops come last."""

    compressor: BaseDocumentCompressor

    def __call__(self, query: str, texts: list[str]) -> list[float]:
        compressor = self.compressor
        if "top_n" in type(compressor).model_fields:
            compressor = compressor.model_copy(update={"top_n": len(texts)})
        inputs = [Document(text, metadata={_INDEX_KEY: index}) for index, text in enumerate(texts)]
        documents = compressor.compress_documents(inputs, query)
        ranking = [(_find_index(document, texts), document.metadata.get("relevance_score")) for document in documents]
        return score_ranked_texts(ranking, len(texts))


def _find_index(document: Document, texts: list[str]) -> int:
    index: int | None = document.metadata.get(_INDEX_KEY)
    return texts.index(document.page_content) if index is None else index  # Some compressors drop the metadata.
