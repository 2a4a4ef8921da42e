import json
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from rag_tools import Agent, ModelError, UsageError
from tests.support.chat_server import Reply, call


class Forecast(BaseModel):
    city: str
    day: date
    unit: str = "C"


class Node(BaseModel):
    children: list[Node]


@dataclass
class Point:
    x: int


def get_weather():
    return "rain"


def test_answer_is_validated_after_tool_calls(server, api):
    server.add(call("get_weather"), '{"city": "Oslo", "day": "2027-01-02", "unit": null}')
    reply = Agent(tools=[get_weather], output_type=Forecast).chat("Weather?")
    assert reply.output == Forecast(city="Oslo", day=date(2027, 1, 2))
    field = {"openai": "response_format", "responses": "text", "anthropic": "output_config"}[api]
    assert '"city"' in json.dumps(server.requests[0][field]) and server.requests[1].extends(server.requests[0])


@pytest.mark.parametrize(
    ("output_type", "answer", "expected"),
    [
        (list[Point], '{"value": [{"x": 1}]}', [Point(1)]),
        (Literal["yes", "no"], '```json\n{"value": "no"}\n```', "no"),
        (dict[str, int], '{"value": {"a": 1}}', {"a": 1}),
        (Point | None, '{"value": null}', None),
        (Node, '{"children": [{"children": []}]}', Node(children=[Node(children=[])])),
    ],
)
def test_other_types_are_supported(server, api, output_type, answer, expected):
    server.add(answer)
    assert Agent().chat("Go", output_type=output_type).output == expected


def test_invalid_answer_is_sent_back_with_its_errors(server, api):
    server.add('{"city": "Oslo"}', '{"city": "Oslo", "day": "2027-01-02"}')
    assert Agent(output_type=Forecast).chat("Weather?").output.city == "Oslo"
    assert "day: Field required" in server.requests[1].user_text


@pytest.mark.parametrize(("step", "request_count"), [("Rain.", 3), (Reply('{"ci', finish_reason="length"), 1)])
def test_answer_that_stays_invalid_is_a_model_error(server, step, request_count):
    server.default = step
    with pytest.raises(ModelError, match="not a valid `output_type`"):
        Agent(output_type=Forecast).chat("Weather?")
    assert len(server.requests) == request_count


@pytest.mark.parametrize("output_type", [Agent, Point(1), "Forecast", {"type": "object"}])
def test_invalid_output_type_is_rejected(output_type):
    with pytest.raises(UsageError, match="output_type"):
        Agent(output_type=output_type)
