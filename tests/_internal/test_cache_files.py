import os
import time

import numpy as np
import pytest

from rag_tools._internal import cache_files
from rag_tools._internal.cache_files import (
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_arrays,
    read_cache_json,
    write_cache_arrays,
    write_cache_json,
)

VALUE = {"counts": [1, 2, 3], "names": ["a", "b"]}


def read_arrays_as_lists(path):
    arrays = read_cache_arrays(path)
    return None if arrays is None else {name: array.tolist() for name, array in arrays.items()}


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


FORMATS = pytest.mark.parametrize(
    ("write", "read"), [(write_cache_json, read_cache_json), (write_cache_arrays, read_arrays_as_lists)]
)


@FORMATS
def test_value_round_trips_in_owner_only_file(tmp_path, write, read):
    path = tmp_path / "a" / "b" / "entry"
    assert read(path) is None
    write(path, VALUE)
    assert read(path) == VALUE
    assert [entry.stat().st_mode & 0o777 for entry in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


@FORMATS
def test_flipped_bit_gives_original_value_or_missing_file(tmp_path, write, read):
    write(path := tmp_path / "entry", VALUE)
    content = path.read_bytes()
    for offset in range(len(content)):
        damaged = bytearray(content)
        damaged[offset] ^= 1 << offset % 8
        path.write_bytes(damaged)
        assert (read(path), path.exists()) in [(VALUE, True), (None, False)], offset


def test_failed_write_keeps_previous_file(tmp_path):
    write_cache_arrays(path := tmp_path / "entry", VALUE)
    with pytest.raises(ValueError, match="allow_pickle"):
        write_cache_arrays(path, {"objects": np.array([object()])})
    assert list(tmp_path.iterdir()) == [path]
    assert read_arrays_as_lists(path) == VALUE


def test_prune_deletes_least_recently_used_entries(tmp_path):
    for age, name in enumerate("abcd", 1):
        write_cache_json(tmp_path / name / "entry", VALUE)
        set_age(tmp_path / name, age * 10)
    mark_cache_entry_used(tmp_path / "d")
    prune_cache_directory(tmp_path, max_entries=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "d"]


def test_prune_deletes_expired_entries_and_abandoned_temporary_files(tmp_path):
    ages = {"expired": cache_files.MAX_UNUSED_SECONDS + 10, "recent": 7200, "abandoned.tmp": 7200, "active.tmp": 0}
    for name, age in ages.items():
        (tmp_path / name).touch()
        set_age(tmp_path / name, age)
    prune_cache_directory(tmp_path, max_entries=10)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["active.tmp", "recent"]
