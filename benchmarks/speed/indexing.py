"""First-time indexing beside LlamaIndex: through a remote embedder, and from a directory of PDF and Office files.

Both sides end with an index on disk: ours in its default store, and LlamaIndex's in embedded Chroma.
"""

import asyncio
import base64
import json
import multiprocessing
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched, cycle
from pathlib import Path

import chromadb
import numpy as np
from llama_index.core import Document as LlamaDocument
from llama_index.core import SimpleDirectoryReader
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.vector_stores.chroma import ChromaVectorStore

from benchmarks.peer_embedders import Float32MiniLM, build_llamaindex_embedding
from benchmarks.speed.readers import load_articles, write_docx, write_pdf_pages, write_pptx, write_xlsx
from benchmarks.speed.timing import Row, measure_duration
from rag_tools import Document, KnowledgeBase, OpenAIEmbedder, default_embedder

CHUNK_COUNT = 10_000
CHUNK_CHARACTERS = 750
CHROMA_BATCH_SIZE = 5000  # Chroma rejects a larger one.
FILE_COUNT = 1000
REQUEST_SECONDS = 0.2
DIMENSION = 1536
WRITERS_BY_EXTENSION = {"pdf": write_pdf_pages, "docx": write_docx, "pptx": write_pptx, "xlsx": write_xlsx}


class SlowEmbeddingsHandler(BaseHTTPRequestHandler):
    """Answers with prepared random vectors, so that the server takes almost no CPU time from the client."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    vectors = ()

    def do_POST(self):
        deadline = time.monotonic() + REQUEST_SECONDS
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        items = (
            f'{{"object": "embedding", "index": {index}, "embedding": "{self.vectors[hash(text) % CHUNK_COUNT]}"}}'
            for index, text in enumerate(texts)
        )
        payload = f'{{"object": "list", "model": "any", "data": [{",".join(items)}]}}'.encode()
        time.sleep(max(deadline - time.monotonic(), 0))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *arguments):
        pass


def serve_embeddings(connection):
    vectors = np.random.default_rng(0).standard_normal((CHUNK_COUNT, DIMENSION), np.float32)
    SlowEmbeddingsHandler.vectors = [base64.b64encode(vector).decode() for vector in vectors]
    ThreadingHTTPServer.request_queue_size = 1024
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowEmbeddingsHandler)
    connection.send(f"http://127.0.0.1:{server.server_port}/v1")
    server.serve_forever()


@contextmanager
def start_embeddings_server():
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe()
    process = context.Process(target=serve_embeddings, args=(sender,), daemon=True)
    process.start()
    try:
        yield receiver.recv()
    finally:
        process.kill()


def build_pipeline(embed_model, directory):
    """Return LlamaIndex's pipeline. Without `directory` it stores nothing."""
    vector_store = None
    if directory:
        client = chromadb.PersistentClient(str(directory), chromadb.Settings(anonymized_telemetry=False))
        vector_store = ChromaVectorStore(client.create_collection("peer", embedding_function=None))
    transformations = [SentenceSplitter(chunk_size=512), embed_model]
    return IngestionPipeline(transformations=transformations, vector_store=vector_store, disable_cache=True)


def measure_remote_indexing(articles, directory) -> Iterator[Row]:
    texts = [f"{index}. {articles[index % len(articles)].text}"[:CHUNK_CHARACTERS] for index in range(CHUNK_COUNT)]

    def index_ours():
        with KnowledgeBase(directory / "remote", OpenAIEmbedder(api_key="none", base_url=base_url)) as knowledge:
            knowledge.add([Document(str(index), text) for index, text in enumerate(texts)])

    def index_peer(peer_directory):
        pipeline = build_pipeline(OpenAIEmbedding(api_key="none", api_base=base_url), peer_directory)
        batch_size = CHROMA_BATCH_SIZE if peer_directory else CHUNK_COUNT

        async def ingest_batches():
            for batch in batched(texts, batch_size, strict=True):
                assert len(await pipeline.arun(documents=[LlamaDocument(text=text) for text in batch])) == batch_size

        asyncio.run(ingest_batches())

    with start_embeddings_server() as base_url:
        ours = measure_duration(index_ours)
        work = f"index {CHUNK_COUNT:,} chunks through a remote embedder, {REQUEST_SECONDS * 1000:.0f} ms per request"
        yield Row(work, ours, {"LlamaIndex": measure_duration(lambda: index_peer(directory / "chroma"))}, target="2x")
        peers = {"LlamaIndex": measure_duration(lambda: index_peer(None))}
        yield Row("the same, where the peer stores nothing", ours, peers)


def measure_directory_sync(articles, directory) -> Row:
    files_directory = directory / "files"
    files_directory.mkdir()
    samples = random.Random(0).sample(articles, FILE_COUNT)
    for index, (article, (extension, write)) in enumerate(zip(samples, cycle(WRITERS_BY_EXTENSION.items()))):
        write(files_directory / f"{index}.{extension}", [article])

    def sync_ours():
        with KnowledgeBase(directory / "ours") as knowledge:
            assert len(knowledge.sync(files_directory).added) == FILE_COUNT

    def sync_peer():
        documents = SimpleDirectoryReader(files_directory).load_data()
        for document in documents:
            document.metadata = {}  # Chroma rejects the lists that the PPTX reader puts there.
        assert len(pipeline.run(documents=documents)) >= FILE_COUNT

    # The models are loaded before timing starts.
    default_embedder().embed_documents(["text"] * 4)
    pipeline = build_pipeline(build_llamaindex_embedding(Float32MiniLM()), directory / "peer")
    ours = measure_duration(sync_ours)
    peer = measure_duration(sync_peer)
    note = "one abstract per file; the peer's model reads the first 256 tokens of each chunk"
    return Row(f"sync {FILE_COUNT:,} PDF, DOCX, PPTX and XLSX files", ours, {"LlamaIndex": peer}, {}, "2x", note)


def run(data: Path) -> Iterator[Row]:
    articles = load_articles(data)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        yield from measure_remote_indexing(articles, Path(directory))
        yield measure_directory_sync(articles, Path(directory))
