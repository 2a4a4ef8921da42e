"""Measures how many input tokens a prefix cache can serve, for each way to give an agent many tools.

    python -m benchmarks.prompt_cache DATA [--conversations 25]
    python -m benchmarks.prompt_cache DATA --release DIRECTORY     # only the rag-tools in that checkout

DATA contains tools/bfcl-chat/{tools,queries}.jsonl.gz. A LangChain agent holds each conversation with a scripted model
on loopback, which calls the turn's labeled tools one by one, and first searches for any that it cannot see.
"""

import argparse
import gzip
import json
import sys
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import tiktoken
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from tests.support.chat_server import ChatServer, call

INSTRUCTIONS = " rule" * 1000
TOOL_RESULT = " data" * 500
CACHED_TOKEN_PRICE = 0.1
SEARCH_TOOL_NAMES = ("find_tools", "tool_search")


def create_models(server):
    """Return a client for each API. This Claude model takes tool additions, and also accepts a changed prefix."""
    return {
        "Responses": ChatOpenAI(model="gpt-6-sol", base_url=server.url, api_key="test", use_responses_api=True),
        "Anthropic": ChatAnthropic(model="claude-opus-5", base_url=server.origin, api_key="test", max_tokens=1000),
        "Chat Completions": ChatOpenAI(model="local", base_url=server.url, api_key="test", use_responses_api=False),
    }


def create_systems(tools, release_directory):
    """Return the middleware of each system."""
    if release_directory:
        sys.path[:0] = [str(release_directory), str(release_directory / "integrations")]
    from rag_tools_langchain import ToolSelectorMiddleware

    if release_directory:
        return {f"rag-tools in {release_directory}": [ToolSelectorMiddleware()]}
    with warnings.catch_warnings(action="ignore"):  # ToolSearchMiddleware warns that it is in beta.
        return {
            "all tools": [],
            "LangChain tool search": [ToolSearchMiddleware(searchable_tools=tools)],
            "LangChain tool search, dispatch": [ToolSearchMiddleware(searchable_tools=tools, loading="dispatch")],
            "rag-tools": [ToolSelectorMiddleware()],
        }


class ScriptedModel:
    """Calls each of `pending_names`. It searches once for a tool that it cannot see, and gives up if that fails."""

    def __init__(self):
        self.pending_names, self.failure_count, self._searched_name = [], 0, None

    def __call__(self, request):
        while self.pending_names:
            name = self.pending_names[0]
            tool_call = self._build_call(request, name)
            if tool_call is None and name != self._searched_name:
                self._searched_name = name
                return call(next(filter(request.tools.__contains__, SEARCH_TOOL_NAMES)), query=name)
            self._searched_name = None
            del self.pending_names[0]
            if tool_call is not None:
                return tool_call
            self.failure_count += 1
        return "Done."

    @staticmethod
    def _build_call(request, name):
        if name in request.tools:
            return call(name)
        if "call_tool" in request.tools:
            results = (str(message["content"]) for message in request.messages if message["role"] == "tool")
            if any(f"{name}:" in result or f'"{name}"' in result for result in results):
                return call("call_tool", {"name": name, "arguments": {}})
        return None


@cache
def count_tokens(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


def count_uncached_tokens(parts, cached_prefixes):
    """Return the tokens after the longest cached prefix of `parts`, and add its prefixes to `cached_prefixes`."""
    node, token_count = cached_prefixes, 0
    for part in parts:
        token_count += 0 if part in node else count_tokens(part)
        node = node.setdefault(part, {})
    return token_count


def measure_system(agent, server, conversations):
    totals, shared_cache = Counter(), {}
    server.default = model = ScriptedModel()
    for conversation in conversations:
        messages, conversation_cache = [], {}
        server.requests.clear()
        for query in conversation:
            model.pending_names = list(query["relevant"])
            messages = agent.invoke({"messages": [*messages, ("user", query["query"])]})["messages"]
        for previous, request in zip([None, *server.requests], server.requests, strict=False):
            tools, *other_parts = request.prompt
            parts = [json.dumps(part) for part in (*tools, *other_parts)]
            totals.update(
                requests=1,
                extensions=previous is not None and request.extends(previous),
                tokens=sum(map(count_tokens, parts)),
                uncached=count_uncached_tokens(parts, conversation_cache),
                shared_uncached=count_uncached_tokens(parts, shared_cache),
            )
    totals["failures"] = model.failure_count
    return totals


def format_row(totals, conversation_count):
    def format_cost(uncached_tokens):
        cost = uncached_tokens + CACHED_TOKEN_PRICE * (totals["tokens"] - uncached_tokens)
        return f"{cost / conversation_count:,.0f}"

    return [
        f"{totals['requests'] / conversation_count:.1f}",
        f"{totals['extensions'] / (totals['requests'] - conversation_count):.0%}",
        f"{1 - totals['uncached'] / totals['tokens']:.0%}",
        f"{totals['uncached'] / conversation_count:,.0f}",
        format_cost(totals["uncached"]),
        format_cost(totals["shared_uncached"]),
        str(totals["failures"]),
    ]


def load_dataset(directory):
    """Return the tools and the conversations. This imports nothing from rag_tools, which `--release` replaces."""
    definitions, queries = (
        list(map(json.loads, gzip.decompress((directory / f"{name}.jsonl.gz").read_bytes()).splitlines()))
        for name in ("tools", "queries")
    )
    tools = [
        StructuredTool(
            name=function["name"],
            description=function["description"],
            # The scripted model sends no arguments.
            args_schema=function["parameters"] | {"required": []},
            func=lambda **_: TOOL_RESULT,
        )
        for function in (definition["function"] for definition in definitions)
    ]
    starts = [index for index, query in enumerate(queries) if not query["history"]]
    return tools, [queries[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--conversations", type=int, default=25, help="how many to take, evenly spaced")
    parser.add_argument("--release", type=Path, help="a checkout of another release of rag-tools")
    parser.add_argument("--system", help="measure only the system with this name")
    options = parser.parse_args()
    tools, conversations = load_dataset(options.data / "tools" / "bfcl-chat")
    conversations = conversations[:: max(len(conversations) // options.conversations, 1)][: options.conversations]
    systems = create_systems(tools, options.release)
    print(
        "| API | system | requests | append-only | cached | uncached tokens | cost | cost, shared cache | not found |"
    )
    print("|---" * 9 + "|")
    with ChatServer() as server:
        for api, model in create_models(server).items():
            for name in [options.system] if options.system else systems:
                agent = create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=systems[name])
                cells = format_row(measure_system(agent, server, conversations), len(conversations))
                print(f"| {' | '.join([api, name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
