"""The manifest records the current version of each document. Writing to it commits a document on Chroma.

It is a Chroma collection with one record per document. Documents are hashed into buckets, and the collection also holds
a revision for each bucket and one for the whole namespace. Revisions change in the same request as the documents, so a
reader detects any change with one request, and then reads only the changed buckets.
"""

import hashlib
import json
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, count
from typing import Any, NamedTuple

import chromadb

from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools.knowledge.stores.chroma.attachments import (
    Attachments,
    count_parts,
    generate_placeholder_vectors,
    list_part_ids,
)
from rag_tools.knowledge.stores.chroma.connection import (
    MAX_FILTER_PREDICATES,
    MAX_RECORD_BYTES,
    MAX_RECORDS_PER_REQUEST,
)
from rag_tools.knowledge.stores.protocol import DocumentRecord, StoredDocument

_BUCKET_COUNT = 128
_INDEX_REVISION_ID = "all"
MAX_CHANGES_PER_COMMIT = MAX_RECORDS_PER_REQUEST - _BUCKET_COUNT - 1
# The kinds of attachment.
_ORIGINAL_TEXT = "text"
_OVERSIZED_ENTRY = "entry"

type DocumentKey = tuple[str | None, str]
"""A document's directory name and source."""


class ManifestRecord(NamedTuple):
    """The current version of a document.

    Attributes:
        record: The document's record.
        text_part_count: The number of attachment parts that hold its original text.
        entry_part_count: The number that hold this entry, if it is too large for one record of the manifest.
    """

    record: DocumentRecord
    text_part_count: int = 0
    entry_part_count: int = 0

    @property
    def attachment_ids(self) -> list[str]:
        """The ids of all attachment parts of this version."""
        return [
            *list_part_ids(self.record.version, _ORIGINAL_TEXT, self.text_part_count),
            *list_part_ids(self.record.version, _OVERSIZED_ENTRY, self.entry_part_count),
        ]


@dataclass(frozen=True)
class _ManifestCopy:
    """The manifest as last read. It is replaced whole, so a fork cannot interrupt an update."""

    revision: str = ""
    bucket_revisions: Mapping[str, object] = field(default_factory=dict)
    buckets: Mapping[int, list[ManifestRecord]] = field(default_factory=dict)
    by_version: Mapping[str, ManifestRecord] = field(default_factory=dict)

    @cached_property
    def sorted_records(self) -> list[DocumentRecord]:
        return sorted((entry.record for entry in self.by_version.values()), key=lambda record: record.sort_key)


