import pytest

from rag_tools import SelectionPolicy, Tool, ToolCall, ToolSelector
from tests.support.sample_catalog import (
    build_assistant_message,
    build_tool_messages,
    build_user_message,
    catalog,
    definition,
)

QUESTION = [build_user_message("Which song should play when the timer ends?")]


def build_retrieval_tool(name):
    tool = Tool.from_schema(definition(name, "Search the documents."))
    tool.is_retrieval = True
    return tool


def build_policy(retrieval_tool_count, **options):
    tools = [build_retrieval_tool(f"search_{index}") for index in range(retrieval_tool_count)]
    return SelectionPolicy(ToolSelector([*catalog(), *tools], k=2, **options))


def get_retrieval_names(offer):
    return [name for name in offer.names if name.startswith("search")]


@pytest.mark.parametrize(("tool_count", "expected_count"), [(1, 1), (3, 3), (4, 0)])
def test_offer_adds_up_to_three_retrieval_tools_to_ranked_tools(tool_count, expected_count):
    policy = build_policy(tool_count)
    offer = policy.offer(QUESTION)
    assert len(get_retrieval_names(offer)) == expected_count
    assert set(policy.selector.select(QUESTION).names) == {"play_music", "set_timer"} < set(offer.names)


def test_retrieval_tool_is_offered_at_every_step_and_turn():
    policy = build_policy(1)
    messages, offer = list(QUESTION), policy.offer(QUESTION)
    for new_messages in (
        build_tool_messages("set_timer"),
        [build_assistant_message("Done."), build_user_message("Book a flight and a hotel in Rome")],
    ):
        messages += new_messages
        offer = policy.offer(messages, offer.state)
        assert get_retrieval_names(offer) == ["search_0"]
        assert policy.refusal(ToolCall("id", "search_0"), offer.state) is None


def test_forbidden_retrieval_tools_are_neither_offered_nor_counted():
    offer = build_policy(5).offer(QUESTION, allow=lambda tool: tool.name not in ("search_0", "search_1", "search_2"))
    assert get_retrieval_names(offer) == ["search_3", "search_4"]


async def test_retrieval_names_mark_tools_that_selector_holds_as_definitions():
    policy = SelectionPolicy(ToolSelector([*catalog(), definition("search_manual", "Search the documents.")], k=2))
    assert get_retrieval_names(policy.offer(QUESTION)) == []
    offer = await policy.aoffer(QUESTION, retrieval_names=["search_manual", "search_unknown"])
    assert get_retrieval_names(offer) == ["search_manual"]


def test_retrieval_tools_follow_add_and_remove():
    policy = build_policy(3)
    policy.selector.add(build_retrieval_tool("search_3"))
    assert get_retrieval_names(policy.offer(QUESTION)) == []
    policy.selector.remove("search_0")
    assert get_retrieval_names(policy.offer(QUESTION)) == ["search_1", "search_2", "search_3"]


def test_forced_and_always_tools_precede_retrieval_tools_at_tool_limit():
    offer = build_policy(3, always=["get_news"]).offer(QUESTION, tool_choice="run_sql", reserved=124)
    assert offer.names == ["run_sql", "get_news", "search_0", "find_tools"]
