import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from rag_tools.cli import main

SHOP_MODULE = '''
import os
from rag_tools import tool

print("printed on import")
os.system("echo printed by a subprocess")


@tool
def stock(item: str):
    """How many of an item are in the warehouse."""
    print("printed by a tool")
    yield "Counting"
    return {"item": item, "count": 3}


def crash():
    """Always fails."""
    raise RuntimeError("a bug")


tools = [stock, crash]
'''


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A working directory with `docs/` and the module `shop`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("docs").mkdir()
    Path("docs/leave.md").write_text("# Leave\n\nEmployees get 25 days of paid leave a year.")
    Path("docs/refunds.txt").write_text("Refunds are paid within 14 days.")
    Path("shop.py").write_text(SHOP_MODULE)
    yield
    sys.modules.pop("shop", None)


@pytest.fixture
def run_cli(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return CommandResult(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def default_index(run_cli):
    assert run_cli("index", "docs").status == 0


@pytest.fixture
def run_failing_cli(run_cli):
    """A function that runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        result = run_cli(*arguments)
        assert result.status != 0 and result.out == ""
        assert result.err.startswith("error: ") and result.err.count("\n") == 1
        assert "--verbose" not in result.err, "a usage error was reported as a crash"
        return result.err

    return run
