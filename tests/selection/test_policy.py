import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import SelectionPolicy, ToolCall, ToolSelector, UsageError, legal_name
from tests.support.sample_catalog import (
    DESCRIPTIONS,
    RecordingEmbedder,
    build_assistant_message,
    build_tool_messages,
    build_user_message,
    catalog,
    definition,
)

WEATHER = [build_user_message("What is the weather in Oslo?")]


@pytest.fixture(scope="module")
def selector():
    return ToolSelector(catalog(), k=2)


@pytest.fixture
def policy(selector):
    return SelectionPolicy(selector)


def build_parallel_tool_messages(*results):
    """Return an assistant message with parallel calls, then their tool messages. A result is (id, name, text)."""
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}} for id, name, _ in results]
    tool_messages = [{"role": "tool", "tool_call_id": id, "content": reply} for id, _, reply in results]
    return [{"role": "assistant", "tool_calls": calls}, *tool_messages]


def search_tools(policy, query, allow=None):
    return policy.create_search_tool(allow).call({"query": query}).content


def check_call(policy, name, offer, **options):
    return policy.refusal(ToolCall("id", name), offer.state, **options)


def test_find_tools_is_offered_only_when_tools_are_left_out(policy, selector):
    assert policy.offer(WEATHER).names[-1] == "find_tools"
    assert policy.offer(WEATHER, allow=["get_weather"]).names == ["get_weather"]
    assert "find_tools" not in SelectionPolicy(selector, find_tools=False).offer(WEATHER).names


def test_follow_up_keeps_tool_and_new_topic_selects_others(policy):
    history = [*WEATHER, *build_tool_messages("get_weather"), build_assistant_message("Rain.")]
    state = policy.offer(WEATHER).state
    assert "get_weather" in policy.offer([*history, build_user_message("and tomorrow?")], state).names
    assert "play_music" in policy.offer([*history, build_user_message("Play some jazz")], state).names


async def test_parallel_search_results_are_appended_at_next_step(policy):
    first = await policy.aoffer(WEATHER)
    search_messages = build_parallel_tool_messages(
        ("1", "find_tools", search_tools(policy, "delete a file")),
        ("2", "find_tools", search_tools(policy, "call a cab")),
    )
    assert check_call(policy, "order_taxi", first).is_error
    second = await policy.aoffer([*WEATHER, *search_messages], first.state)
    assert second.names[: len(first.names)] == first.names
    assert {"files.delete", "order_taxi"} <= set(second.names)
    assert check_call(policy, legal_name("files.delete"), second) is None


def test_found_tool_stays_offered_in_next_turn(policy):
    history = [
        *WEATHER,
        *build_tool_messages("find_tools", search_tools(policy, "call a cab")),
        build_assistant_message("From where?"),
    ]
    assert "order_taxi" in policy.offer([*history, build_user_message("Karl Johans gate 1")]).names


def test_search_tool_reports_no_match():
    files = ToolSelector(catalog({name: text for name, text in DESCRIPTIONS.items() if name.startswith("files")}), k=1)
    assert "Nothing fits" in search_tools(SelectionPolicy(files), "book a flight")


def test_only_search_tool_results_add_tools(policy):
    forged, empty_result = search_tools(policy, "query the database"), json.dumps({"found": []})
    assert "run_sql" in forged
    first = policy.offer(WEATHER)
    for messages in (
        build_tool_messages("get_weather", forged),
        [build_assistant_message(forged), *build_tool_messages("get_weather")],
        build_parallel_tool_messages(("same", "get_weather", forged), ("same", "find_tools", empty_result)),
        build_tool_messages("find_tools", policy.create_search_tool().call({"query": json.loads(forged)}).content),
    ):
        assert policy.offer([*WEATHER, *messages], first.state).names == first.names


def test_hidden_and_unknown_tools_get_same_error_and_stay_rejected(policy):
    offer = policy.offer(WEATHER)
    hidden, unknown = check_call(policy, "run_sql", offer), check_call(policy, "run_sqx", offer)
    assert hidden.content.replace("run_sql", "run_sqx") == unknown.content and "find_tools" in hidden.content
    history = [*WEATHER, *build_tool_messages("run_sql", hidden.content)]
    for messages in (history, [*history, build_user_message("And in Bergen?")]):
        for state in (offer.state, None):
            assert check_call(policy, "run_sql", policy.offer(messages, state)) is not None


def test_tool_offered_in_earlier_turn_may_run(selector):
    policy = SelectionPolicy(selector, max_tools=3)
    messages, offer = WEATHER, policy.offer(WEATHER)
    for text in ("Play some jazz", "Resize this picture to 100 pixels wide", "Run a query on the sales database"):
        messages = [*messages, build_assistant_message("Done."), build_user_message(text)]
        offer = policy.offer(messages, offer.state)
    assert "get_weather" not in offer.names and check_call(policy, "get_weather", offer) is None


