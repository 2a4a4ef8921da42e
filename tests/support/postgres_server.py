"""A real PostgreSQL server with pgvector on loopback, and streaming replicas of it."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest

PASSWORD = "test-Passw0rd"
# The server refuses to run as root.
_UNPRIVILEGED_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "dynamic_shared_memory_type": "mmap",
}
_MISSING_SERVER = (
    "PostgreSQL with pgvector was not found. Install both, for example with `micromamba create -p DIRECTORY "
    "-c conda-forge postgresql pgvector`, and set POSTGRES_BIN=DIRECTORY/bin."
)


@cache
def find_program_directory():
    """Return the directory of a `postgres` that has pgvector, or None."""
    if directory := os.environ.get("POSTGRES_BIN"):
        return Path(directory)
    for pg_config in filter(None, [shutil.which("pg_config"), *Path("/usr/lib/postgresql").glob("*/bin/pg_config")]):
        output = subprocess.run([pg_config, "--bindir", "--sharedir"], capture_output=True, text=True, check=False)
        if output.returncode == 0:
            program_directory, share_directory = map(Path, output.stdout.splitlines())
            if (share_directory / "extension" / "vector.control").exists():
                return program_directory
    return None


class PostgresServer:
    """A server on a free port, with its data in a temporary directory. With `primary`, it is a replica of that."""

    def __init__(self, primary=None, **settings):
        if find_program_directory() is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(_MISSING_SERVER)
        self._primary, self._settings = primary, _SETTINGS | settings
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = build_url(self)
        self._process = None

    def __enter__(self):
        # Not pytest's tmp_path, which another user cannot enter.
        self._directory = Path(tempfile.mkdtemp(prefix="rag-tools-postgres-"))
        self._data_directory = self._directory / "data"
        try:
            if _UNPRIVILEGED_USER:
                os.chown(self._directory, _UNPRIVILEGED_USER["user"], _UNPRIVILEGED_USER["group"])
            self._create_data_directory()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        import psycopg

        options = [f"--{name}={value}" for name, value in (self._settings | {"port": self.port}).items()]
        log_path = self._directory / "server.log"
        with log_path.open("ab") as log:
            self._process = self._start_program("postgres", "-D", self._data_directory, *options, output=log)
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"postgres did not start:\n{log_path.read_text()}")

    def kill(self):
        """Stop all of the server's processes at once, without a checkpoint, as in a crash."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True)

    def execute(self, statement, parameters=None):
        """Run a statement as the superuser, and return its rows."""
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def wait_until_replayed(self):
        """Wait until this replica has every write of its primary."""
        ((position,),) = self._primary.execute("SELECT pg_current_wal_lsn()")
        wait_until(lambda: self.execute("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [position])[0][0])

    def _create_data_directory(self):
        if self._primary:
            command = ["pg_basebackup", "--dbname", self._primary.url, "--write-recovery-conf", "--checkpoint=fast"]
        else:
            (password_path := self._directory / "password").write_text(PASSWORD)
            password_path.chmod(0o644)
            command = ["initdb", "--username=postgres", f"--pwfile={password_path}", "--auth=scram-sha-256"]
            command += ["--encoding=UTF8", "--no-locale"]
        process = self._start_program(*command, "--no-sync", "-D", self._data_directory, output=subprocess.PIPE)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{output.decode()}")

    def _start_program(self, name, *arguments, output):
        command = [find_program_directory() / name, *arguments]
        return subprocess.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, cwd=self._directory, **_UNPRIVILEGED_USER
        )


def build_url(*servers, user="postgres", password=PASSWORD, database="postgres"):
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    return f"postgresql://{user}:{password}@{hosts}/{database}"


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} s."
        time.sleep(0.02)
