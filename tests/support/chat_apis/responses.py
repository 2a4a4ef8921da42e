"""OpenAI's Responses API. It keeps no state: an item's id says whether reasoning preceded it.

Sources:
- Request fields, items, content parts and `additional_tools`: `openai.types.responses` in the OpenAI SDK 3.79.
- The models that take `additional_tools`: the model profiles of langchain-openai.
- Reasoning items go back with the items that followed them, and need `encrypted_content` if `store` is false: the
  SDK's description of `ResponseReasoningItem` and of `include`.
"""

import re

from tests.support.chat_apis.chat_completions import find_temperature_error
from tests.support.chat_apis.request import (
    CACHED_INPUT_TOKENS,
    INPUT_TOKENS,
    LEGAL_NAME,
    OUTPUT_TOKENS,
    Request,
    find_function_error,
    find_unknown_field,
    split_in_half,
    split_words,
)

USAGE = {
    "input_tokens": INPUT_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": CACHED_INPUT_TOKENS},
    "output_tokens_details": {"reasoning_tokens": 0},
}
REASONING_MODELS = re.compile(r"gpt-[56]")
MODELS_WITH_ADDITIONAL_TOOLS = re.compile(r"gpt-(4\.1|5\.[1-6]|6)(?!.*(healthcare|chat-latest))")
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_INPUT_PART_TYPES = ("input_text", "input_image", "input_file")
_REASONING_MARK = "_after_"


