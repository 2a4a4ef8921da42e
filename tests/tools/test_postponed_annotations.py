from __future__ import annotations

from pydantic import BaseModel

from rag_tools import Tool, ToolContext, tool


def test_local_types_and_context_are_resolved():
    class Point(BaseModel):
        x: int

    @tool
    def shift(ctx: ToolContext, point: Point, by: int | None = None) -> Point:
        return {"x": point.x + ctx.deps}

    class Mirror(Tool):
        name = "mirror"

        def run(self, point: Point, ctx: ToolContext) -> Point:
            return Point(x=-point.x)

    assert list(shift.schema["properties"]) == ["point", "by"]
    assert shift.call({"point": {"x": 1}}, deps=2).value == Point(x=3)
    assert Mirror().call({"x": 1}).content == '{"x":-1}'


def test_class_tool_with_local_types_can_be_instantiated_in_another_scope():
    def define_class():
        class Point(BaseModel):
            x: int

        class Mirror(Tool):
            name = "mirror"
            parameters_type = Point

            def run(self, point: Point, ctx: ToolContext) -> Point:
                return Point(x=-point.x * ctx.deps)

        return Mirror

    assert define_class()().call({"x": 1}, 2).content == '{"x":-2}'
