"""A process that syncs: python -m tests.knowledge.stores.sync_worker LOCATION DIRECTORY [OPTIONS AS JSON]"""

import itertools
import json
import os
import resource
import signal
import sys

from rag_tools import KnowledgeBase, KnowledgeError
from tests.knowledge.fixtures import CountingEmbedder, build_notes


def kill_at_statement(kb, prefix, count):
    """Send this process SIGKILL just before SQLite runs a statement, in the middle of a transaction."""
    statements = []

    def trace(statement):
        statements.extend([statement] * statement.startswith(prefix))
        if len(statements) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    with kb._backend._database._database.connect() as connection:
        connection.execute("PRAGMA cache_size = 1")  # So that uncommitted pages reach the disk.
        connection.set_trace_callback(trace)


def kill_before_postgres_commit(write_number):
    """Send this process SIGKILL when a transaction has replaced its documents, but has not been committed."""
    from rag_tools.knowledge.stores.postgres.writing import NamespaceWriter

    finish, write_numbers = NamespaceWriter.finish, itertools.count(1)

    def finish_or_kill(writer):
        finish(writer)
        if next(write_numbers) == write_number:
            os.kill(os.getpid(), signal.SIGKILL)

    NamespaceWriter.finish = finish_or_kill


def main(location, directory, tag=None, kill_at=None, file_size=None, kill_at_write=None):
    if tag:
        print("ready", flush=True)
        sys.stdin.readline()
    with KnowledgeBase(location, CountingEmbedder()) as kb:
        if kill_at:
            kill_at_statement(kb, *kill_at)
        if kill_at_write:
            kill_before_postgres_commit(kill_at_write)
        if file_size:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
        try:
            kb.sync(directory)
        except KnowledgeError as error:
            sys.exit(str(error))
        for note in build_notes(15, tag) if tag else []:
            kb.add([note])


if __name__ == "__main__":
    main(*sys.argv[1:3], **json.loads(sys.argv[3]))
