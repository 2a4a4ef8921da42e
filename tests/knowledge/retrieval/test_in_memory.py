import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rag_tools import Document, KnowledgeBase, KnowledgeError, OpenAIEmbedder, default_embedder
from rag_tools.knowledge.stores.sqlite import SQLiteStore
from tests.support.embeddings_server import EmbeddingsServer, word_vectors

DOCUMENTS = [
    Document("refunds", "Purchases can be returned within 30 days for a full refund.", metadata={"team": "shop"}),
    Document(
        "battery", "Charge the battery indoors. Error E4521 means that it is too cold.", metadata={"team": "bike"}
    ),
    Document("motor", "Error E4512 means that the motor is too hot.", metadata={"team": "bike"}),
    Document("chinese-battery", "电池充满需要四个小时。"),
    Document("chinese-shop", "商店每天上午九点开门。"),
    Document("german", "Der Krankenversicherungsbeitrag wird monatlich abgebucht."),
]


class WordEmbedder:
    identity, max_tokens = "words", 256
    embed_documents = embed_queries = staticmethod(word_vectors)


def build_lot_documents(numbers, text="Lot {} holds {} crates."):
    return [Document(f"lot-{number}", text.format(number, number % 7)) for number in numbers]


def get_ranking(knowledge, query="lot 12 crates"):
    return [(passage.source, pytest.approx(passage.score, abs=1e-4)) for passage in knowledge.search(query, k=20)]


@pytest.fixture
def open_index(tmp_path):
    opened = []

    def open_knowledge_base(name="index", embedder=None, **options):
        opened.append(KnowledgeBase(tmp_path / name, embedder or WordEmbedder(), **options))
        return opened[-1]

    yield open_knowledge_base
    for knowledge in opened:
        knowledge.close()


@pytest.fixture
def loaded_versions(monkeypatch):
    """The versions that are read from the store."""
    versions, load = [], SQLiteStore.load_documents
    monkeypatch.setattr(
        SQLiteStore, "load_documents", lambda store, requested: versions.extend(requested) or load(store, requested)
    )
    return versions


@pytest.mark.parametrize(
    ("query", "source"),
    [
        ("can I get my money back?", "refunds"),
        ("what does E4521 mean?", "battery"),
        ("what does E4512 mean?", "motor"),
        ("商店几点开门？", "chinese-shop"),
        ("Versicherung", "german"),
    ],
)
def test_search_finds_paraphrases_exact_codes_and_other_languages(open_index, query, source):
    knowledge = open_index(embedder=default_embedder())
    knowledge.add(DOCUMENTS)
    assert knowledge.search(query)[0].source == source


def test_a_files_name_is_searched_and_its_page_and_heading_can_be_filtered(open_index, tmp_path):
    (directory := tmp_path / "docs").mkdir()
    (directory / "oslo-shop.md").write_text("# Hours\n\nNine to five.\n\n# Parking\n\nBehind the shop.")
    (directory / "bergen-shop.md").write_text("# Hours\n\nNine to five.")
    knowledge = open_index()
    knowledge.sync(directory)
    assert knowledge.search("Oslo hours")[0].source == "oslo-shop.md"
    assert [passage.heading for passage in knowledge.search("hours", where={"heading": "Parking"})] == ["Parking"]
    (directory / "bergen-shop.md").write_text("# Parking\n\nNone.")
    knowledge.sync(directory)
    assert len(knowledge.search("hours", where={"heading": "Parking"})) == 2


def test_filter_applies_before_top_k(open_index):
    knowledge = open_index()
    knowledge.add([*build_lot_documents(range(80)), *DOCUMENTS])
    assert [passage.source for passage in knowledge.search("lot crates", k=1, where={"team": "shop"})] == ["refunds"]


def test_a_refreshed_index_ranks_exactly_as_a_fresh_one(open_index):
    changing, fresh = open_index("changing"), open_index("fresh")
    final = {}
    for numbers, text in [(range(40), "Old {} {}"), (range(8, 14), "Lot {} had {}"), (range(30), "Lot {}, {} crates")]:
        final |= {document.id: document for document in build_lot_documents(numbers, text)}
        changing.add(build_lot_documents(numbers, text))
        changing.search("lot")
    changing.delete([final.pop("lot-5").id])
    fresh.add(reversed(final.values()))
    assert get_ranking(changing) == get_ranking(fresh)
    changing.delete(list(final))
    assert changing.search("lot") == []


def test_equal_scores_are_ordered_by_source(open_index):
    knowledge = open_index()
    knowledge.add([Document(name, "The same text.") for name in "dbeac"])
    assert [passage.source for passage in knowledge.search("same", k=3)] == ["a", "b", "c"]


