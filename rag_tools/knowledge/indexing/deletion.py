"""Finds the added documents that `KnowledgeBase.delete` removes."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from rag_tools._internal.argument_checks import is_collection
from rag_tools.errors import UsageError
from rag_tools.knowledge.indexing.splits.split import Split
from rag_tools.knowledge.indexing.splits.stored_splits import find_records_by_origin
from rag_tools.knowledge.indexing.validation import validate_document_id
from rag_tools.knowledge.stores.filters import parse_filter
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store
from rag_tools.knowledge.stores.record_filter import RecordFilter

logger = logging.getLogger(__name__)


def find_records_to_delete(
    store: Store, ids: Iterable[str] | str | None, where: Mapping[str, Any] | None
) -> list[DocumentRecord]:
    """Validate the arguments of `delete`, and return the records of the stored documents that they select."""
    if isinstance(ids, Mapping):
        raise UsageError(
            f"delete() received a dict as ids. To delete by filter, call delete(where={dict(ids)!r:.200})."
        )
    if (ids is None) == (where is None):
        raise UsageError("delete() takes exactly one of ids and where=.")
    if where is not None:
        return _find_by_filter(store, where)
    requested_ids = [validate_document_id(document_id) for document_id in (ids if is_collection(ids) else [ids])]
    records = store.fetch_records(None, requested_ids)
    return [*records.values(), *_find_by_cited_source(store, set(requested_ids) - records.keys())]


def _find_by_filter(store: Store, where: Mapping[str, Any]) -> list[DocumentRecord]:
    def select_records(directory_name: str | None) -> list[DocumentRecord]:
        # A filter that matches one page of a file must not delete its other pages.
        records = list(store.list_records(directory_name).values())
        return RecordFilter(store, records).select_records(where, all_chunks=True)

    if parse_filter(where) is None:
        raise UsageError('delete(where={}) would delete every added document. Name a field, as in {"year": 2019}.')
    if records := select_records(None):
        return records
    for name in filter(select_records, store.list_directory_names()):
        logger.warning(
            'delete(where=%r) matches only synced files of "%s", which it never deletes. Remove the files and '
            "sync, or call forget().",
            where,
            name,
        )
    return []


def _find_by_cited_source(store: Store, sources: set[str]) -> list[DocumentRecord]:
    """Return the documents with generated ids that are cited as `sources`, so that `delete(passage.source)` works."""
    records = find_records_by_origin(store, sources)
    file_keys: dict[str, str] = {}
    for split in filter(None, map(Split.from_record, records)):
        source, file_key = split.origin.source, split.file_key
        if file_keys.setdefault(source, file_key) != file_key:
            raise UsageError(
                f"Documents with different metadata have the source {source!r}, so nothing was deleted. "
                f"Select them with a filter, as in delete(where={{'source': {source!r}, ...}})."
            )
    return [record for record in records if record.source not in sources]
