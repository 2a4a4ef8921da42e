"""Converts a ModelRequest into the arguments of the SDK's `responses.create`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.models.capabilities import parse_gpt_version
from rag_tools.models.messages import get_text, load_provider_items
from rag_tools.models.protocol import ModelRequest, ToolChoice
from rag_tools.models.sdk.model import build_create_arguments
from rag_tools.models.sdk.options import move_option, reject_options

_UNSUPPORTED_OPTIONS = ("stop", "seed", "n", "frequency_penalty", "presence_penalty", "logit_bias")


def encode_request(model_name: str, model_id: str, request: ModelRequest) -> dict[str, Any]:
    """Return the keyword arguments for `request`. Reasoning is sent back only if `model_id` produced it."""
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    fields = {"model": model_name, "store": False, **_translate_options(request.options), "stream": request.stream}
    fields["input"] = [item for message in request.messages for item in _encode_message(message, model_id)]
    # Without storage, reasoning can be sent back only in its encrypted form. Older models reject the request for it.
    is_reasoning_model = not ((0, 0) < parse_gpt_version(model_name) < (5, 0))
    if is_reasoning_model and fields.get("include", ()) is not None:
        fields["include"] = list(dict.fromkeys([*fields.get("include", ()), "reasoning.encrypted_content"]))
    tools = [_flatten_settings(tool) for tool in (*request.tools, *fields.pop("tools", ()))]
    if (web_search_options := fields.pop("web_search_options", None)) is not None:
        tools.append(
            {"type": "web_search", **{name: _flatten_settings(value) for name, value in web_search_options.items()}}
        )
    if tools:
        fields["tools"] = tools
    else:
        fields.pop("parallel_tool_calls", None)
    has_tools = tools or any(item.get("type") == "additional_tools" for item in fields["input"])
    if has_tools and request.tool_choice != "auto":
        fields["tool_choice"] = _encode_tool_choice(request.tool_choice)
    if request.output_schema:
        text_format = {"type": "json_schema", **asdict(request.output_schema)}
        fields["text"] = {**(fields.get("text") or {}), "format": text_format}
    return build_create_arguments(fields, ResponseCreateParamsStreaming.__annotations__)


def _translate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    reject_options(options, _UNSUPPORTED_OPTIONS, "The Responses API")
    fields = dict(options)
    fields.pop("stream_options", None)  # The API always reports usage.
    if "response_format" in fields:
        fields["response_format"] = _flatten_settings(fields["response_format"])
    move_option(fields, "max_tokens", "max_output_tokens")
    move_option(fields, "max_completion_tokens", "max_output_tokens")
    move_option(fields, "reasoning_effort", "reasoning", "effort")
    move_option(fields, "response_format", "text", "format")
    move_option(fields, "verbosity", "text", "verbosity")
    return fields


def _flatten_settings(value: Any) -> Any:
    """Convert {"type": "x", "x": {...}}, the form of Chat Completions, to {"type": "x", ...}."""
    if isinstance(value, Mapping) and isinstance(settings := value.get(value.get("type")), Mapping):
        return {"type": value["type"], **settings}
    return value


def _encode_tool_choice(tool_choice: ToolChoice) -> Any:
    choice = _flatten_settings(tool_choice)
    if isinstance(choice, Mapping) and "tools" in choice:
        return {**choice, "tools": [_flatten_settings(tool) for tool in choice["tools"]]}
    return choice


def _encode_message(message: Mapping[str, Any], model_id: str) -> Iterator[Mapping[str, Any]]:
    role, content = message.get("role"), message.get("content")
    if message.get("type", "message") != "message":  # A tool addition, or another of the API's own items.
        yield message
    elif role == "tool":
        output: Any = get_text(message)
        if images := [{"type": "input_image", "image_url": uri} for uri in message.get("images", ())]:
            output = [{"type": "input_text", "text": output}, *images] if output else images
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
    elif role != "assistant":
        yield {"role": role, "content": content if isinstance(content, str) else list(map(_encode_part, content or ()))}
    elif (items := load_provider_items(message, model_id)) is not None:
        yield from items
    else:
        if text := get_text(message):
            yield {"role": "assistant", "content": text}
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _encode_part(part: Mapping[str, Any]) -> Mapping[str, Any]:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
        case {"type": str(part_type)} if part_type.startswith("input_"):
            return part
    raise UsageError(
        f'The content part of type "{part.get("type")}" is malformed, or not one that the Responses API has.'
    )
