"""A LangChain chatbot that answers from a directory of documents, keeps the conversation and lists its sources.

pip install ".[langchain]" langchain-openai
OPENAI_API_KEY=... RAG_TOOLS_MODEL=gpt-6-sol python examples/langchain_chatbot.py data/documents

Exit with an empty line or Ctrl-D.
"""

import argparse
import os
from contextlib import suppress

from langchain.agents import create_agent
from langchain.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from rag_tools import RAGTool
from rag_tools_langchain import get_cited_sources, to_langchain

INSTRUCTIONS = (
    "Answer from the user's documents: search them first, and cite passages like [1]. Say so if they have no answer."
)


def main(directory: str) -> None:
    agent = create_agent(
        ChatOpenAI(model=os.environ["RAG_TOOLS_MODEL"]),
        [to_langchain(RAGTool.from_folder(directory))],
        system_prompt=INSTRUCTIONS,
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": "terminal"}}
    while question := input("> ").strip():
        for message, _ in agent.stream({"messages": [("user", question)]}, config, stream_mode="messages"):
            if isinstance(message, AIMessageChunk):
                print(message.text, end="", flush=True)
        sources = get_cited_sources(agent.get_state(config).values["messages"])
        print("", *(f"[{passage.number}] {passage.citation}" for passage in sources), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Chat with a directory of documents.")
    parser.add_argument("directory")
    with suppress(EOFError, KeyboardInterrupt):
        main(parser.parse_args().directory)
