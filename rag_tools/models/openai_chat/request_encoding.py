"""Converts a ModelRequest into the arguments of the SDK's `chat.completions.create`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.models.messages import get_text
from rag_tools.models.protocol import Message, ModelRequest
from rag_tools.models.sdk.model import build_create_arguments

_HISTORY_ONLY_FIELDS = ("provider_data", "is_error", "search_results")


def encode_request(model_name: str, request: ModelRequest) -> dict[str, Any]:
    """Return the keyword arguments for `request`."""
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    fields = {"model": model_name, "stream_options": {"include_usage": True}, **request.options}
    fields |= {"messages": list(_move_tool_images(_encode_messages(request.messages))), "stream": request.stream}
    tools = []
    for tool in request.tools:
        if _is_responses_web_search(tool):
            fields["web_search_options"] = _encode_web_search(tool, model_name)
        else:
            tools.append(tool)
    # The API rejects an empty tool list, and these fields where they do not apply.
    if tools:
        fields["tools"] = tools
        if request.tool_choice != "auto":
            fields["tool_choice"] = request.tool_choice
    if not fields.get("tools"):
        fields.pop("parallel_tool_calls", None)
    if not request.stream:
        del fields["stream_options"]
    if request.output_schema:
        fields["response_format"] = {"type": "json_schema", "json_schema": asdict(request.output_schema)}
    return build_create_arguments(fields, CompletionCreateParamsStreaming.__annotations__)


def _is_responses_web_search(tool: Mapping[str, Any]) -> bool:
    # Some compatible servers have a tool of this type, with its settings under the type's name.
    return tool.get("type") in ("web_search", "web_search_preview") and tool["type"] not in tool


def _encode_web_search(tool: Mapping[str, Any], model_name: str) -> dict[str, Any]:
    if "search" not in model_name:
        raise UsageError(
            f'Chat Completions has no "{tool["type"]}" tool; only its search models search the web. '
            f'Use the Responses API: model="openai:{model_name}".'
        )
    options = {name: value for name, value in tool.items() if name != "type"}
    if location := options.get("user_location"):
        approximate = {name: value for name, value in location.items() if name != "type"}
        options["user_location"] = {"type": "approximate", "approximate": approximate}
    return options


def _encode_messages(messages: Iterable[Mapping[str, Any]]) -> Iterator[Message]:
    has_reasoning = False
    for message in map(dict, messages):
        for name in _HISTORY_ONLY_FIELDS:
            message.pop(name, None)
        has_reasoning = has_reasoning or "reasoning_content" in message
        # DeepSeek also needs the field on messages that the agent wrote, such as a tool's direct answer.
        if has_reasoning and message.get("role") == "assistant":
            message.setdefault("reasoning_content", "")
        yield message


def _move_tool_images(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield `messages`, with the images of consecutive tool messages in a user message after the last of them.

    Chat Completions accepts only text in a tool message.
    """
    for role, group in groupby(messages, lambda message: message.get("role")):
        parts: list[Message] = []
        for message in group:
            if role == "tool" and (uris := message.pop("images", ())):
                parts.append({"type": "text", "text": f"Images from the tool call {message['tool_call_id']}:"})
                parts += ({"type": "image_url", "image_url": {"url": uri}} for uri in uris)
                message["content"] = f"[Its images follow.]\n{get_text(message)}".rstrip()
            yield message
        if parts:
            yield {"role": "user", "content": parts}
