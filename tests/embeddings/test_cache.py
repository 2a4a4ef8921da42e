import subprocess
import sys

import numpy as np
import pytest

from rag_tools import ToolSelector
from rag_tools.embeddings.cache import EmbeddingCache
from tests.support.sample_catalog import DESCRIPTIONS, RecordingEmbedder, catalog, definition


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(tmp_path))
    return tmp_path


def run_selector(tools, identity="recording", **options):
    """Return the texts that a new selector embeds, and its scores for one query."""
    embedder = RecordingEmbedder(identity)
    return embedder.documents, ToolSelector(tools, embedder, **options).select("Will it rain?").scores


def test_a_restart_with_300_unchanged_tools_embeds_nothing():
    tools = [definition(f"report_{number}", f"Make report {number}.") for number in range(300)]
    embedded, scores = run_selector(tools)
    assert len(embedded) == 600
    assert run_selector(tools) == ([], scores)


def test_only_what_changed_is_embedded():
    run_selector(catalog())
    assert run_selector([definition("get_weather", "Rain or shine."), *catalog()[1:]])[0] == [
        "get weather: Rain or shine."
    ]


def test_embedders_do_not_share_vectors():
    assert run_selector(catalog()) == run_selector(catalog(), "another")


def test_nothing_is_written_without_the_cache(cache_directory):
    run_selector(catalog(), cache=False)
    assert not list(cache_directory.iterdir())


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"not a database" * 99, lambda data: data[: len(data) // 2], lambda data: data[:-200] + bytes(200)],
    ids=["overwritten", "truncated", "changed inside a vector"],
)
def test_a_damaged_cache_recovers(cache_directory, damage):
    _, scores = run_selector(catalog())
    [path] = cache_directory.rglob("*.sqlite3")
    path.write_bytes(damage(path.read_bytes()))
    embedded, after = run_selector(catalog())
    assert embedded
    assert after == scores
    assert run_selector(catalog()) == ([], scores)


def test_unwritable_cache_logs_warning(cache_directory, monkeypatch, caplog):
    (cache_directory / "file").touch()
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(cache_directory / "file"))
    assert len(run_selector(catalog())[1]) == 5
    assert "RAG_TOOLS_CACHE" in caplog.text


def test_concurrent_processes_share_one_cache():
    script = (
        "import sys\n"
        "from rag_tools import ToolSelector\n"
        "from tests.support.sample_catalog import RecordingEmbedder, definition\n"
        "selector = ToolSelector([], RecordingEmbedder())\n"
        "print(flush=True); sys.stdin.read()\n"
        "for number in range(25): selector.add(definition(f'{sys.argv[1]}_{number}'))\n"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    writers = [subprocess.Popen([sys.executable, "-c", script, name], **pipes) for name in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert (writer.stderr.read(), writer.wait()) == (b"", 0)
    assert run_selector([definition(f"{name}_{number}") for name in "ab" for number in range(25)])[0] == []


def build_large_catalog():
    return [*catalog(), *(definition(f"report{'_' * a}{'-' * b}") for a in range(25) for b in range(20))]


def test_a_large_catalog_restarts_from_its_saved_index_and_can_still_change(cache_directory):
    built = ToolSelector(build_large_catalog(), RecordingEmbedder())
    [vectors] = cache_directory.rglob("*.sqlite3")
    vectors.unlink()
    restarted = ToolSelector(build_large_catalog(), RecordingEmbedder())
    assert restarted.embedder.documents == []
    assert restarted.select("Will it rain?").to_dict() == built.select("Will it rain?").to_dict()
    for selector in (built, restarted):
        selector.learn([("Is it cold outside?", ["get_weather"])])
        selector.remove("files.read")
        selector.add(definition("feed_cat"))
    assert restarted.select("Is it cold?").scores == pytest.approx(built.select("Is it cold?").scores, 1e-3)


def test_a_saved_index_is_not_used_when_damaged_or_out_of_date(cache_directory):
    _, scores = run_selector(build_large_catalog())
    [path] = cache_directory.rglob("*.npz")
    data = path.read_bytes()
    path.write_bytes(data[:500] + bytes(2000) + data[2500:])
    assert run_selector(build_large_catalog()) == ([], scores)
    description = DESCRIPTIONS["get_weather"]
    for day in range(5):
        changed = definition("get_weather", description, day={"type": "string", "description": f"Day {day}"})
        assert run_selector([changed, *build_large_catalog()[1:]])[0] == [f"get weather: {description} day: Day {day}"]
    assert len(list(cache_directory.rglob("*.npz"))) == 4


def test_oldest_vectors_are_evicted_at_size_limit(tmp_path):
    cache = EmbeddingCache(tmp_path / "vectors.sqlite3", max_bytes=3 * 16)
    for key in "abcde":
        cache.put_vectors({key: np.full(4, ord(key), np.float32)})
    assert {key: chr(int(vector[0])) for key, vector in cache.get_vectors("abcde").items()} == {k: k for k in "cde"}


def test_file_is_created_on_first_write_for_owner_only(tmp_path):
    cache = EmbeddingCache(tmp_path / "nested" / "vectors.sqlite3")
    assert cache.get_vectors(["a"]) == {}
    cache.clear()
    assert not cache.path.parent.exists()
    cache.put_vectors({"a": np.ones(4, np.float32)})
    assert [path.stat().st_mode & 0o777 for path in (cache.path, cache.path.parent)] == [0o600, 0o700]


def test_clear_erases_vectors_from_file(tmp_path):
    cache, vector = EmbeddingCache(tmp_path / "vectors.sqlite3"), np.arange(1, 9, dtype=np.float32)
    cache.put_vectors({"a": vector})
    assert vector.tobytes() in cache.path.read_bytes()
    cache.clear()
    assert vector.tobytes() not in cache.path.read_bytes()


def test_flipped_bit_never_gives_wrong_vector_or_lasting_failure(tmp_path):
    cache = EmbeddingCache(tmp_path / "vectors.sqlite3")
    vectors = {key: np.full(4, ord(key), np.float32) for key in "ab"}
    expected = {key: vector.tolist() for key, vector in vectors.items()}
    cache.put_vectors(vectors)
    content = cache.path.read_bytes()
    for offset in [offset for offset, byte in enumerate(content) if byte or offset < 120]:
        damaged = bytearray(content)
        damaged[offset] ^= 1 << offset % 8
        cache.path.write_bytes(damaged)
        assert all(vector.tolist() == expected[key] for key, vector in cache.get_vectors("ab").items()), offset
        for _ in range(2):
            cache.put_vectors({key: vectors[key] for key in vectors.keys() - cache.get_vectors("ab").keys()})
        assert {key: vector.tolist() for key, vector in cache.get_vectors("ab").items()} == expected, offset


def test_number_of_cached_embedders_is_bounded(cache_directory):
    for number in range(10):
        run_selector(catalog(), f"model-{number}")
    assert len(list(cache_directory.rglob("*.sqlite3"))) == 8
