import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import ToolDefinitionError, ToolSelector, UsageError, legal_name, tool
from tests.support.sample_catalog import (
    DESCRIPTIONS,
    RecordingEmbedder,
    build_tool_messages,
    build_user_message,
    catalog,
    definition,
)
from tests.support.tracing import record_spans

RAIN_QUERY = "Will it rain in Oslo?"


@pytest.fixture(scope="module")
def selector():
    return ToolSelector(catalog(), always=["open_ticket"])


def add_numbers(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def build_call(name, **arguments):
    return {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def count_tokens(selection):
    return len(tiktoken.get_encoding("o200k_base").encode(json.dumps(selection.definitions())))


def test_selection_lists_ranked_then_always_pinned_and_in_use_tools(selector):
    selection = selector.select(
        [build_user_message(RAIN_QUERY), *build_tool_messages("run_sql")], k=1, pinned=["set_timer", "unknown"]
    )
    assert (
        selection.names
        == [item.name for item in selection.tools]
        == ["get_weather", "open_ticket", "set_timer", "run_sql"]
    )
    assert (selection.ranked, selection.left_out, len(selection.scores)) == (["get_weather"], 16, 4)


def test_ranked_always_tool_is_offered_once(selector):
    assert selector.select("Report a bug", k=1).names == ["open_ticket"]


def test_definitions_do_not_depend_on_rank(selector):
    allow = ["files.read", "get_weather"]
    first, second = selector.select(RAIN_QUERY, allow=allow), selector.select("Read a file", allow=allow)
    assert first.names == second.names[::-1]
    assert first.definitions() == second.definitions()
    assert [item["name"] for item in second.definitions("anthropic")] == ["get_weather", legal_name("files.read")]


@given(allowed=st.sets(st.sampled_from(sorted(DESCRIPTIONS))), as_predicate=st.booleans())
def test_forbidden_tools_are_never_offered_found_or_named(selector, allowed, as_predicate):
    allow = (lambda item: item.name in allowed) if as_predicate else allowed
    messages = [
        build_user_message(RAIN_QUERY),
        *build_tool_messages("get_weather"),
        build_user_message("and run_sql?"),
        *build_tool_messages("run_sql"),
    ]
    selection = selector.select(messages, allow=allow, pinned=["set_timer"])
    assert set(selection.names) <= allowed
    assert len(selection.ranked) == min(5, len(allowed))
    assert selection.left_out == len(allowed) - len(selection.names)
    assert set(selector.find("weather", allow=allow).names) <= allowed
    output = selection.explain() + selection.run([build_call("get_wether")])[0].content
    assert not [name for name in DESCRIPTIONS.keys() - allowed if name in output]


def test_allow_mapping_permits_only_true_entries(selector):
    assert selector.select(RAIN_QUERY, allow={"get_weather": False, "get_news": True}).names == ["get_news"]


async def test_only_offered_tools_run():
    executions = []

    @tool
    def wipe_disk():
        """Erase the disk."""
        executions.append(True)

    selection = ToolSelector([add_numbers, wipe_disk, *catalog()]).select("Add 2 and 3", k=1)
    calls = [build_call("wipe_disk"), build_call("add_numbers", a=2, b=3)]
    for rejected_result, sum_result in (selection.run(calls), await selection.arun(calls)):
        assert (rejected_result.is_error, rejected_result.call_id, sum_result.value, executions) == (
            True,
            "wipe_disk",
            5,
            [],
        )


def test_selection_is_limited_to_128_tools_including_pinned():
    tools = [definition(f"report_{number}", "Make a report.") for number in range(200)]
    selector = ToolSelector(catalog() + tools, k=200, always=["get_weather", "run_sql"])
    selection = selector.select(
        [build_user_message("Make a report"), *build_tool_messages("set_timer")], pinned=["order_taxi"]
    )
    assert len(selection.definitions()) == 128
    assert selection.names[-4:] == ["get_weather", "run_sql", "order_taxi", "set_timer"]
    assert len(selector.select("Make a report", max_tools=1000).names) == 128
    with pytest.raises(UsageError, match="200 tools"):
        ToolSelector(tools, always=[item["function"]["name"] for item in tools])


@pytest.mark.parametrize("budget", [110, 160, 250])
def test_max_tokens_keeps_best_tools_that_fit(budget):
    selection = ToolSelector(catalog(), k=10, always=["run_sql"], max_tokens=budget).select(RAIN_QUERY)
    assert budget - 60 < count_tokens(selection) <= budget
    assert (selection.names[0], selection.names[-1]) == ("get_weather", "run_sql")


def test_oversized_tool_is_skipped_in_favor_of_others():
    large = definition("rain_radar", "Will it rain? <|endoftext|> " * 100)
    selection = ToolSelector([large, *catalog()], k=2, max_tokens=100).select(RAIN_QUERY)
    assert selection.names == ["get_weather"]


def test_oversized_top_tool_logs_warning(caplog):
    assert ToolSelector(catalog(), max_tokens=5).select(RAIN_QUERY).names == []
    assert '"get_weather" ranks first' in caplog.text


def test_only_max_tokens_requires_tiktoken_encoding(monkeypatch):
    def raise_connection_error(name):
        raise ConnectionError

    monkeypatch.setattr(tiktoken, "get_encoding", raise_connection_error)
    assert ToolSelector(catalog()).select(RAIN_QUERY).names
    with pytest.raises(UsageError, match="TIKTOKEN_CACHE_DIR"):
        ToolSelector(catalog(), max_tokens=500)


def test_explain_shows_signals_and_enum_values():
    paint = definition("paint_wall", "Paint a wall.", colour={"enum": ["red", "green", "blue", "white"]})
    selection = ToolSelector([paint, *catalog()]).select("Paint the wall green", k=1, enum_top_k=1)
    header, row, enum, total = selection.explain().splitlines()
    assert header.split() == ["tool", "reason", "score", "meaning", "keywords", "words", "history", "supplies"]
    assert row.split()[:2] == ["paint_wall", "ranked"]
    assert (enum, total) == ("  colour: green", "1 offered, 20 left out")
    assert selection.definitions()[0]["function"]["parameters"]["properties"]["colour"]["enum"] == ["green"]
    assert json.loads(json.dumps(selection.to_dict()))["tools"][0]["signals"]["keywords"] > 0


def test_empty_catalog_selects_nothing_until_tool_is_added():
    selector = ToolSelector([])
    assert (selector.select(RAIN_QUERY).definitions(), selector.find(RAIN_QUERY).names) == ([], [])
    selector.add(add_numbers)
    assert selector.select(RAIN_QUERY).names == ["add_numbers"]
    selector.remove("add_numbers")
    assert selector.select(RAIN_QUERY).names == []


@pytest.mark.parametrize("query", ["", " \n", [], [{"role": "system", "content": "Be brief."}]])
def test_empty_query_ranks_nothing_unless_all_tools_fit(selector, query):
    assert selector.select(query).names == ["open_ticket"]
    assert selector.select(query, k=20).names == list(DESCRIPTIONS)


@pytest.mark.parametrize(
    ("malformed_definition", "message"),
    [
        ({"name": "odd_one", "parameters": "city"}, "odd_one"),
        ({"name": "odd_one", "description": 7}, "odd_one"),
        ({"name": "odd_one", "parameters": {"type": "object", "properties": ["city"]}}, "odd_one"),
        ({"description": "Has no name."}, "Has no name"),
        (definition("get_weather"), 'Two tools are named "get_weather"'),
    ],
)
def test_malformed_definition_error_names_tool(malformed_definition, message):
    with pytest.raises(ToolDefinitionError, match=message):
        ToolSelector([*catalog(), malformed_definition])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda selector: selector.select(RAIN_QUERY, k=-1), "`k`"),
        (lambda selector: selector.select(RAIN_QUERY, k=2.5), "`k`"),
        (lambda selector: selector.select(RAIN_QUERY, enum_top_k=0), "`enum_top_k`"),
        (lambda selector: selector.select(RAIN_QUERY, allow=[7]), "`allow` takes tool names"),
        (lambda selector: selector.select(RAIN_QUERY, allow=asyncio.sleep), "cannot be async"),
        (lambda selector: selector.select(RAIN_QUERY, allow=lambda tool: asyncio.sleep(0, False)), "cannot be async"),
        (lambda selector: selector.learn(None), "`learn` takes a list"),
        (lambda selector: ToolSelector(catalog(), k=None), "`k`"),
        (lambda selector: selector.remove("get_wether"), "Did you mean get_weather"),
        (lambda selector: ToolSelector(catalog(), always=["get_wether"]), "Did you mean get_weather"),
        (lambda selector: ToolSelector(catalog(), embedder="all-MiniLM-L6-v2"), "not an Embedder"),
    ],
)
def test_invalid_argument_error_names_cause(selector, invalid_call, message):
    with pytest.raises(UsageError, match=message):
        invalid_call(selector)


