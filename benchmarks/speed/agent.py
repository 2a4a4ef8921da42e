"""What the loop adds to a model's own time: a turn with one tool call, against the tests' scripted server."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from benchmarks.speed.timing import Row, build_row, load_queries, measure_median_latencies, read_lines
from rag_tools import Agent, Conversation, OpenAIChatModel, SelectionPolicy, ToolSelector
from rag_tools.models import AnthropicModel, OpenAIResponsesModel


def weather(city: str) -> str:
    """Current weather in a city."""
    return f"Rain in {city}"


SERVER_SCRIPT = """
import sys
from tests.support.chat_server import ChatServer, call

with ChatServer(default=lambda request: "Rain." if request.tool_replies else call("weather", city="Oslo")) as server:
    print(server.origin, flush=True)
    sys.stdin.read()
"""
EARLIER_TURNS = [{"role": role, "content": "Some words that were said. " * 8} for role in ("user", "assistant") * 50]


def measure_turn(label, our_model, langchain_model, history) -> Row:
    ours, langchain_agent = Agent(our_model, tools=[weather]), create_agent(langchain_model, [weather])
    implementations = {
        "ours": lambda text: ours.chat(text, conversation=Conversation(history)),
        "LangChain": lambda text: langchain_agent.invoke({"messages": [*history, text]}),
    }
    cpu_times = {name: [] for name in implementations}
    for number in range(100):
        for name, run_turn in implementations.items():
            start = time.process_time()
            run_turn(f"Weather in town {number}?")
            cpu_times[name].append(time.process_time() - start)
    medians = {name: statistics.median(times) for name, times in cpu_times.items()}
    return build_row(label, medians, note="CPU time of the client, with two requests to a server in another process")


def measure_turns() -> Iterator[Row]:
    command, root = [sys.executable, "-c", SERVER_SCRIPT], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        origin = server.stdout.readline().strip()
        settings = {"base_url": f"{origin}/v1", "api_key": "none"}
        models_by_api = {
            "Chat Completions": (OpenAIChatModel("scripted", **settings), ChatOpenAI(model="scripted", **settings)),
            "Responses": (
                OpenAIResponsesModel("gpt-6-sol", **settings),
                ChatOpenAI(model="gpt-6-sol", use_responses_api=True, **settings),
            ),
            "Anthropic": (
                AnthropicModel("claude-sonnet-5-6", origin, "none"),
                ChatAnthropic(model="claude-sonnet-5-6", base_url=origin, api_key="none", max_tokens=16_384),
            ),
        }
        for api, models in models_by_api.items():
            yield measure_turn(f"an agent's turn with one tool call, {api}", *models, [])
            yield measure_turn(f"the same after 50 earlier turns, {api}", *models, EARLIER_TURNS)


def run(data: Path) -> Iterator[Row]:
    yield from measure_turns()

    dataset_directory = data / "tools" / "seal"
    policy = SelectionPolicy(ToolSelector(read_lines(dataset_directory / "tools.jsonl.gz")[:1000]))
    turns = [[{"role": "user", "content": text}] for text in load_queries(dataset_directory)[:100]]
    states = {}

    def offer_first_step(messages):
        states[id(messages)] = (offer := policy.offer(messages)).state
        offer.definitions()

    tool_call = {"id": "1", "type": "function", "function": {"name": "any", "arguments": "{}"}}
    step = [{"role": "assistant", "tool_calls": [tool_call]}, {"role": "tool", "tool_call_id": "1", "content": "done"}]
    yield build_row(
        "the policy's first step of a turn, 1,000 tools", measure_median_latencies({"ours": offer_first_step}, turns)
    )
    later_step_times = measure_median_latencies(
        {"ours": lambda messages: policy.offer(messages + step, states[id(messages)]).definitions()}, turns
    )
    yield build_row("the policy's later steps, 1,000 tools", later_step_times)
