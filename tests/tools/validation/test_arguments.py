import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from rag_tools import Tool, tool
from rag_tools.tools.result import as_json_data

ZONES = [f"Area/Town{n}" for n in range(300)] + ["Europe/Oslo"]


class Inner(BaseModel):
    depth: int = 1
    zone: Literal[tuple(ZONES)] | None = None


def parametrize_validators(function):
    """The same tool validated by pydantic and by its JSON Schema."""
    typed = tool(function)
    return pytest.mark.parametrize(
        "tested_tool", [typed, Tool.from_schema(typed.definition(), function)], ids=["typed", "schema"]
    )


def lookup(ids: list[int], text: str = "", limit: int = 3, cap: int | None = 9, inner: Inner | None = None):
    return {"ids": ids, "text": text, "limit": limit, "cap": cap, "inner": as_json_data(inner)}


def ping():
    return "pong"


@parametrize_validators(ping)
@pytest.mark.parametrize("arguments", ["", " ", "null", "{}", None, {}])
def test_empty_arguments_run_a_tool_that_needs_none(tested_tool, arguments):
    assert tested_tool.call(arguments).content == "pong"


@parametrize_validators(ping)
@pytest.mark.parametrize(
    "arguments", ['{"path": "/tm', "[1]", "7", [1], 7, '{"a": NaN}', "[" * 5000, '{"a": 1}', "\ud800"]
)
def test_malformed_arguments_never_run_the_tool(tested_tool, arguments):
    result = tested_tool.call(arguments)
    assert result.is_error
    assert "did not run" in result.content


@parametrize_validators(lookup)
def test_json_sent_as_a_string_is_decoded_and_real_strings_are_not(tested_tool):
    value = tested_tool.call({"ids": "[1,2]", "text": "[1,2]", "inner": '{"depth": 4}'}).value
    assert (value["ids"], value["text"], value["inner"]["depth"]) == ([1, 2], "[1,2]", 4)


@parametrize_validators(lookup)
def test_null_selects_the_default_unless_it_is_valid(tested_tool):
    value = tested_tool.call({"ids": [], "limit": None, "cap": None, "inner": {"depth": None}}).value
    assert (value["limit"], value["cap"], value["inner"].get("depth", 1)) == (3, None, 1)
    assert tested_tool.call({"ids": None}).is_error


@parametrize_validators(lookup)
def test_invalid_enum_value_suggests_similar_values(tested_tool):
    content = tested_tool.call({"ids": [], "inner": {"zone": "oslo"}}).content
    assert 'nearest are: "Europe/Oslo"' in content
    assert len(content) < 400


def test_enum_labels_are_matched_but_not_sent():
    code = {"enum": [f"C{n}" for n in range(20)], "enum_semantic": {"C7": "Norway"}}
    tested_tool = Tool.from_schema({"name": "t", "parameters": {"properties": {"code": code}}}, lambda code: code)
    assert "Norway" not in json.dumps(tested_tool.definition())
    assert tested_tool.labeled_schema["properties"]["code"] == code
    assert 'nearest are: "C7"' in tested_tool.call({"code": "norway"}).content


@parametrize_validators(lookup)
def test_large_invalid_value_gives_a_short_error(tested_tool):
    assert len(tested_tool.call({"ids": ["x" * 100_000] * 1000}).content) < 4000


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["[1]", "{}", "3"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["depth", "zone", "x"]), inner),
    max_leaves=6,
)


@parametrize_validators(lookup)
@given(st.dictionaries(st.sampled_from(["ids", "text", "limit", "cap", "inner", "other"]), json_values) | st.text())
def test_any_call_is_rejected_or_runs_with_valid_values(tested_tool, arguments):
    result = tested_tool.call(arguments)
    if result.is_error:
        assert "did not run" in result.content
    else:
        assert isinstance(result.value["text"], str)
        assert all(number == int(number) for number in result.value["ids"])
