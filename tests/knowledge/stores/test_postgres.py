"""What is particular to PostgreSQL: URLs, roles, SQL filters, the HNSW index, partitions and replicas."""

import itertools
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rag_tools import Document, KnowledgeBase, KnowledgeError, UsageError
from rag_tools.knowledge.retrieval import server_side
from tests.knowledge.fixtures import CountingEmbedder, build_notes, search_all_texts
from tests.support.postgres_server import PASSWORD, PostgresServer, build_url, wait_until

pytest.importorskip("psycopg", reason='Install the "postgres" extra.')

from rag_tools.knowledge.stores.postgres import candidates, index, postings, tables, writing

TEXT_WITH_SQL = "'); DROP TABLE chunks; -- %s %(namespace)s {0} \\ \" é"


def count_rows(server, schema_name):
    return [
        server.execute(f'SELECT count(*) FROM "{schema_name}".{name}')[0][0] for name in tables.NAMESPACE_TABLE_NAMES
    ]


def test_url_forms_open_the_same_index(open_kb, postgres_server, postgres_url, collection_name):
    open_kb(postgres_url).add(build_notes(1))
    for url, options in [
        (postgres_server.url, {"collection": collection_name}),
        (postgres_url.replace("postgresql", "postgres") + "&sslmode=disable", {}),
        (postgres_url.replace("postgresql", "postgresql+psycopg").replace("?", "?sslmode=disable&"), {}),
    ]:
        assert list(search_all_texts(open_kb(url, create=False, **options))) == ["note0"]
    for options in ({"collection": "other"}, {"headers": {"a": "b"}}):
        with pytest.raises(UsageError):
            open_kb(postgres_url, **options)
    with pytest.raises(UsageError, match="schema named"):
        open_kb(postgres_server.url, collection=TEXT_WITH_SQL)


@pytest.mark.parametrize("password", ["hunter2", "hun%74er2", "x@hunter2", "hunter2/x", "hunter2%zz", "a hunter2"])
def test_errors_never_show_the_password(open_kb, postgres_server, password):
    with pytest.raises((KnowledgeError, UsageError), match=r"authentication failed|Percent-encode") as error_info:
        open_kb(build_url(postgres_server, password=password))
    assert "hunter2" not in "".join(traceback.format_exception(error_info.value))


def test_text_with_sql_stays_text(open_kb, postgres_url):
    kb = open_kb(postgres_url).with_namespace(TEXT_WITH_SQL)
    metadata = {TEXT_WITH_SQL: TEXT_WITH_SQL, "nul\0": "a\0\ud800"}
    kb.add([Document(TEXT_WITH_SQL, TEXT_WITH_SQL, TEXT_WITH_SQL, metadata), *build_notes(1)])
    for where in (metadata, {TEXT_WITH_SQL: {"$glob": "'); DROP*/*"}}, {"source": TEXT_WITH_SQL}):
        assert [passage.metadata for passage in kb.search(TEXT_WITH_SQL + "\0", where=where)] == [metadata]


def test_read_only_role_can_search_but_not_write(open_kb, postgres_server, postgres_url, collection_name):
    open_kb(postgres_url).add(build_notes(2))
    postgres_server.execute(f"CREATE ROLE \"{collection_name}\" LOGIN PASSWORD '{PASSWORD}'")
    url = build_url(postgres_server, user=collection_name)
    for schema_name in (collection_name, "absent"):
        with pytest.raises(KnowledgeError, match="denied this role"):
            open_kb(url, collection=schema_name)
    postgres_server.execute(f'GRANT pg_read_all_data TO "{collection_name}"')
    kb = open_kb(url, collection=collection_name)
    with pytest.raises(KnowledgeError, match=r"denied this role.*nothing was changed"):
        kb.delete("note0")
    assert len(kb.search("note", where={"source": {"$ne": "absent"}})) == 2


