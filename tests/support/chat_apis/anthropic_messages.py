"""Anthropic's Messages API. It keeps no state: a thinking block's signature is a digest of its prefix.

Sources:
- Request fields, blocks, image types, `tool_addition` and its beta: `anthropic.types.beta` in the Anthropic SDK 2.25.
- The prefix check and its models: https://platform.claude.com/docs/build-with-claude/preserved-thinking/prefix-checks
- System messages: https://platform.claude.com/docs/build-with-claude/mid-conversation-system-messages, and the API's
  placement error, quoted in https://github.com/earendil-works/pi/pull/9548.
- The models that take `tool_addition`, `temperature` and a forced `tool_choice`: langchain-anthropic's model profiles.
"""

import hashlib
import json
import re

from tests.support.chat_apis.request import (
    CACHED_INPUT_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Request,
    find_function_error,
    find_unknown_field,
    split_in_half,
    split_words,
)

USAGE = {
    "input_tokens": INPUT_TOKENS - CACHED_INPUT_TOKENS - 1,
    "cache_creation_input_tokens": 1,
    "cache_read_input_tokens": CACHED_INPUT_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
}
MODELS_WITH_PREFIX_CHECK = re.compile(r"claude-((fable|mythos)-5-[12]|(opus|sonnet|haiku)-5-[56])")
MODELS_WITH_TOOL_CHANGES = re.compile(r"claude-((fable|mythos|opus)-5|opus-4-8|(sonnet|haiku)-5-[56])")
MODELS_WITHOUT_FORCED_CHOICE = re.compile(r"claude-(fable-5-[12]|mythos-5-2|(opus|sonnet)-5-[56])")
MODELS_WITHOUT_TEMPERATURE = re.compile(r"claude-([a-z]+-5|opus-4-[78])")
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_USER_BLOCK_TYPES = ("text", "image", "document", "search_result", "tool_result", "tool_reference", "container_upload")
_SYSTEM_BLOCK_TYPES = ("text", "tool_addition", "tool_removal")


