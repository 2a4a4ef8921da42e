import logging
from copy import deepcopy

import pytest

from rag_tools import RetrievalAugmentedToolSelector, ToolDefinitionError
from tests.support.embeddings_server import EmbeddingsServer
from tests.support.sample_catalog import catalog, definition

FORECAST = definition(
    "weather.forecast",
    "Get the weather forecast",
    period={"enum": ["hourly", "daily", "weekly"]},
    days={"enum": [1, 3, 7]},
    unit={"enum": ["C", "F"], "enum_semantic": ["Celsius", "Fahrenheit"]},
)
QUERY = "The weekly weather forecast for 7 days in Fahrenheit"


@pytest.fixture(scope="module")
def server():
    with EmbeddingsServer(real=True, api_key="key") as server:
        yield server


@pytest.fixture(scope="module")
def selector(server):
    return RetrievalAugmentedToolSelector([*catalog(), FORECAST], "key", server.base_url)


def get_forecast_properties(selected):
    forecast = next(item["function"] for item in selected if item["function"]["name"] == "weather.forecast")
    return forecast["parameters"]["properties"]


def test_threshold_applies_to_cosines_and_best_tool_is_first(selector):
    selected = selector.select_tools("weather.forecast: Get the weather forecast", tool_threshold=0.5, tool_top_k=5)
    assert [item["function"]["name"] for item in selected] == ["weather.forecast", "get_weather"]
    assert selector.select_tools("Who wrote Hamlet?") == []


def test_enums_are_narrowed_with_types_preserved_and_labels_removed(selector):
    original = deepcopy(FORECAST)
    selected = selector.select_tools(QUERY, tool_threshold=0, tool_top_k=2, enum_threshold=-1, enum_top_k=1)
    assert get_forecast_properties(selected) == {
        "period": {"enum": ["weekly"]},
        "days": {"enum": [7]},
        "unit": {"enum": ["F"]},
    }
    assert original == FORECAST


def test_enum_is_unchanged_when_no_value_reaches_threshold(selector):
    assert get_forecast_properties(selector.select_tools(QUERY, 0, 2, enum_threshold=0.99))["days"] == {
        "enum": [1, 3, 7]
    }


def test_similarity_report_is_logged_and_not_printed(selector, caplog, capsys):
    with caplog.at_level(logging.INFO, "rag_tools"):
        selector.select_tools(QUERY)
    assert "get_weather 0." in caplog.text and capsys.readouterr().out == ""


def test_catalog_is_embedded_in_one_request_at_azure_url(server):
    server.requests.clear()
    azure_url = f"{server.origin}/openai/deployments/ada?api-version=2024-10-21"
    selector = RetrievalAugmentedToolSelector(tools=[*catalog(), FORECAST], api_key="key", base_url=azure_url)
    assert [(request["status"], request["model"]) for request in server.requests] == [(200, "text-embedding-ada-002")]
    assert selector.tool_names[-1] == "weather.forecast" and selector.client.api_key == "key"


def test_empty_catalog_selects_nothing_and_malformed_tool_is_named(server):
    assert RetrievalAugmentedToolSelector([], "key", server.base_url).select_tools("Anything") == []
    with pytest.raises(ToolDefinitionError, match="broken"):
        RetrievalAugmentedToolSelector([{"name": "broken", "parameters": {"properties": [1]}}], "key", server.base_url)
