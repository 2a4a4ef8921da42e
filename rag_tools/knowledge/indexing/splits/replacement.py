"""Decides which stored documents are replaced by new documents that have a source but no user-chosen id.

New documents replace stored ones with the same source and page. However, a text splitter gives all splits of a file
the same source and page, and they may arrive in separate `add` calls. So the documents of one source that are added
together form a *group*, and a new group replaces a stored group only if it is a revision of that group, not a
continuation of it. The first of these tests that applies decides:

1. The loader reports another version of the file: a revision.
2. The splits have positions: a revision if both groups start at one position, or have different text at one position.
3. Otherwise: a revision if `edit_detection` finds clear evidence in the text. In doubt, both groups are kept.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rag_tools.documents.document import Document
from rag_tools.documents.origin import find_origin
from rag_tools.knowledge.indexing.splits.edit_detection import compute_similarity, is_edit
from rag_tools.knowledge.indexing.splits.split import Group, Split
from rag_tools.knowledge.indexing.splits.stored_splits import SplitCache, StoredSplits
from rag_tools.knowledge.indexing.writer import hash_text
from rag_tools.knowledge.stores.protocol import Store

logger = logging.getLogger(__name__)

_MIN_WHOLE_PAGE_SIMILARITY = 0.8


class ReplacementPlanner:
    """Collects the new groups of one `add` call, and the ids of the stored documents that they replace."""

    def __init__(self, store: Store, split_cache: SplitCache) -> None:
        self._store = store
        self._split_cache = split_cache
        self._stored_splits: StoredSplits | None = None
        self._last_batch: list[Split] = []
        self._new_ids: set[str] = set()
        self._replaced_ids: set[str] = set()

    def assign_groups(self, documents: Iterable[Document]) -> dict[str, str]:
        """Return `<group id>/<index in the group>` for each document with a generated id. Call it before writing."""
        new_groups = defaultdict(list)
        for document in documents:
            if origin := find_origin(document.id, document.metadata):
                split = Split(document.id, origin, document.text, document.metadata)
                new_groups[split.file_key].append(split)
                self._new_ids.add(document.id)
        self._last_batch = []
        group_positions: dict[str, str] = {}
        for group in new_groups.values():
            self._stored_splits = self._stored_splits or self._split_cache.take_splits(self._store)
            stored_groups = self._stored_splits.find_groups(group)
            self._replaced_ids.update(split.id for split in _find_replaced_splits(group, stored_groups))
            _warn_about_other_metadata(group, self._stored_splits.find_only_other_file(group[0]))
            group_id = hash_text(json.dumps([split.id for split in group]))[:12]
            group_positions |= {split.id: f"{group_id}/{index:04}" for index, split in enumerate(group)}
            self._last_batch += (replace(split, group_id=group_id) for split in group)
        return group_positions

    def delete_replaced_documents(self) -> None:
        """Call this once all new documents are written. No document of this call is deleted."""
        if replaced_ids := self._replaced_ids - self._new_ids:
            self._store.delete_documents(None, replaced_ids)
        if self._stored_splits is not None and len(self._last_batch) == len(self._new_ids):
            self._stored_splits.apply_changes(self._last_batch, replaced_ids)
            self._split_cache.keep_splits(self._stored_splits, self._store.get_revision())


def _warn_about_other_metadata(new_group: Group, other_file: Group) -> None:
    if other_file and is_edit(new_group, other_file):
        new, stored = new_group[0].identifying_metadata, other_file[0].identifying_metadata
        logger.warning(
            "Text added for %r resembles its stored text, but both are kept because their metadata differs in %s. "
            "To replace the text, give the document an id, or call delete(where=) first.",
            new_group[0].origin.source,
            sorted(key for key in new.keys() | stored.keys() if new.get(key) != stored.get(key)),
        )


def _find_replaced_splits(new_group: Group, stored_groups: Sequence[Group]) -> Iterator[Split]:
    """Apply the three tests in the module's docstring. All splits have the same `file_key`."""
    new_pages = _group_by_page(new_group)
    new_has_positions = all(split.position for split in new_group)
    undecided_groups = []
    for stored_group in stored_groups:
        stored_pages = _group_by_page(stored_group)
        common_pages = new_pages.keys() & stored_pages.keys()
        if new_group[0].has_other_file_version(stored_group[0]):
            yield from (split for page in common_pages for split in stored_pages[page])
            yield from filter(new_group[0].ends_before_page, stored_group)
        elif new_has_positions and all(split.position for split in stored_group):
            for page in common_pages:
                yield from _find_overwritten_splits(new_pages[page], stored_pages[page])
        elif common_pages:
            undecided_groups.append(stored_group)
    # Comparing all pages at once recognizes a revision in which text moved to other pages.
    if len(undecided_groups) == 1 and len(new_pages) > 1 and is_edit(new_group, undecided_groups[0]):
        yield from (split for split in undecided_groups[0] if split.origin.page in new_pages)
        return
    undecided_pages = [_group_by_page(group) for group in undecided_groups]
    for page, new_splits in new_pages.items():
        if page_groups := [pages[page] for pages in undecided_pages if page in pages]:
            yield from _find_edited_splits(new_splits, page_groups)


