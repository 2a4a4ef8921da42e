"""Searching in PostgreSQL beside a local index and LlamaIndex, and opening an index of up to a million chunks.

Documents have ten chunks each, made of sentences from three scifact abstracts, and queries are scifact's. A text's
vector is the sum of a random vector for each of its words, of dimension 384, so no time is spent in a model. Overlap is
the share of the local index's top 10, which is exact, that PostgreSQL also returns. The indexes with short chunks have
runs of 90 characters from the abstracts, and vectors of dimension 16.

The server runs on the same machine, without fsync. Its memory settings are the defaults, except for building graphs.
"""

import itertools
import multiprocessing
import random
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.server_overlap import QUERY_COUNT, RESULT_COUNT, compare_searches
from benchmarks.speed.postgres_peer import open_peer_search
from benchmarks.speed.scale import format_peak_memory
from benchmarks.speed.timing import Row, format_duration, load_queries, measure_duration, read_lines
from rag_tools import Document, KnowledgeBase
from rag_tools.search.terms import hash_terms
from tests.support.postgres_server import PostgresServer

CHUNK_COUNTS = (10_000, 100_000)
SHORT_CHUNK_COUNTS = (10_000, 1_000_000)
CHUNKS_PER_DOCUMENT = 10
SHORT_CHUNK_CHARACTERS = 90
SHORT_DIMENSION = 16
THREAD_COUNT = 32
CONCURRENT_SEARCH_COUNT = 1000
PROCESS_COUNT = 5
SERVER_SETTINGS = {"maintenance_work_mem": "2GB"}
# Each field's value is the document's number modulo this.
FIELD_MODULI = {"half": 2, "fifth": 5, "tenth": 10, "percentile": 100}
FILTERS = {
    "no filter": [None],
    **{f"a filter that passes {1 / modulus:.0%}": [{name: 1}] for name, modulus in FIELD_MODULI.items()},
    "a new filter each time, which passes 1%": [{"percentile": value} for value in range(100)],
}


class WordVectorEmbedder:
    identity = "random word vectors"
    max_tokens = 1000

    def __init__(self, dimension=384):
        self.dimension = dimension
        self.cosine_spread = 0.07 * (384 / dimension) ** 0.5
        self._word_vectors = np.random.default_rng(0).standard_normal((4096, dimension), np.float32)

    def count_tokens(self, text):
        return len(text) // 4

    def embed_documents(self, texts):
        return np.array([self._word_vectors[np.append(hash_terms(text), 0) % 4096].sum(axis=0) for text in texts])

    embed_queries = embed_documents


def read_abstracts(data: Path) -> list[str]:
    return [line["text"] for line in read_lines(data / "retrieval/scifact/docs.jsonl.gz")]


