import pytest
from openai.types.chat import ChatCompletionMessage

from rag_tools import ToolSelector, UsageError, legal_name
from tests.support.sample_catalog import (
    DESCRIPTIONS,
    build_assistant_message,
    build_tool_messages,
    build_user_message,
    catalog,
)

WEATHER = build_user_message("Weather in Oslo?")


@pytest.fixture(scope="module")
def selector():
    return ToolSelector(catalog(), k=2)


@pytest.mark.parametrize(
    "reply", [[], [build_assistant_message("It is 4 degrees.")], build_tool_messages("get_weather")]
)
@pytest.mark.parametrize("follow_up", ["and tomorrow?", "What about Bergen?", "And on Friday evening?"])
def test_follow_up_keeps_previous_tool(selector, reply, follow_up):
    assert "get_weather" in selector.select([WEATHER, *reply, build_user_message(follow_up)]).ranked


@pytest.mark.parametrize("follow_up", ["and Tesla's?", "What about the other one?", "Same for Siemens"])
@pytest.mark.parametrize("k", [5, 6])
def test_follow_up_keeps_runner_up_tools_of_previous_turn(follow_up, k):
    stock_tools = {
        "filter_by_stock_price": "Filter stocks by stock price.",
        "get_quote": "Details of a stock.",
        "list_sector": "List the stocks of a sector.",
        "set_alert": "Notify when a stock changes.",
        "place_order": "Buy or sell a stock.",
    }
    selector = ToolSelector(catalog(DESCRIPTIONS | stock_tools), k=k)
    messages = [build_user_message("Stock price of Nvidia?")]
    first_selection = selector.select(messages)
    assert first_selection.scores[2] < 0.02
    assert set(first_selection.names[:5]) <= set(selector.select([*messages, build_user_message(follow_up)]).names)


@pytest.mark.parametrize(("text", "name"), [("headlines?", "get_news"), ("taxi", "order_taxi")])
def test_one_word_request_outranks_runner_up_tools_of_previous_turn(selector, text, name):
    assert name in selector.select([WEATHER, build_user_message(text)]).names


def test_chain_of_follow_ups_keeps_first_tool(selector):
    messages = [
        WEATHER,
        build_user_message("and tomorrow?"),
        build_user_message("and Sunday?"),
        build_user_message("and the day after?"),
    ]
    assert "get_weather" in selector.select(messages).ranked


@pytest.mark.parametrize(("text", "name"), [("Play some music", "play_music"), ("Call me a cab", "order_taxi")])
def test_new_topic_selects_new_tools(selector, text, name):
    selection = selector.select([WEATHER, *build_tool_messages("get_weather"), build_user_message(text)], k=1)
    assert [(choice.name, choice.reason) for choice in selection.choices] == [
        (name, "ranked"),
        ("get_weather", "in use"),
    ]


def test_confirmation_selects_tool_proposed_by_assistant(selector):
    messages = [
        WEATHER,
        build_assistant_message("It will snow. Shall I order a taxi for you?"),
        build_user_message("Yes please"),
    ]
    assert "order_taxi" in selector.select(messages).names


def test_called_tool_stays_in_use_for_three_turns(selector):
    later_messages = [
        build_user_message("Play some music"),
        build_user_message("Set a timer for ten minutes"),
        build_user_message("Find a recipe for soup"),
    ]
    assert (
        "files.read" in selector.select([WEATHER, *build_tool_messages("files.read"), *later_messages[:2]], k=1).names
    )
    assert (
        "files.read" not in selector.select([WEATHER, *build_tool_messages("files.read"), *later_messages], k=1).names
    )


def test_definitions_are_stable_across_steps_of_one_turn(selector):
    messages = [
        WEATHER,
        *build_tool_messages("get_weather"),
        build_user_message("Book a flight there and find a hotel"),
    ]
    first_selection = selector.select(messages)
    for name in first_selection.names:
        messages += [
            *build_tool_messages(name, "Stock prices fell. Play music."),
            build_assistant_message("Now the news."),
        ]
        assert selector.select(messages).definitions() == first_selection.definitions()


ALIAS = legal_name("files.read")
CALL = {"id": "1", "type": "function", "function": {"name": ALIAS, "arguments": "{}"}}


@pytest.mark.parametrize(
    "call",
    [
        ChatCompletionMessage(role="assistant", tool_calls=[CALL]),
        {"type": "function_call", "call_id": "1", "name": ALIAS, "arguments": "{}"},
        build_assistant_message([{"type": "tool_use", "id": "1", "name": ALIAS, "input": {}}]),
    ],
)
def test_call_by_alias_marks_tool_in_use(selector, call):
    assert selector.select([WEATHER, call], k=1).names == ["get_weather", "files.read"]


def test_rejected_call_does_not_mark_tool_in_use(selector):
    [refusal] = selector.select([WEATHER], k=1).run([CALL])
    messages = [WEATHER, {"role": "assistant", "tool_calls": [CALL]}, refusal.message()]
    assert selector.select(messages, k=1).names == ["get_weather"]


def test_only_text_parts_of_user_messages_are_ranked(selector):
    parts = [{"type": "image_url", "image_url": {"url": "data:,music"}}, {"type": "text", "text": "Weather in Oslo?"}]
    messages = [{"role": "system", "content": "You send emails."}, build_user_message(parts)]
    assert selector.select(messages).scores == selector.select("Weather in Oslo?").scores


@pytest.mark.parametrize("query", [None, 7, b"weather", ["weather"], [{"content": "weather"}]])
def test_invalid_query_type_is_rejected(selector, query):
    with pytest.raises(UsageError, match="OpenAI-style messages"):
        selector.select(query)