def test_a_change_or_a_restart_reads_only_what_changed(open_index, loaded_versions):
    first = open_index()
    first.add(build_lot_documents(range(300)))
    first.search("lot")
    first.add(build_lot_documents([12], "Lot {} is empty, {}."))
    loaded_versions.clear()
    expected = get_ranking(first)
    assert len(loaded_versions) == 1
    assert get_ranking(open_index()) == get_ranking(open_index()) == expected
    assert len(loaded_versions) == 2


@pytest.mark.parametrize("step", ["load_documents", "fetch_chunks"])
def test_a_document_replaced_during_a_search_is_still_found(open_index, monkeypatch, step):
    reader, writer, original = open_index(), open_index(), getattr(SQLiteStore, step)
    writer.add([Document("notice", "Old notice.")])

    def replace_first(store, requested):
        monkeypatch.undo()
        writer.add([Document("notice", "New notice.")])
        return original(store, requested)

    monkeypatch.setattr(SQLiteStore, step, replace_first)
    assert [passage.text for passage in reader.search("notice")] == ["New notice."]


def test_threads_search_while_another_writes(open_index):
    knowledge = open_index()
    knowledge.add(build_lot_documents(range(50)))
    with ThreadPoolExecutor(6) as pool:
        writes = pool.submit(
            lambda: [knowledge.add(build_lot_documents([99], f"Draft {n} {{}} {{}}")) for n in range(20)]
        )
        top_sources = list(pool.map(lambda n: knowledge.search(f"Lot {n} holds")[0].source, range(10, 50)))
        writes.result()
    assert top_sources == [f"lot-{n}" for n in range(10, 50)]


def test_changing_a_passages_metadata_does_not_change_the_index(open_index):
    knowledge = open_index()
    knowledge.add([Document("a", "Text.", metadata={"groups": ["staff"]})])
    knowledge.search("text")[0].metadata["groups"].append("public")
    assert knowledge.search("text")[0].metadata == {"groups": ["staff"]}


def test_search_falls_back_to_bm25_when_embedder_fails(open_index, caplog):
    with EmbeddingsServer() as server:
        knowledge = open_index(embedder=OpenAIEmbedder("model", "key", server.base_url))
        knowledge.add(DOCUMENTS)
        server.fail()
        assert [passage.source for passage in knowledge.search("refund")] == ["refunds"]
    assert "keywords alone" in caplog.text


def test_a_reranker_reorders_more_candidates_than_are_returned(open_index):
    knowledge = open_index(reranker=lambda query, texts: [float("Krank" in text) for text in texts])
    knowledge.add(DOCUMENTS)
    assert [(passage.source, passage.score) for passage in knowledge.search("refund", k=2)] == [
        ("german", 1),
        ("refunds", 0),
    ]


def test_failing_reranker_is_skipped_and_malformed_scores_are_rejected(open_index, caplog):
    open_index().add(DOCUMENTS)
    assert open_index(reranker=lambda query, texts: 1 / 0).search("refund")[0].source == "refunds"
    assert "reranker failed" in caplog.text
    with pytest.raises(KnowledgeError, match="one number per text"):
        open_index(reranker=lambda query, texts: texts).search("refund")


def test_synced_file_is_labeled_when_added_document_has_same_source(open_index, tmp_path):
    (directory := tmp_path / "docs").mkdir()
    (directory / "a.md").write_text("Synced text.")
    knowledge = open_index()
    knowledge.sync(directory, name="docs")
    knowledge.add([Document("b.md", "Other words.")])
    assert knowledge.search("synced")[0].citation == "a.md, line 1"
    knowledge.add([Document("a.md", "Added text.")])
    assert {passage.citation for passage in knowledge.search("text", k=2)} == {"docs: a.md, line 1", "a.md, line 1"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_child_forked_during_refresh_can_search(open_index, monkeypatch):
    knowledge = open_index()
    knowledge.add(DOCUMENTS)
    is_refreshing, may_continue, list_versions = threading.Event(), threading.Event(), SQLiteStore.list_versions

    def block_once(store):
        monkeypatch.undo()
        is_refreshing.set()
        may_continue.wait()
        return list_versions(store)

    knowledge.search("refund")
    knowledge.add([Document("notice", "New notice.")])
    monkeypatch.setattr(SQLiteStore, "list_versions", block_once)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(knowledge.search, "refund")
        is_refreshing.wait()
        if (child_id := os.fork()) == 0:
            threading.Timer(60, os._exit, [2]).start()
            exit_code = 1
            try:
                exit_code = int(knowledge.search("notice")[0].source != "notice")
            finally:
                os._exit(exit_code)
        may_continue.set()
    assert os.waitpid(child_id, 0)[1] == 0