def generate_documents(data: Path, chunk_count: int) -> Iterator[Document]:
    abstracts, generator = [re.split(r"(?<=\.) ", text) for text in read_abstracts(data)], random.Random(0)
    for number in range(chunk_count // CHUNKS_PER_DOCUMENT):
        sentences = [sentence for abstract in generator.sample(abstracts, 3) for sentence in abstract]
        paragraphs = (" ".join(generator.choices(sentences, k=13))[:780] for _ in range(CHUNKS_PER_DOCUMENT))
        metadata = {name: number % modulus for name, modulus in FIELD_MODULI.items()}
        yield Document(str(number), "\n\n".join(paragraphs), metadata=metadata)


def generate_short_documents(data: Path, chunk_count: int) -> Iterator[Document]:
    words, generator = " ".join(read_abstracts(data)).split(), random.Random(0)
    for number in range(chunk_count // CHUNKS_PER_DOCUMENT):
        starts = generator.sample(range(len(words) - 30), CHUNKS_PER_DOCUMENT)
        paragraphs = (" ".join(words[start : start + 30])[:SHORT_CHUNK_CHARACTERS] for start in starts)
        yield Document(str(number), "\n\n".join(paragraphs))


def load_page_cache(server: PostgresServer) -> None:
    """Read every table and index, since the system may have dropped the pages of those that were written first."""
    server.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
    server.execute("SELECT pg_prewarm(oid, 'read') FROM pg_class WHERE relkind IN ('r', 'i', 't')")


def measure_write(server: PostgresServer, write: Callable[[], object], work: str) -> Row:
    size_query = "SELECT pg_database_size(current_database())"
    ((initial_bytes,),) = server.execute(size_query)
    seconds = measure_duration(write)
    server.execute("VACUUM ANALYZE")  # Autovacuum would do this within a minute.
    disk_bytes = server.execute(size_query)[0][0] - initial_bytes
    ((chunk_count,),) = server.execute("SELECT chunk_count FROM rag_tools.namespaces")
    return Row(work, seconds, note=f"{chunk_count:,} chunks, {disk_bytes / chunk_count / 1000:.1f} kB each on disk")


def measure_searches(
    server: PostgresServer, searches: dict[str, Callable], queries: list[str], size: str
) -> Iterator[Row]:
    for name, filters in FILTERS.items():
        load_page_cache(server)
        local, ours, peer = compare_searches(searches, queries, filters).values()
        note = f"overlap {ours.overlap:.1%}; the local index takes {format_duration(local.median_seconds)}"
        yield Row(f"{size}: search with {name}", ours.median_seconds, {"LlamaIndex": peer.median_seconds}, note=note)


def measure_throughput(kb: KnowledgeBase, queries: list[str], size: str) -> Row:
    def search(query):
        return kb.search(query, RESULT_COUNT)

    expected = dict(zip(queries, map(search, queries), strict=True))
    requests, results = list(itertools.islice(itertools.cycle(queries), CONCURRENT_SEARCH_COUNT)), []
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        seconds = measure_duration(lambda: results.extend(executor.map(search, requests))) / len(requests)
    changed_count = sum(result != expected[query] for query, result in zip(requests, results, strict=True))
    note = f"{1 / seconds:.0f} searches a second; {changed_count} of {len(requests)} differ from a lone search's result"
    return Row(f"{size}: {THREAD_COUNT} threads, per search", seconds, note=note)


def measure_client(url: str, first_query: str, queries: list[str]) -> tuple[float, float, str]:
    """Return the seconds to open the index and search, the median seconds of later searches, and the peak memory."""
    embedder, opened = WordVectorEmbedder(SHORT_DIMENSION), []

    def open_and_search():
        opened.append(KnowledgeBase(url, embedder))
        opened[0].search(first_query, RESULT_COUNT)

    first_seconds = measure_duration(open_and_search)
    with opened[0] as kb:
        (later,) = compare_searches({"ours": kb.search}, queries).values()
    return first_seconds, later.median_seconds, format_peak_memory()


def measure_new_processes(url: str, queries: list[str], size: str) -> Row:
    results = []
    for first_query in queries[:PROCESS_COUNT]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            results.append(executor.submit(measure_client, url, first_query, queries).result())
    first_seconds, later_seconds, memories = zip(*results, strict=True)
    note = (
        f"later searches take {format_duration(statistics.median(later_seconds))}; "
        f"peak memory after {QUERY_COUNT} of them: {', '.join(sorted(set(memories)))}"
    )
    return Row(f"{size}: open and first search in a new process", statistics.median(first_seconds), note=note)


def measure_index(data: Path, chunk_count: int, queries: list[str]) -> Iterator[Row]:
    size, embedder = f"{chunk_count:,} chunks", WordVectorEmbedder()
    with (
        PostgresServer(**SERVER_SETTINGS) as server,
        tempfile.TemporaryDirectory() as directory,
        KnowledgeBase(directory, embedder) as local_kb,
        KnowledgeBase(server.url, embedder) as kb,
    ):
        local_kb.add(generate_documents(data, chunk_count))
        yield measure_write(server, lambda: local_kb.copy_to(server.url), f"{size}: copy_to PostgreSQL")
        with open_peer_search(server, generate_documents(data, chunk_count), embedder, FIELD_MODULI) as peer_search:
            searches = {"local": local_kb.search, "ours": kb.search, "LlamaIndex": peer_search}
            yield from measure_searches(server, searches, queries, size)
        yield measure_throughput(kb, queries, size)


def measure_short_index(data: Path, chunk_count: int, queries: list[str]) -> Iterator[Row]:
    size, embedder = f"{chunk_count:,} short chunks", WordVectorEmbedder(SHORT_DIMENSION)
    with PostgresServer(**SERVER_SETTINGS) as server:
        with KnowledgeBase(server.url, embedder, chunk_size=SHORT_CHUNK_CHARACTERS) as kb:
            yield measure_write(server, lambda: kb.add(generate_short_documents(data, chunk_count)), f"{size}: add")
        load_page_cache(server)
        yield measure_new_processes(server.url, queries, size)


def run(data: Path) -> Iterator[Row]:
    queries = load_queries(data / "retrieval/scifact")[: QUERY_COUNT + 1]
    for chunk_count in CHUNK_COUNTS:
        yield from measure_index(data, chunk_count, queries)
    for chunk_count in SHORT_CHUNK_COUNTS:
        yield from measure_short_index(data, chunk_count, queries)
