"""Behaviour specific to Chroma: the connection, rebuilds, and collections that the user created."""

import json
import os
import threading
import traceback

import chromadb
import pytest

from rag_tools import Document, KnowledgeError, RAGTool, UsageError
from tests.knowledge.fixtures import CountingEmbedder, build_notes, search_all_texts
from tests.support.chroma_server import ChromaServer, Gateway


def test_url_client_and_collection_open_same_index(open_kb, chroma_server, chroma_client):
    open_kb(f"{chroma_server.url}/kb").add(build_notes(1))
    for location in (
        chroma_server.url,
        f"{chroma_server.url}/api/v2",
        f"{chroma_server.url}?database=default_database",
        chroma_client,
    ):
        assert list(search_all_texts(open_kb(location, collection="kb"))) == ["note0"]
    with open_kb(chroma_client.get_collection("kb.rag-tools"), CountingEmbedder("other"), rebuild=True) as kb:
        assert list(search_all_texts(kb)) == ["note0"]
    assert chroma_client.heartbeat()


def test_embedded_client_stores_documents(open_kb, tmp_path):
    with chromadb.PersistentClient(tmp_path, chromadb.Settings(anonymized_telemetry=False)) as embedded:
        open_kb(embedded).add(build_notes(2))
        assert len(search_all_texts(open_kb(embedded))) == 2


def test_telemetry_is_disabled(open_kb, chroma_server, collection_name):
    assert (
        open_kb(f"{chroma_server.url}/{collection_name}")
        ._backend._index.connection.client.get_settings()
        .anonymized_telemetry
        is False
    )


def test_search_of_unchanged_index_sends_two_requests(open_kb, chroma_server, collection_name):
    with Gateway(chroma_server.url) as gateway:
        kb = open_kb(f"{gateway.url}/behind/a/prefix", collection=collection_name)
        kb.add(build_notes(5))
        kb.search("note")
        gateway.paths.clear()
        kb.search("number")
        assert 0 < len(gateway.paths) <= 2
        assert all(path.startswith("/behind/a/prefix/api/v2/") for path in gateway.paths)


@pytest.mark.parametrize("status", [401, 500])
def test_credentials_are_sent_and_redacted_from_errors(open_kb, chroma_server, collection_name, status):
    accepted = {"Bearer right", "Basic YXBwOnJAZ2h0"}

    def check_authorization(path, headers):
        return None if headers["Authorization"] in accepted else (status, f"refused {headers['Authorization']}")

    secret = "hunter" + "2"
    with Gateway(chroma_server.url, check_authorization) as gateway:
        url = f"{gateway.url}/{collection_name}"
        open_kb(url, headers={"Authorization": "Bearer right"}).add(build_notes(1))
        assert list(search_all_texts(open_kb(url.replace("//", "//app:r%40ght@")))) == ["note0"]
        for location, headers in [
            (url, {"Authorization": f"Bearer {secret}"}),
            (url, {"Authorization": f"Bearer {secret}\n"}),
            (url.replace("//", f"//app:{secret}@"), None),
            (f"{url}?token={secret}", None),
        ]:
            with pytest.raises((KnowledgeError, UsageError), match=r"credentials|header") as error_info:
                open_kb(location, headers=headers)
            traceback_text = "".join(traceback.format_exception(error_info.value))
            assert secret not in traceback_text
            assert "YXBwOmh1bnRlcjI" not in traceback_text
        with pytest.raises(KnowledgeError) as error_info:
            open_kb(url, headers={"Authorization": "Bearer wrong"})
        assert error_info.value.status_code == status


def test_unresponsive_server_times_out(open_kb, chroma_server, collection_name):
    released = threading.Event()

    def block_request(path, headers):
        released.wait()
        return 504, ""

    with Gateway(chroma_server.url) as gateway:
        open_kb(f"{chroma_server.url}/{collection_name}")
        kb = open_kb(f"{gateway.url}/{collection_name}", timeout=2)
        gateway.intercept = block_request
        try:
            for use in (lambda: kb.search("x"), lambda: open_kb(gateway.url, timeout=0.1)):
                with pytest.raises(KnowledgeError, match="timed out"):
                    use()
        finally:
            released.set()


