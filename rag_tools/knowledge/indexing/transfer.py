"""Copies stored documents: to another store, to another directory name, or with another embedder."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from rag_tools.documents.chunking import Chunker
from rag_tools.documents.document import Chunk, Section
from rag_tools.documents.origin import parse_origin, parse_page
from rag_tools.embeddings.embedder import Embedder, embed, l2_normalize
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.indexing.validation import sanitize_text
from rag_tools.knowledge.indexing.writer import hash_text, open_writer
from rag_tools.knowledge.stores.bulk_reading import batch_by_chunk_count, load_current_versions
from rag_tools.knowledge.stores.chroma.collection_search import CollectionRow
from rag_tools.knowledge.stores.chroma.external_collection import ExternalCollection
from rag_tools.knowledge.stores.protocol import (
    DEFAULT_NAMESPACE,
    DocumentRecord,
    Store,
    StoredDocument,
    generate_version,
)

logger = logging.getLogger(__name__)


def copy_documents(source_store: Store, target_store: Store, map_directory_name: Callable[[str], str]) -> int:
    """Copy every document of one namespace with its vectors, and return the number written.

    Documents that the target already has are skipped, so an interrupted copy can be resumed.
    """
    return _write_copies(
        load_current_versions(source_store, source_store.iterate_records()), target_store, map_directory_name
    )


def import_collection(collection: ExternalCollection, target_store: Store, embedder: Embedder) -> int:
    """Copy each record of a user's collection, with its vector, as one document. Return the number written."""
    dimension = embed(embedder, ["dimension"], queries=True).shape[1]

    def convert_records() -> Iterator[StoredDocument]:
        skipped_count = 0
        for record in collection.scan_records():
            if len(record.vector) != dimension:
                raise KnowledgeError(
                    f'{collection.label} holds vectors of dimension {len(record.vector)}, but "{embedder.identity}" '
                    f"returns {dimension}. Pass the embedder that produced them as embedder=."
                )
            if record.text:
                yield _convert_record(record, sanitize_text(record.text))
            else:
                skipped_count += 1
        if skipped_count:
            logger.warning("%s has %d records without text, which were not copied.", collection.label, skipped_count)

    return _write_copies(convert_records(), target_store, lambda name: name)


def rename_directory(store: Store, old_name: str, new_name: str) -> None:
    """Move the documents of a synced directory to another name."""
    records = store.list_records(old_name)
    _write_copies(load_current_versions(store, records.values()), store, lambda _: new_name)
    store.delete_documents(old_name, records)


def reembed_index(source_root: Store, target_root: Store, embedder: Embedder) -> None:
    """Copy every namespace with new vectors. A chunk is split further only if it is too long for `embedder`."""
    for namespace in (DEFAULT_NAMESPACE, *source_root.list_namespaces()):
        source_store = source_root.with_namespace(namespace)
        with open_writer(target_root.with_namespace(namespace), embedder) as writer:
            for document in load_current_versions(source_store, source_store.iterate_records()):
                title = document.record.title
                chunks = [part for chunk in document.chunks for part in _split_chunk(writer.chunker, chunk, title)]
                record = replace(document.record, version=generate_version())
                writer.add_document(record, chunks, original_text=document.original_text)


def _split_chunk(chunker: Chunker, chunk: Chunk, title: str) -> list[Chunk]:
    """Return parts of `chunk` that fit the embedder. Each keeps the page, heading and line range of the whole."""
    parts = chunker.split_sections([Section(chunk.text, chunk.page, chunk.heading)], title)
    if len(parts) < 2:
        return [chunk]
    first, *others = parts
    return [
        replace(chunk, text=chunk.text[: first.start + len(first.text)]),
        *(
            replace(
                chunk,
                text=part.text,
                start=chunk.start + part.start,
                separator=part.separator,
                continues_block=part.continues_block,
            )
            for part in others
        ),
    ]


def _convert_record(record: CollectionRow, text: str) -> StoredDocument:
    """A record that names its source gets a generated id, so that it is still cited by that source and its page."""
    metadata = json.loads(json.dumps(record.metadata, default=str, sort_keys=True))
    origin = parse_origin(metadata)
    document_id = f"{origin.id_prefix}#{hash_text(record.id)[:12]}" if origin else sanitize_text(record.id)
    title, heading = (sanitize_text(str(metadata.get(key) or "")) for key in ("title", "heading"))
    digest = hash_text(json.dumps([text, metadata]))
    return StoredDocument(
        DocumentRecord(None, document_id, "", digest, title, metadata=metadata, chunk_count=1),
        [Chunk(text, page=parse_page(metadata), heading=heading)],
        [hash_text(text)],
        l2_normalize(np.array([record.vector], np.float32)),
    )


def _write_copies(documents: Iterable[StoredDocument], store: Store, map_directory_name: Callable[[str], str]) -> int:
    copied_count = 0
    for old_name, directory_documents in groupby(documents, lambda document: document.record.directory_name):
        name = old_name and map_directory_name(old_name)
        for batch in batch_by_chunk_count(directory_documents):
            records = store.fetch_records(name, [document.record.source for document in batch])
            stored_digests = {(record.source, record.digest) for record in records.values() if record.digest}
            copies = [
                replace(document, record=replace(document.record, directory_name=name, version=generate_version()))
                for document in batch
                if (document.record.source, document.record.digest) not in stored_digests
            ]
            if copies:
                store.write_documents(copies)
            copied_count += len(copies)
    store.collect_garbage()
    return copied_count
