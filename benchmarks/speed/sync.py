"""Syncing a directory of 10,000 files in which nothing, or one file, has changed.

The files are pieces of the scifact abstracts. The peer is LlamaIndex's way to sync: `SimpleDirectoryReader` into an
`IngestionPipeline` with a document store, which skips documents whose hash it knows. Its stores stay in memory between
runs, which favours it. Both get random vectors, since almost nothing is embedded in the runs that are timed.
"""

import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.scale import RandomEmbedder
from benchmarks.speed.timing import Row, measure_duration, read_lines
from rag_tools import KnowledgeBase
from tests.support.chroma_server import ChromaServer

FILE_COUNT = 10_000
PEER_NAME = "LlamaIndex IngestionPipeline"


def write_files(data: Path, directory: Path, count: int) -> None:
    abstracts = [document["text"] for document in read_lines(data / "retrieval/scifact/docs.jsonl.gz")]
    for number in range(count):
        path = directory / f"part-{number % 100}" / f"note-{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"Note {number}. {abstracts[number % len(abstracts)][:700]}", encoding="utf-8")
    time.sleep(2.5)  # Files that were written within the last clock tick are hashed at every sync.


def build_peer_sync(directory: Path):
    from llama_index.core import MockEmbedding, SimpleDirectoryReader
    from llama_index.core.ingestion import DocstoreStrategy, IngestionPipeline
    from llama_index.core.node_parser import TokenTextSplitter
    from llama_index.core.storage.docstore import SimpleDocumentStore
    from llama_index.core.vector_stores import SimpleVectorStore

    logging.getLogger("httpx").setLevel(logging.WARNING)  # LlamaIndex turns the root logger up to INFO.
    pipeline = IngestionPipeline(
        transformations=[TokenTextSplitter(chunk_size=512), MockEmbedding(embed_dim=384)],
        docstore=SimpleDocumentStore(),
        vector_store=SimpleVectorStore(),
        docstore_strategy=DocstoreStrategy.UPSERTS_AND_DELETE,
        disable_cache=True,
    )
    return lambda: pipeline.run(
        documents=SimpleDirectoryReader(directory, recursive=True, filename_as_id=True).load_data()
    )


def run(data: Path, count: int = FILE_COUNT) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as root, ChromaServer(Path(root, "chroma")) as server:
        directory, index_directory = Path(root, "files"), Path(root, "index")
        write_files(data, directory, count)

        def sync_ours(location, changed_count=0):
            with KnowledgeBase(location, RandomEmbedder()) as kb:
                report = kb.sync(directory)
            assert len(report.unchanged) == count - changed_count

        def sync_peer(changed_count=0):
            assert len(run_pipeline()) == changed_count

        run_pipeline = build_peer_sync(directory)
        run_pipeline()
        sync_ours(index_directory, changed_count=count)
        with KnowledgeBase(index_directory, RandomEmbedder()) as kb:
            kb.copy_to(server.url)
        sync_ours(server.url)

        rounds = [
            (
                measure_duration(lambda: sync_ours(index_directory)),
                measure_duration(lambda: sync_ours(server.url)),
                measure_duration(sync_peer),
            )
            for _ in range(3)
        ]
        local, remote, peers = map(statistics.median, zip(*rounds, strict=True))
        note = "ours includes opening the index"
        yield Row(f"sync {count:,} unchanged files", local, {PEER_NAME: peers}, target="10x", note=note)
        yield Row("the same, to a Chroma server", remote, {PEER_NAME: peers}, note=note)

        (directory / "part-0/note-0.txt").write_text("This note has been rewritten.")
        yield Row(
            "sync after one file changed",
            measure_duration(lambda: sync_ours(index_directory, 1)),
            {PEER_NAME: measure_duration(lambda: sync_peer(1))},
        )
