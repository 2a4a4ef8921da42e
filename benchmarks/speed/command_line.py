"""Each command, from the start of a fresh process to its exit, on the sample data.

The chat model is a scripted server that answers at once, so `ask` and `chat` measure only the library's overhead.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.timing import Row, measure_duration, measure_process_duration
from tests.support.chat_server import ChatServer, call

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "data"
QUESTIONS = ["How many vacation days?", "What is error E23?", "Hotel limit?", "Can I return a bike?", "Opening hours?"]
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


def run(data: Path) -> Iterator[Row]:
    def respond(request):
        return "The answer [1]." if request.tool_replies else call("search_documents", query=request.user_text)

    with TemporaryDirectory() as working_directory, ChatServer(default=respond) as server:
        environment = {name: value for name, value in os.environ.items() if name != "RAG_TOOLS_MODEL"}
        environment |= {
            "RAG_TOOLS_CACHE": f"{working_directory}/cache",
            "OPENAI_API_KEY": "none",
            "OPENAI_BASE_URL": server.url,
        }

        def time_command(*arguments, stdin_text=""):
            options = {
                "cwd": working_directory,
                "env": environment,
                "input": stdin_text.encode(),
                "capture_output": True,
            }
            return measure_duration(
                lambda: subprocess.run([sys.executable, "-m", "rag_tools.cli", *arguments], check=True, **options)
            )

        def measure_row(name, time_question, **row_fields):
            return Row(f"rag-tools {name}", statistics.median(map(time_question, QUESTIONS)), **row_fields)

        documents, tools = SAMPLE_DIRECTORY / "documents", ("--tools", SAMPLE_DIRECTORY / "tools.json")
        initialize_request = (
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE_PARAMS}) + "\n"
        )

        yield Row("Python starts and exits", measure_process_duration("-c", "pass"))
        yield measure_row("--help", lambda _: time_command("--help"), target="under 0.3 s")
        yield Row("rag-tools index, first run", time_command("index", documents))
        yield measure_row("index, nothing changed", lambda _: time_command("index", documents))
        yield measure_row("search", lambda question: time_command("search", question))
        yield measure_row("ask, without a model", lambda question: time_command("ask", question))
        yield measure_row("ask", lambda question: time_command("ask", question, "--model=scripted"))
        yield measure_row(
            "chat, one turn", lambda question: time_command("chat", "--model=scripted", stdin_text=question)
        )
        yield Row("rag-tools select, first run", time_command("select", "Where is my parcel?", *tools))
        yield measure_row("select", lambda question: time_command("select", question, *tools))
        yield Row("rag-tools eval", time_command("eval", SAMPLE_DIRECTORY / "queries.jsonl", *tools))
        yield measure_row("serve, handshake and exit", lambda _: time_command("serve", stdin_text=initialize_request))