class AnthropicRequest(Request):
    api = "anthropic"

    @property
    def messages(self):
        messages = [{"role": "system", "content": self["system"]}] if self.get("system") else []
        for message in self["messages"]:
            content, calls = [], []
            for block in _get_blocks(message["content"]):
                if block["type"] == "tool_result":
                    tool_message = {"role": "tool", "tool_call_id": block["tool_use_id"]}
                    messages.append(tool_message | {"content": block.get("content", "")})
                elif block["type"] == "tool_use":
                    function = {"name": block["name"], "arguments": json.dumps(block["input"])}
                    calls.append({"id": block["id"], "type": "function", "function": function})
                elif block["type"] in ("text", "image", "document"):
                    content.append(block)
            if content or calls:
                messages.append(
                    {"role": message["role"], "content": content} | ({"tool_calls": calls} if calls else {})
                )
        return messages

    @property
    def tools(self):
        tools = {tool.get("name"): tool for tool in self.get("tools") or ()}
        available = {name: tool for name, tool in tools.items() if not tool.get("defer_loading")}
        for block in self._get_tool_changes():
            if definition := block["tool"].get("definition"):
                tools[definition["name"]] = available[definition["name"]] = definition
            elif block["type"] == "tool_addition":
                available[block["tool"]["name"]] = tools[block["tool"]["name"]]
            else:
                available.pop(block["tool"]["name"], None)
        return {function["name"]: function for function in _convert_functions(available.values())}

    @property
    def prompt(self):
        messages = [message | {"content": _get_blocks(message["content"])} for message in self["messages"]]
        return _remove_cache_control([self.get("tools") or [], _get_blocks(self.get("system") or []), *messages])

    def find_error(self):
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming

        if not self.get("max_tokens") or not self.get("messages"):
            return "max_tokens and at least one message are required."
        if self.get("temperature") not in (None, 1) and MODELS_WITHOUT_TEMPERATURE.match(self["model"]):
            return "`temperature` is deprecated for this model."
        if json.dumps(self).count('"cache_control": {') > 4:
            return "A maximum of 4 blocks with cache_control may be provided."
        return (
            find_unknown_field(self.keys() - {"temperature", "top_p", "top_k"}, MessageCreateParamsStreaming)
            or self._find_message_error()
            or self._find_tool_change_error()
            or self._find_tool_error()
            or self._check_thinking()[0]
        )

    def _get_tool_changes(self):
        blocks = (block for message in self["messages"] for block in _get_blocks(message["content"]))
        return [block for block in blocks if block["type"] in ("tool_addition", "tool_removal")]

    def _find_tool_error(self):
        additions = [block["tool"]["definition"] for block in self._get_tool_changes() if "definition" in block["tool"]]
        for tool in [*(self.get("tools") or ()), *additions]:
            if tool.get("type", "custom") == "custom" and not {"name", "input_schema"} <= tool.keys():
                return "tools: `name` and `input_schema` are required."
            if not re.fullmatch(r"custom|mcp_toolset|tool_search_tool_\w+|\w+_\d{8}", tool.get("type", "custom")):
                return f"tools: input tag {tool['type']!r} does not match any of the expected tags."
        if isinstance(choice := self.get("tool_choice", {"type": "auto"}), str):
            return "tool_choice: Input should be a valid dictionary."
        if choice["type"] not in ("auto", "none", "any", "tool"):
            return f"tool_choice: input tag {choice['type']!r} does not match any of the expected tags."
        if choice["type"] in ("any", "tool") and MODELS_WITHOUT_FORCED_CHOICE.match(self["model"]):
            return 'tool_choice: type "tool" and "any" are not supported for this model.'
        if choice["type"] == "tool" and choice["name"] not in self.tools:
            return f"tool_choice: tool {choice['name']!r} not found."
        top_level_error = find_function_error(_convert_functions(self.get("tools") or ()), self.api)
        return top_level_error or find_function_error(list(self.tools.values()), self.api)

    def _find_tool_change_error(self):
        names = {tool.get("name") for tool in self.get("tools") or ()}
        for block in self._get_tool_changes():
            if not MODELS_WITH_TOOL_CHANGES.match(self["model"]):
                return f"`{block['type']}` is not supported with {self['model']}."
            betas = ["inline-tools-2026-09-15"]
            if block["tool"]["type"] == "tool_definition":
                names.add(block["tool"]["definition"].get("name"))
            elif block["tool"]["name"] in names:
                betas.append("mid-conversation-tool-changes-2026-07-01")
            else:
                return f"`{block['type']}` refers to the undeclared tool {block['tool']['name']!r}."
            if not any(beta in self.headers.get("anthropic-beta", "") for beta in betas):
                return f"`{block['type']}` requires the anthropic-beta header {betas[-1]}."
        return None

    def _find_message_error(self):
        roles, pending_ids = [message["role"] for message in self["messages"]], []
        for index, message in enumerate(self["messages"]):
            blocks = _get_blocks(message["content"] or [])
            if error := _find_role_error(roles, index) or _find_block_error(blocks, message["role"]):
                return f"messages.{index}: {error}"
            if not blocks or message.keys() - {"role", "content", "clear_at", "output_config"}:
                return f"messages.{index}: a message needs non-empty content, and permits no extra fields."
            for block in blocks:
                if block["type"] == "tool_result":
                    if block["tool_use_id"] not in pending_ids:
                        return f"messages.{index}: unexpected `tool_use_id` {block['tool_use_id']}."
                    pending_ids.remove(block["tool_use_id"])
                elif pending_ids:
                    return f"messages.{index}: `tool_use` ids without `tool_result` blocks right after: {pending_ids}."
            pending_ids += [block["id"] for block in blocks if block["type"] == "tool_use"]
        return f"`tool_use` ids without `tool_result` blocks right after: {pending_ids}." if pending_ids else None

    def _check_thinking(self):
        """Return the prefix check's error or None, and the signature of a thinking block that follows this request."""
        tools, system, *messages = self.prompt
        digest, previous = hashlib.sha256(json.dumps([tools, system], sort_keys=True).encode()), None
        binding = (self.get("thinking") or {}).get("block_binding") or {}
        if binding and "thinking-binding-controls-2026-08-01" not in self.headers.get("anthropic-beta", ""):
            return "thinking.block_binding requires the anthropic-beta header thinking-binding-controls-2026-08-01.", ""
        is_checked = MODELS_WITH_PREFIX_CHECK.match(self["model"])
        for index, message in enumerate(messages):
            for block in message["content"]:
                if block["type"] not in _THINKING_TYPES:
                    digest.update(json.dumps([message["role"], block], sort_keys=True).encode())
                    continue
                if not (signature := block.get("signature") or block.get("data")):
                    return f"messages.{index}: a thinking block needs its `signature`.", ""
                prefix, _, predecessor = signature.partition(".")
                if prefix == digest.hexdigest() and previous in (None, predecessor):
                    previous = prefix
                elif is_checked and binding.get("prefix_mismatch_behavior") != "drop_block":
                    return (
                        f"messages.{index}.content.0: Invalid `signature` in `thinking` block. "
                        "The block is bound to a different conversation."
                    ), ""
        return None, f"{digest.hexdigest()}.{previous}"

    def build_error_body(self, failure):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": failure.message}}

    def build_body(self, reply, ids):
        content = []
        is_thinking = MODELS_WITH_PREFIX_CHECK.match(self["model"]) or self.get("thinking", {}).get("type") in (
            "enabled",
            "adaptive",
        )
        if reply.reasoning is not None or is_thinking:
            signature = self._check_thinking()[1]
            content.append({"type": "thinking", "thinking": reply.reasoning or "", "signature": signature})
        content += reply.items
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for call in reply.calls:
            block = {"type": "tool_use", "id": call.id or f"toolu_{next(ids)}", "name": call.name}
            content.append(block | {"input": _parse_input(call.arguments_json)})
        reason = reply.finish_reason or ("tool_calls" if reply.calls else "stop")
        return {
            "id": f"msg_{next(ids)}",
            "type": "message",
            "role": "assistant",
            "model": self["model"],
            "content": content,
            "stop_reason": _STOP_REASONS.get(reason, reason),
            "stop_sequence": None,
            "usage": USAGE,
        }

    def iterate_events(self, reply, ids, *, is_complete=True):
        body = self.build_body(reply, ids)
        start = body | {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
        yield {"type": "message_start", "message": start}
        arguments = (call.arguments_json for call in reply.calls)
        for index, block in enumerate(body["content"]):
            empty_fields, deltas = _split_block(block, arguments)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if is_complete:
            delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
            yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
            yield {"type": "message_stop"}


def _get_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _convert_functions(tools):
    return [tool | {"parameters": tool["input_schema"]} for tool in tools if "input_schema" in tool]


def _remove_cache_control(value):
    if isinstance(value, dict):
        return {key: _remove_cache_control(item) for key, item in value.items() if key != "cache_control"}
    return list(map(_remove_cache_control, value)) if isinstance(value, list) else value


def _parse_input(arguments_json):
    try:
        return json.loads(arguments_json)
    except ValueError:  # A call that `max_tokens` cut short.
        return {}


def _find_role_error(roles, index):
    if roles[index] not in ("user", "assistant", "system"):
        return f"unexpected role {roles[index]!r}."
    if roles[index] == "system" and (index == 0 or roles[index - 1] == "assistant"):
        return "role 'system' must follow a 'user' message."
    if roles[index : index + 2] == ["system", "user"]:
        return "role 'system' must precede an 'assistant' message or end the array."
    return None


def _find_block_error(blocks, role):
    for block in blocks:
        allowed_types = {"user": _USER_BLOCK_TYPES, "system": _SYSTEM_BLOCK_TYPES}.get(role, [block["type"]])
        if block["type"] not in allowed_types or (role == "assistant" and block["type"] in _SYSTEM_BLOCK_TYPES[1:]):
            return f"a {block['type']!r} block is not permitted in a {role} message."
        if block["type"] == "text" and not block["text"].strip():
            return "text content blocks must contain non-whitespace text."
        if block["type"] == "image" and block["source"].get("media_type", "image/png") not in _IMAGE_TYPES:
            return f"media_type: Input should be one of {_IMAGE_TYPES}."
        if block["type"] == "tool_use" and not (
            isinstance(block["input"], dict) and re.fullmatch(r"[\w-]+", block["id"])
        ):
            return "tool_use: `input` must be a dictionary, and `id` must match ^[a-zA-Z0-9_-]+$."
        if block["type"] == "tool_result" and isinstance(content := block.get("content"), list):
            if len({part["type"] == "search_result" for part in content}) > 1:
                return "if one block of a tool result is a `search_result`, all must be."
            if error := _find_block_error(content, role):
                return error
    return None


def _split_block(block, arguments):
    """Return the fields that are empty when `block` starts, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in split_words(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": word} for word in split_words(block["thinking"])]
        signature_delta = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [*deltas, signature_delta]
    if "input" in block:
        halves = split_in_half(next(arguments) if block["type"] == "tool_use" else json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves]
    return {}, []
