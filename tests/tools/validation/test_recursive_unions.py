"""At these depths, validation that is exponential in the depth would not finish."""

import json
from datetime import date
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Discriminator, TypeAdapter, ValidationError

from rag_tools import Tool, tool

DEPTH = 40


class And(BaseModel):
    operands: list[Expression]
    operator: Literal["and"]


class Or(BaseModel):
    operands: list[Expression]
    operator: Literal["or"]


class Group(BaseModel):
    operands: list[And | Or | Group | Comparison]
    label: str


class Comparison(BaseModel):
    limit: int
    unit: Literal["m", "s"] = "m"


type Expression = And | Or | Group | Comparison


@tool
def typed_filter(where: Expression):
    return "ran"


def create_schema_filter(schema):
    return Tool.from_schema({"name": "filter", "parameters": schema}, lambda where: "ran")


def nest_expression(leaf, depth=DEPTH):
    for level in range(depth):
        leaf = {"operands": [leaf], **[{"operator": "or"}, {"label": "x"}, {"operator": "and"}][level % 3]}
    return leaf


FILTERS = {
    "pydantic": typed_filter,
    "anyOf": create_schema_filter(typed_filter.schema),
    "oneOf": create_schema_filter(json.loads(json.dumps(typed_filter.schema).replace("anyOf", "oneOf"))),
    "draft 7": create_schema_filter(
        json.loads(json.dumps(typed_filter.schema).replace("$defs", "definitions"))
        | {"$schema": "http://json-schema.org/draft-07/schema#", "$id": "urn:example:filter"}
    ),
}
parametrize_filters = pytest.mark.parametrize("filter_tool", FILTERS.values(), ids=FILTERS)


@parametrize_filters
def test_deep_valid_value_runs(filter_tool):
    assert filter_tool.call({"where": nest_expression({"limit": 1})}).content == "ran"


@parametrize_filters
@pytest.mark.parametrize("leaf", [{"limit": "many"}, {"limit": 1, "unit": "kg"}, {}, 7, None])
def test_deep_invalid_leaf_gives_a_short_error(filter_tool, leaf):
    content = filter_tool.call({"where": nest_expression(leaf)}).content
    assert "did not run" in content
    assert len(content) < 5000


@parametrize_filters
def test_error_names_the_invalid_leaf(filter_tool):
    content = filter_tool.call({"where": nest_expression({"limit": 1, "unit": "kg"}, 10)}).content
    assert f"""{"operands.0." * 10}unit: 'kg' is not allowed. Use one of: "m", "s\"""" in content


@parametrize_filters
@pytest.mark.parametrize("depth", [95, 5000])
def test_extreme_depth_is_reported_as_invalid_arguments(filter_tool, depth):
    assert "did not run" in filter_tool.call({"where": nest_expression({"limit": "many"}, depth)}).content


@pytest.mark.parametrize("response_type", [Expression, TypeAdapter(Expression).json_schema()], ids=["type", "schema"])
def test_deep_invalid_response_is_an_error(response_type):
    attributes = {"name": "load", "response_type": response_type, "run": lambda self: nest_expression({"limit": "x"})}
    result = type("Load", (Tool,), attributes)().call()
    assert (result.is_error, isinstance(result.exception, ValueError)) == (True, True)


class Sum(BaseModel):
    operands: list[TaggedExpression]
    operator: Literal["sum"]


class Product(BaseModel):
    operands: list[TaggedExpression]
    operator: Literal["product"]


type TaggedExpression = Annotated[Sum | Product, Discriminator("operator")] | int


class Period(BaseModel, strict=True):
    start: date
    bounds: tuple[int, int]
    parts: list[Period | int] = []


def test_discriminated_and_strict_models_work_inside_recursive_unions():
    @tool
    def echo(expression: TaggedExpression, period: Period):
        return [expression, period]

    leaf = {"start": "2030-01-02", "bounds": [1, 2], "parts": []}
    expression = {"operands": [{"operands": [2], "operator": "sum"}], "operator": "product"}
    arguments = {"expression": expression, "period": {**leaf, "parts": [leaf]}}
    assert json.loads(echo.call(arguments).content) == list(arguments.values())


expressions = st.recursive(
    st.fixed_dictionaries({"limit": st.integers() | st.just("many")}),
    lambda operand: (
        st.fixed_dictionaries({"operands": st.lists(operand, max_size=2), "operator": st.sampled_from(["or", "xor"])})
        | st.fixed_dictionaries({"operands": st.lists(operand, max_size=2), "label": st.just("x")})
    ),
    max_leaves=5,
)


@given(expressions)
def test_validation_agrees_with_the_underlying_libraries(expression):
    received = []

    @tool
    def record(where: Expression):
        received.append(where)

    try:
        expected = [TypeAdapter(Expression).validate_python(expression)]
    except ValidationError:
        expected = []
    arguments = {"where": expression}
    record.call(arguments)
    assert received == expected
    assert FILTERS["anyOf"].call(arguments).is_error != jsonschema_rs.is_valid(typed_filter.schema, arguments)
