"""Latency of rag-tools tools and selection in LlamaIndex, compared with its own."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from llama_index.core import VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, ChatResponse, MockFunctionCallingLLM
from llama_index.core.objects import ObjectIndex
from llama_index.core.tools import FunctionTool, ToolMetadata

from benchmarks.peer_embedders import Float32MiniLM, build_llamaindex_embedding
from benchmarks.speed.timing import (
    Row,
    ameasure_median_latencies,
    build_row,
    load_queries,
    measure_duration,
    measure_median_latencies,
    read_lines,
)
from rag_tools import Tool, ToolSelector, default_embedder, tool
from rag_tools_llamaindex import SelectingAgent, ToolSelectorRetriever, from_llamaindex, to_llamaindex

TOOL_COUNT = 1000
PEER = "LlamaIndex"


def run(data_directory: Path) -> Iterator[Row]:
    yield from measure_calls()
    yield from measure_conversions()
    yield from asyncio.run(measure_agent_steps(data_directory))


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


async def add_async(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def measure_calls() -> Iterator[Row]:
    def build_tools(function):
        return {"ours": to_llamaindex(function), PEER: FunctionTool.from_defaults(function)}

    note = "ours validates; FunctionTool does not"
    latencies = measure_median_latencies(
        {name: lambda number, tool=tool: tool.call(a=number, b=2) for name, tool in build_tools(add).items()},
        range(10_000),
    )
    yield build_row("a tool's call in LlamaIndex", latencies, "no slower", note)
    for kind, function in (("a sync", add), ("an async", add_async)):
        implementations = {
            name: lambda number, tool=tool: tool.acall(a=number, b=2) for name, tool in build_tools(function).items()
        }
        latencies = asyncio.run(ameasure_median_latencies(implementations, range(5_000)))
        yield build_row(f"{kind} tool's acall in LlamaIndex", latencies, "no slower", note)


def measure_conversions() -> Iterator[Row]:
    def define_tools(create_tool):
        tools = [create_tool(add, name=f"add_{number}") for number in range(TOOL_COUNT)]
        return [tool.metadata.to_openai_tool() for tool in tools]

    latencies = {
        "ours": measure_duration(lambda: define_tools(lambda function, name: to_llamaindex(tool(function, name=name)))),
        PEER: measure_duration(lambda: define_tools(FunctionTool.from_defaults)),
    }
    yield build_row(f"{TOOL_COUNT:,} functions to LlamaIndex tools and their definitions", latencies)
    our_tools = [tool(add, name=f"add_{number}") for number in range(TOOL_COUNT)]
    yield Row(f"to_llamaindex of {TOOL_COUNT:,} tools", measure_duration(lambda: to_llamaindex(our_tools)))
    peer_tools = [FunctionTool.from_defaults(add, name=f"add_{number}") for number in range(TOOL_COUNT)]
    yield Row(f"from_llamaindex of {TOOL_COUNT:,} tools", measure_duration(lambda: from_llamaindex(peer_tools)))


class InstantLLM(MockFunctionCallingLLM):
    """Responds immediately, so that a step's latency is only that of the framework and the selector."""

    async def achat_with_tools(self, tools, **_):
        definitions = [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools]
        return ChatResponse(message=ChatMessage(role="assistant", content=f"{len(definitions)} tools"))


async def measure_agent_steps(data_directory: Path) -> list[Row]:
    definitions = read_lines(data_directory / "tools/seal/tools.jsonl.gz")[:TOOL_COUNT]
    queries = load_queries(data_directory / "tools/seal")
    our_tools = [Tool.from_schema(definition, lambda **arguments: arguments) for definition in definitions]
    peer_tools = [FunctionTool(add, ToolMetadata(tool.description, tool.name)) for tool in our_tools]
    selector = ToolSelector(our_tools)
    retrievers = {"ours": ToolSelectorRetriever(selector)}
    for name, embedder in (
        (f"{PEER} ObjectIndex", Float32MiniLM()),
        (f"{PEER} ObjectIndex on ours", default_embedder()),
    ):
        index = ObjectIndex.from_objects(
            peer_tools, index_cls=VectorStoreIndex, embed_model=build_llamaindex_embedding(embedder)
        )
        retrievers[name] = index.as_retriever(similarity_top_k=selector.k)
    options = {"llm": InstantLLM(), "streaming": False}
    agents = {name: FunctionAgent(tool_retriever=retriever, **options) for name, retriever in retrievers.items()}
    agents["selecting"] = SelectingAgent(selector=selector, **options)
    agents["none"] = FunctionAgent(tools=peer_tools[: selector.k], **options)

    # Our two agents share a selector, so their queries must differ to miss its query cache.
    def build_step_runner(name):
        return lambda query: agents[name].run(f"Hello. {query}" if name == "selecting" else query)

    latencies = await ameasure_median_latencies({name: build_step_runner(name) for name in agents}, queries[:101])
    note = f"{latencies.pop('none') * 1e3:.1f} ms of each is LlamaIndex's own, as measured with five fixed tools"
    selecting_latency = latencies.pop("selecting")
    return [
        build_row(f"one FunctionAgent step, {TOOL_COUNT:,} tools, ToolSelectorRetriever", latencies, "2x", note),
        build_row(
            f"one SelectingAgent step, {TOOL_COUNT:,} tools", {**latencies, "ours": selecting_latency}, "2x", note
        ),
    ]
