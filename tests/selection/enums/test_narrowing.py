import json
import zoneinfo
from enum import StrEnum
from typing import Annotated, Literal, get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from rag_tools import EmbeddingError, Tool, ToolCall, ToolSelector, tool
from rag_tools.adapters import as_tool
from rag_tools.embeddings import default_embedder
from rag_tools.selection.enums.narrowing import EnumNarrower
from tests.support.sample_catalog import RecordingEmbedder, build_assistant_message, build_user_message, definition

COLOURS = ["red", "green", "blue", "white", "black"]
ZONES = sorted(zone for zone in zoneinfo.available_timezones() if zone.startswith(("Europe/", "Asia/")))


def select_properties(query, enum_top_k=None, **properties):
    selection = ToolSelector([definition("act", "Do it.", **properties)]).select(query, enum_top_k=enum_top_k)
    return selection.definitions()[0]["function"]["parameters"]["properties"]


def select_best_value(query, values, **keywords):
    return select_properties(query, 1, value={"enum": values, **keywords})["value"]["enum"]


@pytest.mark.parametrize(
    ("query", "values", "expected"),
    [
        ("Where can I get sushi tonight?", ["Mexican", "Italian", "Japanese", "French"], "Japanese"),
        ("Show the orders that are in progress", ["NEW", "IN_PROGRESS", "IN_REVIEW", "DONE"], "IN_PROGRESS"),
        ("Sort by creation date", ["fileSize", "creationDate", "displayName", "owner"], "creationDate"),
        ("List the PostgreSQL servers", ["mysql", "postgres", "redis", "sql"], "postgres"),
        ("Tickets for four people", [1, 2, 3, 4, 5], 4),
        ("Play it at 1.5 times the speed", [0.5, 1, 1.5, 5], 1.5),
        ("Write it in C++", ["C", "C#", "C++", "Go"], "C++"),
        ("Ship to the U.K.", ["Ukraine", "United States", "United Kingdom", "Uganda"], "United Kingdom"),
        ("我想看科幻电影", ["喜剧", "动作", "科幻", "恐怖"], "科幻"),
    ],
)
def test_requested_value_ranks_first_and_keeps_its_type(query, values, expected):
    assert json.dumps(select_best_value(query, values)) == json.dumps([expected])


@pytest.mark.parametrize("as_mapping", [False, True])
def test_labels_are_matched_and_not_sent(as_mapping):
    labels = {"TRY": "Turkish lira", "ALL": "Albanian lek", "CHF": "Swiss franc", "JPY": "Japanese yen"}
    currency = {"enum": list(labels), "enum_semantic": labels if as_mapping else list(labels.values())}
    assert select_properties("Try to show all prices in francs", 1, currency=currency) == {
        "currency": {"enum": ["CHF"]}
    }
    assert select_properties("Prices in TRY", 1, currency=currency) == {"currency": {"enum": ["TRY"]}}
    assert select_properties("Prices", currency=currency) == {"currency": {"enum": list(labels)}}


def test_pydantic_field_labels_apply_to_nested_enum():
    Code = Literal["A1", "B1", "C1"]
    Named = StrEnum("Named", {code: code for code in get_args(Code)})
    labels = Field(json_schema_extra={"enum_semantic": ["dollar", "franc", "yen"]})

    def pay(
        many: Annotated[list[Code], labels], named: Annotated[Named, labels], maybe: Annotated[Code | None, labels]
    ):
        pass

    kept_values = ToolSelector([pay]).select("Pay in francs", enum_top_k=1).choices[0].enums
    assert list(kept_values.values()) == [["B1"]] * 3


def test_description_explanations_are_matched():
    assert select_best_value(
        "I need ironing done", [1, 2, 7, 9], description="1 for cleaning, 7 = ironing; 9: gardening"
    ) == [7]


def test_default_is_kept_when_no_value_matches():
    assert select_best_value("Search for it", [10, 20, 50, 100], default=50) == [50]


def test_follow_up_keeps_earlier_value_unless_it_names_another():
    history = [build_user_message("Paint the door black"), build_assistant_message("Done.")]
    assert select_best_value([*history, build_user_message("and the gate?")], COLOURS) == ["black"]
    assert select_best_value([*history, build_user_message("and the gate green")], COLOURS) == ["green"]


