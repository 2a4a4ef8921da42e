"""The application of `rag-tools web`, with an agent of your own.

pip install ".[web]"
RAG_TOOLS_MODEL=... OPENAI_API_KEY=... python examples/web_chatbot.py data/documents
"""

import argparse
import sys
from contextlib import suppress

from rag_tools import Agent, KnowledgeBase, RAGTool, RagToolsError, resolve_model
from rag_tools.web import get_data_directory, serve_chatbot

INSTRUCTIONS = (
    "Answer in Markdown, from the documents: search them first, and cite passages by number, like [1]. "
    "If they do not hold the answer, say so."
)


def serve_directory(directory: str, port: int) -> None:
    model = resolve_model(None)  # First, so that a missing setting is reported before a long sync.
    data_directory = get_data_directory(directory)
    with (
        KnowledgeBase(data_directory / "index") as knowledge_base,
        knowledge_base.watch_directory(directory, "documents", force=True) as watcher,
    ):
        rag_tool = RAGTool(knowledge_base)
        serve_chatbot(
            rag_tool,
            Agent(model, INSTRUCTIONS, rag_tool.get_tools()),
            data_directory=data_directory,
            watcher=watcher,
            port=port,
            allowed_hosts=[],  # Add the host name of a proxy that authenticates visitors.
            on_ready=lambda url: print(f"Serving {url}", flush=True),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Chat with a directory of documents in the browser.")
    parser.add_argument("directory", nargs="?", default="data/documents")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    try:
        with suppress(KeyboardInterrupt):
            serve_directory(arguments.directory, arguments.port)
    except RagToolsError as error:
        sys.exit(str(error))
