"""The default store: a directory with one SQLite file."""

from rag_tools.knowledge.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
