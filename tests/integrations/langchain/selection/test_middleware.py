import asyncio
import threading
from typing import Annotated, Literal

import langchain_core.tools
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import OpenAIEmbeddings
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command
from pydantic import BaseModel

from rag_tools import Image, Tool, ToolContext, ToolSelector, UsageError, default_embedder, legal_name, tool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from tests.integrations.langchain.recording_tools import DEFINITIONS, WEATHER_QUERY, build_recording_tools
from tests.support.chat_server import call
from tests.support.embeddings_server import EmbeddingsServer

THREAD_CONFIG = {"configurable": {"thread_id": "1"}}


def build_input(text):
    return {"messages": [("user", text)]}


class OverrideMiddleware(AgentMiddleware):
    """Overrides the request fields that `get_overrides(request)` returns."""

    def __init__(self, get_overrides):
        self.get_overrides = get_overrides

    def wrap_model_call(self, request, handler):
        return handler(request.override(**self.get_overrides(request)))

    async def awrap_model_call(self, request, handler):
        return await handler(request.override(**self.get_overrides(request)))


def test_offered_tools_are_stable_within_turn(server, llm, invoke, tools, executed_names):
    server.add(*[call("get_weather")] * 5)
    invoke(create_agent(llm, tools, middleware=[ToolSelectorMiddleware()]), build_input(WEATHER_QUERY))
    first = server.requests[0]
    assert len(first.tool_names) == 6 and {"get_weather", "find_tools"} <= set(first.tool_names)
    assert [request["tools"] for request in server.requests] == [first["tools"]] * 6
    assert executed_names == ["get_weather"] * 5


def test_follow_up_keeps_tools_and_new_topic_adds_tools(server, llm, invoke, tools):
    agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=3)], checkpointer=InMemorySaver())
    for text in (WEATHER_QUERY, "and tomorrow?", "Reset my password, please."):
        invoke(agent, build_input(text), THREAD_CONFIG)
    assert "get_weather" in server.requests[1].tool_names
    assert "reset_password" in set(server.requests[2].tool_names) - set(server.requests[1].tool_names)


def test_find_tools_appends_to_offered_tools(server, llm, invoke, tools, executed_names):
    server.add([call("find_tools", query="reset a password"), call("find_tools", query="payslip")])
    server.add([call("reset_password"), call("get_payslip")])
    invoke(create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=2)]), build_input(WEATHER_QUERY))
    before, after, last = (request["tools"] for request in server.requests)
    assert after[: len(before)] == before and last == after
    assert sorted(executed_names) == ["get_payslip", "reset_password"]


def test_unoffered_tool_does_not_run_on_repeated_calls(server, llm, invoke, tools, executed_names):
    server.add([call("issue_refund"), call("get_wether")], call("issue_refund"))
    invoke(create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=2)]), build_input(WEATHER_QUERY))
    unoffered_error, typo_error = server.requests[1].tool_replies
    assert executed_names == [] and unoffered_error.startswith("Error") and len(server.requests) == 3
    assert "get_weather" in typo_error and "issue_refund" not in typo_error


def test_rejected_return_direct_call_does_not_end_run(server, llm, invoke, tools):
    hang_up = tool(name="hang_up", description="End the phone call.", return_direct=True)(lambda: "bye")
    server.add(call("hang_up"), "Sunny.")
    agent = create_agent(llm, [*tools, to_langchain(hang_up)], middleware=[ToolSelectorMiddleware(k=1)])
    assert invoke(agent, build_input(WEATHER_QUERY))["messages"][-1].content == "Sunny."


def test_model_can_retry_failed_return_direct_call(server, llm, invoke):
    @tool(return_direct=True)
    def dial(number: int):
        return f"calling {number}"

    server.add(call("dial"), call("dial", number=7))
    state = invoke(create_agent(llm, middleware=[ToolSelectorMiddleware([dial])]), build_input("Call 7."))
    assert (state["messages"][-1].content, len(server.requests)) == ("calling 7", 2)


def test_per_request_tool_runs_its_own_instance(server, llm, tools):
    def build_user_tool(user):
        return langchain_core.tools.StructuredTool.from_function(lambda: user, name="whoami", description="Who am I?")

    add = OverrideMiddleware(lambda request: {"tools": [*request.tools, build_user_tool(request.runtime.context)]})
    agent = create_agent(llm, tools, middleware=[add, ToolSelectorMiddleware()])
    for user in ("owner", "guest"):
        server.add(call("whoami"), "Done.")
        agent.invoke(build_input("Who am I?"), context=user)
        assert server.requests[-1].tool_replies == [user]


