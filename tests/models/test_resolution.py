import anthropic
import pytest

from rag_tools import Agent, ToolCall, UsageError
from rag_tools.models import (
    AnthropicModel,
    ModelResponse,
    OpenAIChatModel,
    OpenAIResponsesModel,
    ToolCallingModel,
    resolve_model,
)
from rag_tools.models.capabilities import supports_tool_additions


@pytest.mark.parametrize(
    ("name", "base_url", "expected_class", "expected_name"),
    [
        ("gpt-6-sol", None, OpenAIResponsesModel, "gpt-6-sol"),
        ("gpt-6-sol", "https://eu.api.openai.com/v1", OpenAIResponsesModel, "gpt-6-sol"),
        ("chat", "https://acme.openai.azure.com/openai/v1/", OpenAIResponsesModel, "chat"),
        ("chat", "https://acme.openai.azure.com/openai/deployments/chat", OpenAIChatModel, "chat"),
        ("llama3:8b", "https://gateway.example/openai/v1", OpenAIChatModel, "llama3:8b"),
        ("openai:ft:gpt-4.1:acme", "https://gateway.example/v1", OpenAIResponsesModel, "ft:gpt-4.1:acme"),
        ("anthropic:claude-opus-5-6", None, AnthropicModel, "claude-opus-5-6"),
    ],
)
def test_name_and_base_url_choose_the_api(monkeypatch, name, base_url, expected_class, expected_name):
    monkeypatch.setenv("RAG_TOOLS_MODEL", name)
    for model in (resolve_model(name, base_url=base_url), resolve_model(base_url=base_url)):
        assert (type(model), model.name) == (expected_class, expected_name)


def test_client_chooses_the_api_for_a_bare_name(server):
    with anthropic.Anthropic(base_url=server.origin, api_key="key") as client:
        assert isinstance(resolve_model("claude-opus-5-6", client), AnthropicModel)
        with pytest.raises(UsageError, match="client of the openai SDK"):
            resolve_model("openai:gpt-6-sol", client)


@pytest.mark.parametrize(
    ("name", "api", "expected"),
    [
        ("gpt-6.2-sol", "responses", True),
        ("gpt-6.2-sol", "openai", False),
        ("gpt-4o", "responses", False),
        ("gpt-35-turbo", "responses", False),
        ("claude-opus-4-8", "anthropic", True),
        ("claude-opus-4-20250514", "anthropic", False),
        ("claude-sonnet-5", "anthropic", False),
        ("anthropic/claude-sonnet-5.6", "anthropic", True),
    ],
)
def test_supports_tool_additions(name, api, expected):
    assert supports_tool_additions(name, api) is expected


def test_agent_runs_on_a_users_own_model():
    class Parrot(ToolCallingModel):
        async def astream_response(self, request):
            last = request.messages[-1]
            if last["role"] == "user":
                yield ModelResponse(tool_calls=[ToolCall("1", "shout", {"text": last["content"]})])
            else:
                yield ModelResponse(last["content"])

    def shout(text: str):
        return text.upper()

    *_, text, reply = Agent(Parrot(), tools=[shout]).stream("hello")
    assert text == reply.content == "HELLO"
    with pytest.raises(UsageError, match="ToolCallingModel"):
        Agent(object()).chat("hello")
