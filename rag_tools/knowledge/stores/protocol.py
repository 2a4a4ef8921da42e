"""The interface of a document store, and the records that it holds.

A stored document is immutable: writing it again creates a new version with a new random id. Data derived from a
version therefore stays valid, in any process, for as long as `Store.list_versions` includes it.
"""

import secrets
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from rag_tools.documents.document import Chunk
from rag_tools.documents.origin import Origin, find_origin, find_url
from rag_tools.embeddings.embedder import Vectors
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.cache_directories import get_temporary_directory
from rag_tools.knowledge.stores.format import FORMAT_VERSION

DEFAULT_NAMESPACE = ""
"""The name under which a store keeps the documents that are in no named namespace."""

ChunkId = tuple[str, int]
"""A document's version, and a chunk's index in that document."""


def generate_version() -> str:
    """Return an id for a new version of a document."""
    return secrets.token_hex(12)


@dataclass(frozen=True, slots=True)
class IndexSettings:
    """What an index records once, for all of its namespaces.

    Attributes:
        embedder_id: The identity of the embedder that produced the vectors.
        chunk_size: The target length of a chunk, in characters.
        format_version: The version of the stored format.
    """

    embedder_id: str
    chunk_size: int
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, slots=True)
class DocumentRecord:
    """One version of a document, without its chunks. `directory_name` and `source` together are its key.

    Attributes:
        directory_name: The name of the synced directory that holds the file, or None for an added document.
        source: The file's relative path, or the added document's id.
        version: The id of this version.
        digest: Identifies the content and how it was processed. An equal digest means that no write is needed.
        title: The document's title.
        warning: Why part of the file could not be read.
        metadata: The user's metadata, as JSON-compatible values.
        url: The URL that a sync derived from its `base_url`, or "".
        chunk_count: The number of chunks.
    """

    directory_name: str | None
    source: str
    version: str
    digest: str = ""
    title: str = ""
    warning: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    url: str = ""
    chunk_count: int = 0

    @property
    def sort_key(self) -> tuple[str, str]:
        """Orders records by directory name and source, with the added documents first."""
        return self.directory_name or "", self.source

    @property
    def origin(self) -> Origin | None:
        """The file and page of a document that was added with a generated id."""
        return find_origin(self.source, self.metadata) if self.directory_name is None else None

    @property
    def cited_source(self) -> str:
        """The value of `Passage.source` and of the filter field "source"."""
        return origin.source if (origin := self.origin) else self.source

    @property
    def cited_url(self) -> str | None:
        """The value of `Passage.url`."""
        return self.url or find_url(self.source, self.metadata)

    def get_cited_page(self, chunk_page: int | None) -> int | None:
        """Return the value of `Passage.page` and of the filter field "page" for a chunk of this document."""
        return origin.page if (origin := self.origin) else chunk_page


class DocumentSummary(NamedTuple):
    """The fields of a `DocumentRecord` that show whether a document must be written again."""

    version: str
    digest: str
    warning: str


@dataclass(frozen=True, slots=True)
class StoredDocument:
    """A whole document.

    Attributes:
        record: The document's key, version and metadata.
        chunks: Its chunks, in order.
        hashes: For each chunk, the hash of the text that was embedded.
        vectors: For each chunk, a float32 row of unit length.
        original_text: The text that was passed to `KnowledgeBase.add`, or None if the chunks reproduce it.
    """

    record: DocumentRecord
    chunks: Sequence[Chunk]
    hashes: Sequence[str]
    vectors: Vectors
    original_text: str | None = None