def test_add_replaces_tool_and_keeps_its_position():
    selector = ToolSelector(catalog())
    selector.add(definition("get_weather", "Feed the cat."))
    assert [item.name for item in selector] == list(DESCRIPTIONS)
    assert selector.select("The cat is hungry").tools[0].description == "Feed the cat."


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(sorted(DESCRIPTIONS))), max_size=12))
def test_incremental_changes_score_like_rebuilt_index(changes):
    selector = ToolSelector(catalog()[:6])
    for is_addition, name in changes:
        if is_addition:
            selector.add(definition(name, DESCRIPTIONS[name]))
        elif name in selector:
            selector.remove(name)
    query = "Book a flight, then read the file"
    changed, rebuilt = selector.select(query, 20), ToolSelector(selector.tools).select(query, 20)
    expected = pytest.approx(dict(zip(rebuilt.names, rebuilt.scores, strict=True)), abs=1e-3)
    assert dict(zip(changed.names, changed.scores, strict=True)) == expected


def test_select_is_thread_safe_during_add_and_remove():
    selector, barrier = ToolSelector(catalog()), threading.Barrier(4)

    def add_and_remove(name):
        barrier.wait()
        for _ in range(40):
            selector.add(definition(name, "Water the plants."))
            selector.remove(name)
        selector.add(definition(name, "Water the plants."))

    def select():
        barrier.wait()
        return {selector.select(RAIN_QUERY).names[0] for _ in range(200)}

    with ThreadPoolExecutor(4) as pool:
        jobs = [
            pool.submit(add_and_remove, "one"),
            pool.submit(add_and_remove, "two"),
            pool.submit(select),
            pool.submit(select),
        ]
    assert [job.result() for job in jobs] == [None, None, {"get_weather"}, {"get_weather"}]
    assert len(selector) == 22