def test_enums_are_narrowed_in_arrays_unions_and_references():
    Colour = StrEnum("Colour", COLOURS)

    class Part(BaseModel):
        colours: list[Colour]
        trim: Colour | None = None
        parts: list[Part] = []

    @tool
    def paint(part: Part):
        return part.colours[0].value

    original_schema = paint.schema
    selection = ToolSelector([paint]).select("Paint it white", enum_top_k=1)
    definitions_json = json.dumps(selection.definitions())
    assert (
        '"enum": ["white"]' in definitions_json and "green" not in definitions_json and paint.schema == original_schema
    )
    assert selection.run([ToolCall("1", "paint", {"part": {"colours": ["green"]}})])[0].content == "green"


def test_null_min_items_conditions_and_defaults_are_preserved():
    properties = select_properties(
        "blue",
        1,
        nullable={"enum": [*COLOURS, None]},
        pair={"type": "array", "items": {"enum": COLOURS}, "minItems": 2, "uniqueItems": True},
        banned={"not": {"enum": COLOURS}},
        enum={"type": "object", "default": {"enum": COLOURS}},
    )
    assert properties["nullable"]["enum"] == ["blue", None] and len(properties["pair"]["items"]["enum"]) == 2
    assert properties["banned"]["not"]["enum"] == properties["enum"]["default"]["enum"] == COLOURS


def test_large_enum_becomes_examples_and_is_still_validated():
    clock = Tool.from_schema(
        definition("clock", zone={"enum": ZONES}, colour={"enum": COLOURS}), lambda zone, colour: zone
    )
    selection = ToolSelector([clock]).select("What time is it in Tokyo?")
    for strict in (False, True):
        definitions_json = json.dumps(selection.definitions(strict=strict))
        assert (
            "Asia/Tokyo" in definitions_json and "Europe/Zagreb" not in definitions_json and "black" in definitions_json
        )
    zone = selection.schema("clock")["properties"]["zone"]
    assert "enum" not in zone and zone["type"] == "string" and zone["examples"][0] == "Asia/Tokyo"
    valid_result, invalid_result = selection.run(
        [ToolCall("1", "clock", {"zone": name}) for name in ("Europe/Zagreb", "Zagreb")]
    )
    assert (
        valid_result.content == "Europe/Zagreb"
        and invalid_result.is_error
        and "Europe/Zagreb" in invalid_result.content
    )


def test_value_embeddings_are_cached_across_restart():
    embedder, tools = RecordingEmbedder("enum values"), [definition("clock", zone={"enum": ZONES})]
    ToolSelector(tools, embedder).select("Time in Tokyo")
    assert "zone: Asia Tokyo" in embedder.documents
    embedder.documents.clear()
    assert "Europe/Oslo" in json.dumps(ToolSelector(tools, embedder).select("Time in Oslo").definitions())
    assert embedder.documents == []


def test_values_rank_lexically_when_embedder_fails(caplog):
    embedder = RecordingEmbedder()
    selector = ToolSelector([definition("paint", colour={"enum": COLOURS})], embedder, cache=False)

    def raise_embedding_error(texts):
        raise EmbeddingError("The service is down.")

    embedder.embed_documents = raise_embedding_error
    assert selector.select("Paint it white", enum_top_k=1).choices[0].enums == {"colour": ["white"]}
    assert "keywords alone" in caplog.text


VALUES = st.one_of(st.text(max_size=8), st.integers(-99, 99), st.booleans(), st.lists(st.integers(0, 3), max_size=2))


@given(st.lists(VALUES, min_size=1, max_size=8, unique_by=json.dumps), st.text(), st.text(), st.integers(1, 9))
def test_any_enum_keeps_top_k_of_its_own_values(values, query, description, top_k):
    narrower = EnumNarrower(default_embedder())
    action_tool = as_tool(definition("act", value={"enum": values, "description": description}))
    kept_values = narrower.narrow(action_tool, [query], None, top_k).schema["properties"]["value"]["enum"]
    assert (
        len(set(map(json.dumps, kept_values)) & set(map(json.dumps, values)))
        == len(kept_values)
        == min(top_k, len(values))
    )