def test_client_reconnects_after_server_restart(open_kb, tmp_path):
    with ChromaServer(tmp_path) as server:
        kb = open_kb(server.url)
        kb.add(build_notes(20))
        server.kill()
        for use in (lambda: kb.search("note"), lambda: kb.add(build_notes(21)), lambda: open_kb(server.url)):
            with pytest.raises(KnowledgeError, match=rf"{server.port}.*cannot be reached"):
                use()
        server.start()
        kb.add(build_notes(21))
        assert len(search_all_texts(kb)) == len(search_all_texts(open_kb(server.url))) == 21


def test_invalid_collection_and_database_names_are_rejected(open_kb, chroma_server):
    with pytest.raises(UsageError, match="cannot have a collection named 'my docs'"):
        open_kb(chroma_server.url, collection="my docs")
    with pytest.raises(KnowledgeError, match='no database "nowhere"'):
        open_kb(f"{chroma_server.url}?database=nowhere")


def test_newer_format_is_rejected(open_kb, chroma_client, collection_name):
    chroma_client.create_collection(collection_name, metadata={"rag_tools_format": 3}, embedding_function=None)
    with pytest.raises(KnowledgeError, match=r"format 3.*Upgrade"):
        open_kb(chroma_client, collection=collection_name)


def test_recreated_collection_starts_empty(open_kb, chroma_client, collection_name):
    open_kb(chroma_client, collection=collection_name).add(build_notes(2))
    chroma_client.delete_collection(collection_name)
    kb = open_kb(chroma_client, collection=collection_name)
    kb.add(build_notes(1))
    assert list(search_all_texts(kb)) == ["note0"]


def test_missing_manifest_raises(open_kb, chroma_client, collection_name):
    open_kb(chroma_client, collection=collection_name).add(build_notes(1))
    chroma_client.delete_collection(f"rag-tools-catalog-{chroma_client.get_collection(collection_name).id}")
    with pytest.raises(KnowledgeError, match="lost its manifest"):
        open_kb(chroma_client, collection=collection_name)


def test_rebuild_interrupted_between_renames_is_rolled_back(open_kb, chroma_client, collection_name):
    open_kb(chroma_client, collection=collection_name).add(build_notes(1))
    chroma_client.get_collection(collection_name).modify(name=f"{collection_name}.replaced")
    assert list(search_all_texts(open_kb(chroma_client, collection=collection_name))) == ["note0"]


@pytest.fixture
def user_collection(chroma_client, collection_name, embedder):
    collection = chroma_client.create_collection(collection_name, metadata={"owner": "support"})
    documents = ["Refunds take five days.", "Shipping is free."]
    metadatas = [{"source": "/srv/private/refunds.pdf", "page": 3, "year": 2025}, None]
    collection.add(["r1", "s1"], embedder.embed_queries(documents), metadatas, documents)
    return collection


def test_user_collection_requires_embedder(open_kb, user_collection):
    with pytest.raises(KnowledgeError, match=r"records no embedder.*embedder="):
        open_kb(user_collection, None)
    with pytest.raises(KnowledgeError, match=r"64.*\b8\b"):
        open_kb(user_collection, CountingEmbedder(dimension=8)).search("refunds")


def test_user_collection_is_searched_filtered_and_cited(open_kb, user_collection, embedder):
    kb = open_kb(user_collection)
    assert [passage.source for passage in kb.search("is shipping free", k=1)] == ["s1"]
    assert [passage.page for passage in kb.search("shipping", where={"year": 2025, "page": {"$gt": 1}})] == [3]
    content = RAGTool(kb).call({"query": "refunds"}).content
    assert "refunds.pdf" in content
    assert "/srv" not in content

    user_collection.update(
        ["s1"], embedder.embed_queries(["Shipping costs extra."]), documents=["Shipping costs extra."]
    )
    assert kb.search("shipping")[0].text == "Shipping costs extra."


def test_user_collection_is_reranked(open_kb, user_collection):
    kb = open_kb(user_collection, reranker=lambda query, candidates: ["free" in text for text in candidates])
    assert [passage.source for passage in kb.search("refunds", k=1)] == ["s1"]


