import asyncio
import copy
import json
import pickle
from typing import Annotated

import pytest
from pydantic import AliasChoices, BaseModel, Field

from rag_tools import RAGTool, Tool, Toolbox, ToolDefinitionError, tool

SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "integer"}, "tenant": {"type": "string"}},
    "required": ["order_id", "tenant"],
}


class Order(BaseModel):
    order_id: int
    tenant: str = Field("public", validation_alias=AliasChoices("tenant", "customer"))


class FindOrder(Tool):
    """Find an order."""

    name = "find_order"
    tags = ("billing",)
    is_closed = False

    def run(self, order: Order):
        yield "searching"
        return f"{order.tenant}/{order.order_id}"

    def close(self):
        self.is_closed = True


def find_order(order_id: int, tenant: str = "public"):
    return f"{tenant}/{order_id}"


@pytest.fixture(params=["function", "class", "schema"])
def original(request):
    return {
        "function": tool(find_order),
        "class": FindOrder(),
        "schema": Tool.from_schema({"name": "find_order", "parameters": SCHEMA}, find_order),
    }[request.param]


def test_bound_argument_leaves_the_schema_and_cannot_be_set(original):
    bound = original.bind_arguments(tenant=lambda ctx: ctx.deps)
    assert "tenant" not in json.dumps(bound.definition())
    assert bound.call({"order_id": 1, "tenant": "other"}, "acme").content == "acme/1"
    assert asyncio.run(bound.acall({"order_id": 1}, "acme")).content == "acme/1"
    assert "other" not in bound.call({"order_id": 1, "customer": "other"}, "acme").content
    assert "tenant" in original.schema["properties"]


@pytest.mark.parametrize("arguments", [{}, {"order_id": "x"}, {"order_id": 1, "unknown": 1}])
def test_argument_errors_do_not_reveal_bound_arguments(original, arguments):
    result = original.bind_arguments(tenant="acme").call(arguments)
    assert "arguments are wrong" in result.content
    assert "tenant" not in result.content
    assert "acme" not in result.content


@pytest.mark.parametrize("value", [lambda ctx: None, lambda ctx: ctx.deps.tenant, ["secret"]])
def test_invalid_bound_value_is_an_internal_error(original, value):
    assert "internal error" in original.bind_arguments(tenant=value).call({"order_id": 1}).content


def test_rule_on_the_whole_object_does_not_reveal_bound_values():
    schema = {**SCHEMA, "not": {"properties": {"order_id": {"const": 0}}}}
    bound = Tool.from_schema({"name": "find", "parameters": schema}, find_order).bind_arguments(tenant="acme")
    result = bound.call({"order_id": 0})
    assert result.is_error
    assert "acme" not in result.content


def test_binding_composes_with_renaming_and_approval(original):
    guarded = tool(original, requires_approval=lambda arguments, ctx: arguments["tenant"] == "acme")
    derived = tool(guarded.bind_arguments(tenant="acme"), name="renamed").bind_arguments(order_id=7)
    requests = []
    result = derived.call({"tenant": "other"}, on_approval=lambda call: requests.append(call) or True)
    assert (result.name, result.content) == ("renamed", "acme/7")
    assert [(call.name, call.arguments) for call in requests] == [("renamed", {})]
    assert derived.call().is_error
    with pytest.raises(ToolDefinitionError, match="bound already"):
        derived.bind_arguments(tenant="other")


def test_binding_an_unknown_argument_fails(original):
    with pytest.raises(ToolDefinitionError, match='no argument "tennant"'):
        original.bind_arguments(tennant="acme")


def test_binding_the_python_name_of_an_aliased_argument_fails():
    @tool
    def find(tenant: Annotated[str, Field(alias="Tenant")], **filters: str): ...

    with pytest.raises(ToolDefinitionError, match="Its arguments are: Tenant"):
        find.bind_arguments(tenant="acme")


def test_bound_argument_is_removed_from_referenced_branches():
    schema = {"oneOf": [{"$ref": "#/$defs/Order"}, {"required": ["email"]}], "$defs": {"Order": SCHEMA}}
    original = Tool.from_schema({"name": "find", "parameters": schema}, lambda **arguments: arguments)
    bound = original.bind_arguments(tenant="acme")
    assert "tenant" not in json.dumps(bound.schema)
    assert bound.call({"order_id": 1}).value == {"order_id": 1, "tenant": "acme"}


def test_renamed_tool_keeps_attributes_streams_and_closes_the_original():
    original = FindOrder()
    renamed = tool(original, name="billing_find")
    assert (renamed.description, renamed.tags, original.name) == ("Find an order.", ("billing",), "find_order")
    assert next(renamed.stream({"order_id": 1})) == "searching"
    Toolbox([renamed]).close()
    assert original.is_closed


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_keeps_bound_arguments(clone):
    assert clone(FindOrder().bind_arguments(tenant="acme")).call({"order_id": 1}).content == "acme/1"


def test_rag_tool_can_be_renamed_and_bound():
    original = RAGTool(lambda query: [f"About {query}."])
    derived = tool(original, name="search_leave").bind_arguments(query="leave")
    assert derived.is_retrieval
    assert derived.retriever is original.retriever
    assert derived.call().sources[0].text == "About leave."