def test_extension_is_created_only_by_a_role_that_may(open_kb, postgres_server, collection_name):
    postgres_server.execute(f"CREATE ROLE \"{collection_name}\" LOGIN PASSWORD '{PASSWORD}'")
    postgres_server.execute(f'CREATE DATABASE "{collection_name}" OWNER "{collection_name}"')
    url = build_url(postgres_server, user=collection_name, database=collection_name)
    with pytest.raises(KnowledgeError, match="CREATE EXTENSION vector"):
        open_kb(url)
    superuser_url = build_url(postgres_server, database=collection_name)
    if postgres_server.execute("SELECT current_setting('extension_control_path', true)") != [(None,)]:
        with pytest.raises(KnowledgeError, match="lacks the extension"):  # PostgreSQL 18 can hide its extensions.
            open_kb(f"{superuser_url}?options=-cextension_control_path%3D/absent")
    open_kb(superuser_url, collection="first")
    (kb := open_kb(url)).add(build_notes(1))
    assert len(kb.search("note")) == 1


def test_existing_table_is_left_alone(open_kb, postgres_server, postgres_url, collection_name):
    postgres_server.execute(f'CREATE SCHEMA "{collection_name}" CREATE TABLE documents (name text)')
    with pytest.raises(KnowledgeError, match=r"already exists.*collection="):
        open_kb(postgres_url)


def test_connection_lost_in_a_write_loses_nothing(open_kb, postgres_server, postgres_url, monkeypatch):
    (kb := open_kb(postgres_url)).add(build_notes(1))

    def terminate_connection(writer):
        postgres_server.execute("SELECT pg_terminate_backend(%s, 10000)", [writer._connection.info.backend_pid])

    with monkeypatch.context() as patch:
        patch.setattr(writing.NamespaceWriter, "finish", terminate_connection)
        with pytest.raises(KnowledgeError, match="lost its connection"):
            kb.add(Document("note0", "replaced"))
    assert search_all_texts(kb) == {"note0": "note number 0"}


def test_writer_waits_only_for_its_own_namespace(open_kb, postgres_server, postgres_url, collection_name):
    (kb := open_kb(postgres_url)).add(build_notes(1))
    with postgres_server.connect() as connection, connection.transaction():
        connection.execute(f'SELECT FROM "{collection_name}".namespaces FOR UPDATE')
        kb.with_namespace("other").add(build_notes(1))
        with pytest.raises(KnowledgeError, match=r"timeout=0\.5"):
            open_kb(postgres_url, timeout=0.5).add(build_notes(2))


def test_deletion_leaves_no_rows(open_kb, postgres_server, postgres_url, collection_name):
    kb = open_kb(postgres_url)
    kb.with_namespace("acme").add(build_notes(3))
    kb.add(build_notes(3))
    kb.add(Document("note0", "replaced v1.2.0"))
    assert all(count_rows(postgres_server, collection_name))
    kb.delete(["note0", "note1", "note2"])
    kb.delete_namespace("acme")
    assert not any(count_rows(postgres_server, collection_name))


@pytest.mark.parametrize("where", [None, {"third": 0}, {"third": {"$ne": 0}}], ids=["all", "listed", "unlisted"])
def test_keywords_find_the_best_chunks_across_blocks_after_edits(open_kb, postgres_url, embedder, monkeypatch, where):
    monkeypatch.setattr(postings, "_BLOCK_SIZE", 8)
    monkeypatch.setattr(server_side, "_MIN_CANDIDATE_LIMIT", 1)
    monkeypatch.setattr(server_side, "_CANDIDATES_PER_RESULT", 1)
    monkeypatch.setattr(candidates, "MIN_CHUNKS_FOR_VECTOR_INDEX", 25)
    monkeypatch.setattr(candidates, "_GRAPH_VISIT_COST", 0)
    monkeypatch.setattr(candidates, "_FILTER_BATCH_GROWTH", 2)
    kb, exact_kb = (open_kb(postgres_url, search_mode=mode) for mode in ("server", "memory"))

    def build_document(number, text):
        return Document(f"id{number}", text, metadata={"third": number % 3})

    for numbers in itertools.batched(range(60), 5):
        kb.add([build_document(number, "rope" if number % 2 else "tide") for number in numbers])
    kb.add([build_document(number, "rope tide") for number in (1, 9, 20, 30, 42, 44, 59)])
    kb.add([build_document(1, "sail"), build_document(30, "sail")])
    kb.delete(["id44", "id2"])
    monkeypatch.setattr(embedder, "embed_queries", lambda texts: 1 / 0)  # Leaves only the keywords.
    k = 2 if where else 4
    sources = {passage.source for passage in kb.search("tide rope", k, where)}
    assert sources == {passage.source for passage in exact_kb.search("tide rope", k, where)}
    assert len(sources & {"id9", "id20", "id42", "id59"}) == k


