"""The tools that the MCP tests serve. Run as a module, it serves them over stdio."""

import asyncio
import os
import threading
from collections import defaultdict
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rag_tools import Image, ToolContext, ToolError, ToolResult, tool
from rag_tools_mcp import to_mcp

PIXEL = Image.from_bytes(b"\x89PNG not really", "image/png")
ICON = "data:image/svg+xml;base64,PHN2Zy8+"

events = defaultdict(threading.Event)


class Report(BaseModel):
    city: str
    degrees: float
    note: str | None = None


class Tree(BaseModel):
    title: str
    children: list[Tree] = []


@tool(icon=ICON, examples=["Is it cold outside?"])
def weather(city: str, days: Annotated[int, Field(le=10)] = 1, unit: Literal["c", "f"] | None = None) -> Report:
    """Current weather in a city.

    Args:
        city: The city's name.
    """
    return Report(city=city, degrees=4.5)


@tool
def children(tree: Tree) -> list[Tree]:
    """The branches of a tree."""
    return tree.children


@tool(name="say it/back", return_direct=True, icon="🦜")
def echo(text: str) -> str:
    """Repeats a text."""
    return text


@tool
def count(up_to: int):
    """Counts aloud."""
    for number in range(up_to):
        yield f"step {number}"
    return up_to


@tool
def picture():
    """Draws a picture."""
    return ToolResult("A pixel.", images=(PIXEL, Image(url="https://example.com/pixel.png")))


@tool
def fail(is_expected: bool):
    """Fails."""
    raise ToolError("No such order.") if is_expected else RuntimeError("password=hunter2")


@tool
async def hang(key: str, ctx: ToolContext):
    """Never finishes."""
    try:
        ctx.progress("started")
        await asyncio.Event().wait()
    finally:
        events[key].set()


@tool
def was_stopped(key: str) -> bool:
    """Waits for `hang` to be cancelled."""
    return events[key].wait(20)


@tool
def process_id() -> int:
    """Prints, and says which process ran it."""
    print("a stray line", end="")
    return os.getpid()


@tool
def find_undecodable_file():
    """Finds a file whose name is not UTF-8."""
    yield object()
    yield "caf\udce9"
    return "caf\udce9"


TOOLS = [weather, children, echo, count, picture, fail, hang, was_stopped, process_id, find_undecodable_file]

if __name__ == "__main__":
    to_mcp(TOOLS).run_stdio()
