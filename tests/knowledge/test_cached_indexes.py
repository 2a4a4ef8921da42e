import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from rag_tools import KnowledgeError, RAGTool
from rag_tools.knowledge import cached_indexes
from tests.support.embeddings_server import word_vectors


class WordEmbedder:
    identity, max_tokens = "words", 256
    embed_documents = embed_queries = staticmethod(word_vectors)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def open_tool(tmp_path):
    def open_directory(name):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "note.txt").write_text(f"The code word is {name}.")
        return RAGTool.from_folder(tmp_path / name, embedder=WordEmbedder())

    return open_directory


def is_cached(cache_directory, name):
    return any(f"word is {name}".encode() in path.read_bytes() for path in cache_directory.rglob("*") if path.is_file())


def test_index_of_deleted_directory_is_pruned(open_tool, tmp_path, cache_directory):
    for name in ("alpha", "beta"):
        open_tool(name).close()
    shutil.rmtree(tmp_path / "alpha")
    assert is_cached(cache_directory, "alpha")
    open_tool("gamma").close()
    assert [is_cached(cache_directory, name) for name in ("alpha", "beta")] == [False, True]


def test_open_index_is_kept_until_it_is_closed(open_tool, tmp_path, cache_directory):
    with closing(open_tool("alpha")) as tool:
        shutil.rmtree(tmp_path / "alpha")
        open_tool("beta").close()
        script = "from rag_tools.knowledge.cached_indexes import prune_cached_indexes; prune_cached_indexes()"
        subprocess.run([sys.executable, "-c", script], check=True)
        assert "alpha" in tool.call({"query": "code word"}).content
    assert not is_cached(cache_directory, "alpha")


def test_lease_of_killed_process_expires(open_tool, tmp_path, cache_directory):
    open_tool("alpha").close()
    script = (
        "import os, pathlib, sys; from rag_tools.knowledge.cached_indexes import IndexLease;"
        "lease = IndexLease(pathlib.Path(sys.argv[1]).resolve(), 'words'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "alpha"], check=True)
    assert len(list(cache_directory.rglob("*.lease"))) == 1
    shutil.rmtree(tmp_path / "alpha")
    open_tool("beta").close()
    assert not is_cached(cache_directory, "alpha")


def test_least_recently_used_index_is_pruned_at_limit(open_tool, cache_directory, monkeypatch):
    monkeypatch.setattr(cached_indexes, "_MAX_CACHED_INDEXES", 2)
    for name in ("alpha", "beta", "alpha", "gamma"):
        open_tool(name).close()
    assert [is_cached(cache_directory, name) for name in ("alpha", "beta", "gamma")] == [True, False, True]


def test_unwritable_cache_raises_knowledge_error(open_tool, cache_directory):
    cache_directory.touch()
    with pytest.raises(KnowledgeError, match="RAG_TOOLS_CACHE"):
        open_tool("alpha")
