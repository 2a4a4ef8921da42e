"""Edits of a request's messages that let it extend the previous request, or else keep it acceptable to the provider."""

from collections.abc import Iterable, Sequence

from llama_index.core.base.llms.types import ContentBlock, ThinkingBlock
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.tools import AsyncBaseTool

from rag_tools import Offer
from rag_tools.adapters import binds_thinking_to_prefix, supports_tool_additions


class PreparedRequest(list[AsyncBaseTool]):
    """The top-level tools of a request, with the `messages` to send. `FunctionAgent` passes only the tools along."""

    def __init__(self, tools: Iterable[AsyncBaseTool], messages: list[ChatMessage]) -> None:
        super().__init__(tools)
        self.messages = messages


def accepts_inline_tools(llm: LLM) -> bool:
    """Return whether `llm` can send tool definitions between messages.

    LlamaIndex's Anthropic class cannot: it moves the text of every system message to the system prompt.
    """
    # The class is in an optional package.
    is_responses_llm = any(base.__name__ == "OpenAIResponses" for base in type(llm).__mro__)
    return (
        is_responses_llm
        and not getattr(llm, "track_previous_responses", False)
        and supports_tool_additions(llm.metadata.model_name, "responses")
    )


def build_messages(history: Sequence[ChatMessage], offer: Offer, llm: LLM, strict: bool) -> list[ChatMessage]:
    """Return `history` without its stale thinking blocks, and with the additions of `offer`."""
    return offer.insert_additions(
        drop_stale_thinking(history, offer, llm),
        # `OpenAIResponses` sends the dicts in "tool_calls" unchanged, as input items. The role is not sent, but the
        # agent reads that of the last message to decide whether `initial_tool_choice` applies.
        lambda addition: ChatMessage(
            role=history[addition.index - 1].role,
            additional_kwargs={"tool_calls": [addition.message("responses", strict or getattr(llm, "strict", False))]},
        ),
    )


def drop_stale_thinking(history: Sequence[ChatMessage], offer: Offer, llm: LLM) -> list[ChatMessage]:
    """Return a copy of `history` without the thinking blocks that Claude signed for another prefix."""
    messages = list(history)
    if offer.stale_message_count and binds_thinking_to_prefix(llm.metadata.model_name):
        for index, message in enumerate(messages[: offer.stale_message_count]):
            blocks = [block for block in message.blocks if not _is_signed_thinking(block)]
            if len(blocks) < len(message.blocks):
                messages[index] = message.model_copy(update={"blocks": blocks})
    return messages


def _is_signed_thinking(block: ContentBlock) -> bool:
    return isinstance(block, ThinkingBlock) and "signature" in block.additional_information
