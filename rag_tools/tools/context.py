"""What a running tool can access besides its arguments."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from rag_tools.errors import ModelError
from rag_tools.tools.call import ApprovalCallback
from rag_tools.tools.citations.registry import CitationRegistry

Messages = Sequence[Mapping[str, Any]]


@runtime_checkable
class ChatModel(Protocol):
    """A model that streams text in response to OpenAI-style messages."""

    def stream_text(self, messages: Messages, **options: Any) -> Iterator[str]:
        """Stream the model's response.

        Args:
            messages: The conversation, in the Chat Completions format.
            **options: The provider's request parameters, such as `max_tokens`.

        Returns:
            An iterator over the chunks of text.
        """

    def astream_text(self, messages: Messages, **options: Any) -> AsyncIterator[str]:
        """Stream the model's response from async code.

        Args:
            messages: The conversation, in the Chat Completions format.
            **options: The provider's request parameters, such as `max_tokens`.

        Returns:
            An async iterator over the chunks of text.
        """


@dataclass(frozen=True)
class TextStream:
    """The chunks of a model's response. Iterate with `for` in a sync tool, and with `async for` in an async one.

    Attributes:
        model: The model, which is called when iteration starts.
        messages: The messages of the request.
        options: The provider's request parameters.
    """

    model: ChatModel
    messages: Messages
    options: Mapping[str, Any]

    def __iter__(self) -> Iterator[str]:
        return self.model.stream_text(self.messages, **self.options)

    def __aiter__(self) -> AsyncIterator[str]:
        return self.model.astream_text(self.messages, **self.options)


@dataclass(slots=True)
class ToolContext[Deps = Any]:
    """The state of one call. Annotate a parameter with this class to receive it; the model cannot see or set it.

    Attributes:
        deps: The application's own objects.
        call_id: The model's id for the call.
        host: The framework's runtime or context.
        on_progress: The callback that `progress` calls.
        model: The model that `stream_chunks` calls.
        cancelled: True after a cancellation or a timeout. Long work in a thread should check it and stop.
        observations: The lines that `observe` has added.
        on_approval: The callback that approves calls. Pass it on when a tool calls other tools.
        citations: The registry that numbers the sources of this call's result.
    """

    deps: Deps = None  # type: ignore[assignment]
    call_id: str | None = None
    host: Any = None
    on_progress: Callable[[Any], object] | None = None
    model: ChatModel | None = None
    cancelled: bool = False
    observations: list[str] = field(default_factory=list)
    on_approval: ApprovalCallback | None = None
    citations: CitationRegistry | None = None

    def progress(self, text: Any) -> None:
        """Report progress to the user. The model does not read it.

        Args:
            text: A message, or any other object that the application can display.
        """
        if self.on_progress is not None and not self.cancelled:
            self.on_progress(text)

    def observe(self, text: str) -> None:
        """Append a line to the result that the model reads.

        Args:
            text: The line.
        """
        self.observations.append(str(text))

    def stream_chunks(self, messages: str | Messages, *, instructions: str = "", **options: Any) -> TextStream:
        """Send a request to the model of the running agent.

        Args:
            messages: A prompt, or messages in the Chat Completions format.
            instructions: A system prompt.
            **options: The provider's request parameters, such as `max_tokens`.

        Returns:
            The chunks of the response, for `for` or `async for`.

        Raises:
            ModelError: If the call has no model.
        """
        if self.model is None:
            raise ModelError(
                "This tool calls a model, but the call has none. Run it in an Agent, or supply one with `model=`, "
                "as in `tool.call(arguments, model=...)`."
            )
        system_messages = [{"role": "system", "content": instructions}] if instructions else []
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return TextStream(self.model, [*system_messages, *messages], options)
