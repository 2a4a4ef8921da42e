"""A selector's tool index, kept up to date with its tools and their example queries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any
from weakref import WeakMethod

from rag_tools._internal.fork_safety import ForkSafeLock, ProcessLocal
from rag_tools.embeddings.embedder import Embedder, Vectors, condense_text, embed
from rag_tools.errors import UsageError
from rag_tools.models.turns import parse_turns
from rag_tools.selection.learning.background import LearningQueue, start_polling
from rag_tools.selection.learning.example_store import (
    MAX_EXAMPLE_CHARACTERS,
    ExampleStore,
    LabeledQuery,
    get_kept_texts,
    parse_labeled_query,
)
from rag_tools.selection.ranking.co_usage import CoUsage
from rag_tools.selection.ranking.index_cache import load_or_build_index
from rag_tools.selection.ranking.indexed_tool import Example, IndexedTool, build_indexed_tools
from rag_tools.selection.ranking.tool_index import ToolIndex
from rag_tools.tools.tool import Tool


class IndexWriter:
    """Applies every change of tools and examples to an immutable `ToolIndex`.

    Args:
        tools: The initial tools.
        embedder: Embeds example queries that must not be written to disk.
        tool_embedder: Embeds all other texts. It may cache them on disk.
        learned_path: The file that stores the learned examples, if any.
        use_cache: Whether to cache the initial index on disk.

    Attributes:
        index: The current index. Writers replace it under a lock. Readers take one reference to it, and need no lock.
        co_usage: Which tools the learned examples use together.
    """

    def __init__(
        self,
        tools: list[Tool],
        embedder: Embedder,
        tool_embedder: Embedder,
        learned_path: Path | None,
        *,
        use_cache: bool,
    ) -> None:
        self._embedder, self._tool_embedder = embedder, tool_embedder
        self._example_store = ExampleStore(learned_path)
        self._example_store.read_changes()
        # Embeddings of users' queries are written to disk only if `learned_path` asks for persistence.
        self._example_embedder = tool_embedder if learned_path else embedder
        self._learning_queue = ProcessLocal(LearningQueue)

        self._write_lock = ForkSafeLock()
        self.index = self._build_index(tools, use_cache=use_cache)
        self._positions = count(len(self.index))
        self._polling_thread = None
        if learned_path:
            reference = WeakMethod(self._read_learned_file)
            self._polling_thread = ProcessLocal(partial(start_polling, reference))
            self._polling_thread.get()

    def ensure_polling(self) -> None:
        """Start the thread that reads the `learned` file, if this process is a forked child that lacks it."""
        if self._polling_thread is not None:
            self._polling_thread.get()

    def add_tools(self, tools: list[Tool]) -> None:
        """Add `tools`. One with an existing name keeps that tool's position and learned examples."""
        with self._write_lock:
            index = self.index
            rows = [index.find_row(new_tool.name) for new_tool in tools]
            positions = [next(self._positions) if row is None else index.entries[row].position for row in rows]
            entries = build_indexed_tools(tools, positions, self._tool_embedder, index.weights)
            self.index = index.with_changes(self._attach_examples(entries))

    def remove_tool(self, name: str) -> None:
        """Remove the tool with this name or alias."""
        with self._write_lock:
            entry = self.index.get_entry(name, "remove")
            self.index = self.index.with_changes(removed_names=[entry.tool.name])

    def learn_examples(self, examples: Iterable[Any]) -> None:
        """Validate and add the argument of `ToolSelector.learn`."""
        if not isinstance(examples, Iterable):
            raise UsageError(f"`learn` takes a list of (query, [tool names]) pairs, not {examples!r:.80}.")
        pairs = [(parse_turns(query)[-1].text.strip(), names) for query, names in map(parse_labeled_query, examples)]
        index = self.index
        labeled_queries = [
            LabeledQuery(
                text[:MAX_EXAMPLE_CHARACTERS], tuple(index.get_entry(name, "learn").tool.name for name in names)
            )
            for text, names in pairs
            if text and names
        ]
        self._add_examples(labeled_queries)

    def add_new_queries(self, queries: Mapping[str, Sequence[str]]) -> None:
        """Add those of `queries`, given by tool name, that their tools do not have yet."""
        with self._write_lock:
            # A program that generates examples at every start must not add the same lines to the `learned` file again.
            self._add_examples(
                [
                    LabeledQuery(text, (name,))
                    for name, texts in queries.items()
                    for text in texts
                    if text not in self._example_store.get_queries(name)
                ]
            )

    def queue_example(self, query: str, tools: Iterable[Tool], conversation_id: str) -> None:
        """Add one example from a conversation in a background thread."""
        if (names := tuple(dict.fromkeys(tool.name for tool in tools))) and query.strip():
            example = LabeledQuery(query.strip()[:MAX_EXAMPLE_CHARACTERS], names, conversation_id)
            self._learning_queue.get().submit(example, self._add_conversation_examples)

    def wait_for_examples(self, timeout: float | None) -> bool:
        """Wait for the queued examples, and then read the `learned` file. Return False if `timeout` expires."""
        if not self._learning_queue.get().wait_until_empty(timeout):
            return False
        self._read_learned_file()
        return True

    def _build_index(self, tools: list[Tool], *, use_cache: bool) -> ToolIndex:
        index = load_or_build_index(tools, self._tool_embedder, use_cache=use_cache)
        learned_names = self._example_store.changed_names
        entries = [entry for entry in index.entries if entry.tool.examples or entry.tool.name in learned_names]
        self._example_store.clear_changed_names()
        self._update_co_usage()
        return index.with_changes(self._attach_examples(entries))

    def _add_conversation_examples(self, examples: list[LabeledQuery]) -> None:
        with self._write_lock:
            self._example_store.read_changes()
            self._add_examples(self._example_store.apply_conversation_limit(examples))

    def _add_examples(self, examples: list[LabeledQuery]) -> None:
        if not examples:
            return
        with self._write_lock:
            # Embed first, so that a failure stores nothing.
            vectors = self._embed_examples(self._example_embedder, get_kept_texts(examples))
            self._example_store.add(examples)
            self._index_changed_examples(vectors)

    def _read_learned_file(self) -> None:
        with self._write_lock:
            self._example_store.read_changes()
            self._index_changed_examples({})

    def _index_changed_examples(self, known_vectors: Mapping[str, Vectors]) -> None:
        index = self.index
        entries = [index.entries[row] for row in sorted(set(index.find_rows(self._example_store.changed_names)))]
        self.index = index.with_changes(self._attach_examples(entries, known_vectors))
        self._example_store.clear_changed_names()
        if entries:
            self._update_co_usage()

    def _update_co_usage(self) -> None:
        self.co_usage = CoUsage(example.tool_names for example in self._example_store.examples)

    def _attach_examples(
        self, entries: list[IndexedTool], known_vectors: Mapping[str, Vectors] | None = None
    ) -> list[IndexedTool]:
        """Return `entries` with exactly their `tool.examples` and their examples in the store."""
        declared_texts = [[text for text in entry.tool.examples if text.strip()] for entry in entries]
        learned_queries = [self._example_store.get_queries(entry.tool.name) for entry in entries]
        vectors = {text: example.vector for entry in entries for text, example in entry.examples.items()}
        vectors.update(known_vectors or {})
        for embedder, texts in ((self._tool_embedder, declared_texts), (self._example_embedder, learned_queries)):
            vectors |= self._embed_examples(
                embedder, (text for text in chain.from_iterable(texts) if text not in vectors)
            )
        return [
            replace(
                entry,
                examples={text: Example(vectors[text], len(query.tool_names)) for text, query in learned.items()}
                | {text: Example(vectors[text]) for text in declared},
            )
            for entry, declared, learned in zip(entries, declared_texts, learned_queries, strict=True)
        ]

    def _embed_examples(self, embedder: Embedder, texts: Iterable[str]) -> dict[str, Vectors]:
        """Return a vector by text. The texts are condensed as the queries that they are compared with."""
        inputs = {text: condense_text(self._embedder, text, is_query=True) for text in texts}
        vectors = embed(embedder, list(inputs.values()))
        # A view would keep the whole batch in memory after the other examples are evicted.
        return {text: vector.copy() for text, vector in zip(inputs, vectors, strict=True)}
