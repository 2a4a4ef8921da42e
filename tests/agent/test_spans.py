import pytest

from rag_tools import Agent, ModelError
from tests.support.chat_server import Failure, call
from tests.support.tracing import record_spans

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def get_weather(city: str):
    return "rain"


def get_own_spans(get_spans):
    return [span for span in get_spans() if span.instrumentation_scope.name == "rag_tools"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_model_and_tool_spans_are_children_of_the_turn(server, api, is_streamed):
    server.add(call("get_weather", city="Oslo"), "Wet.")
    agent = Agent(tools=[get_weather])
    with record_spans() as get_spans:
        list(agent.stream("Secret question")) if is_streamed else agent.chat("Secret question")
    *children, turn = get_own_spans(get_spans)
    assert [span.attributes["gen_ai.operation.name"] for span in children] == ["chat", "execute_tool", "chat"]
    assert turn.name == "invoke_agent Agent" and {span.parent.span_id for span in children} == {turn.context.span_id}
    attributes = children[0].attributes
    assert (attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"]) == (10, 5)
    assert not any("Secret" in span.to_json() for span in get_spans())


def test_text_is_recorded_on_request(server, monkeypatch):
    monkeypatch.setenv(CAPTURE_VARIABLE, "true")
    server.add(call("get_weather", city="Oslo"), "Wet.")
    with record_spans() as get_spans:
        Agent(tools=[get_weather]).chat("Question")
    attributes = get_own_spans(get_spans)[2].attributes
    assert all(text in attributes["gen_ai.input.messages"] for text in ("Question", "Oslo", "rain"))
    assert "Wet." in attributes["gen_ai.output.messages"]


def test_failed_call_marks_its_span(server):
    server.add(Failure(400))
    with record_spans() as get_spans, pytest.raises(ModelError):
        Agent().chat("Question")
    assert [span.attributes["error.type"] for span in get_own_spans(get_spans)] == ["ModelError", "ModelError"]