@runtime_checkable
class Store(Protocol):
    """One namespace of an index. It stores each document atomically, despite concurrent and interrupted writers.

    To write a store, subclass this class and implement its abstract methods. The other methods are derived from those,
    mostly by scanning the namespace: override them to make a large index fast. Every method may be called from several
    threads. In every method, a `directory_name` of None selects the added documents.

    Attributes:
        label: Names the index at the start of an error message.
        index_directory: The directory of a local index, or None for a server.
    """

    label: str = "The index"
    index_directory: Path | None = None

    @abstractmethod
    def get_settings(self) -> IndexSettings | None:
        """Return the settings of the index, or None if it is new."""

    @abstractmethod
    def save_settings(self, settings: IndexSettings) -> None:
        """Record the settings of the index. An index of an earlier format is migrated in the same atomic step."""

    @abstractmethod
    def with_namespace(self, namespace: str) -> Store:
        """Return a store for `namespace` that shares this one's connection. It creates nothing, and is never closed."""

    @abstractmethod
    def list_namespaces(self) -> list[str]:
        """Return the namespaces that hold documents, sorted, without the default namespace, whose name is ""."""

    @abstractmethod
    def get_revision(self) -> str:
        """Return a token that changes with every write to this namespace. It is read before every search."""

    @abstractmethod
    def iterate_records(self) -> Iterator[DocumentRecord]:
        """Yield the record of every document in the order of `DocumentRecord.sort_key`."""

    @abstractmethod
    def load_documents(
        self, versions: Collection[str], *, with_original_text: bool = False
    ) -> Iterator[StoredDocument]:
        """Yield whole documents in any order. A version that has been replaced may be omitted.

        Args:
            versions: The versions to load.
            with_original_text: If false, `StoredDocument.original_text` is not used, and may be left out.
        """

    @abstractmethod
    def write_documents(self, documents: Sequence[StoredDocument]) -> None:
        """Store documents, each replacing any with the same directory name and source."""

    @abstractmethod
    def delete_documents(self, directory_name: str | None, sources: Collection[str]) -> None:
        """Delete documents. Unknown sources are ignored."""

    @property
    def cache_directory(self) -> Path:
        """A local directory for this namespace's derived data. It may be missing, read-only, or shared.

        By default it is a temporary directory, which is deleted together with this object.
        """
        return get_temporary_directory(self)

    def count_documents(self) -> int:
        """Return the number of documents."""
        return sum(1 for _ in self.iterate_records())

    def list_versions(self) -> set[str]:
        """Return the current version of every document."""
        return {record.version for record in self.iterate_records()}

    def list_directory_names(self) -> list[str]:
        """Return the names of the synced directories, sorted."""
        return sorted({record.directory_name for record in self.iterate_records() if record.directory_name})

    def list_records(self, directory_name: str | None) -> dict[str, DocumentRecord]:
        """Return the records of one directory, by source."""
        return {record.source: record for record in self.iterate_records() if record.directory_name == directory_name}

    def list_summaries(self, directory_name: str | None) -> dict[str, DocumentSummary]:
        """Return the summaries of one directory, by source."""
        return {
            source: DocumentSummary(record.version, record.digest, record.warning)
            for source, record in self.list_records(directory_name).items()
        }

    def find_added_summaries(self, id_prefixes: Collection[str]) -> dict[str, DocumentSummary]:
        """Return the summaries of the added documents whose id starts with any of `id_prefixes`, by id."""
        prefixes = tuple(id_prefixes)
        return {source: summary for source, summary in self.list_summaries(None).items() if source.startswith(prefixes)}

    def fetch_records(self, directory_name: str | None, sources: Collection[str]) -> dict[str, DocumentRecord]:
        """Return the records of those `sources` that exist, by source."""
        records = self.list_records(directory_name)
        return {source: records[source] for source in sources if source in records}

    def fetch_chunks(self, ids: Collection[ChunkId]) -> dict[ChunkId, Chunk]:
        """Return single chunks. Those that do not exist, or whose version has been replaced, may be omitted."""
        requested_ids = set(ids)
        return {
            chunk_id: chunk
            for document in self.load_documents({version for version, _ in requested_ids})
            for position, chunk in enumerate(document.chunks)
            if (chunk_id := (document.record.version, position)) in requested_ids
        }

    def fetch_vectors(self, hashes: Collection[str]) -> dict[str, Vectors]:
        """Return the stored vector of any of these text hashes. The text of an omitted hash is embedded again."""
        return {}

    def delete_namespace(self) -> None:
        """Delete every document of this namespace, and everything else that the store keeps about it."""
        for directory_name in (None, *self.list_directory_names()):
            self.delete_documents(directory_name, list(self.list_summaries(directory_name)))

    def collect_garbage(self) -> bool:
        """Free what finished or interrupted writes left behind. Return False if a later call may free more."""
        return True

    def rebuild(self, settings: IndexSettings, populate: Callable[[Store], None]) -> None:
        """Call `populate` with an empty index that has `settings`, then replace all namespaces with its contents."""
        raise KnowledgeError(f"{self.label} does not support rebuild=True. Index the documents in a new store.")

    def close(self) -> None:
        """Release the connection."""
