"""Test data and inspection functions for the tests of knowledge bases."""

import re
import zlib

import numpy as np

from rag_tools import Document


class CountingEmbedder:
    """Embeds hashed word counts and records each batch, for tests of which texts are embedded and when."""

    def __init__(self, identity="words", dimension=64, max_tokens=2000, fail_after=None):
        self.identity, self.dimension, self.max_tokens, self.fail_after = identity, dimension, max_tokens, fail_after
        self.batches = []

    @property
    def texts(self):
        return [text for batch in self.batches for text in batch]

    def embed_documents(self, texts):
        if self.fail_after is not None and len(self.batches) >= self.fail_after:
            raise ConnectionError("the service is down")
        self.batches.append(list(texts))
        return self.embed_queries(texts)

    def embed_queries(self, texts):
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        for row, text in enumerate(texts):
            for word in re.findall(r"\w+", text.lower()):
                vectors[row, zlib.crc32(word.encode()) % self.dimension] += 1
        return vectors


def write_files(directory, texts_by_path):
    for path, text in texts_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)
    return directory


def build_paragraphs(tag, count):
    """Return text that is split into `count` chunks, each of which starts with `tag`."""
    return "\n\n".join(f"{tag} part{number} " + "filler words here " * 38 + "end." for number in range(count))


def build_notes(count, tag="note"):
    return [Document(f"{tag}{number}", f"{tag} number {number}") for number in range(count)]


def load_stored_chunks(kb):
    """Return every document in the store, as {(directory name, source): [text of each chunk]}."""
    store = kb._backend
    return {
        (document.record.directory_name, document.record.source): [chunk.text for chunk in document.chunks]
        for document in store.load_documents(store.list_versions())
    }


def search_all_texts(kb):
    """Return {source: text} for every passage that a search can return. Each document must have one chunk."""
    passages = kb.search("anything", k=10_000)
    assert len({(passage.folder, passage.source) for passage in passages}) == len(passages)
    return {passage.source: passage.text for passage in passages}


def find_files_containing(directory, content):
    return [path for path in directory.rglob("*") if path.is_file() and content in path.read_bytes()]
