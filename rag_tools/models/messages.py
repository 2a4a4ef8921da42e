"""Reads and builds the messages of a history, which has the Chat Completions format on every API.

That format cannot hold signed reasoning or the calls of built-in tools. An assistant message from another API
therefore also keeps the response's own items, under `provider_data`.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from rag_tools.models.protocol import Message
from rag_tools.tools.call import ToolCall
from rag_tools.tools.formats import legal_name

INSTRUCTION_ROLES = ("system", "developer")
TRUNCATION_REASONS = ("length", "content_filter")
# With empty arguments, a truncated call would run with its defaults. Invalid JSON makes it fail.
TRUNCATED_ARGUMENTS = "{"


def get_parts(message: Mapping[str, Any]) -> Sequence[Any]:
    """Return the content of `message` as a list of parts."""
    content = message.get("content") or ()
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def get_text(message: Mapping[str, Any]) -> str:
    """Return the text of `message`, without its attachments."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def build_assistant_message(text: str, calls: Sequence[ToolCall]) -> Message:
    """Return the message for a response with `text` and `calls`."""
    message: Message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [encode_call(call) for call in calls]
    return message


def encode_call(call: ToolCall) -> dict[str, Any]:
    """Encode `call` for the history, where an illegal name or invalid JSON would fail every later request."""
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    function = {"name": legal_name(call.name or "unnamed"), "arguments": arguments if parse_object(arguments) else "{}"}
    return {"id": call.id, "type": "function", "function": function}


def parse_object(text: str) -> dict[str, Any] | None:
    """Return the JSON object in `text`, or None if it holds anything else."""
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def build_provider_data(message: Message, model_id: str, items: list[Any], **fields: str) -> Message:
    """Return the field that keeps `items`, the API's own form of the assistant message `message`."""
    # As JSON text, because some databases reorder object keys.
    data = {"model": model_id, "message_hash": hash_message(message), "items": json.dumps(items), **fields}
    return {"provider_data": data}


def load_provider_items(message: Mapping[str, Any], model_id: str) -> list[Any] | None:
    """Return the API's own form of `message`, or None if another model wrote it or it has been edited since."""
    data = message.get("provider_data")
    if not data or data["model"] != model_id or data["message_hash"] != hash_message(message):
        return None
    items: list[Any] = json.loads(data["items"])
    return items


def hash_message(message: Mapping[str, Any]) -> str:
    """Return a hash of the role, the text and the calls of `message`."""
    calls = json.dumps(message["tool_calls"], sort_keys=True) if message.get("tool_calls") else ""
    text = f"{message['role']}\0{get_text(message)}\0{calls}"
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
