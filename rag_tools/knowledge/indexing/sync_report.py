"""The result and the progress of a sync."""

from dataclasses import dataclass, field

from rag_tools.knowledge.indexing.directory_scan import is_hidden


@dataclass(frozen=True)
class SyncReport:
    """What a sync did. All paths are POSIX paths relative to the synced directory.

    Attributes:
        folder: The directory's name in the index.
        added: Files that were indexed for the first time.
        updated: Files whose passages were replaced.
        removed: Files whose passages were deleted.
        unchanged: Files whose passages were already current.
        skipped: The reason why each file or subdirectory was not read. A partially read file appears here as well as
            in one of the lists.
    """

    folder: str
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def unread_files(self) -> dict[str, str]:
        """`skipped` without hidden entries such as `.git/`, which nobody expects to be indexed."""
        return {path: reason for path, reason in self.skipped.items() if not is_hidden(path)}


@dataclass(frozen=True)
class SyncProgress:
    """The argument of `on_progress`.

    Attributes:
        done: The number of files processed so far.
        total: The number of files to process.
        path: The relative path of the file that was processed last.
    """

    done: int
    total: int
    path: str