def _find_edited_splits(new_splits: Group, stored_groups: Sequence[Group]) -> list[Split]:
    """Decide by text alone which splits of one page are replaced."""
    stored_splits = [split for group in stored_groups for split in group]
    new_ids = {split.id for split in new_splits}
    if len(stored_groups) == 1:
        if is_edit(new_splits, stored_splits):
            return stored_splits
        if not new_ids <= {split.id for split in stored_splits}:
            logger.warning(
                "Text added for %r is not clearly an edit of its stored text, so it is treated as a further split and "
                "both are kept. To replace the text, call delete(where=) first. "
                "For splits, set add_start_index=True.",
                new_splits[0].origin.source,
            )
        return []
    # The page arrived in several calls. Parts of one file often resemble each other, so stronger evidence is needed:
    # the new splits cover the whole page again, or repeat most of a stored group verbatim.
    if len(new_splits) > 1 and compute_similarity(new_splits, stored_splits) >= _MIN_WHOLE_PAGE_SIMILARITY:
        return [] if new_ids <= {split.id for split in stored_splits} else stored_splits
    repeated_groups = [group for group in stored_groups if 2 * sum(split.id in new_ids for split in group) > len(group)]
    return [split for group in repeated_groups for split in group]


def _group_by_page(splits: Iterable[Split]) -> dict[int | None, list[Split]]:
    pages = defaultdict(list)
    for split in splits:
        pages[split.origin.page].append(split)
    return pages


def _find_overwritten_splits(new_splits: Sequence[Split], stored_splits: Sequence[Split]) -> Sequence[Split]:
    """Return all stored splits if both groups start at one position, else those that a new split contradicts."""
    # One row of a table is an update of that row, not a table that has shrunk to it.
    is_single_record = len(new_splits) == 1 and new_splits[0].has_record_number
    if is_single_record:
        stored_splits = [split for split in stored_splits if _get_position(split)[0] == _get_position(new_splits[0])[0]]
    if stored_splits and min(map(_get_position, new_splits)) == min(map(_get_position, stored_splits)):
        return stored_splits
    return [stored for stored in stored_splits if any(_has_conflicting_text(new, stored) for new in new_splits)]


def _get_position(split: Split) -> tuple[int, int]:
    return split.position or (0, 0)


def _has_conflicting_text(first: Split, second: Split) -> bool:
    """Return whether two splits have different text at the same offsets. Overlapping splits of one text do not."""
    earlier, later = sorted((first, second), key=_get_position)
    (earlier_record, earlier_offset), (later_record, later_offset) = _get_position(earlier), _get_position(later)
    if earlier_record != later_record:
        return False
    # Whitespace is ignored, because format 1 stored only its length between chunks.
    overlap = "".join(earlier.text[later_offset - earlier_offset :].split())
    later_text = "".join(later.text.split())
    if earlier_offset == later_offset:
        return overlap != later_text
    return not (later_text.startswith(overlap) or overlap.startswith(later_text))