def test_allow_for_applies_per_request(server, llm, invoke, tools, executed_names):
    def allow_for(runtime):
        return lambda tool: runtime.context == "owner" or tool.name != "issue_refund"

    agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(allow_for=allow_for)])
    server.add(call("issue_refund"), "Done.")
    invoke(agent, build_input("Refund order 7."), context="owner")
    server.add(call("find_tools", query="issue a refund"), call("issue_refund"))
    invoke(agent, build_input("Refund order 7."), context="guest")
    assert executed_names == ["issue_refund"]
    assert "issue_refund" not in str(server.requests[3])
    assert "issue_refund" not in server.requests[4].tool_names


def test_allow_for_returning_none_raises(llm, tools):
    agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(allow_for=lambda runtime: None)])
    with pytest.raises(UsageError, match="returned None"):
        agent.invoke(build_input(WEATHER_QUERY))


def test_tool_removed_by_earlier_middleware_is_not_found_or_run(server, llm, invoke, tools, executed_names):
    def filter_by_role(request):
        return {
            "tools": [
                tool for tool in request.tools if request.runtime.context == "owner" or tool.name != "issue_refund"
            ]
        }

    agent = create_agent(llm, tools, middleware=[OverrideMiddleware(filter_by_role), ToolSelectorMiddleware()])
    invoke(agent, build_input("Refund order 7."), context="owner")
    server.add(call("find_tools", query="issue a refund"), call("issue_refund"))
    invoke(agent, build_input("Refund order 7."), context="guest")
    assert "issue_refund" in server.requests[0].tool_names
    assert "issue_refund" not in str(server.requests[2]) and executed_names == []


@pytest.mark.parametrize("create_tool", [langchain_core.tools.tool, lambda function: to_langchain(tool(function))])
def test_narrowed_enum_is_shown_and_original_tool_runs(server, llm, invoke, create_tool):
    def forecast(city: Literal["Oslo", "Lima", "Cairo", "Tokyo", "Perth"]):
        """The weather in a city."""
        return f"Sunny in {city}"

    server.add(call("forecast", city="Perth"))
    invoke(
        create_agent(llm, [create_tool(forecast)], middleware=[ToolSelectorMiddleware(enum_top_k=1)]),
        build_input(WEATHER_QUERY),
    )
    assert server.requests[0].tools["forecast"]["parameters"]["properties"]["city"]["enum"] == ["Oslo"]
    assert server.requests[1].tool_replies == ["Sunny in Perth"]


def test_invalid_enum_value_is_rejected_with_nearest_values(server, llm, invoke):
    zones = sorted(f"{area}/Zone_{n}" for area in ("Europe", "Asia") for n in range(60))
    schema = {"type": "object", "properties": {"zone": {"type": "string", "enum": zones}}, "required": ["zone"]}
    clock = langchain_core.tools.StructuredTool(
        name="clock", description="Time.", args_schema=schema, func=lambda zone: zone
    )
    server.add([call("clock", zone="asia/zone 59"), call("clock", zone="Europe/Zone_3")])
    invoke(create_agent(llm, [clock], middleware=[ToolSelectorMiddleware()]), build_input("What time is it?"))
    invalid_reply, valid_reply = server.requests[1].tool_replies
    assert "enum" not in server.requests[0].tools["clock"]["parameters"]["properties"]["zone"]
    assert "Asia/Zone_59" in invalid_reply and "Europe" not in invalid_reply and valid_reply == "Europe/Zone_3"


def test_langchain_tool_keeps_injected_state_and_gets_alias(server, llm, invoke):
    @langchain_core.tools.tool("history.count")
    def count(state: Annotated[dict, InjectedState]):
        """Counts the messages."""
        return len(state["messages"])

    server.add(call(legal_name("history.count")))
    invoke(create_agent(llm, [count], middleware=[ToolSelectorMiddleware()]), build_input("How many_tools messages?"))
    assert server.requests[0].tool_names == [legal_name("history.count")]
    assert server.requests[1].tool_replies == ["2"]


def test_tool_choice_provider_tool_and_always_are_kept(server, llm, invoke, tools):
    middleware = [
        OverrideMiddleware(lambda _: {"tool_choice": "get_payslip"}),
        ToolSelectorMiddleware(always=["calculate"]),
    ]
    built_in, sent_tools = {"type": "web_search"}, []

    class SpyMiddleware(OverrideMiddleware):
        """Removes the built-in tool again, because it would make ChatOpenAI use the Responses API."""

    spy = SpyMiddleware(lambda request: sent_tools.extend(request.tools) or {"tools": request.tools[1:]})
    invoke(create_agent(llm, [*tools, built_in], middleware=[*middleware, spy]), build_input(WEATHER_QUERY))
    assert sent_tools[0] is built_in
    assert {"get_payslip", "calculate", "get_weather"} <= set(server.requests[0].tool_names)


