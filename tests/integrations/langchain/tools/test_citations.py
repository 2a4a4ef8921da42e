import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from rag_tools import Passage, RAGTool, tool
from rag_tools_langchain import (
    ToolSelectorMiddleware,
    from_langchain,
    get_cited_sources,
    selecting_executor,
    to_langchain,
)
from rag_tools_langchain.tools import citations
from tests.integrations.langchain.chat_models import build_chat_model
from tests.support.chat_server import call

THREAD = {"configurable": {"thread_id": "1"}}
QUESTION = {"messages": [("user", "What are the rules?")]}


def find_rules(query):
    return [
        Passage(f"{query} need {item}.", f"{query}-{index}.md", start_line=3, end_line=4, url=f"/{query}")
        for index, item in enumerate(["a receipt from the shop", "ten working days of notice"])
    ]


def get_numbers(messages):
    results = [from_langchain(message) for message in messages if isinstance(message, ToolMessage)]
    for result in results:
        assert all(f"[{source.number}] {source.citation}\n{source.text}" in result.content for source in result.sources)
    return sorted(source.number for result in results for source in result.sources)


def build_searches(*queries):
    return [call("search_documents", query=query) for query in queries]


@pytest.mark.parametrize("has_selection", [False, True])
@pytest.mark.parametrize("has_checkpointer", [False, True])
def test_numbers_are_unique_within_a_turn(server, llm, invoke, has_selection, has_checkpointer):
    agent = create_agent(
        llm,
        [to_langchain(RAGTool(find_rules))],
        middleware=[ToolSelectorMiddleware()] * has_selection,
        checkpointer=InMemorySaver() if has_checkpointer else None,
    )
    server.add(build_searches("refunds", "returns", "repairs"), build_searches("orders"), "See [8].")
    messages = invoke(agent, QUESTION, THREAD)["messages"]
    assert get_numbers(messages) == list(range(1, 9))
    assert get_cited_sources(messages) == find_rules("orders")[1:]

    server.add(build_searches("gifts", "gifts"))
    new_messages = invoke(agent, {"messages": [*messages, ("user", "And gifts?")]}, THREAD)["messages"][len(messages) :]
    assert get_numbers(new_messages) == [1, 1, 2, 2]


def test_numbers_continue_after_an_interrupt_and_a_restart(server, llm, invoke):
    search = tool(RAGTool(find_rules), requires_approval=lambda arguments, ctx: arguments["query"] == "salaries")
    agent = create_agent(llm, [to_langchain(search)], checkpointer=InMemorySaver())
    server.add(build_searches("refunds", "salaries"))
    assert "__interrupt__" in invoke(agent, QUESTION, THREAD)
    citations._numbers_by_step.clear()  # A new process has none.
    assert get_numbers(invoke(agent, Command(resume=True), THREAD)["messages"]) == [1, 2, 3, 4]


def test_numbers_are_unique_within_an_executor_run(server, llm, invoke):
    executor = selecting_executor(llm, [RAGTool(find_rules)])
    for _ in range(2):
        server.add(build_searches("refunds"), build_searches("returns"), "Done.")
        invoke(executor, {"input": "What are the rules?"})
        assert [request.tool_replies[0][:3] for request in server.requests[-2:]] == ["[1]", "[3]"]


def test_checkpoint_holds_each_passage_once(server, llm):
    checkpointer = InMemorySaver()
    server.add(build_searches("refunds"))
    create_agent(llm, [to_langchain(RAGTool(find_rules))], checkpointer=checkpointer).invoke(QUESTION, THREAD)
    messages = checkpointer.get(THREAD)["channel_values"]["messages"]
    assert JsonPlusSerializer().dumps_typed(messages)[1].count(b"a receipt from the shop") == 1
    assert list(from_langchain(messages[2]).sources) == find_rules("refunds")

    edited = messages[2].model_copy(update={"content": messages[2].content.replace("a receipt", "[REDACTED]")})
    assert [source.text for source in from_langchain(edited).sources] == ["", find_rules("refunds")[1].text]


@pytest.mark.parametrize("model_name", ["claude-sonnet-5-6", "gpt-6-sol"])
def test_search_result_blocks_reach_claude_only(server, model_name):
    block = {
        "type": "search_result",
        "source": "a.md",
        "title": "Rules",
        "content": [{"type": "text", "text": "Be kind."}],
    }

    def read_rules():
        return [block]

    server.add(call("read_rules"))
    create_agent(build_chat_model(server, model_name), [to_langchain(read_rules)]).invoke(QUESTION)
    expected = [block] if model_name.startswith("claude") else "[1] a.md, Rules\nBe kind."
    assert server.requests[1].messages[-1]["content"] == expected
