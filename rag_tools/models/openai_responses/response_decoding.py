"""Accumulates the events of the Responses API into one ModelResponse."""

from typing import Any

from rag_tools.errors import ModelError
from rag_tools.models.messages import (
    TRUNCATED_ARGUMENTS,
    TRUNCATION_REASONS,
    build_assistant_message,
    build_provider_data,
    encode_call,
)
from rag_tools.models.protocol import ModelResponse, Usage
from rag_tools.models.sdk.api_errors import FailedResponseError
from rag_tools.tools.call import ToolCall


class ResponsesAccumulator:
    """One response, as it arrives. Its last event repeats all of it."""

    def __init__(self, model_id: str) -> None:
        self.is_complete = False
        self._model_id = model_id
        self._response: dict[str, Any] = {}
        self._finished_items: list[dict[str, Any]] = []

    def add_chunk(self, data: dict[str, Any]) -> str:
        """Consume an event or a whole response, and return the answer text that it adds."""
        match data:
            case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": str(text)}:
                return text
            case {"type": "response.output_item.done", "item": item}:
                self._finished_items.append(item)
            case {"type": "response.completed" | "response.incomplete" | "response.failed", "response": response}:
                return self.add_chunk(response)
            case {"error": {"message": message}} | {"type": "error", "message": message}:
                raise FailedResponseError(message)
            case {"output": _} if data.get("status") in (None, "completed", "incomplete"):
                self._response, self.is_complete = data, True
        return ""

    def flush_text(self) -> str:
        """Return no text, because none is held back."""
        return ""

    def build_response(self) -> ModelResponse:
        """Return the complete response."""
        items = list(self._response["output"] or self._finished_items)  # Some servers do not repeat the items.
        _check_no_pending_calls(items)
        reasoning = "\n\n".join(
            part["text"]
            for item in items
            if item["type"] == "reasoning"
            for part in item.get("summary") or item.get("content") or ()
        )
        while items and items[-1]["type"] == "reasoning":  # The API rejects reasoning that no item follows.
            items.pop()
        finish_reason, calls, text = self._get_finish_reason(items), [], ""
        for item in items:
            if item["type"] == "message":
                text += "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            elif item["type"] == "function_call":
                arguments = item.get("arguments") or ""
                if finish_reason in TRUNCATION_REASONS and item is items[-1] and not arguments.strip():
                    arguments = TRUNCATED_ARGUMENTS
                calls.append(call := ToolCall(item["call_id"], item["name"], arguments))
                item |= encode_call(call)["function"]
        fields = build_provider_data(build_assistant_message(text, calls), self._model_id, items)
        return ModelResponse(text, calls, finish_reason, reasoning, self._get_usage(), fields)

    def _get_finish_reason(self, items: list[dict[str, Any]]) -> str:
        if self._response.get("status") == "incomplete":
            reason = (self._response.get("incomplete_details") or {}).get("reason")
            return "content_filter" if reason == "content_filter" else "length"
        return "tool_calls" if any(item["type"] == "function_call" for item in items) else "stop"

    def _get_usage(self) -> Usage:
        usage = self._response.get("usage") or {}
        cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
        return Usage(usage.get("input_tokens") or 0, usage.get("output_tokens") or 0, cached_tokens)


def _check_no_pending_calls(items: list[dict[str, Any]]) -> None:
    """Raise ModelError for a built-in tool's call that waits for the client. It would fail every later request."""
    answered_ids = {item.get("call_id") for item in items if item["type"].endswith("_output")}
    for item in items:
        is_pending = item["type"] != "function_call" and item.get("call_id") not in (None, *answered_ids)
        if is_pending or item["type"] == "mcp_approval_request":
            raise ModelError(
                f'The model sent a "{item["type"]}" item, which the application would have to answer. '
                "Use only function tools, and built-in tools that the provider runs without approval."
            )
