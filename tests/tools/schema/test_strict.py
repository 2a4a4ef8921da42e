from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from pydantic import Field

from rag_tools import Tool, tool
from rag_tools.tools.schema.traversal import iter_subschemas
from tests.tools.test_function_tool import Cat, Dog, Node


class Unit(Enum):
    """A scale."""

    C = "c"
    F = "f"


def create_tool_with_parameter(annotation, **default):
    def take(value):
        return "ran"

    take.__annotations__ = {"value": annotation}
    take.__defaults__ = tuple(default.values())
    return tool(take)


@pytest.mark.parametrize(
    ("annotation", "arguments"),
    [
        (Annotated[Unit, Field(description="Which scale")], "c"),
        (Annotated[Node, Field(description="A tree")], {"title": "a", "children": [{"title": "b", "children": None}]}),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "cat", "lives": None}),
        (tuple[int, int], [1, 2]),
        (set[date], ["2030-01-02"]),
        (Literal[1, "a"], 1),
        (Decimal, "1.5"),
    ],
)
def test_strict_schema_is_valid_and_its_instances_run(annotation, arguments):
    tested_tool = create_tool_with_parameter(annotation, default=None)
    function = tested_tool.definition(strict=True)["function"]
    assert function["strict"] is True
    for node in iter_subschemas(function["parameters"]):
        assert not node.keys() & {"oneOf", "allOf", "default", "discriminator", "uniqueItems", "prefixItems"}
        assert "$ref" not in node or len(node) == 1
        assert node.keys() & {"type", "anyOf", "$ref"}
        if node.get("type") == "object":
            assert (node["additionalProperties"], node["required"]) == (False, list(node["properties"]))
    for value in (arguments, None):
        assert jsonschema_rs.is_valid(function["parameters"], {"value": value})
        assert tested_tool.call({"value": value}).content == "ran"


@pytest.mark.parametrize("annotation", [dict[str, str], dict, tuple[int, str], Any, list, Literal[tuple(range(1001))]])
def test_unsupported_schema_stays_non_strict(annotation):
    tested_tool = create_tool_with_parameter(annotation)
    function = tested_tool.definition(strict=True)["function"]
    assert (function["strict"], function["parameters"]) == (False, tested_tool.portable_schema)


def test_a_tool_without_arguments_is_strict():
    parameters = tool(lambda: 1, name="one").definition("responses", strict=True)["parameters"]
    assert parameters == {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


def test_anthropic_gets_bounds_in_description_and_no_strict_recursion():
    bounded = create_tool_with_parameter(Annotated[int, Field(le=10)]).definition("anthropic", strict=True)
    assert bounded["input_schema"]["properties"]["value"] == {"type": "integer", "description": "(maximum: 10)"}
    assert create_tool_with_parameter(Node).definition("anthropic", strict=True)["strict"] is False


def build_strict_definition(properties, **keywords):
    schema = {"type": "object", "properties": properties, "required": list(properties), **keywords}
    return Tool.from_schema({"name": "t", "parameters": schema}).definition("responses", strict=True)


@pytest.mark.parametrize(
    "properties",
    [
        {"a": {"type": "array", "items": {"type": "string"}, "enum": ["x"]}},
        {"a": {"type": "string", "enum": [1, 2]}},
        {"a": {"type": "string", "enum": ['15"']}},
    ],
)
def test_a_schema_that_would_fail_the_whole_request_stays_non_strict(properties):
    assert build_strict_definition(properties)["strict"] is False


def test_lookahead_pattern_moves_to_the_description():
    definition = build_strict_definition(
        {"a": {"type": "string", "pattern": "^(?!x)"}, "b": {"type": "string", "pattern": "^x"}}
    )
    assert definition["parameters"]["properties"] == {
        "a": {"type": "string", "description": '(pattern: "^(?!x)")'},
        "b": {"type": "string", "pattern": "^x"},
    }


def test_an_empty_argument_list_that_names_its_dialect_is_strict():
    assert build_strict_definition({}, **{"$schema": "http://json-schema.org/draft-07/schema#"})["strict"] is True
