import io
import tempfile
from pathlib import Path

import pytest

from rag_tools.documents.readers import read_file, read_upload
from rag_tools.documents.readers.common import limits
from rag_tools.errors import ReadError
from tests.support.sample_files import write_pdf


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_upload_is_read_like_the_file(tmp_path, wrap):
    path = write_pdf(tmp_path / "a.pdf", [["First page"], ["Second page"]])

    assert read_upload(wrap(path.read_bytes()), "manuals/a.PDF") == read_file(path)


@pytest.mark.parametrize("name", ["../a.txt", "..", "", "a\0b.txt", "ü" * 500 + ".txt", "C:\\docs\\a.txt"])
def test_upload_name_is_not_used_as_a_path(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    assert read_upload(b"hello", name).sections[0].text == "hello"
    assert list(tmp_path.iterdir()) == []


def test_oversized_upload_is_rejected_before_it_is_read_whole(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", limits.MEGABYTE)
    stream = io.BytesIO(b"a" * 5 * limits.MEGABYTE)

    with pytest.raises(ReadError, match="too large") as raised:
        read_upload(stream, "big.txt")

    assert raised.value.path == Path("big.txt")
    assert stream.tell() == 2 * limits.MEGABYTE
