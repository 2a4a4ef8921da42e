from dataclasses import dataclass
from typing import TypedDict

import pytest
from pydantic import BaseModel

from rag_tools import Tool, tool

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


class ModelQuery(BaseModel):
    text: str


@dataclass
class DataclassQuery:
    text: str


class TypedDictQuery(TypedDict):
    text: str


class OpenQuery(BaseModel, extra="allow"):
    text: str


class LenientQuery(BaseModel, extra="ignore"):
    text: str


def create_class_tool(parameters_type):
    return type("Search", (Tool,), {"name": "search", "parameters_type": parameters_type, "run": lambda _, q: "ran"})()


@pytest.mark.parametrize(
    "search",
    [
        *map(create_class_tool, [ModelQuery, DataclassQuery, TypedDictQuery, SCHEMA]),
        tool(lambda text: "ran", name="search"),
        Tool.from_schema({"name": "search", "parameters": SCHEMA}, lambda text: "ran"),
        Tool.make("search").add_property("text", "string").set_callable(lambda text: "ran"),
    ],
)
def test_unknown_argument_is_an_error(search):
    assert search.call({"text": "a"}).content == "ran"
    result = search.call({"text": "a", "source": "b"})
    assert result.is_error
    assert "source: no such argument; the arguments are: text" in result.content


def test_class_tool_without_arguments_rejects_any():
    ping = type("Ping", (Tool,), {"name": "ping", "run": lambda self: "pong"})()
    assert ping.call().content == "pong"
    assert "host: no such argument" in ping.call({"host": "a"}).content


@pytest.mark.parametrize("query_type", [ModelQuery, DataclassQuery, TypedDictQuery])
def test_unknown_nested_field_is_an_error(query_type):
    @tool
    def search(queries: list[query_type], other: OpenQuery | None = None):
        return "ran"

    assert search.call({"queries": [{"text": "a"}], "other": {"text": "a", "source": "b"}}).content == "ran"
    assert "queries.0.source" in search.call({"queries": [{"text": "a", "source": "b"}]}).content


@pytest.mark.parametrize(
    "parameters_type", [OpenQuery, LenientQuery, {**SCHEMA, "additionalProperties": True}, {"type": "object"}]
)
def test_declaration_can_accept_unknown_arguments(parameters_type):
    assert create_class_tool(parameters_type).call({"text": "a", "source": "b"}).content == "ran"


def test_model_class_itself_still_ignores_unknown_fields():
    create_class_tool(ModelQuery)
    assert ModelQuery.model_validate({"text": "a", "source": "b"}) == ModelQuery(text="a")
