"""Filters follow Chroma's semantics, and fail closed."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Document, Section, UsageError
from rag_tools.knowledge.stores.chroma.external_collection import build_server_filter
from rag_tools.knowledge.stores.filter_evaluation import FilterColumns
from rag_tools.knowledge.stores.filters import parse_filter
from rag_tools.knowledge.stores.protocol import DocumentRecord
from tests.knowledge.fixtures import write_files

VALUES = [0, 1, 1.0, 2.5, -3, True, False, "a", "b", "1", ["a"], ["a", "b"], [1, 2], None]
RECORDS = [
    {"id": 0} | {field: value for field, value in (("x", x), ("y", y)) if value is not None}
    for x in VALUES
    for y in ("a", 1, True, ["b"], None)
]
scalars = [st.sampled_from(values) for values in ([0, 1, 2], [1.0, 2.5], [True, False], ["a", "b", "1"])]
comparisons = st.one_of(
    *scalars,
    st.builds(lambda op, v: {op: v}, st.sampled_from(["$eq", "$ne", "$contains", "$not_contains"]), scalars[3]),
    st.builds(lambda op, v: {op: v}, st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), scalars[0]),
    st.builds(lambda op, v: {op: v}, st.sampled_from(["$in", "$nin"]), st.lists(scalars[3], min_size=1, max_size=2)),
)
filters = st.recursive(
    st.dictionaries(st.sampled_from("xy"), comparisons, min_size=1),
    lambda inner: st.builds(
        lambda op, parts: {op: parts}, st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def reference(chroma_client):
    collection = chroma_client.create_collection("filter-reference", embedding_function=None)
    collection.add([str(row) for row in range(len(RECORDS))], np.ones((len(RECORDS), 1)), RECORDS)
    return collection


@given(filters)
def test_filter_matches_chroma_except_where_negation_fails_closed(reference, where):
    records = [DocumentRecord(None, "", "", metadata=metadata) for metadata in RECORDS]
    mask = FilterColumns(records, np.arange(len(records)), [], []).compute_mask(where)
    selected = set(np.flatnonzero(mask).tolist())
    expected = set(map(int, reference.get(where=build_server_filter(parse_filter(where)))["ids"]))
    if "$ne" in str(where) or "$nin" in str(where) or "$not_contains" in str(where):
        assert selected <= expected
        assert all(RECORDS[row].get("x") or RECORDS[row].get("y") for row in expected - selected)
    else:
        assert selected == expected


def test_built_in_fields_and_metadata_filter_on_both_stores(kb, documents_directory):
    pages = [Section("first page", 1, "Intro"), Section("second page", 2, "Terms")]
    kb.sync(
        write_files(documents_directory, {"a.x": "?", "b.txt": "plain"}),
        name="manuals",
        readers={".x": lambda path: pages},
    )
    kb.add([Document("c", "tagged", "Memo", {"tags": ["hr"], "year": 2025, "source": "wiki", "owner": None})])
    expected = [
        ({"source": "b.txt"}, {"plain"}),
        ({"source": "wiki"}, set()),
        ({"metadata.source": "wiki"}, {"tagged"}),
        ({"source": "c"}, {"tagged"}),
        ({"folder": "manuals", "page": {"$gt": 1}}, {"second page"}),
        ({"heading": {"$in": ["Intro"]}}, {"first page"}),
        ({"title": "Memo"}, {"tagged"}),
        ({"tags": {"$contains": "hr"}, "year": {"$gte": 2024, "$lt": 2026}}, {"tagged"}),
        ({"year": {"$ne": 2025}}, {"first page", "second page", "plain"}),
        ({"year": {"$in": []}}, set()),
        ({"unknown": 1}, set()),
    ]
    for where, expected_texts in expected:
        assert {passage.text for passage in kb.search("page", k=9, where=where)} == expected_texts, where


def test_filter_applies_before_top_k(kb):
    kb.add([Document(f"n{number}", "cats and dogs", metadata={"n": number}) for number in range(150)])
    kb.add([Document("far", "unrelated", metadata={"n": -1})])
    assert [passage.source for passage in kb.search("cats", k=1, where={"n": -1})] == ["far"]


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("year > 1", "is a dict"),
        ([], "is a dict"),
        ({"$or": []}, "one filter or more"),
        ({"$and": [{}]}, "is a dict"),
        ({"$not": {"a": 1}}, r"\$and or \$or"),
        ({"a": {"$like": "x"}}, r"unknown operator '\$like'"),
        ({"a": {"$gt": "2024-01-01"}}, "takes a number"),
        ({"a": {"$in": "abc"}}, "takes a list"),
        ({"a": ["x", "y"]}, r"use \$in"),
        ({"a": None}, "not None"),
        ({"a": {}}, "takes a string"),
        ({"source": {"$not_contains": "hr/"}}, "not_glob"),
        ({"source": {"$not_glob": "hr/"}}, "pattern for the whole value"),
        ({"source": {"$not_glob": "hr**"}}, "pattern for the whole value"),
        ({"page": {"$ne": "3"}}, "is a number"),
    ],
)
def test_invalid_filter_is_rejected_with_advice(where, advice):
    with pytest.raises(UsageError, match=advice):
        parse_filter(where)


def test_cyclic_filter_is_rejected():
    where = {}
    where["$and"] = [where]
    with pytest.raises(UsageError, match="nested"):
        parse_filter(where)


@pytest.fixture(params=["sqlite", "postgres"])
def filtering_kb(request, open_kb, tmp_path):
    """One knowledge base for each implementation of filters: in this process, and in SQL."""
    return open_kb(tmp_path / "index" if request.param == "sqlite" else request.getfixturevalue("postgres_url"))


@pytest.fixture
def company_kb(filtering_kb, documents_directory):
    files = {"hr/pay.md": "a", "hr/2026/bonus.txt": "b", "public/pay.md": "c", "index.md": "d"}
    filtering_kb.sync(write_files(documents_directory, files), name="company")
    metadata = {"folder": "company", "source": "secret.md", "groups": ["hr"], "path": "hr/x", "year": 2024}
    filtering_kb.add(Document("memo", "e", metadata=metadata))
    return filtering_kb


@pytest.mark.parametrize(
    ("where", "expected_texts"),
    [
        ({"source": {"$glob": "hr/**"}}, "ab"),
        ({"source": {"$glob": "hr/*"}}, "a"),
        ({"source": {"$glob": "*.md"}}, "d"),
        ({"source": {"$glob": "**/*.md"}}, "acd"),
        ({"source": {"$not_glob": "hr/**"}}, "cde"),
        ({"path": {"$not_glob": "hr/**"}}, "abcd"),
        ({"source": {"$ne": "absent.md"}}, "abcde"),
        ({"folder": "company"}, "abcd"),
        ({"folder": {"$ne": "company"}}, "e"),
    ],
)
def test_glob_and_built_in_fields_select_expected_passages(company_kb, where, expected_texts):
    assert sorted(passage.text for passage in company_kb.search("pay", k=9, where=where)) == list(expected_texts)


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ({"source": {"$ne": "hr/"}}, "'$not_glob': 'hr/**'"),
        ({"source": {"$nin": ["hr"]}}, "'$not_glob': 'hr/**'"),
        ({"source": {"$ne": "pay.md"}}, "'$not_glob': '**/pay.md'"),
        ({"source": "hr/*"}, "'$glob': 'hr/*'"),
        ({"source": {"$ne": "secret.md"}}, "metadata.source"),
        ({"groups": {"$ne": "hr"}}, "$not_contains"),
        ({"path": {"$not_contains": "hr/"}}, "$not_glob"),
        ({"year": {"$ne": "2024"}}, "values are numbers"),
    ],
)
def test_filter_that_would_miss_its_target_is_rejected(company_kb, where, advice):
    with pytest.raises(UsageError) as error_info:
        company_kb.search("pay", where=where)
    assert advice in str(error_info.value)


@pytest.mark.parametrize("sources", list(permutations(["hr/pay.md", "hr/2026/bonus.txt", "old/hr/pay.md"])))
def test_suggested_glob_is_independent_of_insertion_order(filtering_kb, sources):
    for source in sources:
        filtering_kb.add(Document(source, "pay"))
    with pytest.raises(UsageError, match=r"'\$glob': 'hr/\*'"):
        filtering_kb.search("pay", where={"source": "hr/*"})


@pytest.mark.parametrize("operator", ["$ne", "$not_contains"])
def test_negation_excludes_both_single_value_and_list(filtering_kb, operator):
    groups_by_id = {"single": "hr", "list": ["hr", "it"], "other": ["it"]}
    filtering_kb.add([Document(key, "text", metadata={"groups": groups}) for key, groups in groups_by_id.items()])
    assert [passage.source for passage in filtering_kb.search("text", where={"groups": {operator: "hr"}})] == ["other"]


@pytest.mark.parametrize(
    "where",
    [
        *(
            {"source": {"$not_glob": pattern}}
            for pattern in ("hr", "hr*", "./hr/**", "company/hr/**", "HR/**", "pay*", "{hr,x}/**", "/srv/company/hr/**")
        ),
        *({"source": {"$ne": path}} for path in ("company/hr/pay.md", "/srv/files/hr/pay.md", "hr\\pay.md")),
        {"folder": {"$ne": "hr"}},
        {"folder": {"$nin": ["hr"]}},
        {"folder": {"$not_glob": "hr/**"}},
    ],
)
def test_exclusion_in_another_spelling_is_rejected(company_kb, where):
    with pytest.raises(UsageError, match="not_glob"):
        company_kb.search("pay", where=where)


@pytest.mark.parametrize("pattern", ["drafts/**", "archive/hr/**", "/srv/drafts/**", "**/*.pdf", "h"])
def test_exclusion_of_absent_files_passes_everything(company_kb, pattern):
    assert len(company_kb.search("pay", k=9, where={"source": {"$not_glob": pattern}})) == 5


def test_glob_treats_backslash_as_separator(filtering_kb):
    filtering_kb.add([Document(source, "pay") for source in ("/data/hr/a", "C:\\data\\hr\\b", "/data/c")])
    assert [hit.source for hit in filtering_kb.search("pay", where={"source": {"$not_glob": "**/hr/**"}})] == [
        "/data/c"
    ]


@pytest.mark.parametrize("field", ["acl", "acl.group"])
def test_filter_on_dict_is_rejected(filtering_kb, field):
    filtering_kb.add(Document("memo", "pay", metadata={"acl": {"group": "hr"}}))
    with pytest.raises(UsageError, match="cannot test a dict"):
        filtering_kb.search("pay", where={field: {"$ne": "hr"}})
