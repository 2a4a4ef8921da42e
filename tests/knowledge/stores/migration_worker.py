"""Migrates copies of an index, each in a process that is killed one SQL statement later than the last.

Usage: python -m tests.knowledge.stores.migration_worker DATABASE_FILE OUTPUT_DIRECTORY
"""

import os
import shutil
import signal
import sqlite3
import sys
from itertools import count
from pathlib import Path

from rag_tools import KnowledgeBase
from tests.knowledge.fixtures import CountingEmbedder


def open_index_and_kill(directory, statement_number):
    connect, statement_numbers = sqlite3.connect, count()

    def trace(statement):
        if next(statement_numbers) == statement_number:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # So that uncommitted pages reach the disk.
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = connect_with_trace
    KnowledgeBase(directory, CountingEmbedder()).close()


def main(database_file, output_directory):
    for statement_number in count():
        directory = Path(output_directory, str(statement_number))
        directory.mkdir()
        shutil.copy(database_file, directory / "index.sqlite3")
        if not (process_id := os.fork()):
            open_index_and_kill(directory, statement_number)
            os._exit(0)
        if (exit_code := os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])) != -signal.SIGKILL:
            sys.exit(exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
