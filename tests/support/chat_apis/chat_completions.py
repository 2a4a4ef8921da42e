"""OpenAI's Chat Completions API. Unknown fields are accepted, as compatible servers have their own.

Sources:
- Tool types and message shapes: `openai.types.chat` in the OpenAI SDK 3.79.
- Function tools while reasoning: the API's error, quoted in https://github.com/BerriAI/litellm/pull/34569 (gpt-5.6) and
  https://github.com/onyx-dot-app/onyx/issues/15008 (gpt-6).
- Models without `temperature`: the model profiles of langchain-openai.
"""

import re

from tests.support.chat_apis.request import (
    CACHED_INPUT_TOKENS,
    INPUT_TOKENS,
    LEGAL_NAME,
    OUTPUT_TOKENS,
    Request,
    find_function_error,
    split_in_half,
    split_words,
)

USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    "prompt_tokens_details": {"cached_tokens": CACHED_INPUT_TOKENS},
}
MODELS_WITHOUT_TOOLS = re.compile(r"gpt-(5\.6|6)")
MODELS_WITHOUT_TEMPERATURE = re.compile(r"gpt-(6.*-astra|6\.\d-sol|5.*-pro)")


class ChatCompletionsRequest(Request):
    api = "openai"

    @property
    def messages(self):
        return self["messages"]

    @property
    def tools(self):
        return {tool["function"]["name"]: tool["function"] for tool in self.get("tools") or () if "function" in tool}

    @property
    def prompt(self):
        return [self.get("tools"), *self.messages]

    def find_error(self):
        return find_temperature_error(self) or _find_tool_error(self) or _find_message_error(self)

    def build_body(self, reply, ids):
        message = {"role": "assistant", "content": reply.text}
        if reply.reasoning is not None:
            message["reasoning_content"] = reply.reasoning
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments_json}
            tool_call = {"id": call.id or f"call_{next(ids)}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(tool_call)
        reason = reply.finish_reason or ("tool_calls" if reply.calls else "stop")
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        return {**self._build_envelope(ids), "object": "chat.completion", "choices": choices, "usage": USAGE}

    def iterate_events(self, reply, ids, *, is_complete=True):
        (choice,) = self.build_body(reply, ids)["choices"]
        deltas = _split_into_deltas(choice["message"])
        return self.iterate_scripted_events(deltas, choice["finish_reason"] if is_complete else None, ids)

    def iterate_scripted_events(self, items, finish_reason, ids):
        envelope = {**self._build_envelope(ids), "object": "chat.completion.chunk"}
        for item in items:
            if callable(item):
                yield item
            elif "choices" in item or "error" in item:
                yield envelope | item
            else:
                yield envelope | {"choices": [{"index": 0, "delta": item, "finish_reason": None}]}
        if finish_reason:
            yield envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]}
            if (self.get("stream_options") or {}).get("include_usage"):
                yield envelope | {"choices": [], "usage": USAGE}
            yield "[DONE]"

    def _build_envelope(self, ids):
        return {"id": f"chatcmpl-{next(ids)}", "created": 0, "model": self.get("model", "")}


def find_temperature_error(request):
    if request.get("temperature") not in (None, 1) and MODELS_WITHOUT_TEMPERATURE.match(request.get("model", "")):
        return "Unsupported parameter: 'temperature' is not supported with this model."
    return None


def _find_tool_error(request):
    tools = request.get("tools")
    if tools == []:
        return "Invalid 'tools': empty array."
    if len(tools or ()) > 128:
        return f"Invalid 'tools': array too long. Expected at most 128, got {len(tools)}."
    for tool in tools or ():
        if tool.get("type") not in ("function", "custom"):
            return f"Invalid value: {tool.get('type')!r}. Supported values are: 'function' and 'custom'."
    functions = [tool["function"] for tool in tools or () if "function" in tool]
    if functions and MODELS_WITHOUT_TOOLS.match(request["model"]) and request.get("reasoning_effort") != "none":
        return (
            f"Function tools with reasoning_effort are not supported for {request['model']} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    choice = request.get("tool_choice")
    if not tools and (choice not in (None, "none") or request.get("parallel_tool_calls") is not None):
        return "'tool_choice' and 'parallel_tool_calls' are only allowed when 'tools' are specified."
    if isinstance(choice, dict) and "function" in choice and choice["function"]["name"] not in request.tools:
        return f"Invalid 'tool_choice': no function named {choice['function']['name']!r} is in 'tools'."
    return find_function_error(functions, request.api)


def _find_message_error(request):
    if not request.get("messages"):
        return "Invalid 'messages': empty array."
    pending_ids = []
    for message in request.messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in pending_ids:
                return "A message with role 'tool' must answer a preceding message with 'tool_calls'."
            if isinstance(message.get("content"), list) and any(part["type"] != "text" for part in message["content"]):
                return "A message with role 'tool' may hold only text."
            pending_ids.remove(message["tool_call_id"])
            continue
        if pending_ids:
            break
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part["type"] not in ("text", "image_url", "input_audio", "file", "refusal"):
                return f"Invalid value: {part['type']!r} is not a type of content part."
        calls = message.get("tool_calls")
        if calls == []:
            return "Invalid 'tool_calls': empty array."
        if message.get("content") is None and not calls:
            return "Invalid 'content': expected a string, got null."
        for tool_call in calls or ():
            if not LEGAL_NAME.fullmatch(tool_call["function"]["name"]):
                return f"Invalid name {tool_call['function']['name']!r} in 'tool_calls'."
            if not isinstance(tool_call["function"]["arguments"], str):
                return "Invalid 'arguments' in 'tool_calls': expected a string."
        pending_ids = [tool_call["id"] for tool_call in calls or ()]
    return f"These tool_call_ids did not have response messages: {pending_ids}" if pending_ids else None


def _split_into_deltas(message):
    """Yield the deltas that OpenAI streams: words, then each call's name and its arguments in two halves."""
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    if "reasoning_content" in message:
        yield {"reasoning_content": message["reasoning_content"]}
    for word in split_words(message["content"]):
        yield {"content": word}
    for index, tool_call in enumerate(message.get("tool_calls", ())):
        name, arguments = tool_call["function"]["name"], tool_call["function"]["arguments"]
        yield {"tool_calls": [{**tool_call, "index": index, "function": {"name": name, "arguments": ""}}]}
        for half in split_in_half(arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": half}}]}
