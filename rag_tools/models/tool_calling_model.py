"""The interface between the agent and a model, and the span that records each call through it."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import Any, Protocol, runtime_checkable

from rag_tools._internal.concurrency import iterate_sync
from rag_tools._internal.tracing import DISABLED_SPAN, Span, start_span
from rag_tools.errors import ModelError
from rag_tools.models.messages import build_assistant_message, get_text
from rag_tools.models.protocol import ModelRequest, ModelResponse
from rag_tools.tools.context import Messages
from rag_tools.tools.formats import Format


@runtime_checkable
class ToolCallingModel(Protocol):
    """A chat model that can call tools. To add a provider, subclass this and implement `astream_response`.

    Attributes:
        name: The model's name.
        provider: The provider's name in traces.
        tool_format: The format of the definitions in `ModelRequest.tools`.
        inline_tools: Whether tools can be added between the messages, in the format "responses" or "anthropic".
    """

    name: str = "custom"
    provider: str = "custom"
    tool_format: Format = "openai"
    inline_tools: bool = False

    @abstractmethod
    def astream_response(self, request: ModelRequest) -> AsyncGenerator[str | ModelResponse]:
        """Send one request.

        Args:
            request: The messages, tools and options.

        Yields:
            The chunks of the answer's text, and last the complete response.

        Raises:
            ModelError: If the request fails or the response is incomplete.
        """

    def stream_text(self, messages: Messages, **options: Any) -> Iterator[str]:
        """Stream the model's answer, without its reasoning.

        Args:
            messages: Messages in the Chat Completions format.
            **options: Request fields, which take precedence over the model's own.

        Returns:
            An iterator of text chunks.

        Raises:
            ModelError: If the request fails or the response is incomplete.
        """
        return iterate_sync(self.astream_text(messages, **options))

    async def astream_text(self, messages: Messages, **options: Any) -> AsyncGenerator[str]:
        """Stream the model's answer asynchronously, without its reasoning.

        Args:
            messages: Messages in the Chat Completions format.
            **options: Request fields, which take precedence over the model's own.

        Yields:
            Text chunks.

        Raises:
            ModelError: If the request fails or the response is incomplete.
        """
        async with aclosing(call_model(self, ModelRequest(messages, options=options))) as items:
            async for item in items:
                if isinstance(item, str):
                    yield item


def call_model(model: ToolCallingModel, request: ModelRequest) -> AsyncGenerator[str | ModelResponse]:
    """Return the items of `model.astream_response`, within a span. The text always precedes the response."""
    attributes = {"gen_ai.provider.name": model.provider, "gen_ai.request.model": model.name}
    span = start_span("chat", model.name, attributes, kind="client")
    return iterate_in_span(span, _stream_response(model, request, span))


def iterate_in_span[T](span: Span, items: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Return `items`, with `span` current while they are produced but not while they are consumed. End it after."""

    async def iterate_items() -> AsyncGenerator[T]:
        error = None
        try:
            async with aclosing(items):
                while True:
                    with span.activate():
                        item = await anext(items, None)
                    if item is None:
                        return
                    yield item
        except Exception as caught:
            error = caught
            raise
        finally:
            span.end(error)

    return items if span is DISABLED_SPAN else iterate_items()


async def _stream_response(
    model: ToolCallingModel, request: ModelRequest, span: Span
) -> AsyncGenerator[str | ModelResponse]:
    response, has_text = None, False
    async with aclosing(model.astream_response(request)) as items:
        async for item in items:
            if isinstance(item, str):
                has_text = True
                yield item
            else:
                response = item
    if not isinstance(response, ModelResponse):
        raise ModelError(f'`astream_response` of the model "{model.name}" must yield a ModelResponse last.')
    if span.is_recording:
        _record_response(span, request, response)
    if response.text and not has_text:
        yield response.text
    yield response


def _record_response(span: Span, request: ModelRequest, response: ModelResponse) -> None:
    span.set_attributes(
        {
            "gen_ai.response.finish_reasons": [response.finish_reason],
            "gen_ai.usage.input_tokens": response.usage.input_tokens,
            "gen_ai.usage.output_tokens": response.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": response.usage.cached_input_tokens,
        }
    )
    if span.records_content:
        output = _convert_for_span(build_assistant_message(response.text, response.tool_calls))
        span.set_content("gen_ai.input.messages", [_convert_for_span(message) for message in request.messages])
        span.set_content("gen_ai.output.messages", [output | {"finish_reason": response.finish_reason}])


def _convert_for_span(message: Mapping[str, Any]) -> dict[str, Any]:
    """Return `message` in the format of OpenTelemetry's GenAI conventions."""
    text = get_text(message)
    if message.get("role") == "tool":
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": message["tool_call_id"], "response": text}],
        }
    calls = [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()]
    return {"role": message.get("role"), "parts": [{"type": "text", "content": text}, *calls] if text else calls}