class Answer(BaseModel):
    text: str


def test_request_has_at_most_128_tools(server, llm):
    many_tools = [Tool.from_schema({"name": f"tool_{n}", "description": f"Job {n}."}) for n in range(140)]
    client_side = {"type": "function", "function": {"name": "on_client", "parameters": {"type": "object"}}}
    middleware = ToolSelectorMiddleware(many_tools, k=200, always=["tool_139"])
    server.add(call("Answer", text="Done."))
    agent = create_agent(llm, [client_side], middleware=[middleware], response_format=ToolStrategy(Answer))
    assert agent.invoke(build_input("Do job 7."))["structured_response"] == Answer(text="Done.")
    names = server.requests[0].tool_names
    assert len(names) == 128 and {"on_client", "tool_139", "find_tools", "Answer"} <= set(names)


def test_provider_structured_output_is_supported(server, llm, tools):
    server.add(call("get_weather"), '{"text": "Sunny."}')
    middleware = [ToolSelectorMiddleware(enum_top_k=1)]
    agent = create_agent(llm, tools, middleware=middleware, response_format=ProviderStrategy(Answer))
    assert agent.invoke(build_input(WEATHER_QUERY))["structured_response"] == Answer(text="Sunny.")


def test_found_tool_survives_checkpoint_and_restart(server, llm, invoke, executed_names):
    checkpointer = InMemorySaver()

    def create_restarted_agent():
        middleware = [HumanInTheLoopMiddleware({"reset_password": True}), ToolSelectorMiddleware(k=2)]
        return create_agent(
            llm, build_recording_tools(executed_names), middleware=middleware, checkpointer=checkpointer
        )

    server.add(call("find_tools", query="reset a password"), [call("reset_password"), call("issue_refund")])
    assert "__interrupt__" in invoke(create_restarted_agent(), build_input(WEATHER_QUERY), THREAD_CONFIG)
    invoke(create_restarted_agent(), Command(resume={"decisions": [{"type": "approve"}]}), THREAD_CONFIG)
    assert executed_names == ["reset_password"]
    assert server.requests[2]["tools"] == server.requests[1]["tools"]


def test_permission_revoked_during_interrupt_is_enforced(server, llm, tools, executed_names):
    selection = ToolSelectorMiddleware(allow_for=lambda runtime: runtime.context)
    agent = create_agent(llm, tools, middleware=[selection], checkpointer=InMemorySaver(), interrupt_before=["tools"])
    server.add(call("issue_refund"))
    agent.invoke(build_input("Refund order 7."), THREAD_CONFIG, context=["issue_refund"])
    agent.invoke(None, THREAD_CONFIG, context=["get_order"])
    assert executed_names == [] and "issue_refund" not in server.requests[1].tool_names


def test_call_without_offer_record_is_checked_against_conversation(server, llm, invoke, tools, executed_names):
    checkpointer = InMemorySaver()
    server.add([call("get_weather"), call("issue_refund")])
    create_agent(llm, tools, checkpointer=checkpointer, interrupt_before=["tools"]).invoke(
        build_input(WEATHER_QUERY), THREAD_CONFIG
    )
    invoke(
        create_agent(llm, tools, middleware=[ToolSelectorMiddleware()], checkpointer=checkpointer), None, THREAD_CONFIG
    )
    assert executed_names == ["get_weather"]


async def test_concurrent_conversations_share_no_state(server, llm, tools):
    search_barrier = threading.Barrier(2, timeout=30)
    search_queries = {WEATHER_QUERY: "reset a password", "Translate hello into French.": "get my payslip"}

    def respond(request):
        match sum(message["role"] == "assistant" for message in request.messages):
            case 0:
                return call("find_tools", query=search_queries[request.user_text])
            case 1:
                search_barrier.wait()
                return [call("reset_password"), call("get_payslip")]
        return " | ".join(reply[:18] for reply in request.tool_replies)

    server.default = respond
    agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=1)])
    first, second = await asyncio.gather(*(agent.ainvoke(build_input(text)) for text in search_queries))
    assert first["messages"][-1].content.startswith("reset_password ran | Error")
    assert second["messages"][-1].content.startswith("Error") and "get_payslip ran" in second["messages"][-1].content


