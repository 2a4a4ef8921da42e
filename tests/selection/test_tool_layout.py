"""Requests are append-only: each request of a conversation extends the previous one."""

import json
from collections.abc import Sequence

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_tools import SelectionPolicy, ToolCall, ToolSelector, UsageError, legal_name
from tests.support.sample_catalog import (
    DESCRIPTIONS,
    build_assistant_message,
    build_tool_messages,
    build_user_message,
    catalog,
    definition,
)

COLORS = ["red", "green", "blue", "white", "black", "yellow"]
WEATHER, MUSIC = "What is the weather in Oslo?", "Play some jazz"
BOTH_MODES = pytest.mark.parametrize("inline_tools", [True, False])


def build_selector(**options):
    return ToolSelector([*catalog(), definition("paint", "Paint a wall.", color={"enum": COLORS})], k=2, **options)


@pytest.fixture(scope="module")
def selector():
    return build_selector()


class ToolLoop:
    """A host that stores its state as JSON with sorted keys, as some checkpoint stores do."""

    def __init__(self, selector, inline_tools=True, **policy_options):
        self.policy = SelectionPolicy(selector, **policy_options)
        self.inline_tools, self.messages, self.state, self.requests = inline_tools, [], None, []

    def send(self, *messages, **options):
        self.messages += messages
        offer = self.policy.offer(self.messages, self.state, inline_tools=self.inline_tools, **options)
        self.state = json.loads(json.dumps(offer.state, sort_keys=True))
        items = offer.insert_additions(self.messages, lambda addition: addition.message("responses"))
        self.requests.append([json.dumps(item) for item in [offer.definitions(), *items]])
        return offer

    def ask(self, text, **options):
        answer = [build_assistant_message("Done.")] if self.messages else []
        return self.send(*answer, build_user_message(text), **options)

    def search(self, query):
        result = self.policy.create_search_tool().call({"query": query})
        return self.send(*build_tool_messages("find_tools", result.content))

    def may_run(self, name, **options):
        return self.policy.refusal(ToolCall("id", legal_name(name)), self.state, **options) is None

    def is_last_request_extension(self):
        previous, latest = self.requests[-2:]
        return latest[: len(previous)] == previous


def get_visible_colors(offer):
    group = next(group for group in reversed([offer, *offer.additions]) if "paint" in group.names)
    return group.schema("paint")["properties"]["color"]["enum"]


STEPS = st.lists(
    st.tuples(st.sampled_from(["ask", "search", "call"]), st.sampled_from(list(DESCRIPTIONS)))
    | st.tuples(st.just("paint"), st.sampled_from(COLORS)),
    max_size=12,
)


@BOTH_MODES
@settings(derandomize=True, max_examples=40, deadline=None)
@given(steps=STEPS)
def test_every_request_extends_the_previous_one(selector, inline_tools, steps):
    loop = ToolLoop(selector, inline_tools, enum_top_k=1)
    offer = loop.ask(WEATHER)
    assert not offer.prefix_changed
    for action, argument in steps:
        previous_names = offer.names
        loop.policy = SelectionPolicy(selector, enum_top_k=1)
        if action == "paint":
            offer = loop.ask(f"Paint the wall {argument}")
            assert argument in get_visible_colors(offer)
        elif action == "call":
            offer = loop.send(*build_tool_messages(offer.available_names[0]))
        else:
            offer = getattr(loop, action)(DESCRIPTIONS[argument])
            assert argument in offer.available_names and loop.may_run(argument)
        assert offer.prefix_changed != loop.is_last_request_extension()
        assert offer.names[: len(previous_names)] == previous_names
        assert not (offer.prefix_changed if inline_tools else offer.additions)


def test_addition_has_each_providers_format(selector):
    loop = ToolLoop(selector, k=1)
    loop.ask(WEATHER)
    (addition,) = loop.ask(MUSIC).additions
    assert (addition.index, addition.names) == (3, ["play_music"])
    assert addition.message("responses")["tools"] == [selector.get("play_music").definition("responses")]
    (block,) = addition.message("anthropic")["content"]
    assert block["tool"] == {
        "type": "tool_definition",
        "definition": selector.get("play_music").definition("anthropic"),
    }
    with pytest.raises(UsageError, match="openai"):
        addition.message("openai")


def test_list_is_unchanged_while_it_has_the_best_tools(selector):
    loop = ToolLoop(selector, inline_tools=False, k=5)
    first = loop.ask(WEATHER)
    follow_up = "What is the weather forecast for Madrid?"
    assert not set(selector.select(follow_up, k=5).names) <= set(first.names)
    assert not loop.ask(follow_up).prefix_changed and loop.is_last_request_extension()


@BOTH_MODES
@pytest.mark.parametrize("limits", [({}, {"max_tools": 5}), ({"max_tokens": 200}, {})])
def test_tools_are_rebuilt_at_a_limit(inline_tools, limits):
    loop = ToolLoop(build_selector(**limits[0]), inline_tools, **limits[1])
    for name in list(DESCRIPTIONS)[:8]:
        offer = loop.ask(DESCRIPTIONS[name])
        assert name in offer.available_names and len(offer.available_names) <= 5
    assert "get_weather" not in offer.available_names and loop.may_run("get_weather")


