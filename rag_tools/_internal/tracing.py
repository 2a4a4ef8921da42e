"""OpenTelemetry spans that follow the GenAI semantic conventions.

An application that sets a tracer provider has imported `opentelemetry.trace`. Until then, this module imports
nothing and records nothing.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic_core import to_json

from rag_tools._internal.unicode import replace_lone_surrogates

CAPTURE_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_CONTENT_VALUES = frozenset({"true", "span_only", "span_and_event"})

if "OTEL_PYTHON_TRACER_PROVIDER" in os.environ:
    import opentelemetry.trace

    opentelemetry.trace.get_tracer_provider()  # Loads the provider that the variable names.


class Span:
    """A started span. A `with` block makes it the current span, and ends it.

    A generator must not yield inside that block, because its consumer would run with the span as current. It calls
    `activate` around each part that does not yield, and `end` when it finishes.

    Attributes:
        is_recording: Whether the span is recorded. Check it before computing an expensive attribute.
    """

    def __init__(self, span: Any = None) -> None:
        self._span = span
        self.is_recording: bool = span is not None and span.is_recording()

    @property
    def records_content(self) -> bool:
        """Whether the application has asked for the text of messages, queries, arguments and results."""
        return self.is_recording and os.environ.get(CAPTURE_CONTENT_VARIABLE, "").lower() in _CAPTURE_CONTENT_VALUES

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Set attributes that hold no user text. Values that are None are omitted."""
        if self.is_recording:
            self._span.set_attributes(_omit_none_values(attributes))

    def set_content(self, name: str, value: Any) -> None:
        """Set an attribute that holds user text, if `records_content`. Values other than strings become JSON."""
        if not self.records_content:
            return
        try:
            text = value if isinstance(value, str) else to_json(value, fallback=_get_type_name).decode()
        except ValueError:  # Tracing must not fail the operation.
            text = _get_type_name(value)
        self._span.set_attribute(name, replace_lone_surrogates(text))

    def set_error(self, error: BaseException | str) -> None:
        """Mark the span as failed, with an exception or the name of an error type. An exception's text is content."""
        if not self.is_recording:
            return
        from opentelemetry.trace import StatusCode

        self._span.set_attribute("error.type", error if isinstance(error, str) else _get_type_name(error))
        self._span.set_status(StatusCode.ERROR)
        if isinstance(error, BaseException) and self.records_content:
            self._span.record_exception(error)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this span the parent of the spans and tasks that start in the block, without ending it."""
        if self._span is None:
            yield
            return
        from opentelemetry.trace import use_span

        with use_span(self._span, record_exception=False, set_status_on_exception=False):
            yield

    def end(self, error: BaseException | None = None) -> None:
        """End the span, as failed if `error` is an `Exception`. A cancellation is not a failure."""
        if self._span is not None:
            if isinstance(error, Exception):
                self.set_error(error)
            self._span.end()

    def __enter__(self) -> Self:
        if self._span is not None:
            self._activation = self.activate()
            self._activation.__enter__()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._span is not None:
            self._activation.__exit__(None, None, None)
            self.end(error)


DISABLED_SPAN = Span()


def is_tracing_enabled() -> bool:
    """Return whether the application has set a tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    # Without a provider, `get_tracer_provider` reads the environment, which would add a tenth to a small tool call.
    if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
        return False
    from opentelemetry.trace import get_tracer_provider

    return _get_tracer(get_tracer_provider()) is not None


def start_span(
    operation: str,
    target: str | None = None,
    attributes: Mapping[str, Any] | None = None,
    *,
    kind: Literal["internal", "client"] = "internal",
) -> Span:
    """Start a child of the current span, or return `DISABLED_SPAN` if there is no tracer provider.

    Args:
        operation: The `gen_ai.operation.name`, such as "chat", "retrieval" or "execute_tool".
        target: The name of the model, data source or tool. The span is named "{operation} {target}".
        attributes: Attributes that hold no user text. Values that are None are omitted.
        kind: "client" for a request to another process.
    """
    if not is_tracing_enabled():
        return DISABLED_SPAN
    from opentelemetry.trace import SpanKind, get_tracer_provider

    return Span(
        _get_tracer(get_tracer_provider()).start_span(
            f"{operation} {target}" if target else operation,
            kind=SpanKind[kind.upper()],
            attributes={"gen_ai.operation.name": operation, **_omit_none_values(attributes or {})},
        )
    )


@lru_cache(maxsize=1)
def _get_tracer(provider: Any) -> Any:
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    return None if isinstance(provider, ProxyTracerProvider | NoOpTracerProvider) else provider.get_tracer("rag_tools")


def _omit_none_values(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _get_type_name(value: object) -> str:
    return type(value).__qualname__
