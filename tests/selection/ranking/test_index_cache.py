import random

import pytest

from rag_tools import ToolSelector
from rag_tools.selection.ranking import index_cache
from tests.support.sample_catalog import catalog

QUERY = "Book a flight, then check the weather"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(tmp_path))
    monkeypatch.setattr(index_cache, "MIN_CACHED_TOOL_COUNT", 10)
    return tmp_path / "tool-catalogs"


def test_flipped_bit_or_truncation_does_not_change_selection(cache_directory):
    expected = ToolSelector(catalog()).select(QUERY).to_dict()
    [path] = cache_directory.glob("*.npz")
    original = path.read_bytes()
    # The archive's headers and directory are at its two ends.
    offsets = [*range(0, 200, 7), *range(-400, 0, 7), *random.Random(0).sample(range(len(original)), 30)]
    for offset in offsets:
        damaged = bytearray(original)
        damaged[offset] ^= 1 << offset % 8
        path.write_bytes(damaged)
        assert ToolSelector(catalog()).select(QUERY).to_dict() == expected
    path.write_bytes(original[:100])
    assert ToolSelector(catalog()).select(QUERY).to_dict() == expected
    assert path.stat().st_size == len(original)


def test_four_owner_only_indexes_are_kept(cache_directory):
    for tool_count in range(10, 16):
        ToolSelector(catalog()[:tool_count])
    assert [path.stat().st_mode & 0o777 for path in cache_directory.iterdir()] == [0o600] * 4


def test_unwritable_cache_logs_warning_and_still_selects(cache_directory, caplog):
    cache_directory.write_text("A file where the directory belongs.")
    assert set(ToolSelector(catalog()).select(QUERY, k=2).names) == {"book_flight", "get_weather"}
    assert "The tool index is not cached" in caplog.text
