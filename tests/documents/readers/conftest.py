import gzip
from pathlib import Path

import pytest

from rag_tools.documents.readers.execution.dispatch import read_in_process
from rag_tools.documents.readers.ocr import availability


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to a file and reads it, without a worker process."""

    def write_and_read(name, content, readers=None):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_in_process(path, readers or {})

    return write_and_read


def parse_file(path):
    return read_in_process(Path(path), {})


def get_lines(file_text):
    return [line for section in file_text.sections for line in section.text.split("\n") if line]


def get_locations(file_text):
    return [(section.page, section.heading) for section in file_text.sections]


@pytest.fixture
def without_ocr(monkeypatch):
    """Make this process behave as if the `ocr` extra were not installed."""
    monkeypatch.setattr(availability, "find_spec", lambda name: None)


def load_fixture(name):
    return gzip.decompress((Path(__file__).parent / "fixtures" / f"{name}.gz").read_bytes())


TABLE = [("Shop", "Item", "Price"), ("Oslo", "Tent", "40"), ("", "Rope", "12")]


TABLE_LINES = ["Shop | Item | Price", "Shop: Oslo | Item: Tent | Price: 40", "Shop: Oslo | Item: Rope | Price: 12"]


def fill_table(table):
    for row, texts in enumerate(TABLE):
        for column, text in enumerate(texts):
            table.cell(row, column).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
