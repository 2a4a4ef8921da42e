"""What the metadata of a document with a generated id says about its file and its position in that file."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from rag_tools.documents.origin import Origin
from rag_tools.knowledge.stores.protocol import DocumentRecord

# Metadata that loaders write about the file's version. Splits of one load have equal values.
_FILE_VERSION_KEYS = ("file_size", "last_modified", "last_modified_date", "moddate", "total_pages")
_RECORD_NUMBER_KEYS = ("row", "seq_num")
_POSITION_KEYS = ("start_index", *_RECORD_NUMBER_KEYS)
# Metadata that an edit can change, in snake case. Any other key, such as "tenant" or "author", distinguishes documents
# that have the same source.
_MUTABLE_KEY = re.compile(
    r"page|page_label|page_number|total_pages|title|subject|keywords|description|producer|version|revision"
    r"|(.*_)?(e_?tag|checksum|hash|md5|sha_?\d+|size|length|count|at)"
    r"|(.*_)?(modified|updated|edited|ingested|indexed|timestamp|mtime)(_.*)?"
    r"|(mod|creation|last_accessed)_?date"
)
_KEY_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[- ]")


@dataclass(frozen=True)
class Split:
    """A document with a generated id: a whole file, a page, or a part of either.

    Attributes:
        group_id: Equal for the splits of one file that were added together. Format 1 stored none.
    """

    id: str
    origin: Origin
    text: str
    metadata: Mapping[str, Any]
    group_id: str = ""

    @classmethod
    def from_record(cls, record: DocumentRecord, text: str = "") -> Split | None:
        """Return None if the user chose the document's id. A digest is `<hash>/<group id>/<index in the group>`."""
        group_id = record.digest.partition("/")[2].partition("/")[0]
        return cls(record.source, origin, text, record.metadata, group_id) if (origin := record.origin) else None

    @cached_property
    def identifying_metadata(self) -> dict[str, Any]:
        """The metadata that all splits and all versions of one file share."""
        return {key: value for key, value in self.metadata.items() if _is_identifying_key(key)}

    @cached_property
    def file_key(self) -> str:
        """Equal for all splits and all versions of one file."""
        return json.dumps([self.origin.source, self.identifying_metadata], sort_keys=True)

    @cached_property
    def file_version(self) -> dict[str, Any]:
        """What the loader reported about the version of the file."""
        return {key: self.metadata[key] for key in _FILE_VERSION_KEYS if key in self.metadata}

    @cached_property
    def position(self) -> tuple[int, int] | None:
        """The record number (of a CSV or JSON file) and the character offset, or None if the metadata has neither."""
        record_number, offset = self._get_index(_RECORD_NUMBER_KEYS), self._get_index(["start_index"])
        return None if record_number is None and offset is None else (record_number or 0, offset or 0)

    @property
    def has_record_number(self) -> bool:
        """Whether the split is a row of a CSV or JSON file, or a part of one."""
        return self._get_index(_RECORD_NUMBER_KEYS) is not None

    def has_other_file_version(self, other: Split) -> bool:
        """Return whether the loader reported different versions of the file for the two splits."""
        return any(other.file_version.get(key, value) != value for key, value in self.file_version.items())

    def ends_before_page(self, other: Split) -> bool:
        """Return whether this split's PDF is too short to have the page of `other`. Its loader counts from 0."""
        page_count, page = self.metadata.get("total_pages"), other.metadata.get("page")
        return isinstance(page_count, int) and isinstance(page, int) and page >= page_count

    def _get_index(self, keys: Iterable[str]) -> int | None:
        return next((value for key in keys if type(value := self.metadata.get(key)) is int and value >= 0), None)


type Group = Sequence[Split]
"""The splits of one file that were added together."""


def get_reading_order(record: DocumentRecord) -> tuple[int, tuple[int, int], str]:
    """Return a key that sorts the splits of one file by page, by position, and by their order in an `add` call."""
    split = Split.from_record(record)
    page, position = (split.origin.page, split.position) if split else (None, None)
    return page or 0, position or (0, 0), record.digest.partition("/")[2]


@lru_cache(maxsize=1024)
def _is_identifying_key(key: str) -> bool:
    return key not in ("source", *_POSITION_KEYS) and not _MUTABLE_KEY.fullmatch(
        _KEY_WORD_BOUNDARY.sub("_", key).lower()
    )
