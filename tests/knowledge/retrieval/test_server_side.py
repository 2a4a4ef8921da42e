"""A search in the server gives the results of a search in memory."""

import random

import pytest

from rag_tools import Document, KnowledgeError, RAGTool, UsageError
from rag_tools.knowledge.retrieval import in_memory, memory_limit, server_side
from tests.knowledge.fixtures import CountingEmbedder, build_notes, build_paragraphs, write_files


class ScaledEmbedder(CountingEmbedder):
    cosine_spread = 0.1


class KeywordBlindEmbedder(CountingEmbedder):
    cosine_spread = 1.0

    def embed_queries(self, texts):
        return super().embed_queries([text.lower().replace("zanzibar", "") for text in texts])


@pytest.fixture(params=["postgres", "chroma"])
def server_url(request, collection_name):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"{request.getfixturevalue('chroma_server').url}/{collection_name}"


def generate_documents(count, seed=0):
    generator = random.Random(seed)
    words = ["rope", "crates", "harbour", "invoice", "v1.2.0", "XK-200", "sailing", "the", "anchor", "tide", "27"]
    for number in range(count):
        text = " ".join(generator.choices(words, k=generator.randint(2, 30)))
        yield Document(f"id{number}", text, generator.choice(["", "Port"]), {"year": 2000 + number % 4})


@pytest.mark.parametrize("embedder", [CountingEmbedder(), ScaledEmbedder()], ids=["z-scores", "absolute scale"])
def test_scores_equal_those_in_memory_after_edits(open_kb, server_url, embedder, documents_directory):
    kb, exact_kb = (open_kb(server_url, embedder, search_mode=mode) for mode in ("server", "memory"))
    kb.add(generate_documents(40))
    kb.search("rope")
    kb.add(generate_documents(10, seed=1))
    kb.delete(["id20", "id21"])
    kb.sync(write_files(documents_directory, {"id3": "", "ropes.md": "# Knots\n\nrope\n\n# Care\n\nDry the rope."}))
    for query in ("rope anchor", "crate of XK200 v1.2.0", "harbor sail", "the", "unknown"):
        for where in (None, {"year": {"$gte": 2002}}, {"heading": {"$glob": "*Care"}}):
            passages, expected = kb.search(query, 8, where), exact_kb.search(query, 8, where)
            assert [hit.score for hit in passages] == pytest.approx([hit.score for hit in expected], abs=1e-4)
            assert [(hit.chunk_id, hit.related) for hit in passages] == [
                (hit.chunk_id, hit.related) for hit in expected
            ]


def test_rare_word_is_found_although_its_vector_is_remote(open_kb, server_url, monkeypatch):
    monkeypatch.setattr(server_side, "_MIN_CANDIDATE_LIMIT", 12)
    kb = open_kb(server_url, KeywordBlindEmbedder(), search_mode="server")
    documents = [Document(f"n{n}", f"ferry {n}", metadata={"half": n % 2, "fifth": n % 5}) for n in range(700)]
    kb.add([*documents, Document("trip", "Zanzibar ferry and six more words", metadata={"half": 1, "fifth": 0})])
    for where in (None, {"half": 1}, {"fifth": 0}, {"page": {"$ne": 3}}):
        assert kb.search("zanzibar ferry", 3, where)[0].source == "trip", where


def test_keywords_match_in_any_case_and_with_punctuation(open_kb, server_url, embedder, monkeypatch):
    kb = open_kb(server_url, search_mode="server")
    kb.add([*build_notes(3), Document("upper", "ÉCLAIR"), Document("code", "xk-200.b")])
    monkeypatch.setattr(embedder, "embed_queries", lambda texts: 1 / 0)
    assert {passage.source for passage in kb.search("éclair (XK-200.B) [*")} == {"upper", "code"}


def test_keywords_match_in_text_without_spaces(open_kb, server_url, embedder, monkeypatch):
    kb = open_kb(server_url, search_mode="server")
    kb.add([*build_notes(3), Document("leave", "员工每年有二十七天年假。"), Document("network", "请先连接VPN。")])
    monkeypatch.setattr(embedder, "embed_queries", lambda texts: 1 / 0)
    assert {passage.source for passage in kb.search("年假期间能用VPN吗")} == {"leave", "network"}


def test_keywords_alone_are_used_if_the_embedder_fails(open_kb, server_url, embedder, monkeypatch):
    kb = open_kb(server_url, search_mode="server")
    kb.add([*build_notes(3), Document("trip", "zanzibar")])
    monkeypatch.setattr(embedder, "embed_queries", lambda texts: 1 / 0)
    assert [passage.source for passage in kb.search("zanzibar")] == ["trip"]


def test_directories_are_labelled_if_sources_are_ambiguous(open_kb, server_url, documents_directory):
    kb = open_kb(server_url, search_mode="server")
    kb.sync(write_files(documents_directory, {"a.txt": "rope"}), name="docs")
    assert [passage.folder_label for passage in kb.search("rope")] == [""]
    kb.add(Document("a.txt", "another rope"))
    assert {passage.folder_label for passage in kb.search("rope")} == {"", "docs"}


def test_tools_give_the_results_that_they_give_in_memory(open_kb, server_url):
    kb, exact_kb = (open_kb(server_url, ScaledEmbedder(), search_mode=mode) for mode in ("server", "memory"))
    documents = [Document("guide.md", build_paragraphs("rope", 3), metadata={"team": "a"}), *build_notes(3)]
    kb.with_namespace("acme").add(documents)
    results, relevances = [], []
    for knowledge_base in (kb, exact_kb):
        rag = RAGTool(knowledge_base, k=1, namespace="acme", where={"team": "a"})
        calls = zip(rag.get_tools(), [{"query": "part1"}, {}, {"source": "guide.md"}], strict=True)
        results.append([tool.call(arguments).content for tool, arguments in calls])
        relevances.append(rag.compute_relevance("rope filler words"))
    assert results[0] == results[1]
    assert relevances[0] == pytest.approx(relevances[1], abs=1e-4)
    assert relevances[0] > 0
    assert "part0" in results[0][0]  # The hit is completed with its neighbours.
    assert "guide.md" in results[0][1]
    assert "note0" not in results[0][1]


def test_index_larger_than_memory_names_the_search_mode(open_kb, server_url, monkeypatch):
    monkeypatch.setattr(memory_limit, "_MIN_CHECKED_CHUNKS", 10)
    monkeypatch.setattr(memory_limit, "find_memory_limit", lambda: 1000)
    kb = open_kb(server_url, search_mode="server")
    kb.add(build_notes(20))
    with pytest.raises(KnowledgeError, match=r'its 20 chunks need.*search_mode="server"'):
        open_kb(server_url, search_mode="memory").search("note")
    assert len(kb.search("note")) == 5


def test_failed_allocation_names_the_search_mode(sqlite_kb, monkeypatch):
    monkeypatch.setattr(in_memory, "load_snapshot", lambda store: bytes(2**62))
    with pytest.raises(KnowledgeError, match=r'PostgreSQL.*search_mode="server"'):
        sqlite_kb.search("note")


@pytest.mark.parametrize("search_mode", ["server", "remote"])
def test_unavailable_search_mode_is_rejected(open_kb, tmp_path, search_mode):
    with pytest.raises(UsageError, match="search_mode"):
        open_kb(tmp_path / "index", search_mode=search_mode)