async def test_aselect_runs_off_event_loop_and_matches_select():
    threads = set()

    class ThreadRecordingEmbedder(RecordingEmbedder):
        def embed_queries(self, texts):
            threads.add(threading.current_thread())
            return super().embed_queries(texts)

    conversations = [
        [build_user_message(text), build_user_message(f"and on day {day}?")]
        for text in DESCRIPTIONS.values()
        for day in range(5)
    ]
    selector = ToolSelector(catalog(), ThreadRecordingEmbedder())
    concurrent_selections = await asyncio.gather(*map(selector.aselect, conversations))
    assert threads
    assert threading.current_thread() not in threads
    serial_selector = ToolSelector(catalog(), RecordingEmbedder())
    assert [item.to_dict() for item in concurrent_selections] == [
        serial_selector.select(messages).to_dict() for messages in conversations
    ]


@pytest.mark.parametrize("method_name", ["select", "find"])
def test_selection_span_has_names_and_scores_and_text_only_on_request(method_name, monkeypatch):
    select = getattr(ToolSelector(catalog(), k=2), method_name)
    with record_spans() as get_spans:
        selection = select("The weather in Oslo")
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
        select("The weather in Oslo")
    default_attributes, content_attributes = (span.attributes for span in get_spans() if span.name == "select_tools")
    assert list(default_attributes["rag_tools.selection.names"]) == selection.names
    assert list(default_attributes["rag_tools.selection.scores"]) == selection.scores
    assert "Oslo" not in str(dict(default_attributes)) and "Oslo" in content_attributes["rag_tools.selection.query"]
