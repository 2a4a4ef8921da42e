"""What the requests of all three APIs have in common."""

import itertools
import json
import re

from tests.support.schema_rules import find_schema_error

LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
INPUT_TOKENS, CACHED_INPUT_TOKENS, OUTPUT_TOKENS = 10, 4, 5


class Request(dict):
    """A request's JSON body, with its `path`, `headers` (lower-case names) and the connection's `client_port`.

    Each API's subclass defines:
        api: "openai", "responses" or "anthropic".
        messages: The conversation in the Chat Completions format. Index the request for the API's own form.
        tools: The function definitions that the model can call, by name, in the order sent. They include those that
            were added in mid-conversation, and have their schema under "parameters".
        prompt: The API's own form of what a prefix cache sees, in order: tools, instructions, then each message.
    """

    api: str
    path: str
    headers: dict
    client_port: int

    @property
    def tool_names(self):
        return list(self.tools)

    @property
    def user_text(self):
        """The last user message."""
        return next((get_text(message) for message in reversed(self.messages) if message["role"] == "user"), "")

    @property
    def tool_replies(self):
        """The texts of the tool messages that end the request: the answers to the previous step's calls."""
        replies = itertools.takewhile(lambda message: message["role"] == "tool", reversed(self.messages))
        return [get_text(message) for message in replies][::-1]

    def extends(self, previous):
        """Return whether the prompt of `previous` is a prefix of this request's, key order included."""
        return json.dumps(self.prompt[: len(previous.prompt)]) == json.dumps(previous.prompt)

    def build_error_body(self, failure):
        error = {"message": failure.message, "type": "invalid_request_error", "param": None, "code": failure.code}
        return {"error": error}


def get_text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def split_words(text):
    return re.findall(r"\S+\s*|\s+", text or "")


def split_in_half(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def find_function_error(functions, api):
    """Return why `api` rejects one list of function definitions, or None."""
    if len({function["name"] for function in functions}) != len(functions):
        return "Invalid 'tools': names must be unique."
    for function in functions:
        if not LEGAL_NAME.fullmatch(function["name"]):
            return f"Invalid tool name {function['name']!r}: it does not match {LEGAL_NAME.pattern}."
        if (function.get("parameters") or {}).get("type", "object") != "object":
            return f"Invalid schema for function {function['name']!r}: it must be of type object."
    return find_schema_error(functions, api)


def find_unknown_field(body, *parameter_types):
    """Return an error for the first field of `body` that none of the SDK's TypedDicts declares, or None."""
    known_names = {name for parameter_type in parameter_types for name in parameter_type.__annotations__}
    return next((f"Unknown parameter: {name!r}." for name in body if name not in known_names), None)
