"""Indexing and searching, compared with LlamaIndex on embedded Chroma."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peer_embedders import Float32MiniLM
from benchmarks.retrieval_accuracy import build_llamaindex_index, build_llamaindex_nodes
from benchmarks.speed.timing import (
    Row,
    build_row,
    format_duration,
    measure_duration,
    measure_median_latencies,
    read_lines,
)
from rag_tools import Document, KnowledgeBase, default_embedder

PEER = "LlamaIndex"
INDEXING_ROUNDS = 4


def run(data):
    documents = read_lines(data / "retrieval/covidqa/docs.jsonl.gz")
    queries = list(dict.fromkeys(line["query"] for line in read_lines(data / "retrieval/covidqa/queries.jsonl.gz")))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        yield from compare_with_llamaindex(documents, queries, Path(directory))


def compare_with_llamaindex(documents, queries, directory):
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

    partition_by_id = {document["id"]: number % 2 for number, document in enumerate(documents)}
    knowledge, peer_embedder = KnowledgeBase(directory / "ours"), Float32MiniLM()
    # Imports and models are loaded before timing starts.
    for embedder in (peer_embedder, default_embedder()):
        build_llamaindex_index(build_llamaindex_nodes(documents[:1], 512, 0)[:4], embedder, directory / "warm")
    peer_index = build_llamaindex_index([], peer_embedder, directory / PEER)

    def index_ours(batch):
        knowledge.add([Document(d["id"], d["text"], d["title"], {"half": partition_by_id[d["id"]]}) for d in batch])
        knowledge.search("A search brings the keyword index up to date.")

    def index_peer(batch):
        nodes = build_llamaindex_nodes(batch, chunk_size=512, chunk_overlap=200)  # LlamaIndex's default overlap
        for node in nodes:
            node.metadata, node.excluded_embed_metadata_keys = {"half": partition_by_id[node.ref_doc_id]}, ["half"]
        peer_index.insert_nodes(nodes)

    # A shared machine's speed drifts within a minute, so the two are interleaved.
    times = {"ours": 0.0, PEER: 0.0}
    for round_index in range(INDEXING_ROUNDS):
        for name, index_batch in (("ours", index_ours), (PEER, index_peer)):
            times[name] += measure_duration(partial(index_batch, documents[round_index::INDEXING_ROUNDS]))
    yield build_row(
        "index covidqa", times, "2.5x", "we embed all the text; the peer, the first 256 tokens of each chunk"
    )

    def build_implementations(where, filters):
        retriever = peer_index.as_retriever(similarity_top_k=5, filters=filters)
        return {"ours": lambda query: knowledge.search(query, where=where), PEER: retriever.retrieve}

    def embed_query(query):
        return knowledge.embedder.embed_queries([knowledge.embedder.condense_query(query)])

    times = measure_median_latencies(
        {**build_implementations(None, None), "floor": embed_query},
        queries[:400],
    )
    floor = times.pop("floor")
    yield build_row("search covidqa", times, "2x", f"the model's forward pass alone: {format_duration(floor)}")
    filters = MetadataFilters(filters=[MetadataFilter(key="half", value=1)])
    yield build_row(
        "search covidqa, filter passes half",
        measure_median_latencies(build_implementations({"half": 1}, filters), queries[600:750]),
    )
    yield Row(
        "search covidqa right after one document changed", measure_search_after_change(knowledge, queries[900:920])
    )
    knowledge.close()


def measure_search_after_change(knowledge, queries):
    times = []
    for number, query in enumerate(queries):
        knowledge.add([Document("changing", f"Revision {number}. " + "Some text that is cut into chunks. " * 100)])
        times.append(measure_duration(lambda query=query: knowledge.search(query)))
    return float(np.median(times))
