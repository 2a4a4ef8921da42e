"""Namespaces: isolation, deletion, and the operations that cover all of them."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from rag_tools import Document, DocumentNotFoundError, KnowledgeError, UsageError
from rag_tools.knowledge import open_index
from tests.knowledge.fixtures import CountingEmbedder, build_notes, search_all_texts, write_files


def test_namespaces_have_their_own_ids_and_directories(kb, documents_directory):
    write_files(documents_directory, {"a.txt": "shared file"})
    views = {"default": kb, "acme": kb.with_namespace("acme"), "Acme": kb.with_namespace("Acme")}
    for name, view in views.items():
        view.add(Document("memo", f"text of {name}"))
        assert view.sync(documents_directory, "docs").added == ["a.txt"]
    assert views["acme"].delete("memo") == 1
    views["Acme"].forget("docs")
    assert search_all_texts(kb) == {"memo": "text of default", "a.txt": "shared file"}
    assert search_all_texts(views["acme"]) == {"a.txt": "shared file"}
    assert search_all_texts(views["Acme"]) == {"memo": "text of Acme"}
    assert kb.list_namespaces() == ["Acme", "acme"]


def test_other_namespace_changes_no_score_and_shares_no_vector(kb, embedder):
    acme = kb.with_namespace("acme")
    acme.add([Document("a", "refund policy"), Document("b", "shipping policy")])
    before = acme.search("refund policy")
    embedder.batches.clear()
    kb.with_namespace("globex").add([Document(f"n{number}", "refund policy") for number in range(30)])
    assert embedder.texts == ["refund policy"]
    assert acme.search("refund policy") == before


def test_any_text_is_a_valid_name(kb):
    names = ["../..", "a/b\\c", "'; DROP TABLE documents; --", "テナント", "default", "x" * 256]
    for name in names:
        kb.with_namespace(name).add(Document("memo", f"text of {name}"))
    assert kb.list_namespaces() == sorted(names)
    assert [kb.with_namespace(name).get_document("memo").text for name in names] == [
        f"text of {name}" for name in names
    ]
    assert kb.list_documents() == []


@pytest.mark.parametrize("name", [None, "", " ", 7, "a\0b", "\ud800", "é" * 129])
def test_invalid_name_is_rejected(sqlite_kb, name):
    for method in (sqlite_kb.with_namespace, sqlite_kb.delete_namespace):
        with pytest.raises(UsageError, match="namespace must be"):
            method(name)


def test_view_cannot_reach_or_close_other_namespaces(sqlite_kb):
    sqlite_kb.with_namespace("globex").add(build_notes(1))
    with sqlite_kb.with_namespace("acme") as acme:
        assert acme.list_namespaces() == []
        assert acme.with_namespace("acme").namespace == "acme"
        for method in (acme.with_namespace, acme.delete_namespace):
            with pytest.raises(UsageError, match="limited to one namespace"):
                method("globex")
    globex = sqlite_kb.with_namespace("globex")
    assert globex.search("note")
    sqlite_kb.close()
    with pytest.raises(KnowledgeError, match="closed"):
        globex.search("note")


def test_deleted_namespace_is_gone_for_other_handles_and_can_be_reused(open_kb, location, documents_directory):
    kb, acme = open_kb(location), open_kb(location).with_namespace("acme")
    acme.add(build_notes(2))
    acme.sync(write_files(documents_directory, {"a.txt": "alpha"}))
    assert len(search_all_texts(acme)) == 3
    assert (kb.delete_namespace("acme"), kb.delete_namespace("unknown")) == (3, 0)
    assert acme.search("note") == acme.list_documents() == acme.folders() == kb.list_namespaces() == []
    assert acme.sync(documents_directory).added == ["a.txt"]
    assert search_all_texts(kb.with_namespace("acme")) == {"a.txt": "alpha"}


def test_rebuild_and_copy_keep_every_namespace(open_kb, location, tmp_path):
    documents = {name: Document("a.md", f"# {name}\n\nText of {name}.") for name in ("acme", "globex")}
    kb = open_kb(location, chunk_size=300)
    for name, document in documents.items():
        kb.with_namespace(name).add(document)
    passages = kb.with_namespace("acme").get_passages("a.md")
    other_embedder = CountingEmbedder("other", dimension=16)
    rebuilt = open_kb(location, other_embedder, rebuild=True)
    assert rebuilt.with_namespace("acme").get_passages("a.md") == passages
    assert (rebuilt.copy_to(tmp_path / "all"), rebuilt.with_namespace("acme").copy_to(tmp_path / "one")) == (2, 1)
    assert open_kb(tmp_path / "one", other_embedder).list_namespaces() == ["acme"]
    for index in (rebuilt, open_kb(tmp_path / "all", other_embedder)):
        assert index.chunk_size == 300
        assert {name: index.with_namespace(name).get_document("a.md") for name in index.list_namespaces()} == documents
        assert index.with_namespace("globex").search("text")[0].heading == "globex"


def test_only_recent_namespaces_stay_in_memory(sqlite_kb, monkeypatch):
    monkeypatch.setattr(open_index, "_MAX_OPEN_NAMESPACES", 3)
    views = [sqlite_kb.with_namespace(f"tenant{number}") for number in range(8)]
    for view in views:
        view.add(Document("memo", view.namespace))
    assert [view.search("memo")[0].text for view in views] == [view.namespace for view in views]
    assert list(sqlite_kb._index._namespaces) == ["tenant5", "tenant6", "tenant7"]
    monkeypatch.setattr(open_index, "_MAX_IDLE_NAMESPACE_BYTES", 1)
    views[0].search("memo")
    assert list(sqlite_kb._index._namespaces) == ["tenant7", "tenant0"]


def test_concurrent_tenants_match_a_model(open_kb, location, monkeypatch):
    monkeypatch.setattr(open_index, "_MAX_OPEN_NAMESPACES", 2)
    handles = [open_kb(location), open_kb(location)]

    def run_tenant(seed):
        generator, name, expected = random.Random(seed), f"tenant{seed}", {}
        for step in range(20):
            view = generator.choice(handles).with_namespace(name)
            source, text, parity = f"{generator.randrange(5)}.txt", f"{name} step{step}", step % 2
            match generator.choices(["add", "add_file", "delete", "delete_where", "delete_all"], [4, 3, 2, 1, 1])[0]:
                case "add":
                    view.add(Document(source, text, metadata={"parity": parity}))
                    expected[source] = text, parity
                case "add_file":
                    view.add_file(text.encode(), source, {"parity": parity})
                    expected[source] = text, parity
                case "delete":
                    assert view.delete(source) == (expected.pop(source, None) is not None)
                case "delete_where":
                    view.delete(where={"parity": parity})
                    expected = {key: value for key, value in expected.items() if value[1] != parity}
                case "delete_all":
                    assert view.delete_namespace(name) == len(expected)
                    expected = {}
            view = generator.choice(handles).with_namespace(name)
            assert search_all_texts(view) == {key: value[0] for key, value in expected.items()}
            assert [info.source for info in view.list_documents()] == sorted(expected)
            if source in expected:
                assert view.get_document(source).text == expected[source][0]
            else:
                with pytest.raises(DocumentNotFoundError):
                    view.get_document(source)
        return name if expected else None

    with ThreadPoolExecutor(4) as pool:
        names = list(filter(None, pool.map(run_tenant, range(4))))
    assert handles[0].list_namespaces() == names != []
    assert handles[0].search("step") == []
