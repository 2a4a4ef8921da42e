"""Namespace and document calls on a local index of 1,000 and 100,000 documents, and an index of 10,000 namespaces.

Documents have one short chunk and random vectors of dimension 384, so no model is timed. Each time is a median, except
for the first call after a write and the calls that run once.
"""

import random
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed.scale import format_peak_memory, run_in_new_process
from benchmarks.speed.timing import Row, measure_duration
from rag_tools import Document, KnowledgeBase

DOCUMENT_COUNTS = (1_000, 100_000)
NAMESPACE_COUNT = 10_000
REPEAT_COUNT = 15


class RandomVectorEmbedder:
    identity = "random vectors"
    max_tokens = 1000

    def embed_documents(self, texts):
        return np.random.default_rng().standard_normal((len(texts), 384), np.float32)

    embed_queries = embed_documents


def generate_documents(count: int) -> Iterator[Document]:
    generator = random.Random(0)
    for number in range(count):
        text = " ".join(f"word{generator.randrange(5000)}" for _ in range(20))
        yield Document(f"document{number}", text, metadata={"team": number % 100})


def measure_median(call: Callable[[int], object]) -> float:
    return statistics.median(measure_duration(lambda number=number: call(number)) for number in range(REPEAT_COUNT))


def measure_calls(kb: KnowledgeBase, document_count: int) -> dict[str, float]:
    kb.add(generate_documents(document_count))
    tenant = kb.with_namespace("tenant")
    return {
        "add one document": measure_median(lambda number: kb.add(Document(f"new{number}", f"text {number}"))),
        "add_file": measure_median(lambda number: kb.add_file(b"text %d" % number, f"{number}.txt")),
        "delete one document": measure_median(lambda number: kb.delete(f"document{number * 50}")),
        "delete by filter": measure_duration(lambda: kb.delete(where={"team": 99})),
        "get_document": measure_median(lambda number: kb.get_document(f"document{number + 1}")),
        "list_documents, the first 50": measure_median(lambda _: kb.list_documents(limit=50)),
        "list_documents, all": measure_duration(kb.list_documents),
        "list_documents with a filter, first call after a write": measure_duration(
            lambda: kb.list_documents({"team": 0}, 50)
        ),
        "list_documents with a filter": measure_median(lambda number: kb.list_documents({"team": number}, 50)),
        "count_documents, first call after a write": measure_duration(kb.count_documents),
        "add 10 documents to another namespace": measure_duration(lambda: tenant.add(generate_documents(10))),
        "with_namespace and search, in that namespace": measure_median(
            lambda number: kb.with_namespace("tenant").search(f"word{number}")
        ),
        "list_namespaces": measure_median(lambda _: kb.list_namespaces()),
        "delete_namespace of those 10 documents": measure_duration(lambda: kb.delete_namespace("tenant")),
    }


def measure_namespaces(namespace_count: int) -> tuple[float, list[str]]:
    """Return the median time of a namespace's first write and search, and the peak memory after a tenth and all."""
    seconds, memory = [], []
    with tempfile.TemporaryDirectory() as directory, KnowledgeBase(directory, RandomVectorEmbedder()) as kb:
        for number in range(1, namespace_count + 1):
            tenant = kb.with_namespace(f"tenant{number}")
            seconds.append(
                measure_duration(lambda tenant=tenant: (tenant.add(generate_documents(3)), tenant.search("word1")))
            )
            if number in (namespace_count // 10, namespace_count):
                memory.append(format_peak_memory())
    return statistics.median(seconds), memory


def run(data: Path, sizes=DOCUMENT_COUNTS, namespace_count=NAMESPACE_COUNT) -> Iterator[Row]:
    for document_count in sizes:
        with tempfile.TemporaryDirectory() as directory, KnowledgeBase(directory, RandomVectorEmbedder()) as kb:
            for call, seconds in measure_calls(kb, document_count).items():
                yield Row(f"{document_count:,} documents: {call}", seconds)
    seconds, (early_memory, final_memory) = run_in_new_process(measure_namespaces, namespace_count)
    note = f"memory {early_memory} after a tenth of them, {final_memory} after all"
    yield Row(f"{namespace_count:,} namespaces: add 3 documents to a new one and search it", seconds, note=note)
