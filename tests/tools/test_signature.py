from typing import TYPE_CHECKING, Annotated, NewType, TypeVar

import pytest

from rag_tools import Tool, ToolContext, tool

if TYPE_CHECKING:
    from sqlite3 import Connection

type Context = ToolContext[int]
type OptionalContext = Annotated[Context, "note"] | None
type Maybe[T] = T | None
type DatabaseContext = ToolContext[Connection]
type Json = int | list[Json] | Maybe[str]


class AppContext(ToolContext[int]): ...


@pytest.mark.parametrize(
    "annotation",
    [
        ToolContext | None,
        Annotated[ToolContext[int] | None, "note"],
        "ToolContext[Connection] | None",
        OptionalContext,
        Maybe[Maybe[Context]],
        DatabaseContext | None,
        AppContext,
        NewType("NamedContext", ToolContext),
        TypeVar("BoundContext", bound=ToolContext),
    ],
    ids=str,
)
def test_wrapped_context_annotation_receives_the_context(annotation):
    def read_deps(ctx=None):
        return ctx.deps

    read_deps.__annotations__ = {"ctx": annotation}
    class_tool = type("Read", (Tool,), {"name": "read", "run": staticmethod(read_deps)})()
    for reader in (tool(read_deps), Tool.from_schema({"name": "read"}, read_deps), class_tool):
        assert (reader.schema["properties"], reader.call(deps=7).value) == ({}, 7)


@pytest.mark.parametrize("annotation", [Json, Maybe[int], Annotated[int, "not a ToolContext"]], ids=str)
def test_other_annotations_remain_arguments(annotation):
    def echo(value: annotation):
        return value

    assert tool(echo).call({"value": 3}).value == 3
