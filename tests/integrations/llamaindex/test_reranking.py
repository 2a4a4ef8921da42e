from llama_index.core.postprocessor import LLMRerank
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from rag_tools import Document, KnowledgeBase
from rag_tools_llamaindex import from_llamaindex


def test_reranker_scores_every_text_in_input_order(server, llm):
    server.add("Doc: 3, Relevance: 9\nDoc: 1, Relevance: 6\nDoc: 4, Relevance: 2")
    postprocessor = LLMRerank(llm=llm, top_n=1)
    scores = from_llamaindex(postprocessor)("query", ["a", "b", "c", "a"])
    assert sorted(range(4), key=lambda index: -scores[index]) == [2, 0, 3, 1]
    assert postprocessor.top_n == 1


def test_postprocessor_without_scores_reorders_a_search(tmp_path):
    class ShortestFirst(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            return sorted(nodes, key=lambda node: len(node.text))

    with KnowledgeBase(tmp_path, reranker=from_llamaindex(ShortestFirst())) as knowledge:
        knowledge.add([Document("long", "Employees get 27 days of paid vacation."), Document("short", "Vacation.")])
        assert [passage.source for passage in knowledge.search("27 days of paid vacation")] == ["short", "long"]
