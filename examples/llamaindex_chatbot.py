"""A RAG chatbot in LlamaIndex. It answers from a directory, cites its sources and selects its tools each turn.

    pip install ".[llamaindex]" llama-index-llms-openai
    OPENAI_API_KEY=... RAG_TOOLS_MODEL=gpt-6-sol python examples/llamaindex_chatbot.py data/documents

An empty line or Ctrl-D exits.
"""

import argparse
import asyncio
from contextlib import suppress
from datetime import date

from llama_index.core.agent.workflow import AgentStream, ToolCallResult
from llama_index.core.memory import BaseMemory, ChatMemoryBuffer
from llamaindex_model import create_llm

from rag_tools import RAGTool, Toolbox, resolve_citations
from rag_tools_llamaindex import SelectingAgent, from_llamaindex

INSTRUCTIONS = "Search the documents before you answer, and cite passages like [1]. If they do not say, say so."


def get_current_date() -> date:
    """Return today's date."""
    return date.today()


def count_days(first: date, last: date) -> int:
    """Count the days from one date to another."""
    return (last - first).days


async def print_answer(agent: SelectingAgent, memory: BaseMemory, message: str) -> None:
    handler = agent.run(message, memory=memory)
    sources = []
    async for event in handler.stream_events():
        if isinstance(event, AgentStream):
            print(event.delta, end="", flush=True)
        elif isinstance(event, ToolCallResult):
            sources += from_llamaindex(event.tool_output).sources
    cited_sources = resolve_citations(str(await handler), sources)
    print("", *(f"  [{source.number}] {source.citation}" for source in cited_sources), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with a directory of documents.")
    parser.add_argument("directory")
    directory, llm = parser.parse_args().directory, create_llm()
    tools = Toolbox([RAGTool.from_folder(directory), get_current_date, count_days])
    with tools, asyncio.Runner() as runner:
        agent = SelectingAgent(tools=tools, llm=llm, system_prompt=INSTRUCTIONS)
        memory = ChatMemoryBuffer.from_defaults(llm=llm)
        with suppress(EOFError, KeyboardInterrupt):
            while message := input("> ").strip():
                runner.run(print_answer(agent, memory, message))


if __name__ == "__main__":
    main()
