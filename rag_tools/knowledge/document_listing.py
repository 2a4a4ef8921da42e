"""Lists the documents of one namespace, and reads single documents whole."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from typing import Any, NamedTuple

from rag_tools.documents.document import Chunk, Document, join_chunks
from rag_tools.errors import DocumentNotFoundError, UsageError
from rag_tools.knowledge.indexing.splits.split import get_reading_order
from rag_tools.knowledge.indexing.splits.stored_splits import find_records_by_origin
from rag_tools.knowledge.retrieval.passage_conversion import build_passage
from rag_tools.knowledge.stores.filters import parse_filter
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store, StoredDocument
from rag_tools.knowledge.stores.record_filter import RecordFilter, filter_chunks
from rag_tools.tools.passage import Passage

_ESTIMATED_BYTES_PER_RECORD = 800
# The limit on retries when concurrent writers keep replacing the document that is being read.
_MAX_READ_ATTEMPTS = 20


@dataclass(frozen=True)
class DocumentInfo:
    """A document in an index, without its text.

    Attributes:
        source: The file's path within its synced directory, or the id or name of an added document.
        folder: The name of the synced directory in the index, or None for an added document.
        title: The document's title.
        metadata: The document's metadata.
        chunk_count: The number of its passages.
        url: The URL that its passages link to, if there is one.
        warning: Why part of the file could not be read, or "".
    """

    source: str
    folder: str | None = None
    title: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    chunk_count: int = 0
    url: str | None = None
    warning: str = ""


class _DocumentPart(NamedTuple):
    """A stored document, and those of its chunks that pass a filter, by index."""

    document: StoredDocument
    chunks: Mapping[int, Chunk]

    def build_text(self) -> str:
        original_text, is_whole = self.document.original_text, len(self.chunks) == len(self.document.chunks)
        return original_text if is_whole and original_text is not None else join_chunks(self.chunks.values())


class DocumentListing:
    """The documents of `store`. The splits of a file that were added without ids count as one document.

    Args:
        store: The namespace.
        select_records: Applies a filter in the server. By default all records are loaded, and filtered in memory.
    """

    def __init__(
        self, store: Store, select_records: Callable[[Mapping[str, Any]], Iterable[DocumentRecord]] | None = None
    ) -> None:
        self._store = store
        self._select_in_server = select_records
        self._cached_filter: tuple[str, RecordFilter] | None = None
        self._cached_count: tuple[str, int] | None = None

    @property
    def memory_bytes(self) -> int:
        """An estimate of the memory that the cached records use."""
        return len(self._cached_filter[1].records) * _ESTIMATED_BYTES_PER_RECORD if self._cached_filter else 0

    def iterate_documents(self, where: Mapping[str, Any] | None) -> Iterator[list[DocumentRecord]]:
        """Yield the records of each document that has a chunk that passes `where`, by directory name and source."""
        records: Iterable[DocumentRecord] = self._store.iterate_records()
        if parse_filter(where) is not None:
            records = (self._select_in_server or self._get_record_filter().select_records)(where or {})
        # Generated ids start with the file's name, so the splits of all files with that name are adjacent.
        for _, adjacent_records in groupby(records, _get_id_prefix):
            records_by_source: dict[str, list[DocumentRecord]] = {}
            for record in adjacent_records:
                records_by_source.setdefault(record.cited_source, []).append(record)
            yield from records_by_source.values()

    def count_documents(self, where: Mapping[str, Any] | None) -> int:
        """Return the number of documents that `iterate_documents` yields."""
        if parse_filter(where) is not None:
            return sum(1 for _ in self.iterate_documents(where))
        revision, cached = self._store.get_revision(), self._cached_count
        if cached is None or cached[0] != revision:
            cached = self._cached_count = revision, sum(1 for _ in self.iterate_documents(None))
        return cached[1]

    def read_document(self, source: str, directory_name: str | None, where: Mapping[str, Any] | None) -> Document:
        """Implement `KnowledgeBase.get_document`."""
        parts = self._load_parts(source, directory_name, where)
        info = build_document_info([part.document.record for part in parts])
        return Document(source, "\n\n".join(part.build_text() for part in parts), info.title, info.metadata)

    def read_passages(self, source: str, directory_name: str | None, where: Mapping[str, Any] | None) -> list[Passage]:
        """Implement `KnowledgeBase.get_passages`."""
        parts = self._load_parts(source, directory_name, where)
        return [
            build_passage(document.record, chunk, index)
            for document, chunks in parts
            for index, chunk in chunks.items()
        ]

    def _get_record_filter(self) -> RecordFilter:
        revision, cached = self._store.get_revision(), self._cached_filter
        if cached is None or cached[0] != revision:
            cached = self._cached_filter = revision, RecordFilter(self._store, list(self._store.iterate_records()))
        return cached[1]

    def _load_parts(
        self, source: str, directory_name: str | None, where: Mapping[str, Any] | None
    ) -> list[_DocumentPart]:
        documents = self._load_documents(source, directory_name)
        parts = [part for part in self._filter_documents(documents, where) if part.chunks]
        directory_names = sorted({part.document.record.directory_name or "" for part in parts})
        if not parts:
            raise build_not_found_error(source)
        if len(directory_names) > 1:
            raise UsageError(
                f"Several documents have the source {source!r:.200}. Pass folder= with one of {directory_names}, "
                'where "" selects the added document.'
            )
        return sorted(parts, key=lambda part: get_reading_order(part.document.record))

    def _load_documents(self, source: str, directory_name: str | None) -> list[StoredDocument]:
        store = self._store
        names = ["", *store.list_directory_names()] if directory_name is None else [directory_name]
        for _ in range(_MAX_READ_ATTEMPTS):
            records = [record for name in names for record in store.fetch_records(name or None, [source]).values()]
            if "" in names:
                records += find_records_by_origin(store, {source})
            documents = list(store.load_documents([record.version for record in records], with_original_text=True))
            if len(documents) == len(records):
                break
        return documents

    def _filter_documents(
        self, documents: list[StoredDocument], where: Mapping[str, Any] | None
    ) -> list[_DocumentPart]:
        try:
            masks = filter_chunks(documents, where)
        except UsageError:
            # A filter can be invalid for these documents alone, but valid for the namespace, as a search would find.
            # The error would then reveal that a document outside the filter exists.
            versions = {record.version for record in self._get_record_filter().select_records(where, all_chunks=True)}
            return [
                _DocumentPart(document, dict(enumerate(document.chunks)))
                for document in documents
                if document.record.version in versions
            ]
        return [
            _DocumentPart(document, dict(compress(enumerate(document.chunks), mask)))
            for document, mask in zip(documents, masks, strict=True)
        ]


def build_document_info(records: Sequence[DocumentRecord]) -> DocumentInfo:
    """Describe one document. If it consists of several splits, its metadata is what all of them share."""
    first = records[0]
    metadata = {
        key: value
        for key, value in first.metadata.items()
        if all(other.metadata.get(key) == value for other in records[1:])
    }
    return DocumentInfo(
        source=first.cited_source,
        folder=first.directory_name,
        title=first.title,
        metadata=copy.deepcopy(metadata) if metadata else {},
        chunk_count=sum(record.chunk_count for record in records),
        url=first.cited_url,
        warning=first.warning,
    )


def build_not_found_error(source: str) -> DocumentNotFoundError:
    """Return the error for a document that is missing or filtered out. It does not say which."""
    return DocumentNotFoundError(
        f"No document has the source {source!r:.200}. List the documents to see their sources."
    )


def _get_id_prefix(record: DocumentRecord) -> tuple[str | None, str]:
    return record.directory_name, origin.id_prefix if (origin := record.origin) else record.source
