"""Times tool selection: small and large catalogs, a restart, 40,000 tools, and many conversations at once."""

import asyncio
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.peer_embedders import Float32MiniLM
from benchmarks.peer_selectors import build_langchain_embedding_retriever, build_llamaindex_retriever
from benchmarks.speed.scale import RandomEmbedder
from benchmarks.speed.timing import (
    Row,
    build_row,
    format_duration,
    measure_duration,
    measure_median_latencies,
    measure_time_to_first_line,
    read_lines,
)
from rag_tools import ToolSelector
from rag_tools.embeddings import default_embedder
from rag_tools.evaluation.tool_selection import build_messages

_LOAD_TOOLS_SCRIPT = "import gzip, json, sys; tools = [json.loads(line) for line in gzip.open(sys.argv[1])]; "
_OUR_STARTUP_SCRIPT = (
    _LOAD_TOOLS_SCRIPT + "from rag_tools import ToolSelector; print(ToolSelector(tools).select(sys.argv[2]))"
)
_PEER_STARTUP_SCRIPT = _LOAD_TOOLS_SCRIPT + (
    "from benchmarks.peer_embedders import Float32MiniLM; "
    "from benchmarks.peer_selectors import build_langchain_embedding_retriever as peer; "
    "print(peer(tools, Float32MiniLM(), 5)(sys.argv[2]))"
)


class QueryOnlyEmbedder:
    """Embeds queries with the given model. Tools get random vectors, which an exact search scores in the same time."""

    def __init__(self, embedder):
        self.identity, self.embed_queries = embedder.identity, embedder.embed_queries
        self.embed_documents = RandomEmbedder().embed_documents


def run(data: Path) -> Iterator[Row]:
    toole, seal, chat = (data / "tools" / name for name in ("toole", "seal", "bfcl-chat"))
    short_queries = deduplicate_texts(query["query"] for query in read_lines(toole / "queries.jsonl.gz"))
    multi_step_queries = deduplicate_texts(
        query["query"] for query in read_lines(seal / "queries.jsonl.gz") if len(query["relevant"]) > 1
    )
    seal_tools = read_lines(seal / "tools.jsonl.gz")
    yield compare_with_peers("select among 199 tools", read_lines(toole / "tools.jsonl.gz"), short_queries[:300], "3x")
    yield compare_with_peers(
        "select among 4,076 tools, multi-step requests", seal_tools, multi_step_queries[:60], "10x"
    )
    yield from measure_startups(seal / "tools.jsonl.gz", multi_step_queries[60])
    yield from measure_large_catalog(seal_tools, multi_step_queries[100:200])
    yield asyncio.run(
        measure_concurrent_conversations(read_lines(chat / "tools.jsonl.gz"), read_lines(chat / "queries.jsonl.gz"))
    )


def deduplicate_texts(texts):
    return list(dict.fromkeys(texts))


def measure_with_inference_baseline(selector, implementations, queries):
    """Return the median times of ours and the peers, and a note that compares ours with one inference call."""
    ours = {
        "ours": lambda query: selector.select(query).names,
        "inference": lambda query: default_embedder().embed_tokens(query, condense=True),
    }
    times = measure_median_latencies(ours | implementations, queries)
    inference_seconds = times.pop("inference")
    return (
        times,
        f"{times['ours'] / inference_seconds:.2f} times the forward pass of {format_duration(inference_seconds)}",
    )


def compare_with_peers(label, definitions, queries, target):
    peers = {}
    for suffix, embedder in (("", Float32MiniLM()), (" on ours", default_embedder())):
        peers[f"LangChain{suffix}"] = build_langchain_embedding_retriever(definitions, QueryOnlyEmbedder(embedder), 5)
        peers[f"LlamaIndex{suffix}"] = build_llamaindex_retriever(definitions, QueryOnlyEmbedder(embedder), 5)
    times, note = measure_with_inference_baseline(ToolSelector(definitions), peers, queries)
    return build_row(label, times, target, note)


def measure_startups(tools, query):
    """LangChain embeds the tools at every start. LlamaIndex also embeds their schemas, so it is the slower peer."""

    def measure_startup(script, repeats):
        return measure_time_to_first_line("-c", script, str(tools), query, repeats=repeats)

    peers = {"LangChain": measure_startup(_PEER_STARTUP_SCRIPT, 1)}
    note = "from the start of the process, imports included"
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, RAG_TOOLS_CACHE=cache):
        first_seconds, restart_seconds = (
            measure_startup(_OUR_STARTUP_SCRIPT, 1),
            measure_startup(_OUR_STARTUP_SCRIPT, 5),
        )
    yield Row("first selection with an empty cache, 4,076 tools", first_seconds, peers, target="no slower", note=note)
    yield Row("restart to first selection, 4,076 tools", restart_seconds, peers, target="16x", note=note)


def measure_large_catalog(definitions, queries):
    """Repeat each tool ten times under names with the same words, so that only 4,076 tools are embedded."""
    functions = [definition["function"] for definition in definitions]
    copies = [
        {**function, "name": function["name"] + "_" * copy_index} for copy_index in range(10) for function in functions
    ]
    selector = ToolSelector(copies[:40_000])
    times, note = measure_with_inference_baseline(selector, {}, queries)
    yield build_row("select among 40,000 tools, multi-step requests", times, "25 ms", note)
    yield Row("add one tool to 40,000", measure_duration(lambda: selector.add(copies[40_000])))


async def measure_concurrent_conversations(definitions, queries):
    histories = [build_messages(query["query"], query["history"]) for query in queries if query["history"]][:100]
    serial_names = [selection.names for selection in map(ToolSelector(definitions).select, histories)]
    selector = ToolSelector(definitions)
    start = time.perf_counter()
    selections = asyncio.gather(*map(selector.aselect, histories))
    max_pause_seconds = 0.0
    while not selections.done():
        sleep_start = time.perf_counter()
        await asyncio.sleep(0.001)
        max_pause_seconds = max(max_pause_seconds, time.perf_counter() - sleep_start)
    elapsed_seconds = time.perf_counter() - start
    matching_count = sum(
        selection.names == names for selection, names in zip(selections.result(), serial_names, strict=True)
    )
    note = (
        f"longest pause of the event loop {format_duration(max_pause_seconds)}; "
        f"{matching_count} of {len(histories)} equal the serial results"
    )
    return Row(f"{len(histories)} async conversations at once, in all", elapsed_seconds, note=note)