def test_list_without_explicit_limit_stays_short():
    selector = ToolSelector([definition(f"tool{number}") for number in range(60)], k=1)
    loop = ToolLoop(selector, inline_tools=False)
    assert max(len(loop.ask(f"Run tool{number}").names) for number in range(60)) == 32


@BOTH_MODES
def test_withdrawn_tool_is_removed_and_never_runs(selector, inline_tools):
    loop = ToolLoop(selector, inline_tools)
    loop.ask(WEATHER)
    loop.ask(MUSIC)
    allow = [name for name in DESCRIPTIONS if name != "play_music"]
    offer = loop.send(*build_tool_messages("get_weather"), allow=allow)
    assert offer.prefix_changed and offer.stale_message_count == len(loop.messages) == 5
    assert "play_music" not in "".join(loop.requests[-1]) and not loop.may_run("play_music", allow=allow)
    offer = loop.ask(WEATHER, allow=allow)
    assert not offer.prefix_changed and offer.stale_message_count == 5


@BOTH_MODES
@pytest.mark.parametrize("kept_message_count", [0, 2])
def test_found_tool_survives_summary_in_mid_turn(selector, inline_tools, kept_message_count):
    loop = ToolLoop(selector, inline_tools)
    loop.ask(MUSIC)
    loop.ask(WEATHER)
    loop.search("call a cab")
    loop.messages = [build_user_message("Summary: the user chatted.")]
    offer = loop.send(*build_tool_messages("get_weather")[:kept_message_count])
    assert offer.prefix_changed and not offer.additions
    assert {"order_taxi", "get_weather", "find_tools"} <= set(offer.names)
    assert not loop.send(*build_tool_messages("order_taxi")).prefix_changed and loop.is_last_request_extension()


def test_catalog_change_affects_prefix_only_if_a_sent_tool_changes():
    loop = ToolLoop(selector := build_selector())
    loop.ask(WEATHER)
    selector.add(definition("feed_cat", "Give the cat its food."))
    selector.remove("run_sql")
    offer = loop.ask("Feed the cat")
    assert not offer.prefix_changed and "feed_cat" in offer.additions[0].names
    selector.add(definition("feed_cat", "Give the cat its dinner."))
    offer = loop.send(*build_tool_messages("get_weather"))
    assert offer.prefix_changed and "dinner" in json.dumps(offer.definitions())
    selector.remove("feed_cat")
    offer = loop.send(*build_tool_messages("get_weather"))
    assert offer.prefix_changed and "feed_cat" not in offer.available_names and not loop.may_run("feed_cat")


def test_changed_preamble_or_model_changes_prefix(selector):
    loop = ToolLoop(selector)
    loop.ask(WEATHER, preamble="Be brief.")
    assert loop.ask(MUSIC, preamble="Be polite.").prefix_changed
    assert loop.ask("Call a cab", preamble="Be polite.").additions
    loop.inline_tools = False
    offer = loop.send(*build_tool_messages("order_taxi"), preamble="Be polite.")
    assert offer.prefix_changed and not offer.additions and "order_taxi" in offer.names


def test_addition_of_failed_request_is_not_left_between_user_messages(selector):
    loop = ToolLoop(selector)
    loop.ask(WEATHER)
    loop.ask(MUSIC)
    offer = loop.send(build_user_message("Play a song, please"))
    assert [addition.index for addition in offer.additions] == [4] and "play_music" in offer.available_names
    assert offer.stale_message_count == 0


@BOTH_MODES
def test_state_of_first_release_is_loaded(selector, inline_tools):
    loop = ToolLoop(selector, inline_tools)
    loop.ask(WEATHER)
    loop.state = {"turn": loop.state["turn"], "names": ["run_sql", "find_tools"], "narrowed": {}, "earlier": ["paint"]}
    assert loop.may_run("run_sql") and loop.may_run("paint")
    assert loop.send(*build_tool_messages("run_sql")).names == ["run_sql", "find_tools"]
    assert loop.may_run("paint") and loop.ask(MUSIC).prefix_changed != inline_tools


class CountingHistory(Sequence):
    def __init__(self, messages):
        self.messages, self.read_count = messages, 0

    def __len__(self):
        return len(self.messages)

    def __getitem__(self, index):
        self.read_count += 1
        return self.messages[index]


def test_long_history_is_anchored_without_being_read(selector):
    policy = SelectionPolicy(selector)
    messages = [build_user_message(WEATHER), build_assistant_message("Rain.")] * 1000 + [build_user_message(WEATHER)]
    state = policy.offer(messages[-3:], history=messages, inline_tools=True).state
    history = CountingHistory([*messages, build_assistant_message("Rain."), build_user_message(MUSIC)])
    offer = policy.offer(history.messages[-3:], state, history=history, inline_tools=True)
    assert [addition.index for addition in offer.additions] == [2003] and not offer.prefix_changed
    assert history.read_count < 10 and len(json.dumps(offer.state)) < 1000


def test_additions_count_towards_the_limit_on_strict_tools():
    loop = ToolLoop(ToolSelector([definition(f"tool{number}") for number in range(30)], k=1))
    for number in range(30):
        offer = loop.ask(f"Run tool{number}")
    definitions = [item for group in (offer, *offer.additions) for item in group.definitions("anthropic", strict=True)]
    strict_flags = [item["strict"] for item in definitions]
    assert all(strict_flags[:20]) and set(strict_flags[20:]) == {False}
