"""Makes the documents of one directory name in a store match the files in a directory."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rag_tools._internal.progress import show_progress
from rag_tools.documents.readers import (
    FileText,
    Reader,
    TransientReadError,
    check_supported,
    find_custom_reader,
    is_ocr_available,
    read_files,
)
from rag_tools.embeddings.embedder import Embedder
from rag_tools.errors import KnowledgeError, ReadError
from rag_tools.knowledge.indexing.directory_names import derive_directory_name
from rag_tools.knowledge.indexing.directory_scan import DirectoryScan, scan_directory
from rag_tools.knowledge.indexing.fingerprints import (
    FileHasher,
    compute_pipeline_version,
    has_changed_since_scan,
    hash_sync_inputs,
)
from rag_tools.knowledge.indexing.sync_options import FileAttributes, SyncOptions
from rag_tools.knowledge.indexing.sync_report import SyncProgress, SyncReport
from rag_tools.knowledge.indexing.sync_state import SyncCache, SyncResult, SyncState
from rag_tools.knowledge.indexing.transfer import rename_directory
from rag_tools.knowledge.indexing.writer import DocumentWriter, open_writer
from rag_tools.knowledge.stores.protocol import DocumentRecord, Store, generate_version

type ProgressCallback = Callable[[SyncProgress], object]

_NO_ATTRIBUTES = FileAttributes({}, "", "")
# Ends the digest of a file that was only partially read because the OCR extra is not installed.
_NEEDS_OCR_SUFFIX = "/needs-ocr"


def sync_directory(
    store: Store,
    embedder: Embedder,
    directory: Path,
    *,
    name: str | None,
    readers: Mapping[str, Reader],
    options: SyncOptions,
    chunk_size: int,
    force: bool,
    on_progress: ProgressCallback | None,
) -> SyncReport:
    """Implement `KnowledgeBase.sync`. If nothing has changed, this costs one scan and one read of the revision."""
    real_path = Path(os.path.realpath(directory))
    cache = SyncCache(store.cache_directory, real_path)
    last_sync = cache.load_state()
    directory_name = name or derive_directory_name(real_path, store.index_directory)
    default_name = last_sync.default_name if name else directory_name
    if not name and os.access(real_path, os.F_OK):
        _rename_after_index_move(store, last_sync.default_name, directory_name)

    def scan_files() -> tuple[DirectoryScan, Mapping[str, FileAttributes], str]:
        scan = scan_directory(directory, [store.index_directory or store.cache_directory], options.is_selected)
        attributes = options.describe_files(scan.files)
        return scan, attributes, hash_sync_inputs(directory_name, scan, readers, attributes, chunk_size)

    revision = store.get_revision()
    scan, attributes, input_hash = scan_files()
    result = last_sync.result
    if result and result.revision == revision and result.input_hash == input_hash:
        return _build_unchanged_report(directory_name, scan, result, on_progress)

    hasher = FileHasher(cache.load_file_hashes())
    with open_writer(store, embedder) as writer:
        job = _SyncJob(store, writer, hasher, readers, directory, directory_name)
        # The job has now listed the stored documents. If another writer has added one since the scan, its file is
        # missing from the scan and would be treated as deleted.
        if store.get_revision() != revision:
            scan, attributes, input_hash = scan_files()
        report = job.run(scan, attributes, force, on_progress)

    # The next sync may reuse this result only if repeating the work would change nothing.
    final_revision = store.get_revision()
    is_reusable = (
        not job.has_transient_errors
        and not hasher.has_recent_files
        and store.collect_garbage()
        and (final_revision == revision or not job.has_concurrent_writes())
    )
    result = _build_result(report, scan, input_hash, final_revision) if is_reusable else None
    cache.save(SyncState(directory_name=directory_name, default_name=default_name, result=result), hasher.new_entries)
    return report


def _rename_after_index_move(store: Store, old_name: str | None, new_name: str) -> None:
    """Update a default name, which is relative to a local index, if the index has moved without the directory."""
    if not old_name or old_name == new_name or store.index_directory is None:
        return
    if not os.access(store.index_directory / old_name, os.F_OK):
        rename_directory(store, old_name, new_name)


def _build_result(report: SyncReport, scan: DirectoryScan, input_hash: str, revision: str) -> SyncResult:
    return SyncResult(
        revision=revision,
        input_hash=input_hash,
        skip_reasons={path: reason for path, reason in report.skipped.items() if path in scan.files},
        unindexed_paths=sorted(scan.files.keys() - {*report.added, *report.updated, *report.unchanged}),
    )


def _build_unchanged_report(
    directory_name: str, scan: DirectoryScan, result: SyncResult, on_progress: ProgressCallback | None
) -> SyncReport:
    paths = sorted(scan.files)
    if on_progress:
        for done_count, path in enumerate(paths, 1):
            on_progress(SyncProgress(done_count, len(paths), path))
    unindexed_paths = set(result.unindexed_paths)
    unchanged = [path for path in paths if path not in unindexed_paths]
    skipped = scan.excluded | scan.inaccessible | result.skip_reasons
    return SyncReport(directory_name, unchanged=unchanged, skipped=skipped)


class _SyncJob:
    """Compares each file with its stored document and applies the differences. A `path` is a relative path.

    Attributes:
        has_transient_errors: Whether a file failed for a reason that may not recur, such as an I/O error.
    """

    def __init__(
        self,
        store: Store,
        writer: DocumentWriter,
        hasher: FileHasher,
        readers: Mapping[str, Reader],
        directory: Path,
        directory_name: str,
    ) -> None:
        self.has_transient_errors = False
        self._store = store
        self._writer = writer
        self._hasher = hasher
        self._readers = readers
        self._directory = directory
        self._report = SyncReport(directory_name)
        self._stored_summaries = store.list_summaries(directory_name)
        self._written_versions: dict[str, str] = {}
        self._emptied_paths: set[str] = set()
        self._attributes: Mapping[str, FileAttributes] = {}

    def run(
        self,
        scan: DirectoryScan,
        attributes: Mapping[str, FileAttributes],
        force: bool,
        on_progress: ProgressCallback | None,
    ) -> SyncReport:
        self._attributes = attributes
        report, stored_paths = self._report, self._stored_summaries.keys()
        report.skipped.update(scan.excluded | scan.inaccessible)
        changed_digests = self._find_changed_files(scan)
        deleted_paths = {path for path in stored_paths - scan.files.keys() if not scan.is_inaccessible(path)}

        # An unmounted drive looks like a directory whose files were all deleted, possibly with a stray file in it.
        if not force and stored_paths and deleted_paths == stored_paths and not self._has_renamed_file(changed_digests):
            raise self._build_remove_all_error()
        self._index_changed_files(scan, changed_digests, on_progress)

        # Deletion comes last, so that a renamed file can reuse the vectors stored under its old path.
        report.removed.extend(sorted(deleted_paths | self._emptied_paths))
        if not force and stored_paths and len(report.removed) == len(stored_paths) and not report.added:
            raise self._build_remove_all_error()
        self._store.delete_documents(report.folder, report.removed)
        return report

    def has_concurrent_writes(self) -> bool:
        """Return whether another writer changed this directory's documents during the sync."""
        expected_versions = {path: summary.version for path, summary in self._stored_summaries.items()}
        expected_versions |= self._written_versions
        for path in self._report.removed:
            del expected_versions[path]
        summaries = self._store.list_summaries(self._report.folder)
        return expected_versions != {path: summary.version for path, summary in summaries.items()}

    def _find_changed_files(self, scan: DirectoryScan) -> dict[str, str]:
        """Return the digest of each new or changed file, sorted by path. Add all other files to the report."""
        changed_digests = {}
        current_suffixes = ("",) if is_ocr_available() else ("", _NEEDS_OCR_SUFFIX)
        for path, file in sorted(scan.files.items()):
            stored = self._stored_summaries.get(path)
            try:
                if stored is None:  # Reject a large unsupported file, such as a video, before hashing it.
                    check_supported(Path(file.path), self._readers)
                custom_reader = find_custom_reader(Path(file.path), self._readers) if self._readers else None
                pipeline_version = compute_pipeline_version(self._writer.chunk_size, custom_reader)
                fingerprint = self._attributes.get(path, _NO_ATTRIBUTES).fingerprint
                digest = f"{self._hasher.hash_file(path, file)}/{pipeline_version}/{fingerprint}"
            except ReadError as error:
                self._report_read_error(path, error)
                continue
            if stored is None or all(stored.digest != digest + suffix for suffix in current_suffixes):
                changed_digests[path] = digest
            else:
                self._report.unchanged.append(path)
                if stored.warning:
                    self._report.skipped[path] = stored.warning
        return changed_digests

    def _has_renamed_file(self, changed_digests: Mapping[str, str]) -> bool:
        """Return whether a new file has the content of a stored document. A digest starts with the content hash."""
        stored_hashes = {summary.digest.partition("/")[0] for summary in self._stored_summaries.values()}
        return any(digest.partition("/")[0] in stored_hashes for digest in changed_digests.values())

    def _index_changed_files(
        self, scan: DirectoryScan, changed_digests: Mapping[str, str], on_progress: ProgressCallback | None
    ) -> None:
        paths = sorted(scan.files)
        # `read_files` yields one result per path in order, while worker processes read ahead.
        with (
            closing(read_files((scan.files[path].path for path in changed_digests), self._readers)) as read_results,
            show_progress("Indexing", is_enabled=bool(changed_digests) and not on_progress) as update_progress,
        ):
            for done_count, path in enumerate(paths, 1):
                if path in changed_digests:
                    content = next(read_results)
                    if isinstance(content, ReadError):
                        self._report_read_error(path, content)
                    else:
                        # If the content may differ from what was hashed, an empty digest makes the next sync read it.
                        digest = "" if has_changed_since_scan(scan.files[path]) else changed_digests[path]
                        self._index_file(path, content, digest)
                if done_count == len(paths):  # Report completion only when everything is written.
                    self._writer.flush(is_final=True)
                update_progress(done_count, len(paths))
                if on_progress:
                    on_progress(SyncProgress(done_count, len(paths), path))

    def _index_file(self, path: str, content: FileText, digest: str) -> None:
        report, stored = self._report, self._stored_summaries.get(path)
        chunks = self._writer.chunker.split_sections(content.sections, content.title)
        if content.warning or not chunks:
            report.skipped[path] = content.warning or "empty file"
        if not chunks:
            if stored:
                self._emptied_paths.add(path)
            return
        attributes = self._attributes.get(path, _NO_ATTRIBUTES)
        metadata = {**content.metadata, **content.front_matter, **attributes.metadata}
        digest += _NEEDS_OCR_SUFFIX if content.needs_ocr else ""
        record = DocumentRecord(
            report.folder, path, generate_version(), digest, content.title, content.warning, metadata, attributes.url
        )
        self._writer.add_document(record, chunks, stored.version if stored else None)
        self._written_versions[path] = record.version
        (report.updated if stored else report.added).append(path)

    def _report_read_error(self, path: str, error: ReadError) -> None:
        self.has_transient_errors |= isinstance(error, TransientReadError)
        suffix = "; its old passages are kept" if path in self._stored_summaries else ""
        self._report.skipped[path] = f"{error}{suffix}"
        if path in self._stored_summaries and path in self._attributes:
            self._update_kept_metadata(path, self._attributes[path].metadata)

    def _update_kept_metadata(self, path: str, metadata: Mapping[str, Any]) -> None:
        """Apply `metadata` to the old passages of an unreadable file, since it may restrict who can see them."""
        for document in self._store.load_documents([self._stored_summaries[path].version]):
            if (new_metadata := {**document.record.metadata, **metadata}) != document.record.metadata:
                record = replace(document.record, version=generate_version(), digest="", metadata=new_metadata)
                self._store.write_documents([replace(document, record=record)])
                self._written_versions[path] = record.version

    def _build_remove_all_error(self) -> KnowledgeError:
        return KnowledgeError(
            f'This sync would remove all {len(self._stored_summaries)} documents of "{self._report.folder}", so it '
            "removed none. Check that the directory's drive is mounted. To remove them, sync with force=True "
            "(--force on the command line).",
            path=self._directory,
        )
