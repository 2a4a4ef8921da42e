"""Retrieval accuracy of rag-tools and its peers, with the same embedding model.

    python -m benchmarks.retrieval_accuracy DATA [SET ...]

DATA/retrieval/SET/ holds docs.jsonl.gz ({"id", "title", "text"}) and queries.jsonl.gz ({"query", "relevant": {id:
grade}, "spans"}). A set with long documents and answer spans is scored by the share of spans found whole in the first
4,000 characters returned; any other by nDCG@10 over documents.
"""

import argparse
import statistics
import tempfile
import uuid
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from benchmarks.peer_embedders import build_llamaindex_embedding
from benchmarks.speed.timing import read_lines
from rag_tools import Document, KnowledgeBase, LocalReranker, RAGTool, default_embedder
from rag_tools.evaluation.metrics import compute_ndcg, compute_span_recall

RESULT_COUNT = 50
# A reranker scores twice as many candidates, each in about 0.1 s.
RERANKED_RESULT_COUNT = 15
CONTEXT_CHARACTERS = 4000


def build_llamaindex_nodes(documents, chunk_size, chunk_overlap):
    from llama_index.core import Document as LlamaDocument
    from llama_index.core.node_parser import SentenceSplitter

    wrapped = [
        LlamaDocument(id_=document["id"], text=f"{document['title']}\n\n{document['text']}") for document in documents
    ]
    return SentenceSplitter(chunk_size=chunk_size, chunk_overlap=chunk_overlap).get_nodes_from_documents(wrapped)


def build_llamaindex_index(nodes, embedder, directory):
    import chromadb
    from llama_index.core import StorageContext, VectorStoreIndex
    from llama_index.vector_stores.chroma import ChromaVectorStore

    client = chromadb.PersistentClient(str(directory), chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(uuid.uuid4().hex, embedding_function=None)
    storage = StorageContext.from_defaults(vector_store=ChromaVectorStore(chroma_collection=collection))
    return VectorStoreIndex(nodes, storage_context=storage, embed_model=build_llamaindex_embedding(embedder))


def build_bm25_retriever(nodes):
    """bm25s with English stopwords and stemming, as LlamaIndex's own BM25Retriever runs it."""
    import bm25s
    import Stemmer
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore

    def tokenize(texts):
        return bm25s.tokenize(texts, stopwords="en", stemmer=stemmer, show_progress=False)

    class BM25(BaseRetriever):
        def _retrieve(self, query_bundle):
            rows, scores = index.retrieve(tokenize(query_bundle.query_str), k=depth, show_progress=False)
            return [NodeWithScore(node=nodes[r], score=float(s)) for r, s in zip(rows[0], scores[0], strict=True)]

    stemmer, index, depth = Stemmer.Stemmer("english"), bm25s.BM25(), min(RESULT_COUNT, len(nodes))
    index.index(tokenize([node.text for node in nodes]), show_progress=False)
    return BM25()


class SearchFactory:
    """Each build method returns a function from a query to (document id, text) pairs, best first."""

    def __init__(self, documents, directory, exit_stack, reranker):
        self._documents, self._directory, self._exit_stack = documents, directory, exit_stack
        self._reranker = reranker

    def build_llamaindex(self):
        index = build_llamaindex_index(
            build_llamaindex_nodes(self._documents, 512, 200), default_embedder(), self._directory
        )
        return self._wrap_retriever(index.as_retriever(similarity_top_k=RESULT_COUNT))

    def build_bm25(self):
        return self._wrap_retriever(build_bm25_retriever(self._small_nodes))

    def build_tuned_llamaindex(self):
        from llama_index.core.llms import MockLLM
        from llama_index.core.retrievers import QueryFusionRetriever

        index = build_llamaindex_index(self._small_nodes, default_embedder(), self._directory)
        retrievers = [index.as_retriever(similarity_top_k=RESULT_COUNT), build_bm25_retriever(self._small_nodes)]
        # The retriever requires an LLM, but does not call it when num_queries is 1.
        fused = QueryFusionRetriever(
            retrievers, MockLLM(), mode="relative_score", similarity_top_k=RESULT_COUNT, num_queries=1, use_async=False
        )
        return self._wrap_retriever(fused)

    def build_search(self):
        k = RERANKED_RESULT_COUNT if self._reranker else RESULT_COUNT
        return lambda query: [(passage.source, passage.text) for passage in self._knowledge.search(query, k=k)]

    def build_rag_tool(self):
        """With its default k and budget. Its citations count against the 4,000 characters."""
        tool = RAGTool(self._knowledge)

        def search(query):
            result = tool.call({"query": query})
            return [(passage.source, "" if rank else result.content) for rank, passage in enumerate(result.sources)]

        return search

    @cached_property
    def _knowledge(self):
        knowledge = self._exit_stack.enter_context(KnowledgeBase(self._directory / "ours", reranker=self._reranker))
        knowledge.add([Document(item["id"], item["text"], item["title"]) for item in self._documents])
        return knowledge

    @cached_property
    def _small_nodes(self):
        return build_llamaindex_nodes(self._documents, 200, 20)

    @staticmethod
    def _wrap_retriever(retriever):
        return lambda query: [(hit.node.ref_doc_id, hit.text) for hit in retriever.retrieve(query)]


def score_span_recall(query, results):
    return compute_span_recall((text for _, text in results), query["spans"], CONTEXT_CHARACTERS)


def score_ndcg(query, results):
    return compute_ndcg(list(dict.fromkeys(source for source, _ in results)), query["relevant"], 10)


def main():
    names = ["llamaindex", "bm25", "tuned_llamaindex", "search", "rag_tool"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--systems", nargs="+", choices=names, default=names)
    parser.add_argument("--reranker", action="store_true", help="give our knowledge base a LocalReranker")
    parser.add_argument("--step", type=int, default=1, help="use only every STEP-th query")
    options = parser.parse_args()
    reranker = LocalReranker() if options.reranker else None
    root = options.data / "retrieval"
    print("| set | metric |", " | ".join(options.systems), "|\n|---|---|" + "---|" * len(options.systems))
    for name in options.sets or sorted(path.name for path in root.iterdir() if path.is_dir()):
        documents, queries = read_lines(root / name / "docs.jsonl.gz"), read_lines(root / name / "queries.jsonl.gz")
        is_long = statistics.median(len(document["text"]) for document in documents) > CONTEXT_CHARACTERS
        metric = score_span_recall if is_long and all(query.get("spans") for query in queries) else score_ndcg
        cells = []
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, ExitStack() as exit_stack:
            factory = SearchFactory(documents, Path(directory), exit_stack, reranker)
            for system in options.systems:
                search = getattr(factory, f"build_{system}")()
                scores = [100 * metric(query, search(query["query"])) for query in queries[:: options.step]]
                cells.append(f"{statistics.mean(scores):.1f}")
        print(f"| {name} | {metric.__name__.removeprefix('score_')} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
