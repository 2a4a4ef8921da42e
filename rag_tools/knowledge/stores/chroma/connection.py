"""Connects to Chroma with a timeout, and translates its errors without exposing credentials."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, cast
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import httpx
from chromadb.api import ClientAPI
from chromadb.api.client import Client
from chromadb.api.fastapi import FastAPI
from chromadb.api.models.Collection import Collection
from chromadb.auth import UserIdentity
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings
from chromadb.errors import ChromaError, NotFoundError
from overrides import override

from rag_tools._internal.fork_safety import ProcessLocal
from rag_tools.errors import KnowledgeError, RagToolsError, UsageError

# The limits of Chroma Cloud. Those of a self-hosted server are far higher.
MAX_RECORDS_PER_REQUEST = 300
MAX_RECORD_BYTES = 16_384
MAX_FILTER_PREDICATES = 8
"""Each value of an `$in` list counts as one."""
_MAX_COLLECTIONS_PER_REQUEST = 100

DEFAULT_COLLECTION_NAME = "rag-tools"
_COLLECTION_NAME_PATTERN = re.compile(r"(?!.*\.\.)[A-Za-z0-9]([\w.-]{0,400}[A-Za-z0-9])?", re.ASCII)
_MIN_CHROMA_NAME_LENGTH = 3
_MAX_ERROR_TEXT_LENGTH = 300


class CollectionDeletedError(KnowledgeError):
    """A collection was deleted after it was opened."""


class ChromaConnection:
    """A Chroma client, and the name of one collection. Make every request inside `guard_requests`.

    Args:
        location: A URL, a client or a collection.
        collection_name: The collection, if `location` does not name it.
        headers: Sent with each request to a URL.
        timeout: Seconds to wait for a response from a URL.
    """

    def __init__(
        self, location: object, collection_name: str | None, headers: Mapping[str, str] | None, timeout: float
    ) -> None:
        self._secrets: list[str] = []
        self._owned_client: Client | None = None
        self._opening_process_id = os.getpid()
        self._child_session = ProcessLocal(self._replace_http_session)
        if isinstance(location, str):
            self._owned_client = self._connect(location, collection_name, headers or {}, timeout)
            self.client: ClientAPI = self._owned_client
            return
        if isinstance(location, Collection):
            if collection_name not in (None, location.name):
                raise UsageError(
                    f'location is the collection "{location.name}", but collection="{collection_name}". Pass only one.'
                )
            collection_name, location = location.name, _CollectionClientAdapter(location)
        self._set_collection_name(collection_name)
        self.client = cast(ClientAPI, location)

    def find_collection(self, name: str) -> Collection | None:
        """Return the collection `name`, or None if it does not exist."""
        with self.guard_requests():
            try:
                return self.client.get_collection(name, embedding_function=None)
            except NotFoundError:
                return None

    def create_collection(
        self, name: str, metadata: dict[str, Any] | None = None, *, is_searched: bool = False
    ) -> Collection:
        """Return the collection `name`, after creating it if it does not exist.

        Unless `is_searched`, its HNSW graph is configured for fast writes rather than for recall.
        """
        hnsw: Any = {} if is_searched else {"ef_construction": 16, "max_neighbors": 8}
        with self.guard_requests():
            return self.client.get_or_create_collection(
                name, configuration={"hnsw": hnsw}, metadata=metadata, embedding_function=None
            )

    def delete_collection(self, name: str) -> None:
        """Delete the collection `name`, if it exists."""
        with self.guard_requests(), suppress(NotFoundError):
            self.client.delete_collection(name)

    def list_collections(self) -> list[Collection]:
        """Return every collection of the database."""
        collections: dict[object, Collection] = {}
        with self.guard_requests():
            # Pages overlap by half, so that concurrent deletions do not shift a collection out of every page.
            for offset in count(step=_MAX_COLLECTIONS_PER_REQUEST // 2):
                page = self.client.list_collections(_MAX_COLLECTIONS_PER_REQUEST, offset)
                collections |= {collection.id: collection for collection in page}
                if len(page) < _MAX_COLLECTIONS_PER_REQUEST:
                    break
        return list(collections.values())

    def has_records(self, collection: Collection) -> bool:
        """Return whether `collection` still exists and has any record."""
        with self.guard_requests(), suppress(NotFoundError):
            return collection.count() > 0
        return False

    @contextmanager
    def guard_requests(self) -> Iterator[None]:
        """Ensure that this process has its own HTTP connections, and translate errors to `KnowledgeError`."""
        try:
            if os.getpid() != self._opening_process_id:
                self._child_session.get()
            yield
        except RagToolsError, MemoryError:
            raise
        except NotFoundError:
            message = f"{self.label} was deleted or rebuilt while in use. Open it again."
            raise CollectionDeletedError(message, status_code=404) from None
        except Exception as error:  # Chroma raises a bare Exception for any status that it does not know.
            # The cause is not chained, because a proxy's error page may repeat the request's headers.
            message = f"{self.label} cannot be used: {self._describe_error(error)}"
            raise KnowledgeError(message, status_code=_find_status_code(error)) from None

    def close(self) -> None:
        """Close the client, unless the user supplied it."""
        if self._owned_client is not None:
            self._owned_client.close()

    def _set_collection_name(self, name: str | None, server_url: str | None = None) -> None:
        name = DEFAULT_COLLECTION_NAME if name is None else name
        if not isinstance(name, str) or not _COLLECTION_NAME_PATTERN.fullmatch(name):
            raise UsageError(
                f"Chroma cannot have a collection named {name!r}. "
                'Use letters, digits, ".", "_" and "-", with a letter or digit at each end.'
            )
        self.label = f'The Chroma collection "{name}"' + (f" at {server_url}" if server_url else "")
        self.collection_name = name if len(name) >= _MIN_CHROMA_NAME_LENGTH else f"{name}.{DEFAULT_COLLECTION_NAME}"

    def _connect(
        self, url_text: str, collection_name: str | None, headers: Mapping[str, str], timeout: float
    ) -> Client:
        url = _parse_url(url_text)
        path_prefix = url.path.rstrip("/")
        if collection_name is None and path_prefix and not path_prefix.endswith("/api/v2"):
            path_prefix, _, collection_name = unquote(path_prefix).rpartition("/")
        server_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path_prefix}"
        self._set_collection_name(collection_name, server_url)
        settings = Settings(
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=server_url,
            chroma_server_http_port=url.port or (443 if url.scheme == "https" else 80),
            chroma_server_ssl_enabled=url.scheme == "https",
            chroma_server_headers=self._build_headers(url, headers),
            anonymized_telemetry=False,
        )
        parameters = dict(parse_qsl(url.query))
        tenant, database = parameters.get("tenant", DEFAULT_TENANT), parameters.get("database", DEFAULT_DATABASE)
        with self.guard_requests():
            try:
                return _ClientWithTimeout(timeout, tenant, database, settings)
            except NotFoundError:
                raise KnowledgeError(
                    f'{self.label} cannot be opened: the server has no database "{database}" for the tenant '
                    f'"{tenant}". Check the URL, or create the database.',
                    status_code=404,
                ) from None

    def _build_headers(self, url: SplitResult, user_headers: Mapping[str, str]) -> dict[str, str]:
        """Add the URL's credentials to the user's headers, and record all values for redaction."""
        headers = dict(user_headers)
        if url.username is not None:
            password = unquote(url.password or "")
            self._secrets.append(password)
            credentials = base64.b64encode(f"{unquote(url.username)}:{password}".encode()).decode()
            headers.setdefault("Authorization", f"Basic {credentials}")
        for name, value in headers.items():
            if not (isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()):
                raise UsageError(f'The header "{name}" must be one line of ASCII text, without surrounding spaces.')
            self._secrets += [value, value.rpartition(" ")[2]]
        return headers

    def _replace_http_session(self) -> httpx.Client:
        """Give a forked child its own connection pool. Chroma has no public way to reset one."""
        server = cast(Any, self.client)._server
        if not isinstance(server, FastAPI):
            raise KnowledgeError(
                f"{self.label} is in an embedded Chroma database, which a forked process cannot use. "
                "Use a Chroma server or a local index."
            )
        verify = server._settings.chroma_server_ssl_verify
        server._session = httpx.Client(
            headers=server._session.headers,
            timeout=server._session.timeout,
            limits=server.http_limits,
            verify=True if verify is None else verify,
        )
        return server._session

    def _describe_error(self, error: Exception) -> str:
        if (status_code := _find_status_code(error)) in (401, 403):
            return f"the server denied access ({status_code}). Check the credentials in headers=."
        for cause in _iterate_causes(error):
            if isinstance(cause, httpx.TimeoutException):
                return "the request timed out. Check that the server is healthy, or increase timeout=."
            if isinstance(cause, httpx.TransportError):
                reason = self._redact_error(cause)
                return f"the server cannot be reached ({reason}). Check its URL and that it is running."
        return f"{self._redact_error(error)}. Check the URL, the credentials and the server's log."

    def _redact_error(self, error: BaseException) -> str:
        text = str(error)
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        line = "".join(filter(str.isprintable, " ".join(text.split())))
        return line[:_MAX_ERROR_TEXT_LENGTH].rstrip(".") or type(error).__name__


def _parse_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        _ = url.port  # Raises ValueError if it is not a number.
    except ValueError:
        url = urlsplit("")
    unknown_parameters = dict(parse_qsl(url.query)).keys() - {"tenant", "database"}
    if not url.hostname or "@" in url.path + url.query or url.fragment or unknown_parameters:
        # The message omits the URL, which may hold a password.
        raise UsageError(
            "The Chroma URL is not of the form http(s)://host:port/collection?tenant=T&database=D. "
            "Percent-encode a password in it, and pass a token as headers=."
        )
    return url


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _find_status_code(error: Exception) -> int | None:
    for cause in _iterate_causes(error):
        if isinstance(cause, httpx.HTTPStatusError):
            return cause.response.status_code
        if isinstance(cause, ChromaError):
            return cause.code()
    return None


class _ClientWithTimeout(Client):
    """Chroma has no timeout setting, and its constructor sends requests. `get_user_identity` is the first of them."""

    def __init__(self, timeout: float, tenant: str, database: str, settings: Settings) -> None:
        self._timeout = timeout
        super().__init__(tenant, database, settings)

    @override
    def get_user_identity(self) -> UserIdentity:
        cast(Any, self._server)._session.timeout = self._timeout
        return super().get_user_identity()


class _CollectionClientAdapter:
    """The client methods that a store uses, for a collection that was passed without its client."""

    def __init__(self, collection: Collection) -> None:
        self._server = collection._client
        self._scope: dict[str, Any] = {"tenant": collection.tenant, "database": collection.database}

    def get_collection(self, name: str, embedding_function: None) -> Collection:
        return Collection(self._server, self._server.get_collection(name, **self._scope), embedding_function)

    def get_or_create_collection(self, name: str, embedding_function: None, **options: Any) -> Collection:
        model = self._server.get_or_create_collection(name, **options, **self._scope)
        return Collection(self._server, model, embedding_function)

    def list_collections(self, limit: int, offset: int) -> list[Collection]:
        models = self._server.list_collections(limit, offset, **self._scope)
        return [Collection(self._server, model, None) for model in models]

    def delete_collection(self, name: str) -> None:
        self._server.delete_collection(name, **self._scope)
