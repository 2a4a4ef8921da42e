"""Runs transactions on pooled connections, on the right server of a cluster, and translates their errors."""

import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from rag_tools._internal.fork_safety import ProcessLocal
from rag_tools._internal.sqlite_connection import build_missing_index_error
from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.stores.postgres.url import PostgresURL

type Connection = psycopg.Connection[tuple[Any, ...]]

type Access = Literal["write", "read", "search"]
"""What a transaction does. A read sees every finished write, whereas a search may go to a replica."""

MAX_POOL_SIZE = 8
_MAX_CONNECT_SECONDS = 5
# After a failover, or when a replica returns, connections move to the preferred server within this time.
_MAX_CONNECTION_AGE_SECONDS = 300
_PRIMARY_RETRY_INTERVAL_SECONDS = 5
_MAX_READ_ATTEMPTS = 3
_MAX_ERROR_TEXT_LENGTH = 400

# Settings are local to the transaction, so that they work through a pooler such as PgBouncer. Every query is written
# for an index, and must use it even if the table has no statistics yet.
_CONFIGURE_TRANSACTION = """SELECT
    set_config('search_path', concat_ws(',', quote_ident(%(schema)s),
        (SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'vector')), true),
    set_config(%(timeout_name)s, %(timeout)s, true),
    set_config('enable_seqscan', 'off', true),
    set_config('jit', 'off', true),
    set_config('plan_cache_mode', 'force_custom_plan', true)"""


class _ConnectError(Exception):
    """No server accepted a connection, so nothing was sent."""


class _ConnectionPool:
    """Up to `MAX_POOL_SIZE` connections, opened on demand.

    Unlike psycopg_pool, it connects in the caller's thread. A wrong password or a stopped server is thus reported at
    once and with its cause, and there are no threads that a forked child would lack.
    """

    def __init__(self, parameters: Mapping[str, Any], timeout: float) -> None:
        self._parameters, self._timeout = parameters, timeout
        self._semaphore = threading.BoundedSemaphore(MAX_POOL_SIZE)
        self._idle_connections: deque[tuple[Connection, float]] = deque()
        self._is_closed = False

    @contextmanager
    def begin_transaction(self, begin: Callable[[Connection], None]) -> Iterator[Connection]:
        """Yield a connection on which `begin` has succeeded, and commit unless the block raises."""
        if not self._semaphore.acquire(timeout=self._timeout):
            raise TimeoutError
        try:
            connection, expiry_time = self._acquire_connection(begin)
            try:
                yield connection
                connection.commit()
            finally:
                # Closing a connection rolls back its transaction.
                if connection.info.transaction_status == TransactionStatus.IDLE and not self._is_closed:
                    self._idle_connections.append((connection, expiry_time))
                else:
                    connection.close()
        finally:
            self._semaphore.release()

    def close(self) -> None:
        """Close the idle connections now, and the others when they are returned."""
        self._is_closed = True
        while idle := self._pop_idle_connection():
            idle[0].close()

    def _pop_idle_connection(self) -> tuple[Connection, float] | None:
        try:
            return self._idle_connections.pop()
        except IndexError:
            return None

    def _acquire_connection(self, begin: Callable[[Connection], None]) -> tuple[Connection, float]:
        while True:
            idle = self._pop_idle_connection()
            connection, expiry_time = idle or (self._connect(), time.monotonic() + _MAX_CONNECTION_AGE_SECONDS)
            try:
                if time.monotonic() < expiry_time:
                    begin(connection)
                    return connection, expiry_time
            except BaseException as error:
                # The server may have closed an idle connection, which shows only when it is used.
                if not (idle and isinstance(error, psycopg.Error)):
                    connection.close()
                    raise
            connection.close()

    def _connect(self) -> Connection:
        try:
            return psycopg.connect(**self._parameters, autocommit=True)
        except psycopg.Error as error:
            raise _ConnectError(str(error)) from None