class Manifest:
    """Reads and writes a manifest collection, and keeps a copy of it in memory once it has been listed."""

    def __init__(self, collection: chromadb.Collection, attachments: Attachments) -> None:
        self._collection = collection
        self._attachments = attachments
        self._refresh_lock = ForkSafeLock()
        self._copy = _ManifestCopy()

    def get_revision(self) -> str:
        """Return the revision of the whole namespace, which is empty before the first commit."""
        return str(self._fetch_revisions([_INDEX_REVISION_ID]).get(_INDEX_REVISION_ID, ""))

    def list_entries(self) -> list[ManifestRecord]:
        """Return the current entry of every document."""
        return list(self._refresh_copy().by_version.values())

    def list_sorted_records(self) -> list[DocumentRecord]:
        """Return the current record of every document, sorted. The caller must not modify the list."""
        return self._refresh_copy().sorted_records

    def count_chunks(self) -> int:
        """Return the number of chunks of all current documents."""
        return sum(entry.record.chunk_count for entry in self._refresh_copy().by_version.values())

    def find_entries(self, versions: Collection[str]) -> list[ManifestRecord]:
        """Return the entries of `versions`. No request is sent if the copy in memory has them all."""
        by_version = self._copy.by_version
        if not all(version in by_version for version in versions):
            by_version = self._refresh_copy().by_version
        return [by_version[version] for version in versions if version in by_version]

    def fetch_entries(self, keys: list[DocumentKey]) -> list[ManifestRecord]:
        """Request the entries of only these documents from the server."""
        entries = []
        for ids in batched(dict.fromkeys(map(_hash_key, keys)), MAX_RECORDS_PER_REQUEST):
            entries += [entry for _, entry in self._parse_page(self._collection.get(list(ids), include=["documents"]))]
        return entries

    def read_original_text(self, entry: ManifestRecord) -> str | None:
        """Return the original text of a document that has one, or None if that version has been deleted."""
        return self._attachments.read_text(entry.record.version, _ORIGINAL_TEXT, entry.text_part_count)

    def prepare_entries(self, documents: Sequence[StoredDocument], write_time: int) -> list[ManifestRecord]:
        """Write the attachments of `documents`, and return their entries for `commit`."""
        entries, texts = [], []
        for document in documents:
            record = replace(document.record, chunk_count=len(document.chunks))
            entry = ManifestRecord(record, count_parts(document.original_text))
            texts.append((record.version, _ORIGINAL_TEXT, document.original_text or ""))
            if len(entry_json := _serialize_entry(entry)) > MAX_RECORD_BYTES:  # The JSON is ASCII.
                texts.append((record.version, _OVERSIZED_ENTRY, entry_json))
                entry = entry._replace(entry_part_count=count_parts(entry_json))
            entries.append(entry)
        self._attachments.write_texts(texts, write_time)
        return entries

    def commit(self, changes: Mapping[DocumentKey, ManifestRecord | None]) -> None:
        """Apply up to `MAX_CHANGES_PER_COMMIT` changes atomically. None deletes a document.

        Only a single upsert is atomic, so a deletion is written as an empty record.
        """
        ids = [_hash_key(key) for key in changes]
        texts = [_serialize_entry(entry) if entry else "" for entry in changes.values()]
        buckets = [_get_bucket(record_id) for record_id in ids]
        revision_ids = [*map(str, set(buckets)), _INDEX_REVISION_ID]
        revision = secrets.token_hex(8)
        self._collection.upsert(
            ids=ids + revision_ids,
            embeddings=generate_placeholder_vectors(len(ids) + len(revision_ids)),
            documents=texts + [""] * len(revision_ids),
            metadatas=[*({"bucket": bucket} for bucket in buckets), *({"revision": revision} for _ in revision_ids)],
        )

    def _fetch_revisions(self, ids: list[str]) -> dict[str, object]:
        response = self._collection.get(ids=ids, include=["metadatas"])
        rows = zip(response["ids"], response["metadatas"] or [], strict=True)
        return {record_id: metadata["revision"] for record_id, metadata in rows}

    def _refresh_copy(self) -> _ManifestCopy:
        with self._refresh_lock:
            old_copy, revision = self._copy, self.get_revision()
            if revision == old_copy.revision:
                return old_copy
            bucket_revisions = self._fetch_revisions([str(bucket) for bucket in range(_BUCKET_COUNT)])
            changed_buckets: dict[int, list[ManifestRecord]] = {
                int(bucket): []
                for bucket, bucket_revision in bucket_revisions.items()
                if old_copy.bucket_revisions.get(bucket) != bucket_revision
            }
            for record_id, entry in dict(self._fetch_buckets(list(changed_buckets))).items():
                if (bucket := _get_bucket(record_id)) in changed_buckets:
                    changed_buckets[bucket].append(entry)
            buckets = {**old_copy.buckets, **changed_buckets}
            by_version = {entry.record.version: entry for entries in buckets.values() for entry in entries}
            self._copy = _ManifestCopy(revision, bucket_revisions, buckets, by_version)
            return self._copy

    def _fetch_buckets(self, buckets: list[int]) -> Iterator[tuple[str, ManifestRecord]]:
        """Yield at least the records of `buckets`. Records are never deleted, so offsets stay valid during writes."""
        filters: list[Any] = [{"bucket": {"$in": list(batch)}} for batch in batched(buckets, MAX_FILTER_PREDICATES)]
        for where in filters if len(buckets) < _BUCKET_COUNT // 4 else [None]:
            for offset in count(step=MAX_RECORDS_PER_REQUEST):
                page = self._collection.get(
                    where=where, limit=MAX_RECORDS_PER_REQUEST, offset=offset, include=["documents"]
                )
                yield from self._parse_page(page)
                if len(page["ids"]) < MAX_RECORDS_PER_REQUEST:
                    break

    def _parse_page(self, page: Any) -> Iterator[tuple[str, ManifestRecord]]:
        """Yield the id and the entry of each document in a response."""
        for record_id, text in zip(page["ids"], page["documents"], strict=True):
            if not text:
                continue
            fields = json.loads(text)
            if "entry_parts" not in fields:
                yield record_id, _parse_entry(fields)
            elif entry_json := self._attachments.read_text(fields["version"], _OVERSIZED_ENTRY, fields["entry_parts"]):
                yield record_id, _parse_entry(json.loads(entry_json))._replace(entry_part_count=fields["entry_parts"])
            elif (current := self._collection.get([record_id], include=["documents"]))["documents"] != [text]:
                yield from self._parse_page(current)  # The document was replaced between the two requests.


def _hash_key(key: DocumentKey) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def _get_bucket(record_id: str) -> int:
    return int(record_id[:2], 16) % _BUCKET_COUNT


# The JSON keys below are part of the stored format. Format 1 has no "url", "text_parts" or "entry_parts".
def _serialize_entry(entry: ManifestRecord) -> str:
    record = entry.record
    if entry.entry_part_count:
        return json.dumps({"version": record.version, "entry_parts": entry.entry_part_count})
    return json.dumps(
        {
            "folder": record.directory_name,
            "source": record.source,
            "version": record.version,
            "digest": record.digest,
            "title": record.title,
            "warning": record.warning,
            "metadata": record.metadata,
            "url": record.url,
            "chunks": record.chunk_count,
            "text_parts": entry.text_part_count,
        }
    )


def _parse_entry(fields: dict[str, Any]) -> ManifestRecord:
    record = DocumentRecord(
        directory_name=fields["folder"],
        source=fields["source"],
        version=fields["version"],
        digest=fields["digest"],
        title=fields["title"],
        warning=fields["warning"],
        metadata=fields["metadata"],
        url=fields.get("url", ""),
        chunk_count=fields["chunks"],
    )
    return ManifestRecord(record, fields.get("text_parts", 0))
