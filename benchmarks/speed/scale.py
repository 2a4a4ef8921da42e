"""Time, memory and disk at 10,000 and 100,000 chunks, on both stores.

Documents have ten chunks each, made of sentences drawn from the scifact abstracts. Their vectors are random, of
dimension 384, so indexing is timed without the model; exact search costs the same whatever the vectors hold. Queries
are scifact's, embedded by the default model. The Chroma server runs on the same machine. Each step has a new process,
and its memory is that process's peak.
"""

import multiprocessing
import random
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.speed.timing import Row, format_duration, measure_duration, read_lines
from rag_tools import Document, KnowledgeBase, default_embedder
from tests.support.chroma_server import ChromaServer

CHUNK_COUNTS = (10_000, 100_000)
CHUNKS_PER_DOCUMENT = 10


class RandomEmbedder:
    identity = "random vectors"
    max_tokens = 1000

    def count_tokens(self, text):
        return len(text) // 4

    def embed_documents(self, texts):
        return np.random.default_rng().standard_normal((len(texts), 384), np.float32)

    def embed_queries(self, texts):
        return default_embedder().embed_queries(texts)


def generate_documents(data: Path, chunks: int) -> Iterator[Document]:
    abstracts = read_lines(data / "retrieval/scifact/docs.jsonl.gz")
    sentences = [
        sentence for abstract in abstracts for sentence in re.split(r"(?<=\.) ", abstract["text"]) if len(sentence) > 60
    ]
    generator = random.Random(0)
    for number in range(chunks // CHUNKS_PER_DOCUMENT):
        paragraphs = (" ".join(generator.choices(sentences, k=13))[:780] for _ in range(CHUNKS_PER_DOCUMENT))
        yield Document(str(number), "\n\n".join(paragraphs), metadata={"half": number % 2})


def format_peak_memory(process="self") -> str:
    """Linux only: `getrusage` would carry the parent's peak over to a new process."""
    status = Path(f"/proc/{process}/status")
    return f"{int(re.search(r'VmHWM:.*?([0-9]+)', status.read_text())[1]) >> 10} MB" if status.exists() else "unknown"


def format_disk_usage(directory: Path) -> str:
    return f"{sum(path.stat().st_size for path in directory.rglob('*') if path.is_file()) >> 20} MB"


def measure_indexing(data: Path, location: str, chunks: int):
    with KnowledgeBase(location, RandomEmbedder()) as kb:
        return measure_duration(lambda: kb.add(generate_documents(data, chunks))), format_peak_memory()


def measure_searches(data: Path, location: str):
    queries = iter([line["query"] for line in read_lines(data / "retrieval/scifact/queries.jsonl.gz")])
    start = time.perf_counter()
    with KnowledgeBase(location, RandomEmbedder()) as kb:
        assert kb.search(next(queries))
        first = time.perf_counter() - start

        def measure_median_search(repeat_count, where=None, before=lambda: None):
            seconds = []
            for _ in range(repeat_count):
                before()
                seconds.append(measure_duration(lambda: kb.search(next(queries), where=where)))
            return statistics.median(seconds)

        changed = measure_median_search(5, before=lambda: kb.add([Document("changing", next(queries))]))
        return first, measure_median_search(100), measure_median_search(100, {"half": 1}), changed, format_peak_memory()


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_store(
    data: Path, location: str, directory: Path, chunks: int, server: ChromaServer | None
) -> Iterator[Row]:
    case = f"{chunks:,} chunks {'on Chroma' if server else 'in SQLite'}"
    seconds, memory = run_in_new_process(measure_indexing, data, location, chunks)
    server_memory = f"; the server {format_peak_memory(server.process.pid)}" if server else ""
    yield Row(
        f"{case}: index, without the model",
        seconds,
        note=f"disk {format_disk_usage(directory)}; memory {memory}{server_memory}",
    )
    note = ""
    if server:  # Indexing leaves the search cache ready for SQLite, but not for Chroma.
        uncached = run_in_new_process(measure_searches, data, location)
        note = f"the first time on a machine, {format_duration(uncached[0])} and {uncached[-1]}"
    first, plain, filtered, changed, memory = run_in_new_process(measure_searches, data, location)
    yield Row(f"{case}: open and first search", first, note=note)
    target = "25 ms, 1 GB" if chunks == CHUNK_COUNTS[-1] else ""
    yield Row(f"{case}: search", plain, target=target, note=f"memory {memory}")
    yield Row(f"{case}: search with a filter that half pass", filtered)
    yield Row(f"{case}: search after one document changed", changed)


def run(data: Path, sizes=CHUNK_COUNTS) -> Iterator[Row]:
    for chunks in sizes:
        with tempfile.TemporaryDirectory() as directory:
            yield from measure_store(data, directory, Path(directory), chunks, None)
        with tempfile.TemporaryDirectory() as directory, ChromaServer(directory) as server:
            yield from measure_store(data, server.url, Path(directory), chunks, server)
