import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import OpenAIEmbedder, ToolSelector
from tests.support.embeddings_server import EmbeddingsServer
from tests.support.sample_catalog import DESCRIPTIONS, RecordingEmbedder, catalog, definition

PASTED_TEXT = (
    "The committee met to discuss the restoration of the old harbour wall. Several members said that the stone had "
    "weathered badly, and that the price of the repairs had doubled since the last survey. The treasurer read the "
    "accounts. A vote on the matter was put off until the spring. "
)


@pytest.fixture(scope="module", params=["local", "no token embeddings", "high cosines"])
def selector(request):
    if request.param == "local":
        return ToolSelector(catalog())
    return ToolSelector(catalog(), RecordingEmbedder(request.param, 0.1 * (request.param == "high cosines")))


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("Will I need an umbrella in Oslo?", "get_weather"),
        ("How many yen are 20 dollars?", "convert_currency"),
        ("Put on some jazz", "play_music"),
        ("files.delete", "files.delete"),
        ("Use run_sql to see what the weather was in the city", "run_sql"),
    ],
)
def test_intended_tool_ranks_first(selector, query, name):
    assert selector.select(query).names[0] == name


def test_multi_step_query_selects_tool_for_each_step(selector):
    query = (
        "Book me a plane to Lisbon on Friday, in the morning if possible and by the window. Then find a room near the "
        "old town. Also check if it will rain, and email the plan to the team."
    )
    assert set(selector.select(query, k=4).names) == {"book_flight", "find_hotel", "get_weather", "send_email"}


def test_conjunction_splits_clauses():
    embedder = RecordingEmbedder()
    ToolSelector(catalog(), embedder).select("Dim the lamps and play some rock and roll")
    assert embedder.query_batches[0][1:] == ["Dim the lamps ", "and play some rock and roll"]


def test_select_downweights_background_clause(selector):
    assert selector.select("I am a stock broker. Get me a cab to the station.").names[0] == "order_taxi"
    assert selector.select("My parcel has not arrived. What now?").names[0] == "track_parcel"


def test_near_duplicate_tools_do_not_displace_other_step():
    airline_tools = [definition(f"book_flight_{n}", f"Book a flight ticket with airline {n}.") for n in range(12)]
    selection = ToolSelector(catalog() + airline_tools).select(
        "Book a flight ticket to Rome for Monday. Then order a taxi."
    )
    assert "order_taxi" in selection.names
    assert any(name.startswith("book_flight") for name in selection.names)


@pytest.mark.parametrize("copy_count", [2, 12, 5000])
@pytest.mark.parametrize(
    "layout", ["Translate this into German:\n\n{}", "{}\n\nCan you translate that into German?", "Translate this: {}"]
)
def test_instruction_before_or_after_pasted_text_is_matched(selector, layout, copy_count):
    assert "translate_text" in selector.select(layout.format(PASTED_TEXT * copy_count), k=2).names


def test_instruction_inside_pasted_text_is_matched(selector):
    query = f"{PASTED_TEXT * 20}\nPlease translate this text into another language.\n{PASTED_TEXT * 20}"
    assert "translate_text" in selector.select(query).names


@pytest.mark.parametrize("name", ["getWeatherForecast", "GET_WEATHER_FORECAST", "weather.get-forecast"])
def test_tool_name_matches_in_any_casing(name):
    other_tools = [definition(other) for other in DESCRIPTIONS if other != "get_weather"]
    assert ToolSelector([*other_tools, definition(name)]).select("Will it rain tomorrow?").names[0] == name


def test_tool_without_description_matches_by_parameters():
    nested = {"type": "array", "items": {"type": "object", "properties": {"topping": {"enum": ["pepperoni", "olive"]}}}}
    selector = ToolSelector([*catalog(), definition("op_17", items=nested)])
    assert selector.select("one with pepperoni please").names[0] == "op_17"


@pytest.mark.parametrize(
    ("descriptions", "queries"),
    [
        (
            ["查询城市的天气预报", "发送电子邮件给联系人", "预订飞机票", "播放歌曲或音乐", "查询股票价格"],
            ["明天北京天气怎么样", "给经理发一封邮件", "帮我订一张去上海的机票", "放点音乐", "这只股票多少钱"],
        ),
        (
            ["都市の天気予報を調べる", "メールを送信する", "航空券を予約する", "音楽を再生する", "株価を取得する"],
            ["明日の東京の天気は？", "部長にメールして", "大阪までの航空券がほしい", "音楽をかけて", "今日の株価は？"],
        ),
        (
            ["Прогноз погоды", "Отправить письмо", "Купить билет на самолёт", "Включить музыку", "Цена акций"],
            ["Какая погода в Риге?", "Напиши письмо", "Нужны билеты в Рим", "Хочу музыки", "Сколько стоят акции?"],
        ),
    ],
)
def test_non_english_queries_match_tools_in_same_language(descriptions, queries):
    tools = [definition(f"t{number}", text) for number, text in enumerate(descriptions)]
    selector = ToolSelector(catalog() + tools)
    assert [selector.select(query).names[0] for query in queries] == ["t0", "t1", "t2", "t3", "t4"]


def test_clauses_are_embedded_in_one_batch_and_cached():
    embedder = RecordingEmbedder()
    selector = ToolSelector(catalog(), embedder)
    for _ in range(2):
        selector.select("Book a flight to Rome. Then find a hotel there. Finally, email the plan.")
    assert [len(batch) for batch in embedder.query_batches] == [4]


def test_ranking_falls_back_to_bm25_while_embedder_fails(caplog):
    with EmbeddingsServer(real=True) as server:
        selector = ToolSelector(catalog(), OpenAIEmbedder("down", api_key="key", base_url=server.base_url))
        server.fail()
        with caplog.at_level(logging.WARNING):
            selection = selector.select("What is the weather in Oslo?")
        assert (selection.names[0], len(selection.names), selection.keywords_only) == ("get_weather", 5, True)
        assert "keywords alone" in caplog.text
        assert selector.find("weather").names == ["get_weather"]
        server.recover()
        assert not selector.select("What is the weather in Oslo?").keywords_only


@pytest.mark.parametrize("query", ["book a flight", "order a pizza", "what is the weather in Oslo", "qwzx", ""])
def test_find_returns_nothing_for_unrelated_query(selector, query):
    assert selector.find(query, allow=["files.read", "files.delete", "run_sql", "resize_image"]).names == []


def test_find_returns_only_relevant_tools(selector):
    assert selector.find("is it going to rain").names == ["get_weather"]
    assert selector.find("remove a document from my drive").names[0] == "files.delete"


@given(query=st.text(st.characters(), max_size=1500), k=st.integers(0, 25))
def test_any_text_yields_distinct_tools_in_score_order(selector, query, k):
    selection = selector.select(query, k)
    assert len(set(selection.names)) == len(selection.names) == (min(k, 20) if query.strip() or k >= 20 else 0)
    assert selection.scores == sorted(selection.scores, reverse=True)
    assert 0 <= sum(selection.scores) <= 1.001
