"""Refuses to load an index that cannot fit in memory, since the operating system would kill the process instead."""

import os
from contextlib import suppress
from pathlib import Path

from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.retrieval.snapshot import Snapshot
from rag_tools.knowledge.stores.protocol import Store
from rag_tools.knowledge.stores.searching import SearchingStore

_MIN_CHECKED_CHUNKS = 20_000
_SAMPLE_CHUNKS = 1000
_CONTAINER_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def check_memory_limit(store: Store) -> None:
    """Raise a KnowledgeError if a sample shows that a snapshot of `store` would exceed the machine's memory."""
    chunk_counts = {record.version: record.chunk_count for record in store.iterate_records()}
    chunk_count, limit = sum(chunk_counts.values()), find_memory_limit()
    if chunk_count < _MIN_CHECKED_CHUNKS or limit is None:
        return
    sample_versions = sorted(chunk_counts)[: 1 + len(chunk_counts) * _SAMPLE_CHUNKS // chunk_count]  # They are random.
    sample = Snapshot.create_empty().with_versions(set(sample_versions), store.load_documents)
    required_bytes = sample.memory_bytes * chunk_count / max(sample.row_count, 1)
    if required_bytes > limit:
        raise build_memory_error(
            store, f"its {chunk_count:,} chunks need about {required_bytes / 2**20:,.0f} MB of {limit / 2**20:,.0f} MB"
        )


def find_memory_limit() -> int | None:
    """Return the bytes of memory of this container or machine, or None if they are unknown."""
    with suppress(OSError, ValueError):  # Without a limit, the file holds "max".
        return int(_CONTAINER_LIMIT_PATH.read_text())
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None


def build_memory_error(store: Store, reason: str) -> KnowledgeError:
    """Return the error for an index that is too large to be searched in memory."""
    advice = "Open it" if isinstance(store, SearchingStore) else "Copy it to PostgreSQL with copy_to(), and open that"
    return KnowledgeError(
        f"{store.label} is too large to search in this process's memory: {reason}. "
        f'{advice} with search_mode="server".',
        path=store.index_directory,
    )
