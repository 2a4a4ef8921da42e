"""Opens the store for the `location` argument of a knowledge base."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rag_tools.errors import KnowledgeError, MissingExtraError, UsageError
from rag_tools.knowledge.stores.chroma.external_collection import ExternalCollection
from rag_tools.knowledge.stores.protocol import IndexSettings, Store
from rag_tools.knowledge.stores.sqlite.database import DATABASE_FILE_NAME, IndexDatabase
from rag_tools.knowledge.stores.sqlite.store import SQLiteStore

if TYPE_CHECKING:
    from chromadb import Collection
    from chromadb.api import ClientAPI

type Location = str | os.PathLike[str] | ClientAPI | Collection | Store
"""Where an index is stored: a directory; a PostgreSQL URL; a Chroma URL, client or collection; or a `Store`."""

CHROMA_DATABASE_FILE_NAME = "chroma.sqlite3"
_CHROMA_SCHEMES = ("http", "https")
_POSTGRES_SCHEMES = ("postgresql", "postgres")
_MAX_TIMEOUT_SECONDS = 1_000_000


def open_store(
    location: Location,
    new_settings: IndexSettings | None,
    collection_name: str | None,
    headers: Mapping[str, str] | None,
    timeout: float,
) -> Store | ExternalCollection:
    """Open the index at `location`. If there is none, create one with `new_settings`, unless that is None."""
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
        raise UsageError(f"timeout must be above 0 and at most {_MAX_TIMEOUT_SECONDS:,} seconds, not {timeout!r}.")
    match = re.match(r"(\w\w+)(?:\+\w+)?://", location) if isinstance(location, str) else None
    scheme = match and match[1].lower()
    if match and scheme not in (*_CHROMA_SCHEMES, *_POSTGRES_SCHEMES):
        raise UsageError(
            f'location has the unsupported scheme "{match[0]}". Pass a directory, a postgresql:// URL, or the http(s) '
            "URL of a Chroma server."
        )
    if headers and scheme not in _CHROMA_SCHEMES:
        raise UsageError("headers= applies only to the URL of a Chroma server. A client has its own headers.")
    if scheme in _POSTGRES_SCHEMES:
        return _open_postgres_store(str(location), new_settings, collection_name, timeout)
    if isinstance(location, Store):
        return _open_custom_store(location, new_settings, collection_name)
    if not scheme and isinstance(location, str | os.PathLike):
        return _open_sqlite_store(location, new_settings, collection_name, timeout)
    if not (scheme or hasattr(location, "get_or_create_collection") or hasattr(location, "peek")):
        raise UsageError(
            f"location must be a directory, a URL, a Chroma client or collection, or a Store, not {type(location)}."
        )
    return _open_chroma_store(location, new_settings, collection_name, headers, timeout)


def _open_custom_store(store: Store, new_settings: IndexSettings | None, collection_name: str | None) -> Store:
    if collection_name is not None:
        raise UsageError("collection= applies only to Chroma and PostgreSQL, not to a Store object.")
    if new_settings is not None and store.get_settings() is None:
        store.save_settings(new_settings)
    return store


def _open_sqlite_store(
    location: str | os.PathLike[str], new_settings: IndexSettings | None, collection_name: str | None, timeout: float
) -> Store:
    if not os.fspath(location) or re.fullmatch(r"[\w.-]+:\d+", os.fspath(location)):
        raise UsageError(
            f'"{location}" is neither a directory nor a URL. A Chroma URL starts with http:// or https://.'
        )
    if collection_name is not None:
        raise UsageError("collection= applies only to Chroma and PostgreSQL. Give each local index its own directory.")
    directory = Path(location).expanduser()
    has_chroma_database = os.access(directory / CHROMA_DATABASE_FILE_NAME, os.F_OK)
    if has_chroma_database and not os.access(directory / DATABASE_FILE_NAME, os.F_OK):
        raise KnowledgeError(
            f'"{directory}" holds an embedded Chroma database. To use it, pass '
            f'chromadb.PersistentClient("{directory}") as the location, with collection= and embedder=.',
            path=directory,
        )
    return SQLiteStore(IndexDatabase(directory, new_settings, timeout))


def _open_postgres_store(
    url: str, new_settings: IndexSettings | None, collection_name: str | None, timeout: float
) -> Store:
    try:
        from rag_tools.knowledge.stores.postgres.store import open_postgres_store
    except ImportError as error:
        raise MissingExtraError("postgres") from error
    return open_postgres_store(url, collection_name, new_settings, timeout)


def _open_chroma_store(
    location: Location,
    new_settings: IndexSettings | None,
    collection_name: str | None,
    headers: Mapping[str, str] | None,
    timeout: float,
) -> Store | ExternalCollection:
    from rag_tools.knowledge.stores.chroma.connection import ChromaConnection
    from rag_tools.knowledge.stores.chroma.layout import ChromaIndex, find_or_restore_collection, is_index
    from rag_tools.knowledge.stores.chroma.store import ChromaStore

    connection = ChromaConnection(location, collection_name, headers, timeout)
    try:
        collection = find_or_restore_collection(connection, connection.collection_name)
        if collection is not None and not is_index(collection):
            return ExternalCollection(connection, collection)
        return ChromaStore(ChromaIndex(connection, connection.collection_name, new_settings))
    except BaseException:
        connection.close()
        raise
