"""The options of a sync that select files and describe them: `include`, `exclude`, `metadata` and `base_url`."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from rag_tools._internal.argument_checks import is_collection
from rag_tools.errors import UsageError
from rag_tools.knowledge.indexing.gitignore import GitIgnore
from rag_tools.knowledge.indexing.validation import validate_metadata
from rag_tools.knowledge.indexing.writer import hash_text

type Patterns = str | Iterable[str]
"""One glob or several, in the syntax of .gitignore."""

type SyncMetadata = Mapping[str, Any] | Callable[[str], Mapping[str, Any] | None]
"""The metadata of every file, or a function from a file's relative POSIX path to its metadata."""

_BASE_URL = re.compile(r"(https?://[^/\s?#]+|/(?![/\\]))[^\s?#]*", re.IGNORECASE)
# .gitignore syntax has no alternatives, comments only hide a mistake, and a pattern is relative to the directory.
_INVALID_PATTERN = re.compile(r"\A\s*\Z|\A#|[\n\0]|\{.*,.*\}|(\A|/)\.\./|\\[\w*]")


class FileAttributes(NamedTuple):
    """What the options say about one file.

    Attributes:
        metadata: The file's metadata.
        url: The file's URL, or "".
        fingerprint: Changes when the metadata or the base URL does. It is "" if there is neither.
    """

    metadata: Mapping[str, Any]
    url: str
    fingerprint: str


class SyncOptions:
    """Validated arguments of `KnowledgeBase.sync`."""

    def __init__(
        self,
        include: Patterns | None = None,
        exclude: Patterns | None = None,
        metadata: SyncMetadata | None = None,
        base_url: str | None = None,
    ) -> None:
        self._included = None if include is None else _compile_patterns(include, "include")
        self._excluded = None if exclude is None else _compile_patterns(exclude, "exclude")
        if include is not None and self._included is None:
            raise UsageError("include= has no pattern, so it would select no file. Omit it to sync every file.")
        if base_url is not None and not (isinstance(base_url, str) and _BASE_URL.fullmatch(base_url)):
            raise UsageError(
                f'base_url must be an http(s) URL or a path from "/", without a query, not {base_url!r:.80}.'
            )
        self._base_url = "" if base_url is None else base_url.rstrip("/") + "/"
        self._get_metadata = metadata if callable(metadata) else None
        self._shared_metadata = {} if callable(metadata) else validate_metadata(metadata, "a sync")
        self._shared_fingerprint = self._compute_fingerprint(self._shared_metadata)

    def is_selected(self, relative_path: str) -> bool:
        """Return whether a sync visits this entry, given that it visits its parent. A directory's path ends in "/"."""
        if self._excluded is not None and self._excluded.is_ignored(relative_path):
            return False
        if self._included is None or relative_path.endswith("/"):
            return True
        parents = [relative_path[: slash.end()] for slash in re.finditer("/", relative_path)]
        matches = map(self._included.is_ignored, (relative_path, *reversed(parents)))
        return next((match for match in matches if match is not None), False)

    def describe_files(self, relative_paths: Iterable[str]) -> Mapping[str, FileAttributes]:
        """Return the attributes of each file, or nothing if no option gives any. This calls the metadata function."""
        if self._get_metadata is None and not self._shared_fingerprint:
            return {}
        return {path: self._describe_file(path) for path in relative_paths}

    def _describe_file(self, relative_path: str) -> FileAttributes:
        url = self._base_url and self._base_url + quote(relative_path)
        if self._get_metadata is None:
            return FileAttributes(self._shared_metadata, url, self._shared_fingerprint)
        try:
            result = self._get_metadata(relative_path)
        except Exception as error:
            raise UsageError(
                f'metadata= raised {error!r:.200} for "{relative_path}", so nothing was synced.'
            ) from error
        metadata = validate_metadata(result, f'"{relative_path}"')
        return FileAttributes(metadata, url, self._compute_fingerprint(metadata))

    def _compute_fingerprint(self, metadata: Mapping[str, Any]) -> str:
        return (
            hash_text(json.dumps([metadata, self._base_url], sort_keys=True))[:16] if metadata or self._base_url else ""
        )


def _compile_patterns(patterns: Patterns, parameter: str) -> GitIgnore | None:
    lines = []
    for pattern in patterns if is_collection(patterns) else [patterns]:
        if not isinstance(pattern, str) or _INVALID_PATTERN.search(pattern):
            raise UsageError(
                f'{parameter}= takes globs that are relative to the directory and use "/", such as "*.md" or '
                f'"drafts/**", not {pattern!r:.80}. For alternatives, pass a list of globs.'
            )
        lines.append(re.sub(r"\A\./", "/", pattern))
    return GitIgnore("\n".join(lines)) if lines else None
