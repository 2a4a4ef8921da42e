"""Converts a history into the messages of Anthropic's API."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.models.messages import INSTRUCTION_ROLES, get_parts, get_text, load_provider_items, parse_object
from rag_tools.models.protocol import Message
from rag_tools.tools.formats import legal_name
from rag_tools.tools.result import Image

type Block = dict[str, Any]

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_encode_canonical_json = json.JSONEncoder(sort_keys=True).encode


def split_instructions(messages: Sequence[Mapping[str, Any]]) -> tuple[list[Block], Sequence[Mapping[str, Any]]]:
    """Return the blocks of the leading system messages, and the other messages."""
    instructions = list(takewhile(lambda message: message["role"] in INSTRUCTION_ROLES, messages))
    return [block for message in instructions for block in _encode_parts(message)], messages[len(instructions) :]


class MessageEncoder:
    """Encodes the messages of one request in order.

    The API rejects a thinking block once anything before it has changed, as it does when history is cut. Each response
    is stored with the hash of its prompt, so its thinking is sent exactly while that prompt is intact.

    Args:
        model_id: The model. The thinking of other models is not sent.
        preamble: The tools and the system prompt.
        checks_prefix: Whether the model binds thinking to its prefix.
    """

    def __init__(self, model_id: str, preamble: Any, *, checks_prefix: bool) -> None:
        self.messages: list[Message] = []
        self.has_tool_additions = False
        self._model_id, self._checks_prefix = model_id, checks_prefix
        self._digest = hashlib.sha256(_encode_canonical_json(preamble).encode())
        self._hashed_count = 0
        self._result_blocks: list[Block] = []
        self._call_counts: Counter[str] = Counter()

    def hash_prefix(self) -> str:
        """Return the hash of the preamble and of the messages so far. Call it before each stored response."""
        self._digest.update(_encode_canonical_json(self.messages[self._hashed_count :]).encode())
        self._hashed_count = len(self.messages)
        return self._digest.hexdigest()[:16]

    def add_message(self, message: Mapping[str, Any]) -> None:
        """Append the encoding of a message in the Chat Completions format, or of a tool addition."""
        role, content = message["role"], message.get("content")
        is_plain_text = isinstance(content, str) and len(message) == 2 and role in ("user", "assistant")
        if is_plain_text and content and not content.isspace():
            self.messages.append(dict(message))
            return
        if role == "assistant":
            blocks = self._encode_assistant_message(message)
        elif role == "tool":
            role, blocks = "user", [self._encode_tool_result(message)]
        else:
            blocks = list(_encode_parts(message))
            is_addition = any(block["type"] == "tool_addition" for block in blocks)
            self.has_tool_additions |= is_addition
            # Few models accept other system messages, and only in some positions.
            role = "system" if is_addition else "user"
        if not blocks:
            return
        if message["role"] == "tool" and self._result_blocks:
            self._result_blocks += blocks  # The results of one response share a message.
        else:
            self.messages.append({"role": role, "content": blocks})
            self._result_blocks = blocks if message["role"] == "tool" else []

    def _encode_assistant_message(self, message: Mapping[str, Any]) -> list[Block]:
        if (blocks := load_provider_items(message, self._model_id)) is None:
            blocks = list(_encode_text(get_text(message)))
            for call in message.get("tool_calls") or ():
                name, arguments = call["function"]["name"], parse_object(call["function"]["arguments"]) or {}
                blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        elif self._checks_prefix and message["provider_data"]["prefix_hash"] != self.hash_prefix():
            blocks = [block for block in blocks if block["type"] not in _THINKING_TYPES]
        for block in blocks:
            if block["type"] == "tool_use":
                self._call_counts[block["id"]] += 1
                block["id"] = self._encode_call_id(block["id"])
        return blocks

    def _encode_tool_result(self, message: Mapping[str, Any]) -> Block:
        content: Any = message.get("search_results") or get_text(message)
        if images := message.get("images"):
            content = [*_encode_text(get_text(message)), *map(_encode_image, images)]
        block = {
            "type": "tool_result",
            "tool_use_id": self._encode_call_id(message["tool_call_id"]),
            "content": content,
        }
        return block | {"is_error": True} if message.get("is_error") else block

    def _encode_call_id(self, call_id: str) -> str:
        """Return an id that is legal and unique in the request. That of another server may be neither."""
        count = self._call_counts[call_id]
        return legal_name(call_id if count < 2 else f"{call_id}_{count}")


def _encode_parts(message: Mapping[str, Any]) -> Iterator[Block]:
    for part in get_parts(message):
        match part:
            case {"type": "text", "text": str(text)}:
                yield from [part] if text.strip() else []
            case {"type": "image_url", "image_url": {"url": url}}:
                yield _encode_image(url)
            case {"type": "file", "file": {"file_data": file_data} as file}:
                media_type, _, data = file_data.removeprefix("data:").rpartition(";base64,")
                source = {"type": "base64", "media_type": media_type or "application/pdf", "data": data}
                yield {"type": "document", "source": source, "title": file.get("filename")}
            case {"type": "image_url" | "file" | "input_audio" as part_type}:
                raise UsageError(
                    f'Anthropic\'s API cannot take this "{part_type}" part. It takes text, an image with a `url`, '
                    "and a file with `file_data`."
                )
            case _:
                yield part


def _encode_text(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text.strip() else []  # The API rejects a blank block.


def _encode_image(uri: str) -> Block:
    image = Image.from_uri(uri)
    if image.url:
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    media_type = "image/jpeg" if image.mime_type == "image/jpg" else image.mime_type
    if media_type not in _IMAGE_TYPES:
        return {"type": "text", "text": f"[An image of type {media_type} is not shown: the model cannot read it.]"}
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": image.data}}
