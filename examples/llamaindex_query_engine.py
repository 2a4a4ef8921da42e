"""A LlamaIndex query engine as a tool, in an agent that runs on the plain OpenAI SDK.

    pip install ".[llamaindex]" llama-index-llms-openai
    OPENAI_API_KEY=... RAG_TOOLS_MODEL=gpt-6-sol python examples/llamaindex_query_engine.py "How long is sick leave?"

`to_langchain(handbook)` converts the same tool for LangChain.
"""

import sys
from pathlib import Path

from llama_index.core import Document, VectorStoreIndex
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.node_parser import MarkdownNodeParser
from llamaindex_model import create_llm

from rag_tools import Agent, default_embedder
from rag_tools_llamaindex import from_llamaindex, to_llamaindex

HANDBOOK_PATH = Path(__file__).parents[1] / "data" / "documents" / "employee-handbook.md"


def build_handbook_engine() -> BaseQueryEngine:
    """Build a standard LlamaIndex query engine that uses the local embedder."""
    document = Document(text=HANDBOOK_PATH.read_text(encoding="utf-8"), metadata={"file_name": HANDBOOK_PATH.name})
    index = VectorStoreIndex(MarkdownNodeParser()([document]), embed_model=to_llamaindex(default_embedder()))
    return index.as_query_engine(llm=create_llm(), streaming=True)


def main(question: str) -> None:
    handbook = from_llamaindex(
        build_handbook_engine(), name="handbook", description="Answers questions about working hours, leave and pay."
    )
    reply = Agent(instructions="Ask the handbook before you answer.", tools=[handbook]).chat(question)
    print(reply.content)
    for source in reply.sources:
        print(f"  {source.citation}: {source.text.splitlines()[0]}")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "How many vacation days do I get?")
