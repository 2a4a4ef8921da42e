"""Times rag-tools' tools and tool selection inside LangChain against LangChain's own."""

import asyncio
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import langchain_core.tools
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain.agents.middleware.tool_search import BM25ToolRetriever, EmbeddingToolRetriever
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.peer_embedders import Float32MiniLM, build_langchain_embeddings
from benchmarks.speed.calls import add, add_async, create_distinct_function
from benchmarks.speed.timing import (
    Row,
    ameasure_median_latencies,
    build_row,
    load_queries,
    measure_median_latencies,
    read_lines,
)
from rag_tools import default_embedder, legal_name, tool
from rag_tools_langchain import ToolSearchRetriever, ToolSelectorMiddleware, from_langchain, to_langchain


class InstantModel(BaseChatModel):
    """A model with no latency, so that only the agent is timed. It formats its tools as a real client does.

    If `should_search` is set and `tool_search` is offered, it searches once for the user's message before it answers.
    """

    _llm_type = "instant"
    should_search: bool = True

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(definition) for definition in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        can_search = any(definition["function"]["name"] == "tool_search" for definition in tools)
        is_searching = self.should_search and can_search and len(messages) == 1
        calls = [{"name": "tool_search", "args": {"query": messages[0].text}, "id": "1"}] if is_searching else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def measure_calls() -> Iterator[Row]:
    tool_calls = [{"type": "tool_call", "name": "add", "id": f"{n}", "args": {"a": n, "b": 2}} for n in range(3000)]

    def get_methods(function, method_name):
        tools = {"ours": to_langchain(tool(function)), "LangChain": langchain_core.tools.tool(function)}
        return {name: getattr(implementation, method_name) for name, implementation in tools.items()}

    yield build_row(
        "our tool invoked through LangChain",
        measure_median_latencies(get_methods(add, "invoke"), tool_calls),
        "no slower",
    )
    for label, function in (("a coroutine", add_async), ("a sync function", add)):
        times = asyncio.run(ameasure_median_latencies(get_methods(function, "ainvoke"), tool_calls))
        yield build_row(f"our tool awaited through LangChain: {label}", times, "no slower")


def measure_conversions() -> Iterator[Row]:
    functions = [create_distinct_function(n) for n in range(1001)]
    decorators = {"ours": lambda function: to_langchain(tool(function)), "LangChain": langchain_core.tools.tool}
    times = measure_median_latencies(decorators, functions)
    yield build_row("define 1,000 tools for LangChain", {name: seconds * 1000 for name, seconds in times.items()})
    for direction, convert, define in (("to", to_langchain, tool), ("from", from_langchain, langchain_core.tools.tool)):
        times = measure_median_latencies({"ours": convert}, list(map(define, functions)))
        yield build_row(f"convert 1,000 tools {direction} LangChain", {"ours": times["ours"] * 1000})


def load_tools(data: Path, tool_count: int) -> list[langchain_core.tools.BaseTool]:
    records = read_lines(data / "tools/seal/tools.jsonl.gz")[:tool_count]
    return [
        langchain_core.tools.StructuredTool(
            name=legal_name(definition["name"]),
            description=definition["description"],
            args_schema=definition["parameters"],
            func=add,
        )
        for definition in (record.get("function", record) for record in records)
    ]


def measure_long_conversations(data: Path, name: str) -> Iterator[Row]:
    """Time a step after 1,000 turns with 20 tools, so that selection saves almost no formatting of tools."""
    tools, queries = load_tools(data, 20), load_queries(data / "tools" / name)[:61]

    def build_agent_call(middleware, checkpointer):
        agent = create_agent(InstantModel(), tools, middleware=middleware, checkpointer=checkpointer)
        config = {"configurable": {"thread_id": "1"}}
        history = []
        for query in queries[:20]:
            history = agent.invoke({"messages": [*history, HumanMessage(query)]}, config)["messages"]
        history = [message.model_copy(update={"id": str(n)}) for n, message in enumerate(history * 50)]
        history = agent.invoke({"messages": [*history, HumanMessage(queries[0])]}, config)["messages"]
        return lambda query: agent.invoke({"messages": [*([] if checkpointer else history), ("user", query)]}, config)

    for label, create_checkpointer in (("passed in", lambda: None), ("checkpointed", InMemorySaver)):
        calls = {
            "ours": build_agent_call([ToolSelectorMiddleware()], create_checkpointer()),
            "no middleware": build_agent_call([], create_checkpointer()),
        }
        yield build_row(
            f"one `create_agent` step after 1,000 turns of {name} requests, {label}",
            measure_median_latencies(calls, queries[20:]),
            "under 10 ms more",
        )


def measure_agent_steps(data: Path) -> Iterator[Row]:
    """Time selection on the first 1,000 tools of Seal-Tools, with its queries."""
    tools = load_tools(data, 1000)
    queries = iter(load_queries(data / "tools/seal"))
    retrievers = {
        "ToolSearchMiddleware": EmbeddingToolRetriever(build_langchain_embeddings(Float32MiniLM())),
        "ToolSearchMiddleware on ours": EmbeddingToolRetriever(build_langchain_embeddings(default_embedder())),
        "ToolSearchMiddleware with BM25": BM25ToolRetriever(),
    }
    middleware = {
        name: ToolSearchMiddleware(retriever=retriever, searchable_tools=tools)
        for name, retriever in retrievers.items()
    }
    middleware["ours"] = ToolSelectorMiddleware()

    def build_agent_call(name, should_search=True):
        agent = create_agent(InstantModel(should_search=should_search), tools, middleware=[middleware[name]])
        return lambda query: agent.invoke({"messages": [("user", query)]})

    yield build_row(
        "one `create_agent` step with 1,000 tools",
        measure_median_latencies(
            {name: build_agent_call(name) for name in middleware}, list(itertools.islice(queries, 101))
        ),
        "2x",
        "until the model has been shown the request's tools; the peer's extra model call is counted as instant",
    )
    calls_without_search = {
        name: build_agent_call(name, should_search=False) for name in ("ours", "ToolSearchMiddleware")
    }
    yield build_row(
        "one `create_agent` model call with 1,000 tools, where the peer makes no search",
        measure_median_latencies(calls_without_search, list(itertools.islice(queries, 101))),
        note="ours embeds the request and shows its tools; the peer shows only `tool_search`",
    )
    searches = {
        name.replace("ToolSearchMiddleware", "LangChain"): lambda query, retriever=retriever: retriever.retrieve(
            query, tools, None
        )
        for name, retriever in {"ours": ToolSearchRetriever(), **retrievers}.items()
    }
    yield build_row(
        "one tool search among 1,000 tools", measure_median_latencies(searches, list(itertools.islice(queries, 101)))
    )


def run(data: Path) -> Iterator[Row]:
    yield from measure_calls()
    yield from measure_conversions()
    yield from measure_long_conversations(data, "toole")
    yield from measure_long_conversations(data, "seal")
    with warnings.catch_warnings(action="ignore"):  # ToolSearchMiddleware is in beta
        yield from measure_agent_steps(data)
