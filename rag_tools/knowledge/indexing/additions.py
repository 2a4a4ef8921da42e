"""Stores the documents that are passed to `KnowledgeBase.add`, and the files that are passed to `add_file`."""

import io
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import iscoroutinefunction
from itertools import batched
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from rag_tools._internal.argument_checks import check_path
from rag_tools.documents.document import Document, Section, join_chunks
from rag_tools.documents.origin import find_origin
from rag_tools.documents.readers import (
    FileText,
    Reader,
    has_built_in_reader,
    is_source_code,
    parse_markdown,
    read_upload,
)
from rag_tools.embeddings.embedder import Embedder
from rag_tools.errors import ReadError, UsageError
from rag_tools.knowledge.indexing.fingerprints import compute_pipeline_version
from rag_tools.knowledge.indexing.splits.replacement import ReplacementPlanner
from rag_tools.knowledge.indexing.splits.stored_splits import SplitCache
from rag_tools.knowledge.indexing.validation import validate_document, validate_document_id, validate_metadata
from rag_tools.knowledge.indexing.writer import DocumentWriter, hash_text, open_writer
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store, generate_version

logger = logging.getLogger(__name__)

type FileData = bytes | bytearray | memoryview | BinaryIO | str | os.PathLike[str]
"""A file's content, an open binary file, or a path."""

_DOCUMENTS_PER_BATCH = 256
_MARKDOWN_SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".qmd", ".rmd"})


def add_documents(store: Store, embedder: Embedder, documents: Iterable[object], split_cache: SplitCache) -> int:
    """Store `documents`, and return the number of chunks written."""
    validated_documents: Iterable[Document] = map(validate_document, documents)
    if isinstance(documents, Sequence):
        # An invalid document in a list adds nothing. An iterator is streamed, so it cannot be validated in advance.
        validated_documents = list(validated_documents)
    planner = ReplacementPlanner(store, split_cache)
    with open_writer(store, embedder) as writer:
        for batch in batched(validated_documents, _DOCUMENTS_PER_BATCH):
            documents_by_id = {document.id: document for document in batch}  # The last document with an id wins.
            if not writer.pending_sources.isdisjoint(documents_by_id):
                writer.flush()
            group_ids = planner.assign_groups(documents_by_id.values())
            records = store.fetch_records(None, documents_by_id)
            for document in documents_by_id.values():
                _add_document(store, writer, document, records.get(document.id), group_ids.get(document.id))
        # Replaced documents are deleted last, so that their vectors are reused and a failure loses no text.
        writer.flush(is_final=True)
        planner.delete_replaced_documents()
    return writer.written_chunk_count


def add_file(
    store: Store,
    embedder: Embedder,
    data: FileData,
    *,
    name: str | None,
    metadata: Mapping[str, Any] | None,
    readers: Mapping[str, Reader],
    use_front_matter: bool,
) -> DocumentRecord:
    """Implement `KnowledgeBase.add_file`, and return the file's record."""
    is_file = hasattr(data, "read") and not isinstance(data, io.TextIOBase) and not iscoroutinefunction(data.read)
    if not (is_file or isinstance(data, bytes | bytearray | memoryview | str | os.PathLike)):
        raise UsageError(
            f"add_file() takes bytes, a binary file or a path, not {type(data).__name__}. "
            'Open a file with mode "rb". For an asynchronous upload, pass `await upload.read()`.'
        )
    name = validate_document_id(_find_file_name(data) if name is None else name, "name")
    user_metadata = validate_metadata(metadata, f'the file "{name}"')
    content = _read_file_data(data, name, readers)
    all_metadata = {**content.metadata, **(content.front_matter if use_front_matter else {}), **user_metadata}
    with open_writer(store, embedder) as writer:
        if not (chunks := writer.chunker.split_sections(content.sections, content.title)):
            raise ReadError(f'"{name}" was not added: {content.warning or "it has no text"}.', path=Path(name))
        digest = hash_text(json.dumps([repr(chunks), content.title, content.warning, all_metadata]))
        record = DocumentRecord(
            None,
            name,
            generate_version(),
            digest,
            content.title,
            content.warning,
            all_metadata,
            chunk_count=len(chunks),
        )
        stored = store.fetch_records(None, [name]).get(name)
        if stored is None or stored.digest != digest:
            writer.add_document(record, chunks)
    return record


def _find_file_name(data: object) -> str:
    path = data if isinstance(data, str | os.PathLike) else getattr(data, "name", None)
    if not isinstance(path, str | os.PathLike):
        raise UsageError('add_file() needs a name, such as name="manual.pdf". Its extension selects the reader.')
    return Path(path).name


def _read_file_data(data: FileData, name: str, readers: Mapping[str, Reader]) -> FileText:
    try:
        if isinstance(data, str | os.PathLike):
            with check_path(data, "add_file() takes bytes, a binary file or a path").open("rb") as file:
                return read_upload(file, name, readers)
        return read_upload(bytes(data) if isinstance(data, bytearray | memoryview) else data, name, readers)
    except ReadError as error:
        raise ReadError(f'"{name}" was not added: {error}', path=Path(name)) from error
    except OSError as error:
        advice = " To add text, pass it as bytes." if isinstance(data, str) else ""
        raise ReadError(
            f'"{name}" was not added: its path cannot be opened: {error.strerror}.{advice}', path=Path(name)
        ) from error


def _add_document(
    store: Store, writer: DocumentWriter, document: Document, stored: DocumentRecord | None, group_id: str | None
) -> None:
    pipeline_version = compute_pipeline_version(writer.chunk_size)
    digest = hash_text(json.dumps([pipeline_version, document.title, document.text, document.metadata]))
    if group_id:
        digest = f"{digest}/{group_id}"  # `Split.from_record` reads the group id back from here.
    if stored and stored.digest == digest:
        return
    if chunks := writer.chunker.split_sections(_parse_sections(document), document.title):
        record = DocumentRecord(None, document.id, generate_version(), digest, document.title, "", document.metadata)
        original_text = None if join_chunks(chunks) == document.text else document.text
        writer.add_document(record, chunks, stored.version if stored else None, original_text)
    else:
        logger.warning("The document %r has no text, so the index holds nothing under its id.", document.id)
        store.delete_documents(None, [document.id])


def _parse_sections(document: Document) -> Sequence[Section]:
    """Read the text as source code or Markdown, unless the document is named like a file of another format."""
    origin = find_origin(document.id, document.metadata)
    suffix = PurePosixPath(origin.source if origin else document.id).suffix.lower()
    if is_source_code(suffix) and document.text.strip():
        line_numbers = () if origin else range(1, document.text.count("\n") + 2)
        return [Section(document.text, line_numbers=tuple(line_numbers), language=suffix.removeprefix("."))]
    sections: Sequence[Section] = ()
    if suffix in _MARKDOWN_SUFFIXES or not has_built_in_reader(suffix):
        sections = parse_markdown(document.text).sections
    if origin or suffix not in _MARKDOWN_SUFFIXES:  # Line numbers help only if the text is a whole file.
        sections = [replace(section, line_numbers=()) for section in sections]
    return sections or [Section(document.text if document.text.strip() else document.title)]
