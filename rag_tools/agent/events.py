"""The events of an agent's stream: text chunks as plain strings, tool events, and last the Reply."""

from dataclasses import dataclass, field
from typing import Any

from rag_tools.models.protocol import Usage
from rag_tools.tools.call import ToolCall
from rag_tools.tools.citations.markers import resolve_citations
from rag_tools.tools.passage import Passage
from rag_tools.tools.result import ToolResult


@dataclass(frozen=True)
class ToolStarted:
    """A tool call has started.

    Attributes:
        call: The model's call.
    """

    call: ToolCall


@dataclass(frozen=True)
class ToolProgress:
    """A running tool has reported progress.

    Attributes:
        call: The model's call.
        item: The value that the tool yielded or passed to `ToolContext.progress`.
    """

    call: ToolCall
    item: Any


@dataclass(frozen=True)
class ToolFinished:
    """A tool call has finished.

    Attributes:
        call: The model's call.
        result: Its result, which may be an error.
    """

    call: ToolCall
    result: ToolResult


@dataclass(frozen=True)
class Reply:
    """The answer to one message.

    Attributes:
        content: The answer's text.
        sources: The passages that tools returned. The citation `[n]` in `content` means `sources[n - 1]`.
        results: The result of each tool call, in call order.
        stop_reason: "return_direct", "max_steps", or the server's finish reason: "stop", "length" or "content_filter".
        reasoning: The reasoning text of the model's last response, if the server sent any.
        usage: The token counts of the turn's model calls, including those of `ToolContext.stream_chunks`.
        output: The answer as the agent's `output_type`, or None if there is no such type.
    """

    content: str
    sources: list[Passage]
    results: list[ToolResult]
    stop_reason: str
    reasoning: str = ""
    usage: Usage = field(default_factory=Usage)
    output: Any = None

    @property
    def cited_sources(self) -> list[Passage]:
        """The passages that `content` cites."""
        return resolve_citations(self.content, self.sources)

    def __str__(self) -> str:
        return self.content


Event = str | ToolStarted | ToolProgress | ToolFinished | Reply
