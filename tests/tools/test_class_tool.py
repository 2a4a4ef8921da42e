from unittest import mock

import pytest
from pydantic import BaseModel, Field

from rag_tools import Tool, Toolbox, ToolContext, ToolDefinitionError, ToolResult, run_sync


class Query(BaseModel):
    city: str


class Report(BaseModel):
    degrees: int = Field(alias="degreesC")


class Weather(Tool):
    name = "weather"
    description = "Current weather"
    parameters_type = Query
    response_type = Report

    def __init__(self, response):
        self.response = response

    async def run(self, query):
        return self.response


def test_the_response_is_validated_and_serialized():
    result = Weather({"degreesC": "4"}).call('{"city": "Oslo"}')
    assert (result.value, result.content) == (Report(degreesC=4), '{"degreesC":4}')


@pytest.mark.parametrize("response", [{"degreesC": "secret"}, None, ToolResult(value={"degreesC": "secret"})])
def test_invalid_response_is_an_error_that_hides_the_value(response):
    result = Weather(response).call({"city": "Oslo"})
    assert result.is_error
    assert "secret" not in result.content


async def test_arun_serves_async_calls():
    class Both(Tool):
        """Defines run and arun."""

        name = "both"

        def run(self, ctx: ToolContext):
            return "sync"

        async def arun(self):
            return "async"

    both = Both()
    assert (both.description, both.call().value, (await both.acall()).value) == (
        "Defines run and arun.",
        "sync",
        "async",
    )


def test_a_recursive_model_has_an_object_root():
    class Tree(BaseModel):
        branches: list[Tree] = []

    class Count(Tool):
        name = "count"
        parameters_type = Tree

        def run(self, tree):
            return len(tree.branches)

    assert Count().schema["type"] == "object"
    assert Count().schema["properties"]["branches"]["items"] == {"$ref": "#/$defs/Tree"}
    assert Count().call({"branches": [{}, {"branches": None}]}).value == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"run": lambda self: 1}, "name"),
        ({"name": "x"}, "run"),
        ({"name": "x", "parameters_type": int, "run": lambda self, query: 1}, "parameters_type"),
        ({"name": "x", "parameters_type": Query, "run": lambda self: 1}, "must take"),
        ({"name": "x", "parameters_type": Query, "run": lambda self, a, b: 1}, "one model"),
    ],
)
def test_invalid_class_is_rejected(body, cause):
    with pytest.raises(ToolDefinitionError, match=cause):
        type("Invalid", (Tool,), body)()


class Search(Tool):
    name = "search"

    def run(self, query: Query):
        return "all tenants"

    async def arun(self, query: Query):
        return "all tenants"


class OverridesRun(Search):
    def run(self, query, ctx: ToolContext):
        return f"{ctx.deps} in {query.city}"


class OverridesArun(Search):
    async def arun(self, query, ctx: ToolContext):
        return f"{ctx.deps} in {query.city}"


class TenantMixin:
    def run(self, query, ctx: ToolContext):
        yield f"{ctx.deps} in {query.city}"


class UsesMixin(TenantMixin, Search): ...


class InheritsOverride(OverridesArun): ...


class OverridesOnInstance(Search):
    def __init__(self):
        self.run = OverridesRun().run


class CallsSuperArun(OverridesRun):
    async def arun(self, query, ctx: ToolContext):
        return await super().arun(query, ctx)


class CallsSuperRun(OverridesArun):
    def run(self, query, ctx: ToolContext):
        return super().run(query, ctx=ctx)


class CallsSuperThroughMixin(UsesMixin):
    async def arun(self, query, ctx: ToolContext):
        return await super().arun(query, ctx)


def assign_run_after_creation():
    search = Search()
    search.run = OverridesRun().run
    return search


async def test_patched_run_serves_async_calls_until_it_is_removed():
    search = Search()
    with mock.patch.object(search, "run", return_value="patched"):
        assert (await search.acall({"city": "Oslo"})).value == "patched"
    assert (await search.acall({"city": "Oslo"})).value == "all tenants"


def test_super_call_ends_when_the_base_implements_run_with_arun():
    class Base(Search):
        def run(self, query):
            return run_sync(self.arun(query))

        async def arun(self, query):
            return "base"

    class Checked(Base):
        def run(self, query):
            return f"checked {super().run(query)}"

    class Logged(Checked):
        async def arun(self, query):
            return await super().arun(query)

    assert Logged().call({"city": "Oslo"}).value == Checked().call({"city": "Oslo"}).value == "checked base"


@pytest.mark.parametrize(
    "tool_class",
    [
        *(OverridesRun, OverridesArun, UsesMixin, InheritsOverride, OverridesOnInstance),
        *(CallsSuperArun, CallsSuperRun, CallsSuperThroughMixin, assign_run_after_creation),
    ],
)
@pytest.mark.parametrize("timeout", [None, 20])
async def test_most_derived_run_method_serves_every_entry_point(tool_class, timeout):
    search, arguments = tool_class(), {"city": "Oslo"}
    search.timeout = timeout
    results = [
        search.call(arguments, "acme"),
        await search.acall(arguments, "acme"),
        list(search.stream(arguments, "acme"))[-1],
        [item async for item in search.astream(arguments, "acme")][-1],
        *Toolbox([search]).run([{"name": "search", "arguments": arguments}] * 2, "acme"),
    ]
    assert [result.content for result in results] == ["acme in Oslo"] * 6


def test_definition_error_has_the_tool_name():
    with pytest.raises(ToolDefinitionError) as raised:
        type("Invalid", (Search,), {"timeout": -1})()
    assert raised.value.tool_name == "search"
