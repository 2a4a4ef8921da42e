import json

import pytest

from rag_tools import ToolSelector, UsageError, evaluate
from tests.support.sample_catalog import catalog


@pytest.fixture(scope="module")
def selector():
    return ToolSelector(catalog(), k=1)


def test_metrics_match_expected_values(selector):
    queries = [("Will it rain?", ["get_weather"]), ("Play a song, then set a timer", ["play_music", "set_timer"])]
    progress = []
    result = evaluate(selector, iter(queries), ks=[2, 1], on_progress=progress.append)
    assert result.to_dict()["at"] == {
        1: {"complete": 0.5, "recall": 0.75, "ndcg": 1.0, "tools_sent": 1},
        2: {"complete": 1.0, "recall": 1.0, "ndcg": 1.0, "tools_sent": 2},
    }
    assert (result.smallest_k(0.9), progress) == (2, [1, 2])
    [miss] = result.misses
    assert (miss.query, {*miss.missing, *miss.selected}) == (queries[1][0], {"play_music", "set_timer"})
    assert str(result).splitlines()[1].split() == ["1", "50.0%", "75.0%", "100.0%", "1.0"]
    assert json.loads(json.dumps(result.to_dict()))["queries"] == 2


def test_ndcg_discounts_lower_rank(selector):
    second = selector.select("Will it rain?", k=2).names[1]
    assert evaluate(selector, [("Will it rain?", [second])], [2]).at[2].ndcg == pytest.approx(0.6309, abs=1e-4)


def test_history_affects_selection(selector):
    query = {"query": "and tomorrow?", "relevant": ["track_parcel"]}
    history = [{"user": "Where is my package?", "called": ["track_parcel"]}]
    assert evaluate(selector, [query], [1]).at[1].ndcg == 0
    assert evaluate(selector, [{**query, "history": history}], [1]).at[1].ndcg == 1


@pytest.mark.parametrize(
    ("queries", "ks", "message"),
    [
        ([], [5], "no queries"),
        ([("Rain?", ["get_wether"])], [5], 'Query 1 needs "get_wether"'),
        ([("Rain?", [])], [5], "Query 1 names no"),
        ([{"query": "Rain?"}], [5], "not a labeled query"),
        ([("Rain?", ["get_weather"])], [0], "`ks`"),
    ],
)
def test_invalid_input_error_names_cause(selector, queries, ks, message):
    with pytest.raises(UsageError, match=message):
        evaluate(selector, queries, ks)
