import openai
import pytest

from rag_tools import Agent, ModelError, UsageError
from rag_tools.models import OpenAIResponsesModel
from tests.support.chat_server import Chunks, Reply, call


def echo(text: str):
    return text


def test_chat_options_and_tool_choice_are_translated(server):
    response_format = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    options = {"max_tokens": 9, "reasoning_effort": "low", "verbosity": "low", "response_format": response_format}
    Agent(OpenAIResponsesModel("gpt-6-sol", reasoning={"summary": "auto"}), tools=[echo], options=options).chat(
        "Go", tool_choice="echo"
    )
    request = server.requests[0]
    assert (request["max_output_tokens"], request["reasoning"]) == (9, {"summary": "auto", "effort": "low"})
    assert request["text"] == {"verbosity": "low", "format": {"type": "json_schema", **response_format["json_schema"]}}
    assert request["tool_choice"] == {"type": "function", "name": "echo"} and request["store"] is False


def test_option_without_an_equivalent_is_rejected(server):
    with pytest.raises(UsageError, match="no option `stop`"):
        Agent("openai:gpt-6-sol", options={"stop": ["."]}).chat("Go")


def test_model_without_reasoning_is_not_asked_for_it(server):
    Agent("openai:gpt-4.1").chat("Go")
    assert "include" not in server.requests[0]


def test_built_in_tool_is_sent_and_its_call_is_kept(server):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    server.add(Reply("It rains.", items=[search]))
    agent = Agent("openai:gpt-6-sol", tools=[{"type": "web_search"}, echo])
    assert list(agent.stream("Weather?"))[-1].content == "It rains."
    agent.chat("Thanks")
    assert server.requests[1]["tools"][0] == {"type": "web_search"} and search in server.requests[1]["input"]


def test_built_in_call_that_needs_a_client_is_an_error(server):
    server.add(Reply(items=[{"type": "computer_call", "id": "cu_1", "call_id": "call_1"}]))
    agent = Agent("openai:gpt-6-sol")
    with pytest.raises(ModelError, match="computer_call"):
        agent.chat("Click")
    assert agent.conversation.messages == []


@pytest.mark.parametrize(
    "event",
    [
        {"type": "error", "message": "Overloaded"},
        {"type": "response.failed", "response": {"status": "failed", "output": [], "error": {"message": "Overloaded"}}},
    ],
)
def test_error_event_is_a_model_error(server, event):
    server.add(Chunks([event]))
    with pytest.raises(ModelError, match=r"aborted.*Overloaded"):
        list(Agent("openai:gpt-6-sol").stream("Go"))


def test_inline_tools_follow_the_model_the_client_and_the_option(server):
    with openai.AzureOpenAI(azure_endpoint=server.origin, api_key="key", api_version="preview") as azure:
        assert not OpenAIResponsesModel("gpt-6-sol", client=azure).inline_tools
    assert OpenAIResponsesModel("gpt-6-sol", server.url).inline_tools
    assert not OpenAIResponsesModel("gpt-6-sol", inline_tools=False).inline_tools
    assert not OpenAIResponsesModel("llama").inline_tools


def test_server_rejects_a_call_without_its_reasoning(server):
    server.add(call("echo", text="a"))
    with openai.OpenAI(base_url=server.url, api_key="key") as client:
        _, tool_call = client.responses.create(model="gpt-6-sol", input="Go").output
        result = {"type": "function_call_output", "call_id": tool_call.call_id, "output": "a"}
        with pytest.raises(openai.BadRequestError):
            client.responses.create(model="gpt-6-sol", input=[tool_call, result])
    assert "required 'reasoning' item" in server.refusals.pop()
