"""Starts the application in a subprocess, as a user does."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

TIMEOUT_SECONDS = 60


def build_environment(working_directory, **variables):
    # NiceGUI changes its behaviour when it sees pytest's variables.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    return environment | {"XDG_DATA_HOME": str(working_directory / "data")} | variables


@contextmanager
def run_server(arguments, working_directory, **variables):
    """Yield the server's URL. At the end, Ctrl-C must stop it, and it must not have logged a traceback."""
    log_path = working_directory / "server.log"
    environment = build_environment(working_directory, **variables)
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [sys.executable, *arguments],
            env=environment,
            cwd=working_directory,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            match = re.search(r"http://\S+", process.stdout.readline())
            assert match, log_path.read_text()
            yield match[0]
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT_SECONDS)
        finally:
            process.kill()
    assert "Traceback" not in log_path.read_text(), log_path.read_text()
