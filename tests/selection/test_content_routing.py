from contextlib import ExitStack

import pytest

from rag_tools import Document, KnowledgeBase, RAGTool, SelectionPolicy, ToolContext, ToolSelector
from tests.support.sample_catalog import DESCRIPTIONS, RecordingEmbedder, build_user_message, catalog

FACTS = {
    "How many days of parental leave do employees get?": "Employees receive sixteen weeks of paid parental leave.",
    "How long does the e-bike battery take to charge?": "The e-bike battery charges fully in four hours.",
    "When was the Rialto bridge completed?": "The stone Rialto bridge in Venice was completed in 1591.",
    "What do giant pandas eat?": "Giant pandas eat bamboo shoots and leaves for most of the day.",
    "What is the side effect of ibuprofen?": "A common side effect of ibuprofen is stomach pain.",
}
QUESTION, FACT = next(iter(FACTS.items()))


@pytest.fixture
def create_knowledge(tmp_path):
    with ExitStack() as stack:

        def create(name, text=None, embedder=None):
            knowledge = stack.enter_context(KnowledgeBase(tmp_path / name, embedder))
            if text:
                knowledge.add([Document("fact", text)])
            return knowledge

        yield create


def build_tools(create_knowledge, embedder=None):
    return [
        RAGTool(create_knowledge(f"index{number}", text, embedder), name=f"search_{number}")
        for number, text in enumerate(FACTS.values())
    ]


def test_index_with_the_answer_ranks_first_and_other_requests_are_unaffected(create_knowledge):
    selector = ToolSelector([*catalog(), *build_tools(create_knowledge)])
    for number, question in enumerate(FACTS):
        selection = selector.select(question)
        assert selection.names[0] == selector.find(question).names[0] == f"search_{number}"
        assert selection.choices[0].signals["documents"] > 0.5 and "documents" in selection.explain()
    assert [selector.select(text).names[0] for text in DESCRIPTIONS.values()] == list(DESCRIPTIONS)
    assert "search_0" not in selector.select(QUESTION, allow=lambda tool: tool.name != "search_0").names


@pytest.mark.parametrize("offset", [0.0, 0.1])
def test_any_embedder_routes_and_embeds_the_query_once(create_knowledge, offset):
    embedder = RecordingEmbedder(f"offset {offset}", offset)
    selector = ToolSelector([*catalog(), *build_tools(create_knowledge, embedder)], embedder)
    embedder.query_batches.clear()
    assert selector.select(QUESTION).names[0] == "search_0" and embedder.query_batches == [[QUESTION]]
    assert [selector.select(text).names[0] for text in DESCRIPTIONS.values()] == list(DESCRIPTIONS)


def test_routing_follows_changes_to_the_index(create_knowledge):
    first, second = create_knowledge("first", FACT), create_knowledge("second")
    selector = ToolSelector([*catalog(), RAGTool(first, name="search_a"), RAGTool(second, name="search_b")])
    assert selector.select(QUESTION).names[0] == "search_a"
    first.delete("fact")
    second.add([Document("fact", FACT)])
    assert selector.select(QUESTION).names[0] == "search_b"


def test_agent_is_offered_matching_index_beyond_k_only_within_its_scope(create_knowledge):
    knowledge = create_knowledge("tenants")
    for tenant, text in (("acme", FACT), ("globex", "Bees hum.")):
        knowledge.add([Document(tenant, text, metadata={"tenant": tenant})])
    scoped_tool = RAGTool(knowledge, name="search_tenant", where=lambda ctx: {"tenant": ctx.deps["tenant"]})
    policy = SelectionPolicy(ToolSelector([*catalog(), *build_tools(create_knowledge)[1:], scoped_tool]), k=0)
    for deps, is_expected in (({"tenant": "acme"}, True), ({"tenant": "globex"}, False), (None, False)):
        assert ("search_tenant" in policy.offer([build_user_message(QUESTION)], deps=deps).names) == is_expected
        found = policy.create_search_tool().call({"query": QUESTION}, deps)
        assert ("search_tenant" in found.content) == is_expected
        signals = policy.selector.select(QUESTION, 30, context=ToolContext(deps)).to_dict()["tools"]
        assert (
            any(tool["name"] == "search_tenant" and "documents" in tool["signals"] for tool in signals) == is_expected
        )


def test_unavailable_index_does_not_fail_selection(create_knowledge, caplog):
    tools = build_tools(create_knowledge)
    tools[1].retriever.close()
    assert ToolSelector([*catalog(), *tools]).select(QUESTION).names[0] == "search_0" and "search_1" in caplog.text
