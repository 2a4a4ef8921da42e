"""A RAG tool beside a large catalog answers questions that do not name the documents, in every agent."""

import asyncio
import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.llms.openai import OpenAI

from rag_tools import Agent, Conversation, OpenAIChatModel, RAGTool, Tool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from rag_tools_llamaindex import SelectingAgent
from tests.support.chat_server import ChatServer, call

DATA_DIRECTORY = Path(__file__).parent.parent / "data"
SOURCE_BY_QUESTION = {
    "What does error E23 mean?": "e-bike-manual.pdf",
    "Is a doctor's note needed when I am ill?": "employee-handbook.md",
    "How much may a hotel cost per night?": "travel-and-expenses.docx",
    "Can I return an opened helmet?": "returns-and-refunds.html",
    "My laptop was stolen. What now?": "it-help.txt",
    "What does a puncture repair cost?": "price-list.xlsx",
}


def search_then_repeat_passages(request):
    if request.tool_replies:
        return request.tool_replies[0]
    return call("search_documents", query=request.user_text) if "search_documents" in request.tools else "Not offered."


def create_askers(tools, url):
    """Return a function from a question to its answer, for each agent and for sync and async calls."""
    own_agent = Agent(OpenAIChatModel("gpt-4o", base_url=url, api_key="test"), tools=tools, selector=True)
    chat_model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="test")
    graph = create_agent(chat_model, to_langchain(tools), middleware=[ToolSelectorMiddleware()])
    workflow = SelectingAgent(tools=tools, llm=OpenAI(model="gpt-4o", api_base=url, api_key="test"))

    async def ask_own_agent(question):
        return (await own_agent.achat(question, conversation=Conversation())).content

    async def ask_graph(question):
        return (await graph.ainvoke({"messages": [("user", question)]}))["messages"][-1].text

    async def ask_workflow(question):
        return str(await workflow.run(question))

    def call_in_thread(function):
        return lambda question: asyncio.to_thread(function, question)

    return {
        "Agent.chat": call_in_thread(lambda question: own_agent.chat(question, conversation=Conversation()).content),
        "Agent.achat": ask_own_agent,
        "create_agent.invoke": call_in_thread(
            lambda question: graph.invoke({"messages": [("user", question)]})["messages"][-1].text
        ),
        "create_agent.ainvoke": ask_graph,
        "SelectingAgent.run": ask_workflow,
    }


@pytest.fixture(scope="module")
def tools():
    definitions = json.loads((DATA_DIRECTORY / "tools.json").read_text(encoding="utf-8"))
    rag_tool = RAGTool.from_folder(DATA_DIRECTORY / "documents")
    yield [rag_tool, *map(Tool.from_schema, definitions)]
    rag_tool.close()


async def test_every_agent_is_offered_the_rag_tool_and_cites_the_right_file(tools):
    with ChatServer(default=search_then_repeat_passages) as server:
        for agent_name, ask in create_askers(tools, server.url).items():
            for question, source in SOURCE_BY_QUESTION.items():
                assert (await ask(question)).startswith(f"[1] {source}"), (agent_name, question)
    assert max(len(request.tools) for request in server.requests) <= 7
