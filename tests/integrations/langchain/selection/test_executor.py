import asyncio
import threading
from typing import Literal

import langchain_core.tools
import pytest
from langchain_classic.memory import ConversationBufferMemory
from langchain_core.prompts import PromptTemplate

from rag_tools import Image, ToolContext, UsageError, tool
from rag_tools_langchain import selecting_executor
from tests.integrations.langchain.recording_tools import WEATHER_QUERY
from tests.support.chat_server import call

REACT_PROMPT = PromptTemplate.from_template(
    "{tools}\nOne of: {tool_names}\n{chat_history}\n{input}\n{agent_scratchpad}"
)


def format_action(name, text="{}"):
    return f"Action: {name}\nAction Input: {text}"


def parse_offered_names(request):
    return request.user_text.partition("One of: ")[2].splitlines()[0].split(", ")


def test_find_tools_appends_to_offered_tools(server, llm, invoke, tools, executed_names):
    server.add(call("get_weather"), call("find_tools", query="payslip"), call("get_payslip"), "Done.")
    assert invoke(selecting_executor(llm, tools, k=2), {"input": WEATHER_QUERY})["output"] == "Done."
    first, second, third, last = (request["tools"] for request in server.requests)
    assert len(first) == 3 and first == second == third[:3] and third == last
    assert executed_names == ["get_weather", "get_payslip"]


def test_unoffered_tool_does_not_run_or_end_run(server, llm, invoke, tools, executed_names):
    hang_up = tool(name="hang_up", description="End the phone call.", return_direct=True)(lambda: "bye")
    server.add(call("issue_refund"), call("issue_refund"), call("hang_up"), call("get_wether"), "Done.")
    assert invoke(selecting_executor(llm, [*tools, hang_up], k=1), {"input": WEATHER_QUERY})["output"] == "Done."
    typo_error = server.requests[4].tool_replies[0]
    assert executed_names == [] and "get_weather" in typo_error and "issue_refund" not in typo_error


def test_return_direct_and_executor_options_apply(server, llm, invoke):
    hang_up = tool(name="hang_up", return_direct=True)(lambda: "bye")
    server.add(call("hang_up", now="please"), call("hang_up"))
    output = invoke(selecting_executor(llm, [hang_up], return_intermediate_steps=True), {"input": "Hang up."})
    assert (output["output"], len(output["intermediate_steps"])) == ("bye", 2)


def test_follow_up_keeps_previous_tools(server, llm, invoke, tools):
    history = [("human", WEATHER_QUERY), ("ai", "Sunny.")]
    invoke(selecting_executor(llm, tools, k=3), {"input": "and tomorrow?", "chat_history": history})
    assert "get_weather" in server.requests[0].tool_names


def test_allow_for_applies_per_run_when_streaming(server, llm, tools, executed_names):
    executor = selecting_executor(llm, tools, allow_for=lambda inputs: inputs["allowed_names"])
    for allowed_names in (["issue_refund"], ["get_order"]):
        server.add(call("issue_refund"), "Done.")
        assert (
            list(executor.stream({"input": "Refund order 7.", "allowed_names": allowed_names}))[-1]["output"] == "Done."
        )
        assert server.requests[-1].tool_names == allowed_names
    assert executed_names == ["issue_refund"]


def test_exported_tool_receives_deps_call_id_and_model(server, llm, invoke):
    @tool
    def greet(ctx: ToolContext):
        return f"{''.join(ctx.stream_chunks('Greet.'))} {ctx.deps} {ctx.call_id}"

    server.add(call("greet"), "Hello,")
    invoke(selecting_executor(llm, [greet]), {"input": "Hi.", "deps": "guest"})
    reply = server.requests[2].messages[-1]
    assert reply["content"] == f"Hello, guest {reply['tool_call_id']}"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_react_agent_enforces_selection(server, llm, invoke, tools, executed_names):
    executor = selecting_executor(
        llm, tools, REACT_PROMPT, k=2, memory=ConversationBufferMemory(memory_key="chat_history")
    )
    server.add(
        format_action("get_payslip"),
        format_action("find_tools", "payslip"),
        format_action("get_payslip"),
        "Final Answer: Sunny.",
    )
    invoke(executor, {"input": WEATHER_QUERY})
    before, after = parse_offered_names(server.requests[0]), parse_offered_names(server.requests[2])
    assert len(before) == 3 and after[:3] == before and "get_payslip" in after[3:]
    assert executed_names == ["get_payslip"]
    server.add("Final Answer: Rain.")
    invoke(executor, {"input": "and tomorrow?"})
    assert "get_weather" in parse_offered_names(server.requests[4])


def test_react_agent_sees_narrowed_enums_and_parses_json_arguments(server, llm):
    @langchain_core.tools.tool
    def forecast(city: Literal["Oslo", "Lima", "Cairo", "Tokyo"], days: int):
        """The weather in a city."""
        return f"{days} sunny days in {city}"

    server.add(
        format_action("forecast", "Lima"),
        format_action("forecast", '{"city": "Lima", "days": 2}'),
        "Final Answer: Sunny.",
    )
    selecting_executor(llm, [forecast], REACT_PROMPT, enum_top_k=1).invoke({"input": WEATHER_QUERY, "chat_history": ""})
    assert '"enum": ["Oslo"]' in server.requests[0].user_text
    assert "Observation: Error" in server.requests[1].user_text
    assert "Observation: 2 sunny days in Lima" in server.requests[2].user_text


async def test_concurrent_runs_share_no_state(server, llm, tools):
    selection_barrier = threading.Barrier(2, timeout=30)

    def respond(request):
        if request.tool_replies:
            return request.tool_replies[0]
        selection_barrier.wait()
        return call("get_weather")

    server.default = respond
    executor = selecting_executor(llm, tools, k=1)
    first, second = await asyncio.gather(
        *(executor.ainvoke({"input": text}) for text in (WEATHER_QUERY, "My payslip?"))
    )
    assert first["output"] == "get_weather ran" and second["output"].startswith("Error")


def test_invalid_option_or_prompt_raises_at_construction(llm, tools):
    with pytest.raises(UsageError, match="no option 'top_k'"):
        selecting_executor(llm, tools, top_k=3)
    with pytest.raises(ValueError, match="agent_scratchpad"):
        selecting_executor(llm, tools, PromptTemplate.from_template("{input}"))


def test_image_is_not_sent_as_base64_text(server, llm, invoke):
    chart = tool(name="chart")(lambda: ["A chart.", Image("aGk=")])
    server.add(call("chart"))
    output = invoke(selecting_executor(llm, [chart], return_intermediate_steps=True), {"input": "Draw a chart"})
    assert server.requests[1].tool_replies == ["A chart.\n[image: image/png, not shown in a tool reply]"]
    assert output["intermediate_steps"][0][1][1]["base64"] == "aGk="


def test_empty_allow_sends_no_tools_parameter(server, llm, invoke, tools):
    server.add("I cannot look that up.")
    assert (
        invoke(selecting_executor(llm, tools, allow=[]), {"input": WEATHER_QUERY})["output"] == "I cannot look that up."
    )
    assert "tools" not in server.requests[0]


def test_model_default_tool_choice_is_offered(server, llm, tools):
    llm.model_kwargs["tool_choice"] = {"type": "function", "function": {"name": "get_payslip"}}
    selecting_executor(llm, tools, k=1).invoke({"input": WEATHER_QUERY})
    assert set(server.requests[0].tool_names) == {"get_weather", "get_payslip", "find_tools"}
