"""A LlamaIndex node postprocessor as the reranker of a KnowledgeBase."""

from dataclasses import dataclass

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from rag_tools.adapters import score_ranked_texts


@dataclass(frozen=True)
class PostprocessorReranker:
    """Scores texts with `postprocessor`. Those that it drops come last."""

    postprocessor: BaseNodePostprocessor

    def __call__(self, query: str, texts: list[str]) -> list[float]:
        postprocessor = self.postprocessor
        if "top_n" in type(postprocessor).model_fields:
            postprocessor = postprocessor.model_copy(update={"top_n": len(texts)})
        nodes = [NodeWithScore(node=TextNode(id_=str(index), text=text)) for index, text in enumerate(texts)]
        ranked_nodes = postprocessor.postprocess_nodes(nodes, QueryBundle(query))
        return score_ranked_texts([(int(node.node_id), node.score) for node in ranked_nodes], len(texts))
