"""Keeps a selector's learned examples, in memory and in the `learned` file that several processes may share.

The file has labeled queries as JSON Lines, in the format that `evaluate` reads.
"""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from rag_tools._internal.cache_files import create_private_directory
from rag_tools.errors import UsageError
from rag_tools.models.turns import Query
from rag_tools.selection.permission import parse_tool_names
from rag_tools.selection.ranking.indexed_tool import MAX_LEARNED_EXAMPLES

logger = logging.getLogger(__name__)

MAX_EXAMPLE_CHARACTERS = 2000
# The limit for each tool, so that one conversation cannot replace the tool's other examples.
MAX_EXAMPLES_PER_CONVERSATION = 2

# The file contains users' queries, so only its owner may read it.
_FILE_MODE = 0o600
_LOCK_TIMEOUT_SECONDS = 30
# The file is compacted when it has this many more lines from conversations than twice the examples in use.
_MAX_SURPLUS_LINE_COUNT = 1000


class LabeledQuery(NamedTuple):
    """A user's query, and the names of the tools that serve it.

    Attributes:
        text: The query.
        tool_names: The tools.
        conversation_id: The conversation from which it was learned, or None if the application supplied it.
    """

    text: str
    tool_names: tuple[str, ...]
    conversation_id: str | None = None


class ExampleStore:
    """The newest `MAX_LEARNED_EXAMPLES` examples of each tool. The caller serializes access to it.

    Args:
        path: The `learned` file, or None to keep the examples in memory only. It is read by `read_changes`.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        # By tool name and query text, oldest first. It also covers tools that the selector does not have yet.
        self._examples: dict[str, dict[str, LabeledQuery]] = {}
        self._changed_names: set[str] = set()
        self._file_position = _FilePosition()

    @property
    def examples(self) -> list[LabeledQuery]:
        """The examples that at least one tool keeps."""
        return list(dict.fromkeys(example for by_text in self._examples.values() for example in by_text.values()))

    @property
    def changed_names(self) -> set[str]:
        """The tools whose examples have changed since `clear_changed_names`."""
        return set(self._changed_names)

    def clear_changed_names(self) -> None:
        """Record that the selector's index has all the examples."""
        self._changed_names = set()

    def get_queries(self, tool_name: str) -> dict[str, LabeledQuery]:
        """Return a tool's examples by text, oldest first."""
        return dict(self._examples.get(tool_name, {}))

    def apply_conversation_limit(self, examples: Iterable[LabeledQuery]) -> list[LabeledQuery]:
        """Return `examples` without the tools for which their conversations have reached the limit."""
        new_counts: Counter[tuple[str, str | None]] = Counter()

        def is_below_limit(name: str, conversation_id: str | None) -> bool:
            new_counts[name, conversation_id] += 1
            kept_examples = self._examples.get(name, {}).values()
            kept_count = sum(example.conversation_id == conversation_id for example in kept_examples)
            return kept_count + new_counts[name, conversation_id] <= MAX_EXAMPLES_PER_CONVERSATION

        return [
            example._replace(tool_names=names)
            for example in examples
            if (names := tuple(name for name in example.tool_names if is_below_limit(name, example.conversation_id)))
        ]

    def add(self, examples: list[LabeledQuery]) -> None:
        """Add `examples`, after any that other processes have written. Raise UsageError if the file is unusable."""
        if self.path is None:
            self._insert(examples)
            return
        with _lock_file(self.path), _open_private_file(self.path, "a+b") as file:
            # After an interrupted write, terminate the partial line so that it does not corrupt the next one.
            file.seek(max(file.tell() - 1, 0))
            separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(separator + b"".join(map(_format_line, examples)))
        self.read_changes()
        max_line_count = 2 * sum(map(len, self._examples.values())) + _MAX_SURPLUS_LINE_COUNT
        if self._file_position.conversation_line_count > max_line_count:
            self._compact_file(self.path)

    def read_changes(self) -> None:
        """Read the lines that the file has gained, or the whole file if it was edited. Skip an invalid line."""
        if self.path is None:
            return
        try:
            with self.path.open("rb") as file:
                file.seek(self._file_position.offset - len(self._file_position.last_line))
                if file.read(len(self._file_position.last_line)) != self._file_position.last_line:
                    self._clear()
                    file.seek(0)
                self._insert(self._read_lines(file))
        except FileNotFoundError:
            self._clear()
        except OSError as error:
            message = f"The `learned` file {self.path} cannot be read: {error}. Pass the path of a file."
            raise UsageError(message) from error

    def _read_lines(self, file: BinaryIO) -> Iterator[LabeledQuery]:
        position = self._file_position
        for line in file:
            try:
                example = _parse_line(line) if line.strip() else None
            except ValueError as error:
                if not line.endswith(b"\n"):  # Another process may still be writing it.
                    return
                logger.warning("Line %d of %s is skipped: %s", position.line_count + 1, self.path, error)
                example = None
            position.advance(line, is_from_conversation=bool(example and example.conversation_id))
            if example:
                yield example

    def _insert(self, examples: Iterable[LabeledQuery]) -> None:
        for example in examples:
            for name in example.tool_names:
                by_text = self._examples.setdefault(name, {})
                by_text.pop(example.text, None)
                by_text[example.text] = example
                if len(by_text) > MAX_LEARNED_EXAMPLES:
                    del by_text[next(iter(by_text))]
            self._changed_names.update(example.tool_names)

    def _clear(self) -> None:
        self._changed_names.update(self._examples)
        self._examples, self._file_position = {}, _FilePosition()

    def _compact_file(self, path: Path) -> None:
        """Delete the lines from conversations that no tool keeps. The application's own lines all stay."""
        with _lock_file(path):
            self.read_changes()
            kept_examples, kept_lines = set(self.examples), []
            for line in reversed(path.read_bytes().splitlines(keepends=True)):
                try:
                    example = _parse_line(line)
                except ValueError:
                    kept_lines.append(line)
                    continue
                if example.conversation_id is None or example in kept_examples:
                    kept_examples.discard(example)
                    kept_lines.append(line)
            # A symbolic link must keep pointing at the file that other processes use.
            target_path = path.resolve()
            temporary_path = target_path.with_name(f"{target_path.name}.tmp")
            with _open_private_file(temporary_path, "wb") as file:
                file.writelines(reversed(kept_lines))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
        self._clear()
        self.read_changes()


