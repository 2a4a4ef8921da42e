"""Defines the terms of a stored chunk, for the index in memory and for the stores that search by themselves."""

import numpy as np

from rag_tools.documents.document import Chunk
from rag_tools.knowledge.stores.protocol import DocumentRecord
from rag_tools.search.bm25 import BM25Index
from rag_tools.search.postings import TERM_MASK
from rag_tools.search.terms import TermIds, hash_exact_terms, hash_terms

CHUNK_BM25 = BM25Index(k1=0.6, b=0.7, bigram_weight=0.4, ngram_weight=0.23, exact_weight=3.0)
"""An empty index with the settings for chunks."""


def build_bm25_text(record: DocumentRecord, chunk: Chunk) -> str:
    """Return the text that BM25 indexes for a chunk of the document `record`."""
    # A file's path describes its content, whereas an added document's id is often an arbitrary key.
    name = record.title if record.directory_name is None else f"{record.title} {record.source.rsplit('.', 1)[0]}"
    return f"{name} {chunk.heading} {chunk.text}"


def hash_keywords(text: str) -> TermIds:
    """Return the distinct words and exact terms of `text`: those of its terms by which a server finds candidates."""
    return np.unique(np.append(hash_terms(text), hash_exact_terms(text)) & TERM_MASK)
