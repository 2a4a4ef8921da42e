"""Record OpenTelemetry spans in memory."""

from contextlib import contextmanager
from unittest import mock

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


@contextmanager
def record_spans():
    """Yield a function that returns the finished spans. `set_tracer_provider` is avoided: it cannot be undone."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with mock.patch("opentelemetry.trace._TRACER_PROVIDER", provider):
        yield exporter.get_finished_spans