def test_user_collection_supports_unnormalized_vectors(open_kb, chroma_client, collection_name, embedder):
    documents = ["apple " * 9, *(f"word{number}" for number in range(150))]
    # Chroma's default graph is random, and may leave so remote a vector out of reach.
    thorough = {"hnsw": {"max_neighbors": 200, "ef_construction": 400, "ef_search": 400}}
    collection = chroma_client.create_collection(collection_name, configuration=thorough)
    collection.add(documents, embedder.embed_queries(documents), documents=documents)
    assert open_kb(collection).search("apple " * 9, k=1)[0].text == documents[0]


def test_user_collection_is_never_modified(
    open_kb, user_collection, chroma_client, collection_name, documents_directory, tmp_path
):
    def read_state():
        return (
            user_collection.get(),
            chroma_client.get_collection(collection_name).metadata,
            chroma_client.count_collections(),
        )

    before = read_state()
    kb = open_kb(chroma_client, collection=collection_name)
    for change in (
        lambda: kb.add(build_notes(1)),
        lambda: kb.delete(["r1"]),
        lambda: kb.sync(documents_directory),
        lambda: open_kb(user_collection, rebuild=True),
        lambda: open_kb(tmp_path / "local").copy_to(user_collection),
    ):
        with pytest.raises(KnowledgeError, match="only be searched"):
            change()
    assert read_state() == before


def test_empty_user_collection_becomes_index_on_write(open_kb, chroma_client, collection_name):
    empty = chroma_client.create_collection(collection_name, metadata={"owner": "support", "hnsw:space": "cosine"})
    reader = open_kb(empty)
    assert reader.search("anything") == []
    open_kb(empty).add([Document("a", "alpha", metadata={"n": 1})])
    assert [passage.metadata for passage in reader.search("alpha")] == [{"n": 1}]
    assert chroma_client.get_collection(collection_name).metadata["owner"] == "support"


@pytest.mark.parametrize("rename_number", [1, 2])
def test_write_at_end_of_rebuild_is_kept(open_kb, chroma_server, collection_name, monkeypatch, rename_number):
    url = f"{chroma_server.url}/{collection_name}"
    writer = open_kb(url)
    writer.add(build_notes(1))
    modify, new_names = chromadb.Collection.modify, []

    def write_then_rename(collection, name):
        new_names.append(name)
        if len(new_names) == rename_number:
            writer.add(Document("late", "written at the last moment"))
        modify(collection, name=name)

    monkeypatch.setattr(chromadb.Collection, "modify", write_then_rename)
    with pytest.raises(KnowledgeError, match="during the rebuild"):
        open_kb(url, CountingEmbedder("other"), rebuild=True)
    assert set(search_all_texts(open_kb(url))) == {"note0", "late"}


def test_write_to_replaced_collection_fails(open_kb, chroma_server, collection_name, monkeypatch):
    url = f"{chroma_server.url}/{collection_name}"
    writer = open_kb(url)
    writer.add(build_notes(1))
    monkeypatch.setattr(type(writer._backend._index), "_delete_unused_index", lambda *arguments: None)
    open_kb(url, CountingEmbedder("other"), rebuild=True)
    with pytest.raises(KnowledgeError, match="rebuilt during a write"):
        writer.add(Document("late", "written after the renames"))


def test_unused_cache_directories_are_pruned(open_kb, chroma_server, collection_name, tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(tmp_path))
    for name in ("unused", "recent"):
        (tmp_path / "chroma" / name).mkdir(parents=True)
    os.utime(tmp_path / "chroma/unused", (0, 0))
    cache_directory = open_kb(f"{chroma_server.url}/{collection_name}")._backend.cache_directory
    assert set((tmp_path / "chroma").iterdir()) == {cache_directory, tmp_path / "chroma/recent"}


