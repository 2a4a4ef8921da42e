"""A directory becomes a RAG tool, an agent is offered it beside a few selected tools, and two frameworks run it.

python examples/demo.py ["your question"]
"""

import asyncio
import json
import os
import sys
import textwrap
from pathlib import Path

from rag_tools import RAGTool, SelectionPolicy, Tool, ToolSelector
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from rag_tools_llamaindex import SelectingAgent, to_llamaindex

DATA_DIRECTORY = Path(__file__).parent.parent / "data"
DEFAULT_QUESTION = "What does error E23 mean?"
INSTRUCTIONS = "Answer from the company's documents, and cite them by number."


def print_section(title, text):
    print(f"\n{title}\n{textwrap.indent(text, '    ')}")


def run_langchain_agent(model_name, tools, question):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    llm = ChatOpenAI(model=model_name.removeprefix("openai:"), api_key=os.environ.get("OPENAI_API_KEY", "none"))
    agent = create_agent(llm, to_langchain(tools), system_prompt=INSTRUCTIONS, middleware=[ToolSelectorMiddleware()])
    return agent.invoke({"messages": [("user", question)]})["messages"][-1].text


async def run_llamaindex_agent(tools, question):
    import llamaindex_model

    agent = SelectingAgent(tools=tools, llm=llamaindex_model.create_llm(), system_prompt=INSTRUCTIONS)
    return str(await agent.run(question))


def main(question):
    rag_tool = RAGTool.from_folder(
        DATA_DIRECTORY / "documents",
        name="search_company_documents",
        description="Search the company's documents: the employee handbook, policies, manuals, prices and IT help.",
        k=2,
    )
    # These tools are definitions without functions; a call to one returns an error result.
    definitions = json.loads((DATA_DIRECTORY / "tools.json").read_text(encoding="utf-8"))
    tools = [rag_tool, *map(Tool.from_schema, definitions)]
    # The agents of both frameworks apply this policy before each model call.
    offer = SelectionPolicy(ToolSelector(tools)).offer([{"role": "user", "content": question}])

    print_section("Question", question)
    print_section(f"Offered {len(offer.names)} of {len(tools)} tools", "\n".join(offer.names))
    full_size = len(json.dumps([tool.definition() for tool in tools]))
    offered_size = len(json.dumps(offer.definitions()))
    print_section(
        "Tool list sent to the model",
        f"{offered_size:,} characters instead of {full_size:,}: {1 - offered_size / full_size:.0%} smaller",
    )
    print_section("Cited passages, through LangChain", to_langchain(rag_tool).invoke({"query": question}))
    print_section("Cited passages, through LlamaIndex", to_llamaindex(rag_tool).call(query=question).content)

    if model_name := os.environ.get("RAG_TOOLS_MODEL"):
        print_section(f"LangChain's agent, on {model_name}", run_langchain_agent(model_name, tools, question))
        print_section(f"LlamaIndex's agent, on {model_name}", asyncio.run(run_llamaindex_agent(tools, question)))
    else:
        print_section(
            "No chat model is configured, so no agent ran. To run both, name one on an OpenAI-compatible endpoint:",
            "RAG_TOOLS_MODEL=gpt-6-sol OPENAI_API_KEY=<key> make demo\n"
            "RAG_TOOLS_MODEL=<model> OPENAI_BASE_URL=http://localhost:11434/v1 make demo",
        )


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or DEFAULT_QUESTION)
