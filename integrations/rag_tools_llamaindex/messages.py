"""Conversion between LlamaIndex chat messages and OpenAI-format messages."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

from rag_tools import ToolCall, UsageError
from rag_tools.adapters import MAX_HISTORY_TURNS

type Message = dict[str, Any]

# LlamaIndex's default state prompt puts this between the agent's state and the user's text.
_STATE_SEPARATOR = "\nCurrent message:\n"
# A ReAct agent stores its tool calls only as text, in this format.
_REACT_STEP_PATTERN = re.compile(
    r"^Action: (?P<name>.+)\nAction Input: .*\nObservation: (?P<result>(?s:.*?))(?=\nThought: |\Z)", re.MULTILINE
)


def export_message(message: Mapping[str, Any]) -> ChatMessage:
    """Convert an OpenAI-format message to a LlamaIndex message."""
    content = message.get("content") or ""
    blocks = [TextBlock(text=content)] if isinstance(content, str) else [_export_part(part) for part in content]
    other_fields = {key: value for key, value in message.items() if key not in ("role", "content")}
    return ChatMessage(role=message["role"], blocks=blocks, additional_kwargs=other_fields)


def _export_part(part: Mapping[str, Any]) -> TextBlock | ImageBlock:
    if part["type"] == "text":
        return TextBlock(text=part["text"])
    if part["type"] == "image_url":
        return ImageBlock(url=part["image_url"]["url"], detail=part["image_url"].get("detail"))
    raise UsageError(f'A LlamaIndex model cannot be sent a "{part["type"]}" part. Send text and image_url parts.')


def import_recent_messages(history: Sequence[ChatMessage], user_text: str) -> list[Message]:
    """Convert the turns of `history` that the selector reads to OpenAI format.

    `user_text` replaces the last user message, into which the agent may have inserted its state.
    """
    user_message = {"role": "user", "content": user_text}
    user_indexes = [index for index, message in enumerate(history) if message.role == "user"][-MAX_HISTORY_TURNS:]
    messages: list[Message] = [] if user_indexes else [user_message]
    for index in range(user_indexes[0] if user_indexes else 0, len(history)):
        if user_indexes and index == user_indexes[-1]:
            messages.append(user_message)
        else:
            messages.extend(_import_message(history[index], index))
    return messages


def _import_message(message: ChatMessage, message_index: int) -> Iterator[Message]:
    text = message.content or ""
    if message.role == "tool":
        yield {"role": "tool", "tool_call_id": message.additional_kwargs.get("tool_call_id"), "content": text}
    elif message.role != "assistant":
        yield {"role": message.role.value, "content": text.rpartition(_STATE_SEPARATOR)[2]}
    elif tool_calls := _extract_tool_calls(message):
        yield _build_assistant_message(text, tool_calls)
    else:
        for step_index, match in enumerate(_REACT_STEP_PATTERN.finditer(text)):
            call_id = f"react_{message_index}_{step_index}"
            yield _build_assistant_message("", [ToolCall(call_id, match["name"], {})])
            yield {"role": "tool", "tool_call_id": call_id, "content": match["result"]}
        yield {"role": "assistant", "content": text.rpartition("\nAnswer: ")[2]}


def _extract_tool_calls(message: ChatMessage) -> list[ToolCall]:
    if blocks := [block for block in message.blocks if isinstance(block, ToolCallBlock)]:
        return [ToolCall(block.tool_call_id or "", block.tool_name, block.tool_kwargs) for block in blocks]
    # Hand-written histories and some LLM classes store OpenAI-format calls here instead.
    return [ToolCall.parse(call) for call in message.additional_kwargs.get("tool_calls") or ()]


def _build_assistant_message(text: str, tool_calls: Iterable[ToolCall]) -> Message:
    return {"role": "assistant", "content": text, "tool_calls": [_serialize_tool_call(call) for call in tool_calls]}


def _serialize_tool_call(call: ToolCall) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments, default=str)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
