"""Renders an offer's additions for the chat models that accept tool definitions in mid-conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function

from rag_tools.adapters import binds_thinking_to_prefix, build_addition_message, supports_tool_additions
from rag_tools_langchain._private_api import is_responses_api_model

_THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking", "reasoning")


@dataclass(frozen=True)
class Provider:
    """What a chat model's API requires of a request.

    Attributes:
        api: The API, where "openai" is Chat Completions. None for a client other than ChatOpenAI and ChatAnthropic.
        accepts_additions: Whether tools can be defined between the messages.
        binds_thinking: Whether a thinking block is rejected once anything before it has changed.
    """

    api: Literal["openai", "responses", "anthropic"] | None = None
    accepts_additions: bool = False
    binds_thinking: bool = False

    def build_addition(self, tools: Sequence[BaseTool]) -> SystemMessage:
        """Return the message that defines `tools` in mid-conversation."""
        if self.api == "responses":
            definitions = [{"type": "function", "strict": False, **convert_to_openai_function(tool)} for tool in tools]
            return SystemMessage([build_addition_message(definitions, "responses")])
        return SystemMessage(
            build_addition_message(list(map(_build_anthropic_definition, tools)), "anthropic")["content"]
        )


def detect_provider(model: Any) -> Provider:
    """Return the rules for `model`, from its class, its settings and its name."""
    # The provider packages are optional, so their classes are identified by name.
    class_names = {cls.__name__ for cls in type(model).__mro__}
    if "ChatAnthropic" in class_names:
        # Without this profile entry, ChatAnthropic moves a system message to the start of the request.
        keeps_position = bool((model.profile or {}).get("mid_conversation_system_messages"))
        accepts_additions = keeps_position and supports_tool_additions(model.model, "anthropic")
        return Provider("anthropic", accepts_additions, binds_thinking_to_prefix(model.model))
    if "BaseChatOpenAI" not in class_names:
        return Provider()
    if not is_responses_api_model(model):
        return Provider("openai")
    return Provider("responses", "ChatOpenAI" in class_names and supports_tool_additions(model.model_name, "responses"))


def remove_thinking(message: AnyMessage) -> AnyMessage:
    """Return `message` without its thinking blocks, in Anthropic's format or in LangChain's."""
    if isinstance(message.content, str) or not isinstance(message, AIMessage):
        return message
    blocks = [block for block in message.content if not _is_thinking_block(block)]
    return message if len(blocks) == len(message.content) else message.model_copy(update={"content": blocks})


def _is_thinking_block(block: object) -> bool:
    match block:
        case {"type": "non_standard", "value": {"type": block_type}} | {"type": block_type}:
            return block_type in _THINKING_BLOCK_TYPES
    return False


def _build_anthropic_definition(tool: BaseTool) -> dict[str, Any]:
    from langchain_anthropic import convert_to_anthropic_tool

    # A cache breakpoint moves between requests, and an added tool is loaded already.
    omitted_keys = ("cache_control", "defer_loading")
    return {key: value for key, value in convert_to_anthropic_tool(tool).items() if key not in omitted_keys}