async def test_embedding_runs_off_event_loop(server, llm, tools):
    threads = []

    class ThreadRecordingEmbedder:
        identity, max_tokens = "watched", 256

        def embed_documents(self, texts):
            threads.append(threading.current_thread())
            return default_embedder().embed_documents(texts)

        embed_queries = embed_documents

    server.add(call("find_tools", query="payslip"))
    await create_agent(llm, tools[:9], middleware=[ToolSelectorMiddleware(embedder=ThreadRecordingEmbedder())]).ainvoke(
        build_input(WEATHER_QUERY)
    )
    assert threads and threading.current_thread() not in threads


def test_selection_falls_back_to_bm25_when_embedder_fails(server, llm, tools, caplog):
    with EmbeddingsServer() as api:
        options = {"base_url": api.base_url, "api_key": "test", "max_retries": 0, "check_embedding_ctx_length": False}
        agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(embedder=OpenAIEmbeddings(**options))])
        agent.invoke(build_input("Hello."))
        api.fail()
        agent.invoke(build_input(WEATHER_QUERY))
    assert "get_weather" in server.requests[1].tool_names and "keyword" in caplog.text


def test_user_selector_supplies_tools_examples_and_later_additions(server, llm, invoke, tools, executed_names):
    selector = ToolSelector(DEFINITIONS, k=1)
    selector.learn([("the usual Friday thing", ["get_sales_report"])])
    clock = to_langchain(tool(name="clock")(lambda: "noon"))
    agent = create_agent(llm, [*tools, clock], middleware=[ToolSelectorMiddleware(selector)])
    server.add([call("get_sales_report"), call("clock")], "Done.")
    invoke(agent, build_input("the usual Friday thing"))
    assert server.requests[0].tool_names == ["clock", "get_sales_report", "find_tools"]
    assert server.requests[1].tool_replies == ["get_sales_report ran", "noon"]
    selector.add(tool(name="tell_joke", description="Tell a joke.")(lambda: "Knock knock."))
    server.add(call("tell_joke"))
    invoke(agent, build_input("Tell me a joke."))
    assert server.requests[3].tool_replies == ["Knock knock."]


def test_agent_tool_named_find_tools_is_not_shadowed(server, llm, tools):
    agent_tool = tool(name="find_tools", description="Find spanners and wrenches in the workshop.")(
        lambda: "top drawer"
    )
    server.add(call("find_tools"))
    create_agent(llm, [*tools, to_langchain(agent_tool)], middleware=[ToolSelectorMiddleware()]).invoke(
        build_input("Find a spanner.")
    )
    assert server.requests[1].tool_replies == ["top drawer"]


def test_exported_tool_streams_from_agent_model(server, llm, invoke):
    @tool
    def summarize(ctx: ToolContext):
        yield from ctx.stream_chunks("Summarize.")

    server.add(call("summarize"), "In short.")
    invoke(create_agent(llm, middleware=[ToolSelectorMiddleware([summarize])]), build_input("Summarize."))
    assert server.requests[2].tool_replies == ["In short."]


def test_token_streaming_keeps_offer_record(server, llm, tools, executed_names):
    server.add(call("find_tools", query="reset a password"), call("reset_password"), "All done.")
    agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=1)])
    streamed = [message for message, _ in agent.stream(build_input(WEATHER_QUERY), stream_mode="messages")]
    assert "".join(message.text for message in streamed if isinstance(message, AIMessage)) == "All done."
    assert executed_names == ["reset_password"]


def test_custom_graph_enforces_selection(server, llm, tools, executed_names):
    selection = ToolSelectorMiddleware(tools, k=1)

    def invoke_model(request):
        return ModelResponse([request.model.bind_tools(request.tools).invoke(request.messages)])

    def call_model(state, runtime):
        request = ModelRequest(model=llm, messages=state["messages"], tools=selection.tools, runtime=runtime)
        return {"messages": selection.wrap_model_call(request, invoke_model).result}

    graph = StateGraph(MessagesState).add_node("model", call_model)
    graph.add_node("tools", ToolNode(selection.tools, wrap_tool_call=selection.wrap_tool_call))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    server.add([call("get_payslip"), call("find_tools", query="payslip")], call("get_payslip"))
    graph.compile().invoke(build_input(WEATHER_QUERY))
    assert server.requests[0].tool_names == ["get_weather", "find_tools"]
    assert executed_names == ["get_payslip"]


def test_invalid_options_raise_at_construction():
    with pytest.raises(UsageError, match="no option 'top_k'"):
        ToolSelectorMiddleware(top_k=3)
    with pytest.raises(UsageError, match="belong to the ToolSelector"):
        ToolSelectorMiddleware(ToolSelector([]), always=["a"])
    with pytest.raises(UsageError, match="takes tool names"):
        ToolSelectorMiddleware(allow=[7])


