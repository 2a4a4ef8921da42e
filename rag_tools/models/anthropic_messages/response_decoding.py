"""Accumulates the events of Anthropic's Messages API into one ModelResponse."""

import json
from typing import Any

from rag_tools.models.messages import (
    TRUNCATED_ARGUMENTS,
    TRUNCATION_REASONS,
    build_assistant_message,
    build_provider_data,
    parse_object,
)
from rag_tools.models.protocol import ModelResponse, Usage
from rag_tools.tools.call import ToolCall
from rag_tools.tools.formats import legal_name

_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "pause_turn": "pause",
}


class MessageAccumulator:
    """One message, as it arrives. `prefix_hash` identifies the prompt to which its thinking is bound."""

    def __init__(self, model_id: str, prefix_hash: str) -> None:
        self._model_id, self._prefix_hash = model_id, prefix_hash
        self._blocks: list[dict[str, Any]] = []
        self._fragments: dict[tuple[int, str], list[str]] = {}
        self._usage: dict[str, Any] = {}
        self._stop_reason: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the server has sent a stop reason."""
        return self._stop_reason is not None

    def add_chunk(self, data: dict[str, Any]) -> str:
        """Consume an event or a whole message, and return the answer text that it adds."""
        match data:
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                return self._add_delta(index, delta)
            case {"type": "content_block_start", "content_block": block}:
                self._blocks.append(block)
                return block.get("text") or ""
            case {"type": "message_start", "message": message}:
                self.add_chunk(message)
            case {"type": "message_delta", "delta": delta}:
                self._stop_reason = delta.get("stop_reason") or self._stop_reason
            case {"content": list(blocks)}:
                self._blocks, self._stop_reason = blocks, data.get("stop_reason")
        self._usage |= {name: count for name, count in (data.get("usage") or {}).items() if count is not None}
        return ""

    def flush_text(self) -> str:
        """Return no text, because none is held back."""
        return ""

    def build_response(self) -> ModelResponse:
        """Return the complete response."""
        for (index, name), fragments in self._fragments.items():
            self._blocks[index][name] = (self._blocks[index].get(name) or "") + "".join(fragments)
        finish_reason, calls = _FINISH_REASONS.get(self._stop_reason or "", "stop"), []
        for block in self._blocks:
            if arguments := block.pop("partial_json", ""):
                block["input"] = parse_object(arguments) or {}
            if block["type"] == "tool_use":
                if finish_reason in TRUNCATION_REASONS and block is self._blocks[-1]:
                    arguments = TRUNCATED_ARGUMENTS
                arguments = arguments or json.dumps(block["input"], ensure_ascii=False)
                calls.append(ToolCall(block["id"], block["name"], arguments))
                block["name"] = legal_name(block["name"])
        text = "".join(block["text"] for block in self._blocks if block["type"] == "text")
        reasoning = "\n\n".join(block["thinking"] for block in self._blocks if block.get("thinking"))
        blocks = list(filter(_can_be_sent_back, self._blocks))
        message = build_assistant_message(text, calls)
        fields = build_provider_data(message, self._model_id, blocks, prefix_hash=self._prefix_hash)
        return ModelResponse(text, calls, finish_reason, reasoning, self._get_usage(), fields)

    def _add_delta(self, index: int, delta: dict[str, Any]) -> str:
        if "citation" in delta:
            self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), delta["citation"]]
        for name, fragment in delta.items():
            if name != "type" and isinstance(fragment, str):
                self._fragments.setdefault((index, name), []).append(fragment)
        return delta.get("text") or ""

    def _get_usage(self) -> Usage:
        # Anthropic's `input_tokens` excludes the tokens that were read from the cache or written to it.
        cached_tokens = self._usage.get("cache_read_input_tokens", 0)
        other_tokens = self._usage.get("input_tokens", 0) + self._usage.get("cache_creation_input_tokens", 0)
        return Usage(cached_tokens + other_tokens, self._usage.get("output_tokens", 0), cached_tokens)


def _can_be_sent_back(block: dict[str, Any]) -> bool:
    """Return False for blank text, and for thinking that was cut off before its signature. The API rejects both."""
    if block["type"] == "thinking":
        return bool(block.get("signature"))
    return block["type"] != "text" or bool(block["text"].strip())