def test_keyword_over_the_posting_limit_is_read_in_part(open_kb, postgres_url, embedder, monkeypatch):
    monkeypatch.setattr(postings, "_BLOCK_SIZE", 8)
    monkeypatch.setattr(postings, "_MAX_POSTINGS_PER_SEARCH", 16)
    (kb := open_kb(postgres_url)).add(build_notes(64))
    monkeypatch.setattr(embedder, "embed_queries", lambda texts: 1 / 0)
    assert len(kb.search("number", 64)) == 16
    assert [passage.source for passage in kb.search("number", where={"source": "note63"})] == ["note63"]


def test_terms_of_an_earlier_analyzer_are_replaced(open_kb, postgres_server, postgres_url, collection_name, embedder):
    (kb := open_kb(postgres_url).with_namespace("acme")).add(build_notes(3))
    expected_score, embedded_count = kb.search("number 1")[0].score, len(embedder.texts)
    postgres_server.execute(
        f'SET search_path = "{collection_name}"; UPDATE rag_tools_state SET analyzer_version = 0; DELETE FROM terms'
    )
    assert kb.search("number 1")[0].score != expected_score
    assert open_kb(postgres_url).with_namespace("acme").search("number 1")[0].score == expected_score
    assert len(embedder.texts) == embedded_count


def test_graph_search_finds_a_namespace_among_nearer_chunks(
    open_kb, postgres_server, postgres_url, collection_name, monkeypatch
):
    for module in (index, candidates):
        monkeypatch.setattr(module, "MIN_CHUNKS_FOR_VECTOR_INDEX", 100)
    monkeypatch.setattr(candidates, "_GRAPH_VISIT_COST", 0)
    kb = open_kb(postgres_url)
    kb.with_namespace("near").add(build_notes(300))
    kb.add([Document(f"far{number}", f"far {number}", metadata={"half": number % 2}) for number in range(300)])
    passages = kb.search("note number", k=20, where={"half": 1})
    assert [(passage.source[:3], passage.metadata) for passage in passages] == [("far", {"half": 1})] * 20
    kb.close()  # A backend reports its statistics when it exits.
    query = "SELECT idx_scan FROM pg_stat_user_indexes WHERE schemaname = %s AND indexrelname = %s"
    wait_until(lambda: postgres_server.execute(query, [collection_name, "chunks_by_embedding_64"])[0][0])
    rebuilt_kb = open_kb(postgres_url, CountingEmbedder("short", dimension=16), rebuild=True)
    assert rebuilt_kb.search("far 7", k=1)[0].source == "far7"


def test_tables_can_be_partitioned_by_namespace(open_kb, postgres_server, postgres_url, collection_name):
    kb = open_kb(postgres_url)
    for name in tables.NAMESPACE_TABLE_NAMES[1:]:
        postgres_server.execute(
            f"""SET search_path = "{collection_name}", public;
            ALTER TABLE {name} RENAME TO {name}_rest;
            CREATE TABLE {name} (LIKE {name}_rest INCLUDING ALL) PARTITION BY LIST (namespace);
            ALTER TABLE {name} ATTACH PARTITION {name}_rest DEFAULT;
            CREATE TABLE {name}_acme PARTITION OF {name} FOR VALUES IN ('acme')"""
        )
    for view, tag in ((kb, "rest"), (kb.with_namespace("acme"), "acme")):
        view.add(build_notes(2, tag))
        view.add(Document(f"{tag}0", "replaced"))
        assert search_all_texts(view) == {f"{tag}0": "replaced", f"{tag}1": f"{tag} number 1"}
    assert postgres_server.execute(f'SELECT count(*) FROM "{collection_name}".chunks_acme') == [(2,)]