@dataclass
class _FilePosition:
    """How much of the file has been read. If `last_line` no longer ends at `offset`, the file was edited."""

    offset: int = 0
    last_line: bytes = b""
    line_count: int = 0
    conversation_line_count: int = 0

    def advance(self, line: bytes, *, is_from_conversation: bool) -> None:
        self.offset += len(line)
        self.last_line = line if line.strip() else self.last_line + line
        self.line_count += line.endswith(b"\n")
        self.conversation_line_count += is_from_conversation


def get_kept_texts(examples: list[LabeledQuery]) -> list[str]:
    """Return the texts of those `examples` that a store would keep."""
    store = ExampleStore(None)
    store.add(examples)
    return [example.text for example in store.examples]


def parse_labeled_query(item: Any) -> tuple[Query, list[str]]:
    """Return the query and the tool names from a pair, or from a mapping with "query" and "relevant"."""
    if isinstance(item, Mapping) and "query" in item and "relevant" in item:
        item = item["query"], item["relevant"]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise UsageError(
            f'{item!r:.120} is not a labeled query. Pass (query, [tool names]) or {{"query": ..., "relevant": [...]}}.'
        )
    query, names = item
    return query, parse_tool_names(names, f"The label of {query!r:.60}")


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    """Exclude other processes from writing to `path`, and convert an OSError to a UsageError."""
    from filelock import FileLock

    try:
        create_private_directory(path.parent)
        with FileLock(f"{path}.lock", _LOCK_TIMEOUT_SECONDS, mode=_FILE_MODE):
            yield
    except OSError as error:
        raise UsageError(f"The `learned` file {path} cannot be written ({error}). Nothing was learned.") from error


def _open_private_file(path: Path, mode: Literal["a+b", "wb"]) -> BinaryIO:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, _FILE_MODE))


def _format_line(example: LabeledQuery) -> bytes:
    conversation = {"conversation": example.conversation_id} if example.conversation_id else {}
    return json.dumps({"query": example.text, "relevant": example.tool_names, **conversation}).encode() + b"\n"


def _parse_line(line: bytes) -> LabeledQuery:
    record = json.loads(line)
    query, names = parse_labeled_query(record)
    if not isinstance(query, str) or not query.strip():
        raise ValueError('"query" must be a non-empty string')
    conversation_id = record.get("conversation") if isinstance(record, dict) else None
    return LabeledQuery(query, tuple(names), str(conversation_id) if conversation_id else None)