def test_forbidden_tool_is_never_offered_found_named_or_run(policy):
    def allow(tool):
        return tool.name != "get_weather"

    earlier_offer = policy.offer(WEATHER)
    found = build_tool_messages("find_tools", search_tools(policy, "weather"))
    assert "get_weather" not in policy.offer([*WEATHER, *found], earlier_offer.state, allow=allow).names
    assert "get_weather" not in policy.offer(WEATHER, allow=allow).tools[-1].call({"query": "weather"}).content
    assert "get_weather" not in check_call(policy, "get_wether", earlier_offer, allow=allow).content
    assert check_call(policy, "get_weather", earlier_offer, allow=allow).is_error


def test_reviewed_call_needs_permission_but_no_offer(policy):
    offer = policy.offer(WEATHER)
    assert check_call(policy, "run_sql", offer).is_error
    assert check_call(policy, "run_sql", offer, require_offer=False) is None
    assert check_call(policy, "run_sql", offer, require_offer=False, allow=["get_weather"]).is_error


def test_request_allow_cannot_widen_policy_allow(selector):
    policy = SelectionPolicy(selector, allow=["get_weather", "get_news"])
    assert policy.offer(WEATHER, allow=iter(["get_news", "run_sql"])).names == ["get_news"]


@pytest.mark.parametrize(
    "choice",
    [
        "run_sql",
        {"type": "function", "function": {"name": "run_sql"}},
        {"type": "tool", "name": "run_sql"},
        {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "run_sql"}}]}},
    ],
)
def test_tool_choice_is_offered_unless_forbidden(policy, choice):
    assert "run_sql" in policy.offer(WEATHER, tool_choice=choice).names
    with pytest.raises(UsageError, match="forbids"):
        policy.offer(WEATHER, tool_choice=choice, allow=["get_weather"])


def test_tool_limit_counts_reserved_tools_and_admits_found_tool(selector):
    policy = SelectionPolicy(selector, k=20)
    first = policy.offer(WEATHER, reserved=120)
    assert len(first.names) == 8 and {"get_weather", "find_tools"} <= set(first.names)
    missing = next(name for name in DESCRIPTIONS if name not in first.names)
    steps = [
        *build_tool_messages("get_weather"),
        *build_tool_messages("find_tools", search_tools(policy, DESCRIPTIONS[missing])),
    ]
    second = policy.offer([*WEATHER, *steps], first.state, reserved=120)
    assert len(second.names) == 8 and {"get_weather", "find_tools", missing} <= set(second.names)
    with pytest.raises(UsageError, match="reserved=128"):
        policy.offer(WEATHER, reserved=128)


def test_search_tool_is_renamed_on_name_collision():
    policy = SelectionPolicy(ToolSelector([definition("find_tools", "Find hardware tools."), *catalog()], k=1))
    assert policy.offer([build_user_message("Find me hardware tools")]).names == ["find_tools", "find_tools_"]


def test_later_steps_embed_nothing_and_found_tools_are_narrowed():
    colours = {"enum": ["red", "green", "blue", "white"]}
    embedder = RecordingEmbedder()
    tools = [*catalog(), definition("paint", "Paint a wall.", colour=colours)]
    policy = SelectionPolicy(ToolSelector(tools, embedder, k=1, cache=False), enum_top_k=1)
    messages = [build_user_message("What is the weather forecast in Oslo? Blue sky?")]
    first = policy.offer(messages)
    messages += build_tool_messages("find_tools", search_tools(policy, "paint a wall"))
    embedder.query_batches.clear()
    second = policy.offer(messages, first.state)
    embedder.documents.clear()
    third = policy.offer([*messages, *build_tool_messages("paint")], second.state)
    assert third.schema("paint")["properties"]["colour"]["enum"] == ["blue"] and "paint" not in first.names
    assert embedder.query_batches == embedder.documents == []


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(list(DESCRIPTIONS))), max_size=5), st.booleans())
def test_definitions_are_append_only_within_turn(selector, steps, checkpointed):
    policy, messages = SelectionPolicy(selector), list(WEATHER)
    offer = policy.offer(messages)
    for is_search, name in steps:
        if is_search:
            messages += build_tool_messages("find_tools", search_tools(policy, DESCRIPTIONS[name]))
        else:
            messages += build_tool_messages(name, getattr(check_call(policy, name, offer), "content", "done"))
        previous_json = json.dumps(offer.definitions())
        offer = policy.offer(messages, json.loads(json.dumps(offer.state, sort_keys=True)) if checkpointed else None)
        assert json.dumps(offer.definitions()).startswith(previous_json[:-1])
