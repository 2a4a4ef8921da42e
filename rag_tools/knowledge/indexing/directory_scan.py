"""Lists the files of a directory that may be indexed, and the reason why each other entry may not."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rag_tools.documents.readers import read_text
from rag_tools.documents.secret_files import is_secret_file
from rag_tools.errors import KnowledgeError, ReadError
from rag_tools.knowledge.indexing.gitignore import GitIgnore
from rag_tools.knowledge.stores.location import CHROMA_DATABASE_FILE_NAME
from rag_tools.knowledge.stores.sqlite.database import DATABASE_FILE_NAME

_INDEX_FILE_NAMES = frozenset({DATABASE_FILE_NAME, CHROMA_DATABASE_FILE_NAME})


class ScannedFile(NamedTuple):
    """A file's absolute path, and its size and timestamps at the time of the scan."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int

    @property
    def stat_signature(self) -> tuple[int, int, int]:
        """Changes when the file is written, so an equal signature means that it need not be opened."""
        return self.size, self.mtime_ns, self.ctime_ns


@dataclass(frozen=True)
class DirectoryScan:
    """A directory's entries, by relative POSIX path. A subdirectory's path ends in "/".

    Attributes:
        files: The files that may be indexed.
        excluded: The reason why each entry is deliberately not indexed.
        inaccessible: The error for each entry that could not be examined.
    """

    files: dict[str, ScannedFile] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)
    inaccessible: dict[str, str] = field(default_factory=dict)

    def is_inaccessible(self, relative_path: str) -> bool:
        """Return whether this path or a parent could not be examined, in which case the file may still exist."""
        parents = (relative_path[: slash.end()] for slash in re.finditer("/", relative_path))
        return any(path in self.inaccessible for path in (relative_path, *parents))


def scan_directory(
    directory: Path, index_directories: Iterable[Path] = (), is_selected: Callable[[str], bool] = lambda _: True
) -> DirectoryScan:
    """Walk `directory` without opening its documents, and without entering `index_directories`.

    An entry whose relative path fails `is_selected` is left out of the result.

    Raises:
        KnowledgeError: `directory` itself cannot be read.
    """
    return _Scanner(directory, index_directories, is_selected).scan_tree()


class _Directory(NamedTuple):
    """A directory to visit. `gitignores` holds the .gitignore files above it, nearest first, by their directory."""

    path: str
    relative_path: str
    gitignores: tuple[tuple[str, GitIgnore], ...]


class _Scanner:
    def __init__(self, directory: Path, index_directories: Iterable[Path], is_selected: Callable[[str], bool]) -> None:
        self._is_selected = is_selected
        self._directory = directory
        self._root = os.path.realpath(directory)
        self._index_paths = {os.path.realpath(path) for path in index_directories}
        self._scan = DirectoryScan()
        self._pending_directories = [_Directory(self._root, "", ())]
        self._link_paths: dict[str, str] = {}

    def scan_tree(self) -> DirectoryScan:
        while self._pending_directories:
            self._visit_directory(self._pending_directories.pop())
        # Last, because a link is accepted only if its target was.
        for relative_path, path in self._link_paths.items():
            self._resolve_link(relative_path, path)
        return self._scan

    def _visit_directory(self, directory: _Directory) -> None:
        try:
            with os.scandir(directory.path) as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError as error:
            self._report_directory_error(directory, f"cannot be read: {error.strerror}")
            return
        is_index = directory.path in self._index_paths or not _INDEX_FILE_NAMES.isdisjoint(entries)
        if is_index and directory.relative_path:
            self._scan.excluded[directory.relative_path] = "an index"
            return
        try:
            if ".gitignore" in entries and entries[".gitignore"].is_file():
                gitignore = GitIgnore(read_text(Path(directory.path, ".gitignore")))
                directory = directory._replace(gitignores=((directory.relative_path, gitignore), *directory.gitignores))
        except (OSError, ReadError) as error:  # Without its rules, ignored files would be indexed.
            self._report_directory_error(directory, f"has a .gitignore that cannot be read: {error}")
            return
        for entry in entries.values():
            self._visit_entry(entry, directory)

    def _report_directory_error(self, directory: _Directory, problem: str) -> None:
        if not directory.relative_path:
            raise KnowledgeError(
                f'The directory "{self._directory}" {problem}. '
                "Check its path, its permissions and that its drive is mounted.",
                path=self._directory,
            )
        self._scan.inaccessible[directory.relative_path] = f"the directory {problem}"

    def _visit_entry(self, entry: os.DirEntry[str], parent: _Directory) -> None:
        relative_path = parent.relative_path + _escape_invalid_utf8(entry.name)
        try:
            if is_directory := entry.is_dir(follow_symlinks=False):
                relative_path += "/"
            if not self._is_selected(relative_path):
                return
            if reason := _find_exclusion_reason(entry.name, relative_path, parent):
                self._scan.excluded[relative_path] = reason
            elif entry.is_symlink() or entry.is_junction():
                self._link_paths[relative_path] = entry.path
            elif is_directory:
                self._pending_directories.append(_Directory(entry.path, relative_path, parent.gitignores))
            elif entry.is_file():
                stat = entry.stat()
                file = ScannedFile(entry.path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                self._scan.files[relative_path] = file
            else:
                self._scan.excluded[relative_path] = "not a regular file"
        except OSError as error:
            self._scan.inaccessible[relative_path] = f"cannot be examined: {error.strerror}"

    def _resolve_link(self, relative_path: str, path: str) -> None:
        """Accept a link only as an alias of an accepted file, so that it can neither leak a file nor form a cycle."""
        scan, target = self._scan, Path(os.path.realpath(path))
        if not target.is_relative_to(self._root):
            scan.excluded[relative_path] = "a link to a path outside the directory"
            return
        relative_target = _escape_invalid_utf8(target.relative_to(self._root).as_posix())
        if relative_target in scan.files:
            scan.files[relative_path] = scan.files[relative_target]
        elif scan.is_inaccessible(relative_target):
            scan.inaccessible[relative_path] = "a link to a file that cannot be examined"
        elif target.is_dir():
            scan.excluded[relative_path] = "a link to a directory, whose files are indexed under their own paths"
        else:
            scan.excluded[relative_path] = "a link to a missing or excluded file"


def is_hidden(relative_path: str) -> bool:
    """Return whether the last segment of a relative POSIX path starts with a dot."""
    return relative_path.rstrip("/").rpartition("/")[2].startswith(".")


def _find_exclusion_reason(name: str, relative_path: str, parent: _Directory) -> str | None:
    if is_hidden(name):
        return "hidden"
    if name.startswith("~$"):
        return "an Office lock file"
    if not relative_path.endswith("/") and is_secret_file(relative_path):
        return "named like a key or credentials file; rename it to index it"
    for directory_path, gitignore in parent.gitignores:  # As in git, the nearest file with a matching rule decides.
        if (is_ignored := gitignore.is_ignored(relative_path.removeprefix(directory_path))) is not None:
            return f"ignored by {directory_path}.gitignore" if is_ignored else None
    return None


def _escape_invalid_utf8(name: str) -> str:
    r"""Replace bytes that are not UTF-8 with escapes such as \xe9, since stores and models accept only Unicode."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")
