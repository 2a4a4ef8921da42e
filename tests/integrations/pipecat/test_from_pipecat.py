import asyncio
from datetime import date

import pytest
from pipecat.adapters.llm.schemas.direct_function import tool_options
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.adapters.llm.schemas.tools_schema import AdapterType, ToolsSchema
from pipecat.frames.frames import EndFrame, FunctionCallResultProperties, TTSSpeakFrame
from pipecat.services.llm_service import FunctionCallParams

from rag_tools import ToolDefinitionError, tool
from rag_tools_pipecat import from_pipecat, to_pipecat
from tests.integrations.pipecat.pipeline import start_conversation, wait_until
from tests.support.chat_server import ChatServer, call


async def forecast(params: FunctionCallParams, city: str, day: date, hours: int = 3):
    """The forecast for a city.

    Args:
        params: Pipecat's own.
        city: The city's name.
    """
    await params.llm.push_frame(TTSSpeakFrame("Let me check."))
    await params.result_callback("half way", properties=FunctionCallResultProperties(is_final=False))
    await params.result_callback([city, day.year, hours, params.app_resources, params.tool_call_id])


async def book(params: FunctionCallParams, **kwargs):
    """Book a trip.

    Args:
        params (FunctionCallParams): Pipecat's own.
        from (str): Where it starts.
        seats (int): How many seats.
        stops (list[str], optional): Cities on the way.
        budget (float or None): The most to pay. Defaults to no limit.
        extras: Anything else (optional).
    """
    assert params.arguments == kwargs
    await params.result_callback(kwargs)


def test_a_direct_function_runs_without_a_pipeline():
    converted = from_pipecat(forecast)
    assert (converted.name, converted.description) == ("forecast", "The forecast for a city.")
    assert list(converted.schema["properties"]) == ["city", "day", "hours"]
    assert converted.schema["properties"]["city"]["description"] == "The city's name."
    *progress, result = converted.stream({"city": "Oslo", "day": "2030-01-02"}, "db", call_id="c1")
    assert progress == ["Let me check.", "half way"]
    assert result.value == ["Oslo", 2030, 3, "db", "c1"]


def test_arguments_named_only_in_the_docstring_are_shown_and_checked():
    converted = from_pipecat(book)
    properties = converted.schema["properties"]
    assert converted.schema["required"] == ["from", "seats"]
    assert properties["from"] == {"type": "string", "description": "Where it starts."}
    assert properties["stops"] == {"type": "array", "items": {"type": "string"}, "description": "Cities on the way."}
    assert properties["budget"]["anyOf"] == [{"type": "number"}, {"type": "null"}]
    assert converted.call({"from": "Oslo", "seats": "2", "extras": [1]}).value == {
        "from": "Oslo",
        "seats": 2,
        "extras": [1],
    }
    assert converted.call({"from": "Oslo", "seats": "many"}).is_error


async def numpy_style(params, **kwargs):
    """Repeat.

    Parameters
    ----------
    times : int
        How often.
    """
    await params.result_callback(kwargs)


async def sphinx_style(params, **kwargs):
    """Repeat.

    :param int times: How often.
    """
    await params.result_callback(kwargs)


async def undocumented(params, **kwargs):
    await params.result_callback({"times": int(kwargs["times"])})


@pytest.mark.parametrize("function", [numpy_style, sphinx_style, undocumented])
def test_every_docstring_style_and_none_works(function):
    assert from_pipecat(function).call({"times": "2"}).value == {"times": 2}


def test_a_method_converts():
    class Bot:
        greeting = "Hello"

        async def greet(self, params: FunctionCallParams, role: str):
            await params.result_callback(f"{self.greeting}, {role}")

    assert from_pipecat(Bot().greet).call({"role": "guest"}).content == "Hello, guest"


async def test_a_late_result_is_awaited_and_a_missing_one_is_not():
    tasks = []

    async def late(params):
        async def answer():
            await asyncio.sleep(0.01)
            await params.result_callback("late")

        tasks.append(asyncio.create_task(answer()))

    @tool_options(timeout_secs=10)
    async def silent(params):
        pass

    async def returns(params):
        return "returned"

    results = [await converted.acall() for converted in from_pipecat([late, silent, returns])]
    assert [(result.value, result.is_error) for result in results] == [
        ("late", False),
        (None, False),
        ("returned", False),
    ]
    assert from_pipecat(silent).timeout == 10


def test_a_function_schema_with_a_handler_converts():
    async def handler(params):
        await params.result_callback(params.arguments["context"] * 2)

    schema = FunctionSchema("double", "Doubles.", {"context": {"type": "integer"}}, ["context"], handler)
    double, converted_book = from_pipecat(ToolsSchema([schema, book]))
    assert double.call({"context": 4}).value == 8
    assert double.call({}).is_error
    assert to_pipecat([double, converted_book]) == [schema, book]


def test_round_trips_unwrap_unless_the_tool_was_changed():
    ours = tool(lambda: 1, name="one")
    assert from_pipecat(to_pipecat(ours)) is ours
    converted = from_pipecat(forecast)
    assert to_pipecat(converted) is forecast
    converted.max_result_characters = 500
    assert to_pipecat(converted) is not forecast
    converted.name = "outlook"
    assert to_pipecat(converted).name == "outlook"


async def test_a_kwargs_function_is_exported_with_its_documented_arguments():
    with ChatServer(call("book", {"from": "Oslo", "seats": 2}), "Booked.") as server:
        async with start_conversation(server, [to_pipecat(from_pipecat(book), speak_progress=True)]) as bot:
            await wait_until(lambda: bot.spoken_text == "Booked.")
    assert server.requests[0].tools["book"]["parameters"]["required"] == ["from", "seats"]
    assert server.requests[1].tool_replies == ['{"from": "Oslo", "seats": 2}']


async def test_function_that_reads_pipeline_state_runs_only_in_a_pipeline():
    async def count_messages(params):
        await params.result_callback({"has_history": bool(params.context.get_messages())})

    converted = from_pipecat(count_messages)
    result = await converted.acall()
    assert result.is_error and "params.context.get_messages" in str(result.exception)

    with ChatServer(call("count_messages"), "Done.") as server:
        async with start_conversation(server, [to_pipecat(converted, speak_progress=True)]) as bot:
            await wait_until(lambda: bot.spoken_text == "Done.")
    assert server.requests[1].tool_replies == ['{"has_history": true}']


def not_async(params):
    pass


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (not_async, "not_async.*async"),
        (FunctionSchema("idle", "", {}, []), "idle.*handler"),
        (ToolsSchema([], {AdapterType.GEMINI: [{"google_search": {}}]}), "google_search"),
        (to_pipecat(tool(lambda: 1, name="bound"), deps="db"), "bound.*deps"),
    ],
)
def test_unconvertible_function_is_rejected_by_name(source, message):
    with pytest.raises(ToolDefinitionError, match=message):
        from_pipecat(source)


def test_a_frame_that_needs_a_pipeline_is_never_dropped_silently():
    async def hang_up(params):
        await params.llm.push_frame(EndFrame())

    result = from_pipecat(hang_up).call()
    assert result.is_error and "EndFrame" in str(result.exception)


def test_a_documented_default_makes_an_argument_optional():
    async def pay(params, **kwargs):
        """Pay a bill.

        Args:
            account (str): The default account of the user. Not optional.
            copies (int): How many receipts, default 1.
            currency (str): Its code (default=EUR).
        """

    assert from_pipecat(pay).schema["required"] == ["account"]