class ResponsesRequest(Request):
    api = "responses"

    @property
    def input_items(self):
        items = [{"role": "user", "content": self["input"]}] if isinstance(self["input"], str) else self["input"]
        return [{"type": "message", **item} for item in items]

    @property
    def messages(self):
        messages = [{"role": "system", "content": self["instructions"]}] if self.get("instructions") else []
        for item in self.input_items:
            if item["type"] == "message":
                messages.append({"role": item["role"], "content": item["content"]})
            elif item["type"] == "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                tool_call = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(tool_call)
            elif item["type"] == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        return messages

    @property
    def tool_lists(self):
        additions = [item["tools"] for item in self.input_items if item["type"] == "additional_tools"]
        return [self.get("tools") or [], *additions]

    @property
    def tools(self):
        return {tool["name"]: tool for tools in self.tool_lists for tool in tools if tool["type"] == "function"}

    @property
    def prompt(self):
        return [self.get("tools"), self.get("instructions"), *self.input_items]

    def find_error(self):
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        if not self.get("input"):
            return "Missing required parameter: 'input'."
        return (
            find_unknown_field(self, ResponseCreateParamsStreaming)
            or find_temperature_error(self)
            or self._find_tool_error()
            or self._find_item_error()
            or self._find_reasoning_error()
        )

    def _find_tool_error(self):
        for tools in self.tool_lists:
            functions = [tool for tool in tools if tool.get("type") == "function"]
            if any("name" not in function for function in functions) or any("type" not in tool for tool in tools):
                return "Missing required parameter: 'name' or 'type' of a tool."
            if error := find_function_error(functions, self.api):
                return error
        choice = self.get("tool_choice")
        if choice == "required" and not any(self.tool_lists):
            return "Tool choice 'required' must be specified with 'tools' parameter."
        for named in choice.get("tools", [choice]) if isinstance(choice, dict) else ():
            if named["type"] == "function" and named.get("name") not in self.tools:
                return f"Tool choice {named.get('name')!r} not found in 'tools' parameter."
        return None

    def _find_item_error(self):
        pending_ids = []
        for index, item in enumerate(self.input_items):
            if item["type"] == "additional_tools":
                if not MODELS_WITH_ADDITIONAL_TOOLS.match(self["model"]):
                    return f"input[{index}]: 'additional_tools' is not supported with {self['model']}."
                if item.get("role") != "developer" or not item["tools"]:
                    return f"input[{index}]: 'additional_tools' needs the role 'developer' and at least one tool."
                if pending_ids:
                    break
            elif item["type"] == "function_call":
                if not LEGAL_NAME.fullmatch(item["name"]) or not isinstance(item["arguments"], str):
                    return f"input[{index}]: invalid 'name' or 'arguments'."
                pending_ids.append(item["call_id"])
            elif item["type"] == "function_call_output":
                if item["call_id"] not in pending_ids:
                    return f"No tool call found for function call output with call_id {item['call_id']}."
                pending_ids.remove(item["call_id"])
            if error := _find_content_error(item):
                return f"input[{index}]: {error}"
        return f"No tool output found for function call {pending_ids[0]}." if pending_ids else None

    def _find_reasoning_error(self):
        items, reasoning_ids = self.input_items, set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            item_id = item.get("id") or ""
            if item["type"] == "reasoning":
                reasoning_ids.add(item_id)
                if "summary" not in item:
                    return "Missing required parameter: 'summary' of a reasoning item."
                if self.get("store") is False and not item.get("encrypted_content"):
                    return f"Item with id {item_id!r} not found. Items are not persisted when `store` is set to false."
                if following.get("role", "assistant") != "assistant" or not following:
                    return f"Item {item_id!r} of type 'reasoning' was provided without its required following item."
            elif (reasoning_id := item_id.partition(_REASONING_MARK)[2]) and reasoning_id not in reasoning_ids:
                return f"Item {item_id!r} was provided without its required 'reasoning' item: {reasoning_id!r}."
        return None

    def build_body(self, reply, ids):
        output, id_suffix = [], ""
        if reply.reasoning is not None or REASONING_MODELS.match(self["model"]):
            summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
            output.append(reasoning := {"type": "reasoning", "id": f"rs_{next(ids)}", "summary": summary})
            id_suffix = _REASONING_MARK + reasoning["id"]
            if "reasoning.encrypted_content" in (self.get("include") or ()):
                reasoning["encrypted_content"] = f"encrypted-{reasoning['id']}"
        output += reply.items
        if reply.text is not None:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            item = {"type": "message", "id": f"msg_{next(ids)}{id_suffix}", "role": "assistant"}
            output.append(item | {"status": "completed", "content": content})
        for call in reply.calls:
            item = {"type": "function_call", "id": f"fc_{next(ids)}{id_suffix}", "status": "completed"}
            call_id = call.id or f"call_{next(ids)}"
            output.append(item | {"call_id": call_id, "name": call.name, "arguments": call.arguments_json})
        reason = _INCOMPLETE_REASONS.get(reply.finish_reason)
        return {
            "id": f"resp_{next(ids)}",
            "object": "response",
            "created_at": 0,
            "model": self["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": self.get("tool_choice", "auto"),
            "tools": self.get("tools") or [],
            "usage": USAGE,
        }

    def iterate_events(self, reply, ids, *, is_complete=True):
        body = self.build_body(reply, ids)
        events = [
            {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
        ]
        for index, item in enumerate(body["output"]):
            events += ({**event, "output_index": index} for event in _iterate_item_events(item))
        if is_complete:
            events.append({"type": f"response.{body['status']}", "response": body})
        return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _find_content_error(item):
    if item["type"] not in ("message", "function_call_output"):
        return None
    if item["type"] == "message":
        if item.get("role") not in ("user", "assistant", "system", "developer"):
            return f"invalid role {item.get('role')!r}."
        if unknown_names := item.keys() - {"type", "role", "content", "id", "status", "phase"}:
            return f"unknown parameter {min(unknown_names)!r}."
    content = item.get("content", item.get("output"))
    if content is None:
        return "expected a string or an array of parts, got null."
    part_types = ("output_text", "refusal") if item.get("role") == "assistant" else _INPUT_PART_TYPES
    for part in () if isinstance(content, str) else content:
        if part["type"] not in part_types:
            return f"invalid value {part['type']!r}. Supported values are: {part_types}."
        if not isinstance(part.get("image_url", ""), str):
            return "'image_url' must be a string."
    return None


def _iterate_item_events(item):
    empty_fields = {"message": {"content": []}, "function_call": {"arguments": ""}, "reasoning": {"summary": []}}
    yield {"type": "response.output_item.added", "item": item | empty_fields.get(item["type"], {})}
    item_id = {"item_id": item.get("id")}
    if item["type"] == "message":
        (part,), location = item["content"], item_id | {"content_index": 0}
        yield {"type": "response.content_part.added", **location, "part": part | {"text": ""}}
        for word in split_words(part["text"]):
            yield {"type": "response.output_text.delta", **location, "delta": word, "logprobs": []}
        yield {"type": "response.output_text.done", **location, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **location, "part": part}
    elif item["type"] == "function_call":
        for half in split_in_half(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", **item_id, "delta": half}
        fields = {"name": item["name"], "arguments": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **item_id, **fields}
    for index, part in enumerate(item.get("summary", ())):
        location = item_id | {"summary_index": index}
        yield {"type": "response.reasoning_summary_part.added", **location, "part": part | {"text": ""}}
        yield {"type": "response.reasoning_summary_text.delta", **location, "delta": part["text"]}
    yield {"type": "response.output_item.done", "item": item}
