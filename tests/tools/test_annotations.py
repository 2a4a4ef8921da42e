from collections.abc import Iterable
from typing import Annotated, NotRequired, TypedDict

import pytest
from pydantic import Field
from typing_extensions import TypeAliasType  # noqa: UP035 (not the class of `typing`)

from rag_tools import Tool, ToolContext, ToolDefinitionError, tool

type Context = ToolContext[int]


class Part(TypedDict):
    """A part of a machine."""

    count: Annotated[int, Field(le=10)]
    parts: NotRequired[list[Part]]


class Filter(TypedDict, total=False):
    part: Part | None


def test_typed_dict_appears_in_schema_and_is_validated():
    @tool
    def order(first: Part, where: dict[str, Filter] | None = None) -> Part:
        return first

    assert set(order.schema["$defs"]) == {"Part", "Filter"}
    part = order.schema["$defs"]["Part"]
    assert (part["description"], part["required"]) == ("A part of a machine.", ["count"])
    arguments = {"first": {"count": "1", "parts": [{"count": 2}]}, "where": {"a": {}}}
    assert order.call(arguments).value == {"count": 1, "parts": [{"count": 2}]}
    assert "first.parts.0.count" in order.call({"first": {"count": 1, "parts": [{"count": 99}]}}).content
    assert order.response_schema["required"] == ["count"]


def test_class_tool_accepts_typed_dict():
    class Count(Tool):
        name = "count"

        def run(self, part: Part):
            return part["count"]

    assert Count().call({"count": "3"}).value == 3


def test_iterable_is_validated_eagerly_and_not_exhausted():
    calls = []

    @tool
    def delete(ids: Iterable[int]) -> Iterable[int]:
        calls.append(ids)
        return ids

    assert "ids.1" in delete.call({"ids": [1, "x"]}).content
    result = delete.call({"ids": [1, 2]})
    assert (result.content, result.value, calls) == ("[1,2]", [1, 2], [[1, 2]])


@pytest.mark.parametrize("alias", [Context, TypeAliasType("Context", ToolContext[int])])
def test_context_annotation_can_be_an_alias(alias):
    @tool
    def read(ctx: alias):
        return ctx.deps

    assert (read.schema["properties"], read.call(deps=7).value) == ({}, 7)


def test_postponed_annotations_may_name_type_parameters():
    def echo[T: int](n: "T") -> "T":  # noqa: UP037
        return n

    assert tool(echo).call({"n": "1"}).value == 1


class Untyped(Tool):
    name = "untyped"

    def run(self, city: str): ...


class StringResponseType(Tool):
    name = "text"
    response_type = "Report"

    def run(self): ...


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (Untyped, "needs a `parameters_type`"),
        (StringResponseType, "`response_type` must be a type"),
        (lambda: Tool.make("t").add_property("n", int), 'JSON type, such as "string"'),
        (lambda: tool(lambda: 1, name="t", icon=5), "`icon` must be a string"),
        (lambda: tool(lambda: 1, name="t", examples=iter(["a"])), "`examples` must be a list"),
    ],
)
def test_invalid_declaration_error_gives_the_fix(define, advice):
    with pytest.raises(ToolDefinitionError, match=advice):
        define()
