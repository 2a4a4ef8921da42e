"""Our tools through our server, the official client and back, on every transport."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from hypothesis import given, settings
from hypothesis import strategies as st

from rag_tools import Image
from tests.integrations.mcp.served_tools import PIXEL, TOOLS


def test_definitions_survive(remote):
    def describe(tool):
        return tool.name, tool.description, tool.schema, tool.icon, tool.return_direct, list(tool.examples)

    assert [describe(tool) for tool in remote] == [describe(tool) for tool in TOOLS]
    assert [tool.response_schema for tool in remote][:2] == [tool.response_schema for tool in TOOLS][:2]


def test_structured_results_survive(remote):
    result = remote["weather"].call({"city": "Oslo"})
    assert result.value == {"city": "Oslo", "degrees": 4.5, "note": None}
    assert result.content == TOOLS[0].call({"city": "Oslo"}).content


def test_a_result_that_is_no_object_survives(remote):
    leaf = {"title": "leaf", "children": []}
    assert remote["children"].call({"tree": {"title": "root", "children": [leaf]}}).value == [leaf]
    assert remote["children"].call({"tree": leaf}).value == []
    assert remote["count"].call({"up_to": 0}).value == 0


@settings(max_examples=15)
@given(st.text())
def test_any_text_survives_under_an_alias(remote, text):
    result = remote["say it/back"].call({"text": text})
    assert (result.content, result.value, result.name, result.return_direct) == (text, text, "say it/back", True)


def test_images_survive(remote):
    result = remote["picture"].call()
    assert (result.content, result.images) == ("A pixel.", (PIXEL, Image(url="https://example.com/pixel.png")))


def test_errors_survive_and_exception_text_stays_on_the_server(remote):
    tool_error, crash = (remote["fail"].call({"is_expected": is_expected}) for is_expected in (True, False))
    assert tool_error.is_error and tool_error.content == TOOLS[5].call({"is_expected": True}).content
    assert crash.is_error and "hunter2" not in crash.artifact.model_dump_json()


async def test_progress_arrives_in_order_before_the_result(remote):
    expected = [f"step {number}" for number in range(30)]
    *progress, result = [item async for item in remote["count"].astream({"up_to": 30})]
    assert (progress, result.value) == (expected, 30)
    assert list(remote["count"].stream({"up_to": 30}))[:-1] == expected


async def test_cancelling_a_call_stops_the_tool_on_the_server(remote):
    key = uuid.uuid4().hex
    async with aclosing(remote["hang"].astream({"key": key})) as items:
        assert await anext(items) == "started"
    assert (await remote["was_stopped"].acall({"key": key})).value is True


def test_calls_from_many_threads_and_loops_get_their_own_answers(remote):
    def call_echo(number):
        arguments = {"text": str(number)}
        echo = remote["say it/back"]
        return (echo.call(arguments) if number % 2 else asyncio.run(echo.acall(arguments))).content

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call_echo, range(24))) == [str(number) for number in range(24)]


def test_a_tool_that_prints_does_not_break_the_protocol(remote):
    assert remote["process_id"].call().value == remote["process_id"].call().value > 0


def test_output_that_cannot_be_encoded_does_not_end_the_server(remote):
    *progress, result = remote["find_undecodable_file"].stream()
    assert (progress, result.content) == (["1", "caf?"], "caf?")
