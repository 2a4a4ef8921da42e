"""Defining and calling tools, and importing the library."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path

import langchain_core.tools
import toolregistry
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

from benchmarks.speed.timing import (
    Row,
    ameasure_median_latencies,
    build_row,
    measure_median_latencies,
    measure_process_duration,
)
from rag_tools import Toolbox, tool


class Line(BaseModel):
    item: str
    quantity: int


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


async def add_async(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def count_lines(lines: list[Line]) -> int:
    """Count the items of an order."""
    return len(lines)


def yield_progress(a: int, b: int = 1):
    """Report progress three times."""
    yield from ("one", "two", "three")
    return a + b


def build_callers(function):
    """LlamaIndex validates nothing, so callers add it only where the arguments need no conversion."""
    return {
        "ours": tool(function).call,
        "ToolRegistry": toolregistry.Tool.from_function(function).run,
        "LangChain": langchain_core.tools.tool(function).invoke,
    }


def build_async_callers(function):
    llamaindex = FunctionTool.from_defaults(function)
    return {
        "ours": tool(function).acall,
        "ToolRegistry": toolregistry.Tool.from_function(function).arun,
        "LangChain": langchain_core.tools.tool(function).ainvoke,
        "LlamaIndex": lambda arguments: llamaindex.acall(**arguments),
    }


def run(data: Path) -> Iterator[Row]:
    small_arguments = [{"a": n, "b": 2} for n in range(5000)]
    llamaindex = FunctionTool.from_defaults(add)
    times = measure_median_latencies(
        {**build_callers(add), "LlamaIndex": lambda arguments: llamaindex.call(**arguments)}, small_arguments
    )
    yield build_row("one validated call of a small function", times, "2x")
    orders = [{"lines": [{"item": f"item {n}", "quantity": n + order} for n in range(1000)]} for order in range(60)]
    nested = {name: call for name, call in build_callers(count_lines).items() if name != "ToolRegistry"}
    yield build_row(
        "one call with 1,000 nested objects",
        measure_median_latencies(nested, orders),
        note="ToolRegistry refuses nested models",
    )
    yield build_row(
        "one async call of a coroutine",
        asyncio.run(ameasure_median_latencies(build_async_callers(add_async), small_arguments)),
    )
    yield build_row(
        "one async call of a sync function",
        asyncio.run(ameasure_median_latencies(build_async_callers(add), small_arguments[:2000])),
    )

    progress_tool = tool(yield_progress)
    yield build_row(
        "a streamed call with three progress items",
        measure_median_latencies({"ours": lambda a: list(progress_tool.stream(a))}, small_arguments),
    )
    toolbox = Toolbox([add])
    calls = [
        [{"id": f"{n}", "name": "add", "arguments": json.dumps(a)} for n in range(8)] for a in small_arguments[:300]
    ]
    yield build_row("a model's eight calls at once", measure_median_latencies({"ours": toolbox.run}, calls))

    tool_factories = {
        "ours": tool,
        "ToolRegistry": toolregistry.Tool.from_function,
        "LangChain": lambda function: langchain_core.tools.tool(function, parse_docstring=True),
        "LlamaIndex": FunctionTool.from_defaults,
    }
    seconds_per_tool = measure_median_latencies(tool_factories, [create_distinct_function(n) for n in range(1001)])
    yield build_row("define 1,000 tools", {name: seconds * 1000 for name, seconds in seconds_per_tool.items()})

    imports = {"ours": "rag_tools", "LangChain": "langchain_core.tools"}
    times = {name: measure_process_duration("-c", f"from {module} import tool") for name, module in imports.items()}
    yield build_row("`from rag_tools import tool`", times, "3x", "a whole fresh process")


def create_distinct_function(n):
    def function(a: int, b: str = f"default {n}") -> int:
        return a

    function.__name__ = f"function_{n}"
    function.__doc__ = f"Do job {n}.\n\nArgs:\n    a: The first of {n}.\n    b: The second.\n"
    return function