class PostgresClient:
    """The connections of this process to the servers in `url`.

    Attributes:
        label: Names the index in error messages.
    """

    def __init__(self, url: PostgresURL, timeout: float) -> None:
        self.url = url
        self.label = f'The PostgreSQL index "{url.schema_name}" at {url.address}'
        self._timeout = timeout
        parameters = {
            "connect_timeout": math.ceil(min(timeout, _MAX_CONNECT_SECONDS)),
            "fallback_application_name": "rag-tools",
            # These detect a server that has vanished without closing its connections.
            "keepalives_idle": math.ceil(min(timeout, 30)),
            "tcp_user_timeout": math.ceil(min(timeout, 60) * 1000),
            **url.parameters,
            "client_encoding": "UTF8",
        }
        search_target = parameters.pop("target_session_attrs", None)
        self._searches_use_primary = search_target in (None, "primary", "read-write")

        def create_pool(target: object) -> ProcessLocal[_ConnectionPool]:
            return ProcessLocal(partial(_ConnectionPool, parameters | {"target_session_attrs": target}, timeout))

        self._primary_pool = self._replica_pool = create_pool("any")
        if url.has_several_hosts:
            self._primary_pool = create_pool("primary")
            self._replica_pool = create_pool("any" if self._searches_use_primary else search_target)
        self._primary_retry_time = 0.0
        # Connections that are garbage-collected while open would emit a ResourceWarning.
        weakref.finalize(self, _close_pools, self._primary_pool, self._replica_pool)

    def run_transaction[T](self, schema_name: str, access: Access, operation: Callable[[Connection], T]) -> T:
        """Call `operation` in a transaction in which table names refer to the schema `schema_name`.

        A read or a search sees one snapshot, and is repeated if its connection is lost. A write is never repeated.
        """
        begin = partial(self._begin_transaction, schema_name, access)
        remaining_attempts = 1 if access == "write" else _MAX_READ_ATTEMPTS
        while True:
            remaining_attempts -= 1
            pool = self._choose_pool(access)
            try:
                with pool.get().begin_transaction(begin) as connection:
                    result = operation(connection)
            except (psycopg.Error, _ConnectError, TimeoutError) as error:
                can_use_replica = isinstance(error, _ConnectError) and pool is not self._replica_pool
                if can_use_replica:
                    self._primary_retry_time = time.monotonic() + _PRIMARY_RETRY_INTERVAL_SECONDS
                # A replica reports a conflict with its recovery as a serialization failure.
                is_transient = _is_connection_lost(error) or isinstance(error, errors.SerializationFailure)
                if not (remaining_attempts and (can_use_replica or is_transient)):
                    raise self._translate_error(error, access) from None
            else:
                if pool is self._primary_pool:
                    self._primary_retry_time = 0.0
                return result

    def close(self) -> None:
        """Close this process's connections."""
        _close_pools(self._primary_pool, self._replica_pool)

    def _choose_pool(self, access: Access) -> ProcessLocal[_ConnectionPool]:
        if access == "write":
            return self._primary_pool
        prefers_replica = access == "search" and not self._searches_use_primary
        is_primary_down = time.monotonic() < self._primary_retry_time
        return self._replica_pool if prefers_replica or is_primary_down else self._primary_pool

    def _begin_transaction(self, schema_name: str, access: Access, connection: Connection) -> None:
        is_write = access == "write"
        connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED" if is_write else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )
        # A large write may take any time, so only its wait for other writers is limited.
        settings = {
            "schema": schema_name,
            "timeout_name": "lock_timeout" if is_write else "statement_timeout",
            "timeout": str(math.ceil(self._timeout * 1000)),
        }
        connection.execute(_CONFIGURE_TRANSACTION, settings)

    def _translate_error(self, error: Exception, access: Access) -> KnowledgeError:
        text = (error.diag.message_primary if isinstance(error, psycopg.Error) else None) or str(error)
        reason = "".join(filter(str.isprintable, " ".join(self.url.redact_text(text).split())))
        reason = reason[:_MAX_ERROR_TEXT_LENGTH].rstrip(".")
        match error:
            case errors.UndefinedTable():
                return build_missing_index_error(self.label)
            case _ConnectError():
                problem = (
                    f"cannot be reached ({reason}). Check the URL, the credentials and that the server is running."
                )
            case errors.InsufficientPrivilege():
                problem = (
                    f"denied this role access ({reason}), and nothing was changed. Searching needs USAGE on the schema "
                    "and SELECT on its tables. Writing also needs INSERT, UPDATE and DELETE, and creating an index "
                    "needs CREATE."
                )
            case errors.ReadOnlySqlTransaction():
                problem = (
                    "is read-only on this connection, and nothing was changed. Use a role that may write, and if the "
                    "server is a replica, add the primary to the hosts in the URL."
                )
            case errors.QueryCanceled() | errors.LockNotAvailable() | TimeoutError():
                problem = (
                    f"did not respond in time ({reason or 'all connections are in use'}), and nothing was changed. "
                    f"Check the server's load and its other writers, or increase timeout={self._timeout:g}."
                )
            case errors.ProgramLimitExceeded():
                problem = (
                    f"cannot store a document ({reason}). Its id or path, directory name and namespace must fit in "
                    "2,600 bytes together, and its vectors in 16,000 dimensions."
                )
            case _ if _is_connection_lost(error):
                outcome = " Each document is wholly old or wholly new." if access == "write" else ""
                problem = f"lost its connection ({reason}).{outcome} Repeat the call when the server is available."
            case _:
                problem = f"cannot be used: {reason}. Check the server's log."
        return KnowledgeError(f"{self.label} {problem}")


def _is_connection_lost(error: Exception) -> bool:
    """An error of libpq itself has no SQLSTATE. Class 08 is a connection failure, and 57P a server's shutdown."""
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))


def _close_pools(*pools: ProcessLocal[_ConnectionPool]) -> None:
    for process_local in pools:
        if pool := process_local.pop():
            pool.close()
