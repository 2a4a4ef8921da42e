"""A LangChain agent with rag-tools tools, a native LangChain tool and tool selection.

pip install ".[langchain]" langchain-openai
OPENAI_API_KEY=... RAG_TOOLS_MODEL=gpt-6-sol python examples/langchain_agent.py "Where is my order TW-10482?"
"""

import os
import sys
from dataclasses import dataclass
from datetime import date
from typing import Literal

import langchain.tools
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from rag_tools import ToolContext, ToolError, tool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain


class Order(BaseModel):
    item: str
    status: str


@dataclass
class Customer:
    """The current user. The application supplies it as `ctx.deps`, which is hidden from the model."""

    orders: dict[str, Order]


@tool
def track_order(order_id: str, ctx: ToolContext[Customer]):
    """Find out where one of the customer's orders is.

    Args:
        order_id: The order number, such as TW-10482.
    """
    yield f"Looking up {order_id}"
    if order_id not in ctx.deps.orders:
        raise ToolError(f"This customer has no order {order_id}. Their orders: {', '.join(ctx.deps.orders)}.")
    return ctx.deps.orders[order_id]


@tool
def book_repair(day: date, job: Literal["brakes", "gears", "puncture"]) -> str:
    """Book a bicycle into the workshop."""
    return f"Booked for {day:%A %d %B}: {job}."


@tool
def get_rental_price(days: int) -> str:
    """Get the price of renting a bicycle."""
    return f"{days * 18} euros"


@langchain.tools.tool
def get_opening_hours() -> str:
    """Get the shop's opening hours."""
    return "Monday to Saturday, 9:00 to 18:00."


def main(question: str) -> None:
    agent = create_agent(
        ChatOpenAI(model=os.environ["RAG_TOOLS_MODEL"]),
        [*to_langchain([track_order, book_repair, get_rental_price]), get_opening_hours],
        middleware=[ToolSelectorMiddleware(k=2)],
        context_schema=Customer,
    )
    customer = Customer({"TW-10482": Order(item="rear light", status="out for delivery")})
    request = {"messages": [("user", question)]}
    for mode, item in agent.stream(request, context=customer, stream_mode=["custom", "values"]):
        if mode == "custom":
            print(f"... {item}")
        else:
            state = item
    print(state["messages"][-1].text)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "Where is my order TW-10482?")