def test_more_threads_than_connections_can_search(open_kb, postgres_url):
    (kb := open_kb(postgres_url)).add(build_notes(32))
    with ThreadPoolExecutor(32) as executor:
        sources = executor.map(lambda number: kb.search("note", where={"source": f"note{number}"})[0].source, range(32))
    assert list(sources) == [f"note{number}" for number in range(32)]


def test_searches_use_a_replica_and_survive_its_promotion(open_kb):
    with PostgresServer() as primary, PostgresServer(primary) as replica:
        url = build_url(replica, primary)
        kb = open_kb(url)
        kb.add(build_notes(1))
        replica.wait_until_replayed()
        replica_kb = open_kb(f"{url}?target_session_attrs=prefer-standby")
        with pytest.raises(KnowledgeError, match="add the primary"):
            open_kb(replica.url).add(build_notes(2))

        replica.execute("SELECT pg_wal_replay_pause()")
        wait_until(lambda: replica.execute("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        replica_kb.add(build_notes(2))  # A write goes to the primary, whatever the URL prefers.
        assert (len(kb.search("note")), len(replica_kb.search("note"))) == (2, 1)
        replica.execute("SELECT pg_wal_replay_resume()")
        replica.wait_until_replayed()

        expected = kb.search("note")
        primary.kill()
        assert kb.search("note") == replica_kb.search("note") == open_kb(url).search("note") == expected
        with pytest.raises(KnowledgeError, match="cannot be reached"):
            kb.add(build_notes(3))
        assert replica.execute("SELECT pg_promote()") == [(True,)]
        kb.add(build_notes(3))
        assert len(kb.search("note")) == len(replica_kb.search("note")) == 3


NUMBERS = [0, 1, 1.0, 0.1, -3, 2**70, float(2**70), float("inf"), float("nan")]
STRINGS = ["a", "1", "", "hr/pay.md", "HR\\x", "/hr/.y", "a\nb", "[a]", "a-b é"]
VALUES = [*NUMBERS, *STRINGS, True, False, None, [], ["a", "hr/z"], [1, True, None], {"b": 1}]
scalars = st.sampled_from([*NUMBERS[:-1], *STRINGS, True, False])
glob_parts = st.sampled_from(["a", "hr", "*", "?", "/", "/**/", "[a-c]", "[!a]", "[", "]", ".", "-", " é", "\\", "1"])
operands_by_operator = {
    **dict.fromkeys(["$eq", "$ne", "$contains", "$not_contains"], scalars),
    **dict.fromkeys(["$in", "$nin"], st.lists(scalars, max_size=3)),
    **dict.fromkeys(["$gt", "$gte", "$lt", "$lte"], st.sampled_from(NUMBERS)),
    **dict.fromkeys(["$glob", "$not_glob"], st.lists(glob_parts, min_size=1, max_size=4).map("".join)),
}
comparisons = st.dictionaries(
    st.sampled_from(["mixed", "mixed", "number", "mixed.b", "absent", "source", "title", "page", "heading"]),
    st.one_of(st.fixed_dictionaries({name: operands}) for name, operands in operands_by_operator.items()),
    min_size=1,
    max_size=1,
)


@pytest.fixture(scope="module")
def filtered_kbs(postgres_server, tmp_path_factory):
    with (
        KnowledgeBase(tmp_path_factory.mktemp("index"), CountingEmbedder()) as local_kb,
        KnowledgeBase(postgres_server.url, CountingEmbedder(), collection="filters") as kb,
    ):
        for number, (value, name) in enumerate(zip(VALUES, itertools.cycle(STRINGS))):
            metadata = {"mixed": value, "number": number, "title": "1", "page": 1}
            local_kb.add(Document(f"{name}/{number}", "# a\n\nfirst\n\n# hr\n\nsecond", name.strip("1"), metadata))
        local_kb.copy_to(postgres_server.url, collection="filters")
        yield local_kb, kb


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(comparisons | st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(comparisons, min_size=2, max_size=2)))
def test_filter_in_sql_equals_filter_in_memory(filtered_kbs, where):
    def apply_filter(kb):
        try:
            return sorted((hit.source, hit.text) for hit in kb.search("first", 999, where)), kb.count_documents(where)
        except UsageError:
            return "rejected"

    local_kb, kb = filtered_kbs
    assert apply_filter(kb) == apply_filter(local_kb)
