import socket
import sys

import pytest

from rag_tools.cli import main
from rag_tools.web import get_data_directory


@pytest.fixture
def get_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_failing_command(*arguments):
        with pytest.raises(SystemExit, match="1"):
            main(["web", "--data-directory", ".data", *arguments])
        return capsys.readouterr().err

    return run_failing_command


def test_missing_extra_is_named(get_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "nicegui", None)
    monkeypatch.delitem(sys.modules, "rag_tools.web")
    assert "rag-tools[web]" in get_error(".")


def test_invalid_settings_are_reported_before_indexing(get_error, tmp_path):
    assert "at least 16 characters" in get_error(".", "--token", "short")
    assert "--tools needs a chat model" in get_error(".", "--tools", "shop:tools")
    assert "does not exist" in get_error()
    assert list(tmp_path.iterdir()) == []


def test_port_in_use_is_reported(get_error):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1, port {port}" in get_error(".", "--port", str(port))


def test_data_directory_differs_by_source_and_namespace(tmp_path):
    assert get_data_directory(tmp_path / "a/../b") == get_data_directory(tmp_path / "b")
    assert len({get_data_directory("a"), get_data_directory("b"), get_data_directory("a", "team")}) == 3
