"""Accumulates Chat Completions chunks into one ModelResponse, however a compatible server splits them."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from rag_tools.models.messages import TRUNCATED_ARGUMENTS, TRUNCATION_REASONS, encode_call, parse_object
from rag_tools.models.protocol import Message, ModelResponse, Usage
from rag_tools.models.reasoning import ReasoningSplitter
from rag_tools.tools.call import ToolCall

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_GENERATED_ID_LENGTH = 9  # Mistral accepts no other length.


@dataclass
class _PartialCall:
    index: int | None
    id: str | None
    name: str = ""
    arguments: str = ""
    provider_fields: dict[str, Any] = field(default_factory=dict)


class ChatAccumulator:
    """One assistant message, as it arrives. A response that is not streamed is a single chunk."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._splitter = ReasoningSplitter()
        self._content_parts: list[str] = []
        self._reasoning_parts: dict[str, list[str]] = {}
        self._reasoning_details: list[dict[str, Any]] = []
        self._usage = Usage()
        self._calls: list[_PartialCall] = []

    def add_chunk(self, data: dict[str, Any]) -> str:
        """Consume a chunk or a whole completion, and return the answer text that it adds."""
        if usage := data.get("usage"):
            cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            self._usage = Usage(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0, cached_tokens)
        if not data.get("choices"):  # Azure's first chunk, and the usage chunk.
            return ""
        choice = data["choices"][0]
        delta = choice.get("delta") or choice.get("message") or {}
        is_whole_message = "delta" not in choice and "message" in choice
        self.finish_reason = choice.get("finish_reason") or self.finish_reason or ("stop" if is_whole_message else None)
        for fragment in delta.get("tool_calls") or ():
            self._add_call_fragment(fragment)
        for name in _REASONING_FIELDS:
            if isinstance(delta.get(name), str):
                self._reasoning_parts.setdefault(name, []).append(delta[name])
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail, is_fragment=not is_whole_message)
        content = delta.get("content") or delta.get("refusal") or ""
        if not isinstance(content, str):  # Some servers send a list of typed parts.
            content = "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")
        self._content_parts.append(content)
        return self._splitter.add_chunk(content)

    @property
    def is_complete(self) -> bool:
        """Whether the server has sent a finish reason."""
        return self.finish_reason is not None

    def flush_text(self) -> str:
        """Return the answer text that was held back because it could have been the start of a reasoning tag."""
        return self._splitter.flush()

    def build_response(self) -> ModelResponse:
        """Return the complete response. Call `flush_text` first."""
        if self._calls and self.finish_reason in TRUNCATION_REASONS and not self._calls[-1].arguments.strip():
            self._calls[-1].arguments = TRUNCATED_ARGUMENTS
        self._assign_unique_ids()
        inline_reasoning, text = self._splitter.get_reasoning_and_answer()
        tool_calls = [ToolCall(call.id, call.name, call.arguments) for call in self._calls]
        # A server needs its reasoning back in the form in which it sent it, even if it is empty.
        fields: Message = {name: "".join(parts) for name, parts in self._reasoning_parts.items()}
        reasoning = next(filter(None, fields.values()), inline_reasoning)
        if self._reasoning_details:
            fields["reasoning_details"] = self._reasoning_details
        if self._calls:
            fields["content"] = "".join(self._content_parts) or None
            fields["tool_calls"] = [
                encode_call(call) | partial.provider_fields
                for call, partial in zip(tool_calls, self._calls, strict=True)
            ]
        return ModelResponse(text, tool_calls, self.finish_reason or "stop", reasoning, self._usage, fields)

    def _add_reasoning_detail(self, detail: dict[str, Any], *, is_fragment: bool) -> None:
        """Append one of OpenRouter's `reasoning_details`. A stream splits their text, and sends its signature last."""
        previous = self._reasoning_details[-1] if is_fragment and self._reasoning_details else {}
        text_field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        is_same_block = all(previous.get(name) == detail.get(name) for name in ("type", "index"))
        if text_field and is_same_block and not previous.get("signature"):
            text = (previous.get(text_field) or "") + (detail.get(text_field) or "")
            previous |= {name: value for name, value in detail.items() if value} | {text_field: text}
        else:
            self._reasoning_details.append(dict(detail))

    def _add_call_fragment(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call = self._find_continued_call(fragment, name, arguments)
        if call is None:
            self._calls.append(call := _PartialCall(fragment.get("index"), fragment.get("id")))
        call.name += "" if name == call.name else name
        call.arguments += arguments
        # Gemini rejects the next request unless it contains the call's thought signature.
        if extra_content := fragment.get("extra_content"):
            call.provider_fields["extra_content"] = extra_content

    def _find_continued_call(self, fragment: dict[str, Any], name: str, arguments: str) -> _PartialCall | None:
        """Return the call that `fragment` continues, or None if it starts one.

        Servers may omit the index, always send 0, or repeat the name and id in every fragment.
        """
        index, call_id = fragment.get("index"), fragment.get("id")
        candidates = [call for call in self._calls if index is None or call.index == index]
        if not candidates:
            return None
        call = next((call for call in reversed(candidates) if call_id and call.id == call_id), candidates[-1])
        if not name or not call.name:
            return call
        if call_id and call.id and call_id != call.id:
            return None
        starts_new_call = name != call.name or arguments.lstrip().startswith("{")
        return None if starts_new_call and parse_object(call.arguments) is not None else call

    def _assign_unique_ids(self) -> None:
        """Replace missing and duplicate ids, which some servers send."""
        used_ids: set[str] = set()
        for call in self._calls:
            if not call.id or call.id in used_ids:
                call.id = secrets.token_hex()[:_GENERATED_ID_LENGTH]
            used_ids.add(call.id)
