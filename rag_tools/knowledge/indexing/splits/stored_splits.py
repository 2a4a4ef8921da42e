"""Finds the stored splits that a new group may replace, without comparing it with every split of its file."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import islice

from rag_tools.documents.document import join_chunks
from rag_tools.documents.origin import Origin, has_content_hash
from rag_tools.knowledge.indexing.splits.split import Group, Split
from rag_tools.knowledge.stores.protocol import DocumentRecord, DocumentSummary, Store

_CHARACTERS_PER_BUCKET = 1024
_MAX_CACHED_FILE_NAMES = 4
# A write by another thread or process during one of our own is not noticed, so only a quick next call uses the cache.
_MAX_IDLE_SECONDS = 2.0


def find_records_by_origin(store: Store, sources: Collection[str]) -> list[DocumentRecord]:
    """Return the records of the documents with generated ids that are cited as one of `sources`."""
    summaries = _find_generated_ids(store, {Origin(source, None).id_prefix for source in sources})
    records = store.fetch_records(None, summaries).values()
    return [record for record in records if (origin := record.origin) and origin.source in sources]


class _StoredFile:
    """The stored splits that have one file key, indexed by group, page, position and file version."""

    def __init__(self) -> None:
        self.splits: dict[str, Split] = {}
        self._splits_by_key: defaultdict[Hashable, dict[str, Split]] = defaultdict(dict)
        self._splits_by_version_and_page: defaultdict[Hashable, dict[str, Split]] = defaultdict(dict)

    def add_split(self, split: Split) -> None:
        self.remove_split(split.id)
        self.splits[split.id] = split
        for splits in self._iterate_index_entries(split):
            splits[split.id] = split

    def remove_split(self, split_id: str) -> None:
        if split := self.splits.pop(split_id, None):
            for splits in self._iterate_index_entries(split):
                del splits[split_id]

    def find_groups(self, new_group: Group) -> list[Group]:
        """Return every group that can affect which splits `new_group` replaces."""
        candidates = self.splits.values() if len(new_group) > 1 else self._find_candidates(new_group[0])
        group_ids = dict.fromkeys(split.group_id for split in candidates)
        return [list(self._splits_by_key["group", group_id].values()) for group_id in group_ids]

    def _find_candidates(self, new: Split) -> Iterator[Split]:
        for splits in self._splits_by_version_and_page.values():
            first = next(iter(splits.values()), None)
            if (
                first
                and new.has_other_file_version(first)
                and (first.origin == new.origin or new.ends_before_page(first))
            ):
                yield from splits.values()
        for key in _list_position_keys(new):
            yield from self._splits_by_key[key].values()
        if new.id in self.splits:
            yield self.splits[new.id]
        # Where the text must decide, it matters only whether the page has one group or several.
        for has_position in (False,) if new.position else (False, True):
            page_splits = self._splits_by_key["page", new.origin.page, has_position].values()
            if first := next(iter(page_splits), None):
                yield first
                yield from islice((split for split in page_splits if split.group_id != first.group_id), 1)

    def _iterate_index_entries(self, split: Split) -> Iterator[dict[str, Split]]:
        page_key = "page", split.origin.page, split.position is not None
        for key in (("group", split.group_id), page_key, *_list_position_keys(split)):
            yield self._splits_by_key[key]
        if split.file_version:
            yield self._splits_by_version_and_page[json.dumps(split.file_version), split.origin.page]


class StoredSplits:
    """The splits of the files that were looked up most recently, as the store holds them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files_by_id_prefix: dict[str, defaultdict[str, _StoredFile]] = {}

    def find_groups(self, new_group: Group) -> list[Group]:
        """Return every stored group of the same file that can affect which splits `new_group` replaces."""
        file = self._get_files(new_group[0].origin.id_prefix).get(new_group[0].file_key)
        return file.find_groups(new_group) if file else []

    def find_only_other_file(self, new: Split) -> Group:
        """Return the stored splits with the source of `new`, if they are one file that has other metadata."""
        files = self._get_files(new.origin.id_prefix)
        if len(files) != 1 or new.file_key in files:
            return []
        return [
            split
            for file in files.values()
            for split in file.splits.values()
            if split.origin.source == new.origin.source
        ]

    def apply_changes(self, added_splits: Iterable[Split], deleted_ids: Collection[str]) -> None:
        """Record a write to the store."""
        for split in added_splits:
            if (files := self._files_by_id_prefix.get(split.origin.id_prefix)) is not None:
                files[split.file_key].add_split(split)
        for split_id in deleted_ids:
            for files in self._files_by_id_prefix.values():
                for file in files.values():
                    file.remove_split(split_id)

    def _get_files(self, id_prefix: str) -> defaultdict[str, _StoredFile]:
        if id_prefix not in self._files_by_id_prefix:
            if len(self._files_by_id_prefix) >= _MAX_CACHED_FILE_NAMES:
                del self._files_by_id_prefix[next(iter(self._files_by_id_prefix))]
            self._files_by_id_prefix[id_prefix] = self._load_files(id_prefix)
        return self._files_by_id_prefix[id_prefix]

    def _load_files(self, id_prefix: str) -> defaultdict[str, _StoredFile]:
        versions = [summary.version for summary in _find_generated_ids(self._store, [id_prefix]).values()]
        files: defaultdict[str, _StoredFile] = defaultdict(_StoredFile)
        for document in self._store.load_documents(versions, with_original_text=True):
            if split := Split.from_record(document.record, document.original_text or join_chunks(document.chunks)):
                files[split.file_key].add_split(split)
        return files


class SplitCache:
    """Carries `StoredSplits` from one `add` call to the next, so that adding splits one by one takes linear time."""

    def __init__(self) -> None:
        self._entries: list[tuple[StoredSplits, str, float]] = []

    def take_splits(self, store: Store) -> StoredSplits:
        """Return an object for the exclusive use of the caller: the cached one, if the store is unchanged."""
        try:
            splits, revision, expiry_time = self._entries.pop()  # Atomic, unlike a test followed by an assignment.
        except IndexError:
            return StoredSplits(store)
        return splits if time.monotonic() < expiry_time and revision == store.get_revision() else StoredSplits(store)

    def keep_splits(self, splits: StoredSplits, revision: str) -> None:
        """Cache `splits`, which describe the store at `revision`."""
        self._entries = [(splits, revision, time.monotonic() + _MAX_IDLE_SECONDS)]


def _find_generated_ids(store: Store, id_prefixes: Collection[str]) -> dict[str, DocumentSummary]:
    # The separator keeps "faq1" from matching "faq1000". Format 1 also has ids like "a.pdf, page 2 #8c76da0123ab".
    prefixes = [id_prefix + separator for id_prefix in id_prefixes for separator in "#, "]
    summaries = store.find_added_summaries(prefixes) if prefixes else {}
    return {document_id: summary for document_id, summary in summaries.items() if has_content_hash(document_id)}


def _list_position_keys(split: Split) -> list[Hashable]:
    """Return a key for each fixed range of offsets that the split overlaps."""
    if split.position is None:
        return []
    record_number, offset = split.position
    buckets = range(offset // _CHARACTERS_PER_BUCKET, (offset + len(split.text)) // _CHARACTERS_PER_BUCKET + 1)
    return [("position", split.origin.page, record_number, bucket) for bucket in buckets]
