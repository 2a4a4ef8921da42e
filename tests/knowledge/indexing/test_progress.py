import io
import sys

import pytest

from rag_tools import KnowledgeBase


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_type", "on_progress", "is_bar_expected"),
    [(TerminalStream, None, True), (TerminalStream, id, False), (io.StringIO, None, False)],
)
def test_sync_shows_bar_on_terminal_without_callback(stream_type, on_progress, is_bar_expected, tmp_path, monkeypatch):
    directory = tmp_path / "documents"
    directory.mkdir()
    (directory / "leave.md").write_text("Employees get 25 days of leave.")
    stream = stream_type()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    kb = KnowledgeBase(tmp_path / "index")
    kb.sync(directory, on_progress=on_progress)
    kb.close()
    assert ("Indexing" in stream.getvalue() and "1/1" in stream.getvalue()) == is_bar_expected
