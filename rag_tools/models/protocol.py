"""The provider-independent request and response that the agent exchanges with a model client."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rag_tools.tools.call import ToolCall

type Message = dict[str, Any]
type ToolChoice = str | Mapping[str, Any]


@dataclass(frozen=True)
class Usage:
    """Token counts, as the server reported them. Two of them can be added.

    Attributes:
        input_tokens: All tokens of the prompt, including the cached ones.
        output_tokens: All generated tokens, including those of reasoning.
        cached_input_tokens: The input tokens that were read from the prompt cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_input_tokens + other.cached_input_tokens,
        )


@dataclass(frozen=True)
class OutputSchema:
    """The JSON that a model's answer must be.

    Attributes:
        name: A name for the schema that providers accept.
        schema: A JSON Schema of an object.
        strict: Whether `schema` follows the rules of the provider's strict mode.
    """

    name: str
    schema: Mapping[str, Any]
    strict: bool


@dataclass(frozen=True)
class ModelRequest:
    """One call to a model.

    Attributes:
        messages: Messages in the Chat Completions format. A tool message may also have `is_error`, `images` (a list of
            URIs) and `search_results`. If the model has `inline_tools`, some items are tool additions in its format.
        tools: Tool definitions in the model's `tool_format`, and the provider's built-in tools.
        tool_choice: A mode, or a dict in the Chat Completions format.
        options: Further request fields, such as `temperature`.
        stream: Whether the server should stream its response.
        output_schema: The schema of the answer, if it must be JSON.
        cache_prompt: Whether a later request is likely to extend this one, so that caching it pays.
    """

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: ToolChoice = "auto"
    options: Mapping[str, Any] = field(default_factory=dict)
    stream: bool = True
    output_schema: OutputSchema | None = None
    cache_prompt: bool = False


@dataclass(frozen=True)
class ModelResponse:
    """A model's complete response.

    Attributes:
        text: The text for the user, without reasoning.
        tool_calls: The calls, each with a unique id.
        finish_reason: "stop", "tool_calls", "length", "content_filter", or "pause" if the model needs another request
            to finish its answer.
        reasoning: The reasoning text that the server sent, if any.
        usage: The token counts.
        message_fields: JSON data to keep in the assistant message, which later requests contain.
    """

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    finish_reason: str = "stop"
    reasoning: str = ""
    usage: Usage = Usage()
    message_fields: Mapping[str, Any] = field(default_factory=dict)
