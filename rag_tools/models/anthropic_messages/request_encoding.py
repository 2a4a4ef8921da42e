"""Converts a ModelRequest into the arguments of the SDK's `messages.create`."""

import json
from collections.abc import Mapping
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.models.anthropic_messages.message_encoding import MessageEncoder, split_instructions
from rag_tools.models.capabilities import binds_thinking_to_prefix
from rag_tools.models.protocol import ModelRequest, ToolChoice
from rag_tools.models.sdk.model import build_create_arguments
from rag_tools.models.sdk.options import move_option, reject_options

# The API needs a limit. The SDK rejects one that is much higher unless the response is streamed.
_DEFAULT_MAX_OUTPUT_TOKENS = 16_384
_INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
_UNSUPPORTED_OPTIONS = ("seed", "n", "frequency_penalty", "presence_penalty", "logit_bias", "verbosity")
_WEB_SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}


def encode_request(
    model_name: str, model_id: str, request: ModelRequest, default_headers: Mapping[str, Any]
) -> tuple[dict[str, Any], str]:
    """Return the keyword arguments for `request`, and a hash of the prompt to which new thinking will be bound."""
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    fields = {"model": model_name, "max_tokens": _DEFAULT_MAX_OUTPUT_TOKENS, **_translate_options(request.options)}
    fields["stream"] = request.stream or fields["max_tokens"] > _DEFAULT_MAX_OUTPUT_TOKENS
    system, messages = split_instructions(request.messages)
    if (output := request.output_schema) and output.strict:
        output_format = {"type": "json_schema", "schema": output.schema}
        fields["output_config"] = {**(fields.get("output_config") or {}), "format": output_format}
    elif output:  # The API has only a strict mode.
        system.append({"type": "text", "text": f"Answer with only JSON of this schema: {json.dumps(output.schema)}"})
    tools = [_encode_tool(tool) for tool in (*request.tools, *fields.pop("tools", ()))]

    encoder = MessageEncoder(model_id, [tools, system], checks_prefix=binds_thinking_to_prefix(model_name))
    for message in messages:
        encoder.add_message(message)
    fields |= {"messages": encoder.messages, "tools": tools or None, "system": system or None}

    is_parallel = fields.pop("parallel_tool_calls", True) is not False
    if (tools or encoder.has_tool_additions) and (request.tool_choice != "auto" or not is_parallel):
        fields["tool_choice"] = _encode_tool_choice(request.tool_choice, is_parallel=is_parallel)
    # The top-level field caches the conversation. The breakpoint lets conversations share tools and instructions.
    if fields.setdefault("cache_control", {"type": "ephemeral"} if request.cache_prompt else None) and system:
        system[-1] = {"cache_control": fields["cache_control"], **system[-1]}
    _add_beta_header(fields, default_headers, needs_inline_tools=encoder.has_tool_additions)
    return build_create_arguments(fields, MessageCreateParamsStreaming.__annotations__), encoder.hash_prefix()


def _translate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    reject_options(options, _UNSUPPORTED_OPTIONS, "Anthropic's API")
    fields = dict(options)
    fields.pop("stream_options", None)  # The API always reports usage.
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    match fields.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            fields["response_format"] = {"type": "json_schema", "schema": schema}
        case {"type": "text"}:
            del fields["response_format"]
        case {"type": "json_object"}:
            raise UsageError("Anthropic's API needs a schema in `response_format`. Pass one, or use output_type=.")
    move_option(fields, "max_tokens", "max_tokens")
    move_option(fields, "max_completion_tokens", "max_tokens")
    move_option(fields, "stop", "stop_sequences")
    move_option(fields, "reasoning_effort", "output_config", "effort")
    move_option(fields, "response_format", "output_config", "format")
    move_option(fields, "user", "metadata", "user_id")
    return fields


def _encode_tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**tool, **_WEB_SEARCH_TOOL} if tool.get("type") == "web_search" else tool


def _encode_tool_choice(tool_choice: ToolChoice, *, is_parallel: bool) -> dict[str, Any]:
    choice: dict[str, Any]
    match tool_choice:
        case "none":
            return {"type": "none"}
        case str():
            choice = {"type": "any" if tool_choice == "required" else tool_choice}
        case {"function": {"name": name}}:
            choice = {"type": "tool", "name": name}
        case {"type": "allowed_tools"}:
            raise UsageError("Anthropic's API has no `allowed_tools` in `tool_choice`. Use allow= instead.")
        case _:
            choice = dict(tool_choice)
    return choice if is_parallel else choice | {"disable_parallel_tool_use": True}


def _add_beta_header(fields: dict[str, Any], default_headers: Mapping[str, Any], *, needs_inline_tools: bool) -> None:
    """Move `betas` into the request's header. That header replaces the client's, so it repeats the client's betas."""
    betas = [*(fields.pop("betas", None) or ()), *([_INLINE_TOOLS_BETA] if needs_inline_tools else [])]
    if betas:
        headers = dict(fields.get("extra_headers") or {})
        other_betas = headers.get("anthropic-beta") or default_headers.get("anthropic-beta")
        fields["extra_headers"] = headers | {"anthropic-beta": ",".join(filter(None, [other_betas, *betas]))}
