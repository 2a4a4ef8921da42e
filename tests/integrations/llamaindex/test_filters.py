import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core import MockEmbedding, SummaryIndex, VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

from rag_tools import Document, KnowledgeBase, UsageError
from rag_tools_llamaindex import from_llamaindex, to_llamaindex

METADATA = {
    "first": {"year": 1, "tags": ["a"]},
    "second": {"year": 2, "tags": ["a", "b"]},
    "third": {"year": 3, "tags": ["c"]},
    "untagged": {},
}
YEARS, TAGS = st.integers(1, 3), st.sampled_from("abc")


def build_comparisons(key, operators, values):
    return st.builds(MetadataFilter, key=st.just(key), operator=st.sampled_from(operators), value=values)


def build_groups(members, conditions):
    return st.builds(
        MetadataFilters, filters=st.lists(members, min_size=1, max_size=3), condition=st.sampled_from(conditions)
    )


NEGATABLE_COMPARISONS = (
    build_comparisons("year", ["==", "!="], YEARS)
    | build_comparisons("year", ["in", "nin"], st.lists(YEARS, min_size=1))
    | build_comparisons("tags", ["contains"], TAGS)
    | build_comparisons("tags", ["any", "all"], st.lists(TAGS, min_size=1, max_size=3))
)
NEGATABLE_FILTERS = st.recursive(
    NEGATABLE_COMPARISONS, lambda members: build_groups(members, ["and", "or", "not"]), max_leaves=6
)
FILTERS = build_groups(NEGATABLE_FILTERS | build_comparisons("year", [">", ">=", "<", "<="], YEARS), ["and", "or"])


@pytest.fixture(scope="module")
def knowledge(tmp_path_factory):
    knowledge = KnowledgeBase(tmp_path_factory.mktemp("index"))
    knowledge.add(Document(name, f"The {name} report.", metadata=metadata) for name, metadata in METADATA.items())
    yield knowledge
    knowledge.close()


def evaluate_filter(member, name):
    """Evaluate comparisons with LlamaIndex's own implementation, which does not support nesting."""
    if isinstance(member, MetadataFilter):
        return build_metadata_filter_fn(METADATA.get, MetadataFilters(filters=[member]))(name)
    results = [evaluate_filter(child, name) for child in member.filters]
    return {"and": all(results), "or": any(results), "not": not any(results)}[member.condition.value]


@given(filters=FILTERS, option=st.sampled_from(["where", "filters"]))
def test_filters_match_same_documents_as_llamaindex(knowledge, filters, option):
    nodes = to_llamaindex(knowledge, k=10, **{option: filters}).retrieve("report")
    assert {node.metadata["source"] for node in nodes} == {name for name in METADATA if evaluate_filter(filters, name)}


def test_where_and_filters_both_apply(knowledge):
    filters = MetadataFilters(filters=[MetadataFilter(key="tags", operator="contains", value="a")])
    nodes = to_llamaindex(knowledge, where={"year": {"$gt": 1}}, filters=filters).retrieve("report")
    assert [node.metadata["source"] for node in nodes] == ["second"]


@pytest.mark.parametrize(("operator", "condition"), [("text_match", "and"), ("is_empty", "and"), (">", "not")])
def test_filter_without_equivalent_is_rejected(operator, condition):
    filters = MetadataFilters(filters=[MetadataFilter(key="year", operator=operator, value=1)], condition=condition)
    with pytest.raises(UsageError, match="The filter on 'year' cannot use FilterOperator"):
        from_llamaindex(filters)


def test_index_applies_filters_or_rejects_them():
    nodes = [TextNode(id_=name, text=name, metadata=metadata) for name, metadata in METADATA.items()]
    filters = MetadataFilters(filters=[MetadataFilter(key="year", value=2)])
    tool = from_llamaindex(VectorStoreIndex(nodes, embed_model=MockEmbedding(4)), filters=filters)
    assert [source.source for source in tool.call({"query": "report"}).sources] == ["second"]
    with pytest.raises(UsageError, match="needs a VectorStoreIndex"):
        from_llamaindex(SummaryIndex(nodes), filters=filters)
