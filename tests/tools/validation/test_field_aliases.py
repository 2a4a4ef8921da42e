"""A pydantic alias gives an argument a second name, which must bypass neither approval nor binding."""

from typing import Annotated

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass

from rag_tools import Tool, tool
from rag_tools.tools import NotApprovedError


class OpenOrder(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")
    amount_cents: int = 0


class RecursiveOrder(BaseModel):
    amount_cents: int = Field(0, validation_alias=AliasChoices("amountCents", "cents"))
    parent: RecursiveOrder | None = None


@dataclass
class DataclassOrder:
    amount_cents: int = Field(0, alias="amountCents")


@tool
def refund_function(amount_cents: Annotated[int, Field(alias="amountCents")] = 0, **extras: int):
    return amount_cents


def build_refund_tool(order_type):
    class Refund(Tool):
        name, parameters_type = "refund", order_type

        def run(self, order):
            return (dict(order) if isinstance(order, BaseModel) else vars(order))["amount_cents"]

    return Refund()


@pytest.mark.parametrize("name", ["amountCents", "amount_cents"])
@pytest.mark.parametrize(
    "refund", [refund_function, *map(build_refund_tool, [OpenOrder, RecursiveOrder, DataclassOrder])]
)
def test_predicate_gets_the_value_under_both_names(refund, name):
    limited = tool(refund, requires_approval=lambda arguments, ctx: arguments[name] > 100)
    assert isinstance(limited.call({"amountCents": "5000"}).exception, NotApprovedError)
    assert (limited.call({"amountCents": 5}).value, limited.call({}).value) == (5, 0)


@pytest.mark.parametrize("refund", [refund_function, build_refund_tool(OpenOrder)])
def test_extra_argument_does_not_replace_a_bound_field(refund):
    assert refund.bind_arguments(amountCents=5).call({"amount_cents": 5000}).value == 5


def test_extra_argument_does_not_hide_a_field_from_the_predicate():
    limited = tool(build_refund_tool(OpenOrder), requires_approval=lambda arguments, ctx: arguments["amount_cents"] > 9)
    assert isinstance(limited.call({"amountCents": 5000, "amount_cents": 1}).exception, NotApprovedError)
