"""Sends a tool's progress and result down a pipeline."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pipecat.frames.frames import (
    DataFrame,
    Frame,
    FunctionCallResultProperties,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMMessagesAppendFrame,
    LLMTextFrame,
)
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.llm_service import FunctionCallParams

from rag_tools import CitationRegistry, ToolResult

# For each conversation: the user message that started its current turn, and that turn's citation numbers.
_turns: WeakKeyDictionary[LLMContext, tuple[object, CitationRegistry]] = WeakKeyDictionary()


@dataclass
class ToolProgressFrame(DataFrame):
    """An item that a running tool yielded or passed to `ToolContext.progress`. The model does not see it.

    Attributes:
        tool_name: The name of the tool.
        tool_call_id: The id of the call.
        item: The progress item.
    """

    tool_name: str
    tool_call_id: str
    item: Any


@dataclass
class ToolResultFrame(DataFrame):
    """A finished call, for the application's own processors. The model does not see it.

    Attributes:
        result: The result, with its typed value and its sources.
    """

    result: ToolResult


def get_turn_citations(context: LLMContext | None) -> CitationRegistry | None:
    """Return the registry that all calls share until the user's next message."""
    if context is None:
        return None
    user_message = next(filter(_is_user_text, reversed(context.messages)), None)
    if context not in _turns or _turns[context][0] is not user_message:
        _turns[context] = user_message, CitationRegistry()
    return _turns[context][1]


def _is_user_text(message: object) -> bool:
    """A tool's images are user messages too, with a list as their content."""
    return isinstance(message, dict) and message.get("role") == "user" and isinstance(message.get("content"), str)


async def push_frame(params: FunctionCallParams, frame: Frame) -> None:
    if params.llm is not None:  # An application's unit test may build params without a service.
        await params.llm.push_frame(frame)


async def send_result(params: FunctionCallParams, result: ToolResult) -> None:
    """Send `result` to the application's processors and to the model."""
    await push_frame(params, ToolResultFrame(result))
    if result.images:
        # A function result holds only text, so images follow it as user messages.
        caption = f"An image from {params.function_name}."
        messages = [LLMContext.create_image_url_message(url=image.uri, text=caption) for image in result.images]
        await push_frame(params, LLMMessagesAppendFrame(messages, run_llm=False))
    if result.return_direct:
        respond = partial(_push_assistant_response, params, result.content)
        properties = FunctionCallResultProperties(run_llm=False, on_context_updated=respond)
        await params.result_callback(_to_function_result(result), properties=properties)
    else:
        await params.result_callback(_to_function_result(result))


async def _push_assistant_response(params: FunctionCallParams, text: str) -> None:
    for frame in (LLMFullResponseStartFrame(), LLMTextFrame(text), LLMFullResponseEndFrame()):
        await push_frame(params, frame)


def _to_function_result(result: ToolResult) -> Any:
    """Pipecat encodes the value as JSON itself, and does not call the model after a false value such as 0 or []."""
    if result.is_error:
        return {"error": result.content}
    if not isinstance(result.value, str | None):
        with suppress(ValueError):
            return json.loads(result.content) or result.content
    return result.content or "The tool returned no text."
