import json
import uuid

import pytest

from rag_tools import ModelError, ToolSelector, UsageError
from tests.support.chat_server import ChatServer
from tests.support.sample_catalog import catalog, definition

TOOLS = [*catalog()[:3], definition("svc_9", "Internal endpoint.")]
REQUESTS = ["How many vacation days do I have left?", "Show my leave balance"]


class ScriptedModel:
    """Answers `response` for svc_9, and two requests that repeat the description for any other tool."""

    def __init__(self, response=None, name=None, failing_tool=None):
        self.name, self.failing_tool, self.requested_names = name or uuid.uuid4().hex, failing_tool, []
        self.response = json.dumps(REQUESTS) if response is None else response

    def stream_text(self, messages, **options):
        tool = json.loads(messages[-1]["content"])
        if tool["name"] == self.failing_tool:
            raise ModelError("The quota is used up.")
        self.requested_names.append(tool["name"])
        yield self.response if tool["name"] == "svc_9" else json.dumps([tool["description"], tool["name"]])

    async def astream_text(self, messages, **options):
        for chunk in self.stream_text(messages):
            yield chunk


@pytest.mark.parametrize(
    "response",
    [
        json.dumps(REQUESTS),
        f"<think>[1]</think>Sure:\n```json\n{json.dumps([*REQUESTS, REQUESTS[0], '', 7])}\n```",
        json.dumps({"requests": REQUESTS}),
        f"Here are two:\n1. {REQUESTS[0]}\n2) {REQUESTS[1]}",
        "\n".join(REQUESTS),
    ],
)
def test_generated_examples_are_parsed_and_learned(response):
    selector, progress = ToolSelector(TOOLS), []
    assert selector.generate_examples(ScriptedModel(response), on_progress=progress.append)["svc_9"] == REQUESTS
    assert selector.select("What is my remaining holiday allowance?").names[0] == "svc_9"
    assert progress == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_examples_are_cached_by_tool_and_model(tmp_path):
    model, path = ScriptedModel(), tmp_path / "learned.jsonl"
    ToolSelector(TOOLS, learned=path).generate_examples(model)
    line_count = len(path.read_text().splitlines())
    same_model, other_model = ScriptedModel(name=model.name), ScriptedModel()
    selector = ToolSelector(TOOLS, learned=path)
    assert selector.generate_examples(same_model, 1)["svc_9"] == REQUESTS[:1]
    assert same_model.requested_names == [] and len(path.read_text().splitlines()) == line_count
    selector.add(definition("svc_9", "Leave balance."))
    selector.generate_examples(same_model)
    selector.generate_examples(other_model, tools=["send_email"])
    assert (same_model.requested_names, other_model.requested_names) == (["svc_9"], ["send_email"])


def test_interrupted_run_resumes():
    selector, model = ToolSelector(TOOLS), ScriptedModel(failing_tool="svc_9")
    with pytest.raises(ModelError, match="quota"):
        selector.generate_examples(model, max_concurrency=1)
    resumed_model = ScriptedModel(name=model.name)
    assert all(selector.generate_examples(resumed_model).values()) and resumed_model.requested_names == ["svc_9"]


def test_response_without_requests_is_reported_and_not_cached(caplog):
    selector, model = ToolSelector(TOOLS), ScriptedModel("I cannot help with that.")
    assert selector.generate_examples(model)["svc_9"] == [] and "svc_9" in caplog.text
    with pytest.raises(ModelError, match="no list"):
        selector.generate_examples(model, tools=["svc_9"])
    assert model.requested_names.count("svc_9") == 2


@pytest.mark.parametrize("options", [{"examples_per_tool": 0}, {"examples_per_tool": 101}, {"tools": ["svc_8"]}])
def test_invalid_argument_makes_no_model_call(options):
    model = ScriptedModel()
    with pytest.raises(UsageError, match=next(iter(options))):
        ToolSelector(TOOLS).generate_examples(model, **options)
    assert model.requested_names == []


def test_model_is_resolved_by_name(monkeypatch):
    with ChatServer(json.dumps(REQUESTS)) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        assert ToolSelector(TOOLS[-1:]).generate_examples(uuid.uuid4().hex) == {"svc_9": REQUESTS}
