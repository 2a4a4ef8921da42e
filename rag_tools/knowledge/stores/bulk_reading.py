"""Reads whole documents from any store, in batches for writing them to another."""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby

from rag_tools.knowledge.stores.protocol import DocumentRecord, Store, StoredDocument

# PostgreSQL updates the row of each distinct term once per write, so larger writes cost less per chunk.
_CHUNKS_PER_WRITE = 4096
_RECORDS_PER_READ = 256


def batch_by_chunk_count(documents: Iterable[StoredDocument]) -> Iterator[list[StoredDocument]]:
    """Yield the documents in order, in lists of the size of one write."""
    batch: list[StoredDocument] = []
    chunk_count = 0
    for document in documents:
        batch.append(document)
        chunk_count += len(document.chunks)
        if chunk_count >= _CHUNKS_PER_WRITE:
            yield batch
            batch, chunk_count = [], 0
    if batch:
        yield batch


def load_current_versions(store: Store, records: Iterable[DocumentRecord]) -> Iterator[StoredDocument]:
    """Yield the document of each record. One that has been replaced meanwhile is yielded in its new version."""
    for directory_name, directory_records in groupby(records, lambda record: record.directory_name):
        for batch in batched(directory_records, _RECORDS_PER_READ):
            sources_by_version = {record.version: record.source for record in batch}
            while sources_by_version:
                for document in store.load_documents(list(sources_by_version), with_original_text=True):
                    del sources_by_version[document.record.version]
                    yield document
                current_records = store.fetch_records(directory_name, list(sources_by_version.values())).values()
                sources_by_version = {
                    record.version: record.source
                    for record in current_records
                    if record.version not in sources_by_version
                }