def test_user_collection_filters_on_fields_that_passages_show(open_kb, chroma_client, collection_name, embedder):
    metadatas = [{"file_name": "hr/pay.md", "path": "hr/pay.md"}] * 120 + [{"source": "public/pay.md"}, None]
    documents = ["salary"] * 120 + ["salary is paid monthly", "unrelated"]
    ids = [f"id{index}" for index in range(len(documents))]
    exhaustive_search = {"hnsw": {"max_neighbors": 200, "ef_construction": 400, "ef_search": 400}}
    collection = chroma_client.create_collection(collection_name, configuration=exhaustive_search)
    collection.add(ids, embedder.embed_queries(documents), metadatas, documents)
    kb = open_kb(collection)
    for where, expected_sources in [
        ({"source": {"$ne": "hr/pay.md"}}, {"public/pay.md", "id121"}),
        ({"source": {"$nin": ["hr/pay.md", "id121"]}}, {"public/pay.md"}),
        ({"source": {"$not_glob": "hr/**"}}, {"public/pay.md", "id121"}),
        ({"source": {"$glob": "*/pay.md"}, "path": {"$ne": "hr/pay.md"}}, {"public/pay.md"}),
        ({"source": "id121"}, {"id121"}),
        ({"source": "hr/pay.md"}, {"hr/pay.md"}),
        ({"source": {"$in": []}}, set()),
    ]:
        assert {passage.source for passage in kb.search("salary", where=where)} == expected_sources, where
    for where in ({"source": {"$ne": "pay.md"}}, {"path": {"$not_contains": "hr/"}}):
        with pytest.raises(UsageError, match="not_glob"):
            kb.search("salary", where=where)


def test_deleted_namespace_leaves_no_collection_or_cache(open_kb, chroma_client, collection_name):
    kb = open_kb(chroma_client, collection=collection_name)
    names_before = {collection.name for collection in chroma_client.list_collections()}
    acme = kb.with_namespace("acme")
    acme.add([Document("a.md", "# Title\n\nText."), *build_notes(250)])
    assert acme.search("text")
    assert list(kb._backend.cache_directory.glob("namespaces/*"))
    assert kb.delete_namespace("acme") == 251
    assert {collection.name for collection in chroma_client.list_collections()} == names_before
    assert not list(kb._backend.cache_directory.glob("namespaces/*"))


def test_requests_stay_within_chroma_cloud_limits(open_kb, chroma_server, collection_name):
    metadata = {"groups": [f"grüppe-{number}" for number in range(3000)]}
    large = Document("large.md", "# Größe\n\n" + "文字と言葉。" * 3000, metadata=metadata)
    with Gateway(chroma_server.url) as gateway:
        writer, reader = (open_kb(f"{gateway.url}/{collection_name}") for _ in range(2))
        writer.add([large, *build_notes(5)])
        assert reader.get_document("large.md") == large
        writer.add(build_notes(20, "later"))
        assert reader.count_documents() == 26
        assert writer.delete("large.md") == 1
    requests = [json.loads(body) for body in gateway.bodies if body]
    assert max(len(text.encode()) for request in requests for text in request.get("documents") or []) <= 16_384
    conditions = [condition for request in requests for condition in (request.get("where") or {}).values()]
    assert max(len(condition["$in"]) for condition in conditions) == 8
    direct_store = open_kb(f"{chroma_server.url}/{collection_name}")._backend
    assert direct_store.run_requests(lambda collections: collections.attachments.find_collection().count()) == 0


def test_user_collection_is_copied_without_embedding(open_kb, user_collection, embedder, tmp_path):
    kb = open_kb(user_collection)
    assert (kb.copy_to(tmp_path, namespace="acme"), kb.copy_to(tmp_path, namespace="acme")) == (2, 0)
    copy = open_kb(tmp_path).with_namespace("acme")
    for query in ("refunds", "shipping"):
        (original,), (copied,) = kb.search(query, k=1), copy.search(query, k=1)
        assert (copied.text, copied.citation, copied.metadata) == (original.text, original.citation, original.metadata)
    assert embedder.texts == []
    with pytest.raises(KnowledgeError, match="dimension 64"):
        open_kb(user_collection, CountingEmbedder("small", dimension=8)).copy_to(tmp_path / "other")


def test_reading_an_empty_user_collection_does_not_modify_it(open_kb, chroma_client, collection_name):
    kb = open_kb(chroma_client.create_collection(collection_name))
    acme = kb.with_namespace("acme")
    assert kb.list_namespaces() == kb.list_documents() == acme.search("anything") == acme.folders() == []
    assert chroma_client.get_collection(collection_name).metadata is None