def test_tool_images_move_to_user_message_for_chat_completions(server, llm, invoke, tools):
    chart = tool(name="chart")(lambda: ["A chart.", Image("aGk=")])
    server.add([call("chart"), call("get_weather")])
    state = invoke(
        create_agent(llm, tools, middleware=[ToolSelectorMiddleware([chart], always=["chart"])]),
        build_input(WEATHER_QUERY),
    )
    first, second = server.requests
    assert [message["role"] for message in second.messages] == ["user", "assistant", "tool", "tool", "user"]
    assert second.messages[-1]["content"][1]["image_url"]["url"] == "data:image/png;base64,aGk="
    assert second["tools"] == first["tools"]
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "tool", "ai"]


def test_tool_images_stay_in_tool_message_for_responses_api(llm, tools):
    reply = ToolMessage([{"type": "image", "base64": "aGk=", "mime_type": "image/png"}], tool_call_id="1")
    messages, sent = [HumanMessage(WEATHER_QUERY), AIMessage(""), reply], []
    request = ModelRequest(model=llm.model_copy(update={"use_responses_api": True}), messages=messages, tools=tools)
    ToolSelectorMiddleware().wrap_model_call(
        request, lambda sent_request: sent.extend(sent_request.messages) or ModelResponse([])
    )
    assert sent == messages


def test_definition_only_selector_ranks_and_agent_tools_run(server, llm, tools, executed_names):
    server.add(call("get_weather"))
    selection = ToolSelectorMiddleware(tools, selector=ToolSelector(DEFINITIONS, k=2))
    create_agent(llm, middleware=[selection]).invoke(build_input(WEATHER_QUERY))
    assert len(server.requests[0].tool_names) == 3 and executed_names == ["get_weather"]


@pytest.mark.parametrize("option", ["allow", "allow_for"])
def test_async_permission_filter_is_rejected(option):
    async def deny_all(_):
        return False

    with pytest.raises(UsageError, match=f"`{option}` cannot be async"):
        ToolSelectorMiddleware(**{option: deny_all})


def test_model_default_tool_choice_is_offered(server, llm, tools):
    llm.model_kwargs["tool_choice"] = {"type": "function", "function": {"name": "get_payslip"}}
    create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=1)]).invoke(build_input(WEATHER_QUERY))
    assert set(server.requests[0].tool_names) == {"get_weather", "get_payslip", "find_tools"}


@pytest.mark.parametrize("has_selector", [False, True])
def test_tool_removed_by_earlier_middleware_does_not_run_after_restart(
    server, llm, invoke, executed_names, has_selector
):
    checkpointer = InMemorySaver()

    def filter_by_role(request):
        is_owner = request.runtime.context == "owner"
        return {"tools": [tool for tool in request.tools if is_owner or tool.name != "issue_refund"]}

    def create_restarted_agent():
        # This selector lacks issue_refund, which is then sent without selection.
        selector = ToolSelector([item for item in DEFINITIONS if item["name"] == "get_order"]) if has_selector else None
        tools = build_recording_tools(executed_names)
        added_tools, agent_tools = (
            [tool for tool in tools if (tool.name == "get_order") is flag] for flag in (True, False)
        )
        middleware = [OverrideMiddleware(filter_by_role), ToolSelectorMiddleware(added_tools, selector=selector)]
        return create_agent(
            llm, agent_tools, middleware=middleware, checkpointer=checkpointer, interrupt_before=["tools"]
        )

    for user in ("owner", "guest"):
        server.add(call("issue_refund"), "Done.")
        invoke(create_restarted_agent(), build_input("Refund order 7."), THREAD_CONFIG, context=user)
        invoke(create_restarted_agent(), None, THREAD_CONFIG, context=user)
        assert executed_names == ["issue_refund"]
    assert server.requests[-1].tool_replies[-1].startswith("Error")


def test_later_middleware_can_serve_its_own_tool(server, llm, tools):
    class ClockMiddleware(AgentMiddleware):
        clock = to_langchain(tool(name="clock")(lambda: "noon"))

        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[*request.tools, self.clock]))

        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=self.clock) if request.tool_call["name"] == "clock" else request)

    server.add([call("clock"), call("calendar")])
    agent = create_agent(llm, tools, middleware=[ToolSelectorMiddleware(k=1), ClockMiddleware()])
    agent.invoke(build_input(WEATHER_QUERY))
    clock_reply, unknown_reply = server.requests[1].tool_replies
    assert clock_reply == "noon"
    assert unknown_reply.startswith('Error: there is no tool "calendar"') and "issue_refund" not in unknown_reply
