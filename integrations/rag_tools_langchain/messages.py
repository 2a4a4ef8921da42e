"""Converts LangChain conversations for the selector and for models that accept only text in tool messages."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from rag_tools.adapters import MAX_HISTORY_TURNS
from rag_tools_langchain.state import MOVED_IMAGES_KEY, is_turn_start
from rag_tools_langchain.tools.results import MessageContent, is_image_block


def to_openai_messages(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """Return the last MAX_HISTORY_TURNS turns as Chat Completions messages. The selector reads no earlier ones."""
    newest_first: list[dict[str, Any]] = []
    turn_count = 0
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            newest_first.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": str(message.text)})
        elif isinstance(message, AIMessage):
            calls = [(call["id"], call["name"]) for call in message.tool_calls]
            newest_first.append(build_assistant_message(str(message.text), calls))
        elif is_turn_start(message):
            newest_first.append({"role": "user", "content": str(message.text)})
            turn_count += 1
            if turn_count == MAX_HISTORY_TURNS:
                break
    return newest_first[::-1]


def build_assistant_message(text: str, calls: Iterable[tuple[str | None, str]]) -> dict[str, Any]:
    """Return a Chat Completions assistant message. `calls` holds (call id, tool name) pairs."""
    tool_calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}} for call_id, name in calls
    ]
    return {"role": "assistant", "content": text, "tool_calls": tool_calls}


def move_images_to_user_messages(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Return `messages` with the images of each group of tool messages in one user message after that group."""
    converted_messages: list[AnyMessage] = []
    pending_blocks: list[str | dict[str, Any]] = []
    for message, next_message in zip_longest(messages, messages[1:]):
        if isinstance(message, ToolMessage) and (images := _get_image_blocks(message.content)):
            other_blocks = [block for block in message.content if not is_image_block(block)]
            pending_blocks += [{"type": "text", "text": f"Images from the tool call {message.tool_call_id}:"}, *images]
            message = message.model_copy(update={"content": other_blocks or "The images follow."})
        converted_messages.append(message)
        # Providers reject any other message between the results of parallel calls.
        if pending_blocks and not isinstance(next_message, ToolMessage):
            converted_messages.append(HumanMessage(pending_blocks, response_metadata={MOVED_IMAGES_KEY: True}))
            pending_blocks = []
    return converted_messages


def _get_image_blocks(content: MessageContent) -> list[str | dict[str, Any]]:
    return [] if isinstance(content, str) else [block for block in content if is_image_block(block)]
