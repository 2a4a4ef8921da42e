"""One turn with a selected tool, beside each middleware that LangChain ships, in both orders."""

import gc

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain.agents.middleware.model_router import ModelChoice
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.decisions import BaseDecisionModel, Choice, ClassifierResponse
from langchain_core.language_models import FakeListChatModel

from rag_tools import tool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from tests.integrations.langchain.chat_models import build_chat_model
from tests.support.chat_server import ChatServer, call

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


@tool
def tune_piano() -> str:
    """Book a technician who tunes a piano."""
    return "Booked."


class FixedClassifier(BaseDecisionModel):
    model: str = "fixed"
    _provider = property(lambda _: "test")

    def _classify(self, state, questions):
        choice = {"type": "choice", "choice": "main", "probabilities": {"main": 1}, "confidence": 1}
        answers = {
            name: choice if isinstance(question, Choice) else {"type": "noul", "noul": 0}
            for name, question in questions.items()
        }
        return ClassifierResponse(model=self.model, answers=answers)


def build_arguments(model, selector_model, directory):
    """Return the constructor arguments of each middleware."""
    return {
        "AutoModeMiddleware": {"tools": ["tune_piano"], "classifier": FixedClassifier()},
        "FilesystemFileSearchMiddleware": {"root_path": str(directory)},
        "HumanInTheLoopMiddleware": {"interrupt_on": {"other": True}},
        "LLMToolEmulator": {"model": FakeListChatModel(responses=["Booked."])},
        "LLMToolSelectorMiddleware": {"model": selector_model},
        "ModelCallLimitMiddleware": {"run_limit": 2},
        "ModelFallbackMiddleware": {"first_model": model},
        "ModelRouterMiddleware": {
            "choices": {"main": ModelChoice(model, "Always.")},
            "instructions": "Choose.",
            "classifier": FixedClassifier(),
        },
        "PIIMiddleware": {"pii_type": "email", "apply_to_tool_results": True},
        "ProviderToolSearchMiddleware": {"searchable_tools": ["tune_piano"]},
        "ShellToolMiddleware": {"workspace_root": directory},
        "SummarizationMiddleware": {"model": model, "trigger": ("messages", 50)},
        "ToolCallLimitMiddleware": {"run_limit": 1},
        "ToolErrorMiddleware": {"on_error": lambda error, request: "Failed."},
    }


MIDDLEWARE_TYPES = [
    value
    for value in (getattr(stock, name) for name in stock.__all__)
    if isinstance(value, type) and issubclass(value, stock.AgentMiddleware) and value is not stock.AgentMiddleware
]


@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")  # ShellToolMiddleware leaves its pipes open.
@pytest.mark.parametrize("order", [1, -1], ids=["other_first", "selection_first"])
@pytest.mark.parametrize("middleware_type", [*MIDDLEWARE_TYPES, AnthropicPromptCachingMiddleware])
def test_selected_tool_runs_beside_stock_middleware(server, tools, tmp_path, middleware_type, order):
    with ChatServer(default='{"tools": ["tune_piano"]}') as selector_server:
        model = build_chat_model(server, "claude-sonnet-5-6")
        arguments = build_arguments(model, build_chat_model(selector_server, "scripted"), tmp_path)
        other = middleware_type(**arguments.get(middleware_type.__name__, {}))
        middleware = [other, ToolSelectorMiddleware(k=2)][::order]
        agent = create_agent(model, [*tools[:12], to_langchain(tune_piano)], middleware=middleware)
        server.add(call("tune_piano"), "Done.")
        messages = agent.invoke({"messages": [("user", "Tune my piano")]})["messages"]
    if middleware_type is stock.ShellToolMiddleware:
        gc.collect()

    assert [message.text for message in messages[-2:]] == ["Booked.", "Done."]
    first, second = server.requests
    assert {tool.name for tool in getattr(other, "tools", ())} <= set(first.tool_names)
    assert len(first["tools"]) < 8
    assert second.extends(first)
