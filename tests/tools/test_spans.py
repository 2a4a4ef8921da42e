import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace

from rag_tools import Toolbox, ToolCall, tool
from rag_tools._internal.tracing import CAPTURE_CONTENT_VARIABLE
from tests.support.tracing import record_spans


@pytest.fixture
def get_spans():
    with record_spans() as get_finished_spans:
        yield get_finished_spans


@tool
def greet(name: str, token: str = ""):
    yield "working"
    with trace.get_tracer("application").start_as_current_span("inner"):
        pass
    if name == "Mallory":
        raise ConnectionError("private text")
    return f"Hello {name}"


@pytest.mark.parametrize(
    "execute",
    [
        lambda: greet.call({"name": "Ada"}, call_id="c1"),
        lambda: asyncio.run(greet.acall({"name": "Ada"}, call_id="c1")),
        lambda: list(greet.stream({"name": "Ada"}, call_id="c1")),
        lambda: list(tool(greet, timeout=30).stream({"name": "Ada"}, call_id="c1")),
        lambda: Toolbox([greet]).run([ToolCall("c1", "greet", {"name": "Ada"}), ToolCall("c2", "unknown")]),
    ],
    ids=["call", "acall", "inline stream", "threaded stream", "toolbox"],
)
def test_call_has_one_nested_span_without_text(get_spans, execute):
    with trace.get_tracer("application").start_as_current_span("outer"):
        execute()
    inner, span, outer = get_spans()
    assert (inner.parent, span.parent) == (span.context, outer.context)
    assert span.name == "execute_tool greet"
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "greet",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "c1",
    }


def test_failure_records_only_the_exception_type(get_spans):
    greet.call({"name": "Mallory"})
    span = get_spans()[-1]
    assert (span.status.is_ok, span.attributes["error.type"]) == (False, "ConnectionError")
    assert "private text" not in span.to_json()


def test_text_is_recorded_on_request_except_bound_arguments(get_spans, monkeypatch):
    monkeypatch.setenv(CAPTURE_CONTENT_VARIABLE, "true")
    greet.bind_arguments(token="secret").call({"name": "Ada"})
    span = get_spans()[-1]
    assert span.attributes["gen_ai.tool.call.arguments"] == '{"name":"Ada"}'
    assert span.attributes["gen_ai.tool.call.result"] == "Hello Ada"
    assert "secret" not in span.to_json()


def test_suspended_stream_does_not_hold_the_current_span(get_spans):
    stream = greet.stream({"name": "Ada"})
    next(stream)
    assert not trace.get_current_span().is_recording()
    stream.close()
    [span] = get_spans()
    assert span.status.is_ok


def test_call_without_a_provider_does_not_import_opentelemetry():
    code = "import sys, rag_tools; rag_tools.tool(lambda: 1, name='one').call(); print('opentelemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
