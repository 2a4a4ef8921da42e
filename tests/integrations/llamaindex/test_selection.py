import asyncio
import re

import pytest
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentInput, AgentSetup, AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.objects import ObjectRetriever
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent, step
from llama_index.llms.openai import OpenAI
from sqlalchemy.ext.asyncio import create_async_engine
from workflows.context import PickleSerializer

from rag_tools import (
    EmbeddingError,
    LocalEmbedder,
    RAGTool,
    Tool,
    ToolContext,
    ToolSelector,
    UsageError,
    legal_name,
    tool,
)
from rag_tools.adapters import MAX_RESULT_CHARACTERS
from rag_tools_llamaindex import SelectingAgent, SelectingReActAgent, ToolSelectorRetriever, to_llamaindex
from tests.integrations.llamaindex.agent_runs import (
    format_react_action,
    format_react_answer,
    resume_with_approval,
    save_checkpoint_at_approval,
)
from tests.support.chat_server import call

DESCRIPTIONS = {
    "send_email": "Send an email to a recipient.",
    "book_flight": "Book a flight between two airports.",
    "stock_price": "Look up the share price of a company.",
    "translate": "Translate text into another language.",
    "play_music": "Play a song or an album.",
    "find_recipe": "Find a cooking recipe for a dish.",
    "files.delete": "Delete a file from the disk.",
    "order_taxi": "Order a taxi to an address.",
}
CITIES = ["Lima", "Cairo", "Oslo", "Tokyo", "Quito", "Accra"]
WEATHER = "What is the weather in Oslo?"


@pytest.fixture
def executed_names():
    return []


@pytest.fixture
def catalog(executed_names):
    def build_recording_tool(name, description, schema=None):
        definition = {"name": name, "description": description, "parameters": schema or {}}
        return Tool.from_schema(
            definition, lambda **arguments: executed_names.append(name) or f"{name} done {arguments}"
        )

    @tool
    async def pay_invoice(ctx: ToolContext) -> str:
        """Pay an invoice from the bank account."""
        await ctx.host.wait_for_event(HumanResponseEvent, InputRequiredEvent(prefix="Pay?"))
        executed_names.append("pay_invoice")
        return "Paid."

    schema = {"type": "object", "properties": {"city": {"type": "string", "enum": CITIES}}}
    weather = build_recording_tool("weather", "The weather forecast for a city.", schema)
    return [*(build_recording_tool(*entry) for entry in DESCRIPTIONS.items()), weather, pay_invoice]


class AgentDriver:
    """Builds one type of selecting agent, scripts its model and parses its requests."""

    def __init__(self, is_react, is_workflow, server, llm):
        self.is_react, self.is_workflow, self.server, self.llm = is_react, is_workflow, server, llm
        self.build_call, self.build_answer = (format_react_action, format_react_answer) if is_react else (call, str)

    def build_agent(self, tools, **options):
        agent = (SelectingReActAgent if self.is_react else SelectingAgent)(tools=tools, llm=self.llm, k=1, **options)
        return AgentWorkflow([agent]) if self.is_workflow else agent

    def parse_tool_names(self, request):
        return re.findall(r"> Tool Name: (.+)", request.messages[0]["content"]) if self.is_react else request.tool_names

    def get_offered_names(self):
        return [self.parse_tool_names(request) for request in self.server.requests]

    def get_tool_reply(self, index=-1):
        request = self.server.requests[index]
        return request.user_text if self.is_react else request.tool_replies[0]


@pytest.fixture(params=["functions", "functions in a workflow", "react", "react in a workflow"])
def driver(request, server, llm):
    return AgentDriver("react" in request.param, "workflow" in request.param, server, llm)


@pytest.fixture(params=["buffer", "sql"])
async def memory(request):
    engine = create_async_engine("sqlite+aiosqlite:///:memory:")
    yield Memory.from_defaults(async_engine=engine) if request.param == "sql" else ChatMemoryBuffer.from_defaults()
    await engine.dispose()


async def test_follow_up_keeps_tool_and_new_topic_adds_tool(driver, server, catalog, executed_names, memory):
    agent = driver.build_agent(catalog)
    for _ in range(2):
        server.add(driver.build_call("weather", city="Oslo"), driver.build_answer("Sunny."))
    server.add(driver.build_answer("Playing."))
    for message in (WEATHER, "and tomorrow?", "Play a jazz album"):
        await agent.run(user_msg=message, memory=memory)
    assert executed_names == ["weather", "weather"]
    assert sorted(driver.get_offered_names()[0]) == ["find_tools", "weather"]
    assert "play_music" in driver.get_offered_names()[-1]


async def test_find_tools_appends_missing_tool(driver, server, catalog, executed_names):
    steps = [
        driver.build_call("weather"),
        driver.build_call("find_tools", query="send an email"),
        driver.build_call("send_email"),
    ]
    server.add(*steps, driver.build_call("weather"), driver.build_answer("Sent."))
    await driver.build_agent(catalog).run(user_msg=WEATHER)
    first, second, third, *rest = driver.get_offered_names()
    assert executed_names == ["weather", "send_email", "weather"]
    assert first == second == third[: len(first)]
    assert "send_email" in third[len(first) :]
    assert rest == [third, third]


async def test_unoffered_tool_is_rejected_on_every_call(driver, server, catalog, executed_names):
    server.add(
        driver.build_call("send_email"),
        driver.build_call("send_email"),
        driver.build_call("wether"),
        driver.build_answer("Sorry."),
    )
    await driver.build_agent(catalog).run(user_msg=WEATHER)
    assert executed_names == []
    assert driver.get_tool_reply(1) == driver.get_tool_reply(2)
    assert "weather" in driver.get_tool_reply(3)
    assert "send_email" not in driver.get_offered_names()[-1]


async def test_narrowed_enum_is_shown_and_full_enum_is_accepted(driver, server, catalog):
    server.add(driver.build_call("weather", city="Accra"), driver.build_answer("Hot."))
    await driver.build_agent(catalog, enum_top_k=1).run(user_msg=WEATHER)
    assert "Accra" not in str(server.requests[0])
    assert re.search(r"enum\W+Oslo", str(server.requests[0]))
    assert "weather done {'city': 'Accra'}" in driver.get_tool_reply()


@pytest.mark.parametrize(
    "allow", [lambda: iter(["weather", "translate"]), lambda: lambda tool: "email" not in tool.name]
)
async def test_forbidden_tool_is_never_offered_found_or_run(driver, server, catalog, executed_names, allow):
    agent = driver.build_agent(catalog, always=["send_email", "weather"])
    server.add(
        driver.build_call("find_tools", query="send an email"),
        driver.build_call("send_email"),
        driver.build_call("weather"),
    )
    server.add(driver.build_answer("No."))
    await agent.run(user_msg="Send an email", allow=allow())
    assert executed_names == ["weather"]
    assert "send_email" not in str(server.requests[:2])
    server.add(driver.build_call("send_email"), driver.build_answer("Sent."))
    await agent.run(user_msg="Send an email")
    assert executed_names == ["weather", "send_email"]


async def test_checkpoint_preserves_offer_and_allowlist(driver, server, catalog, executed_names):
    server.add(driver.build_call("find_tools", query="pay an invoice"), driver.build_call("pay_invoice"))
    allow = {tool.name for tool in catalog} - {"send_email"}
    checkpoint = await save_checkpoint_at_approval(driver.build_agent(catalog).run(user_msg=WEATHER, allow=allow))
    server.add(
        driver.build_call("find_tools", query="send an email"),
        driver.build_call("send_email"),
        driver.build_answer("Paid."),
    )
    await resume_with_approval(driver.build_agent(catalog), *checkpoint)
    assert executed_names == ["pay_invoice"]
    assert driver.get_offered_names()[2] == driver.get_offered_names()[1]
    assert "send_email" not in driver.get_offered_names()[-1]


async def test_concurrent_runs_are_isolated(driver, server, catalog):
    def build_response(request):
        requested_name = next(message["content"] for message in request.messages if message["role"] == "user")
        steps = sum(message["role"] == "assistant" for message in request.messages)
        script = [driver.build_call(requested_name), driver.build_call("get_deps"), driver.build_call("order_taxi")]
        if steps < len(script):
            return script[steps]
        return driver.build_answer(repr([message["content"] for message in request.messages[-5::2]]))

    deps_tool = tool(get_deps, name="get_deps")
    server.default = build_response
    agent = driver.build_agent([*catalog, deps_tool], always=["get_deps"])
    names = ["weather", "translate", "order_taxi", "play_music"] * 2
    replies = await asyncio.gather(
        *(agent.run(user_msg=name, allow=[name, "get_deps"], deps=f"user {index}") for index, name in enumerate(names))
    )
    for number, (name, reply) in enumerate(zip(names, map(str, replies), strict=True)):
        assert f"{name} done" in reply
        assert f"user {number}" in reply
        assert ("order_taxi done" in reply) == (name == "order_taxi")


def get_deps(ctx: ToolContext) -> str:
    return ctx.deps


async def test_workflow_agents_select_own_tools_and_keep_handoff(server, llm, catalog, executed_names):
    desk = SelectingAgent(name="desk.1", description="Weather.", tools=catalog[4:], llm=llm, k=1)
    post = SelectingAgent(name="post", description="Mail.", tools=catalog[:4], llm=llm, k=1)
    server.add(call("send_email"), call("handoff", to_agent="post", reason="mail"), call("weather"), call("send_email"))
    server.add(call("handoff", to_agent="desk.1", reason="weather"), call("weather"), "Done.")
    await AgentWorkflow([desk, post], root_agent="desk.1").run(user_msg="Email me the weather forecast")
    assert executed_names == ["send_email", "weather"]
    assert {request.tool_names[0] for request in server.requests} == {"handoff"}
    assert server.requests[-1].tool_names == server.requests[0].tool_names


async def test_forced_tool_is_offered_under_alias(server, llm, catalog, executed_names):
    server.add(call(legal_name("files.delete")), "Done.")
    await SelectingAgent(tools=catalog, llm=llm, k=1, initial_tool_choice="files.delete").run(WEATHER)
    assert server.requests[0]["tool_choice"]["function"]["name"] == legal_name("files.delete")
    assert executed_names == ["files.delete"]


async def test_request_has_at_most_128_tools_including_handoff(server, llm):
    tools = [Tool.from_schema({"name": f"tool_{number}"}, lambda: "") for number in range(140)]
    agent = SelectingAgent(name="many", description="Has many tools.", tools=tools, llm=llm, k=140)
    other = FunctionAgent(name="other", description="Has none.", llm=llm)
    await AgentWorkflow([agent, other], root_agent="many").run(user_msg="Any tool")
    assert len(server.requests[0].tool_names) == 128


async def test_selection_falls_back_to_bm25_when_embedder_fails(server, llm, catalog):
    class FailingEmbedder:
        identity, max_tokens, embed_documents = "flaky", 256, LocalEmbedder().embed_documents

        def embed_queries(self, texts):
            raise EmbeddingError("down")

    await SelectingAgent(tools=catalog, llm=llm, k=1, embedder=FailingEmbedder()).run(WEATHER)
    assert "weather" in server.requests[0].tool_names


async def test_query_excludes_state_and_retry_messages(server, llm, catalog):
    state = {"notes": "book a flight between two airports, " * 20}
    server.add(
        "Thought: hm\nAction: weather\nAction Input: nonsense",
        format_react_action("weather"),
        format_react_answer("Sunny."),
    )
    await SelectingReActAgent(tools=catalog, llm=llm, k=1, initial_state=state).run(WEATHER)
    offered = AgentDriver(True, False, server, llm).get_offered_names()
    assert [sorted(names) for names in offered] == [["find_tools", "weather"]] * 3


async def test_native_tools_keep_hidden_arguments(server, llm, catalog):
    async def remember(ctx: Context, note: str) -> str:
        """Remember a note."""
        await ctx.store.set("note", note)
        return "Kept."

    def get_balance(account: str) -> str:
        """The balance of the bank account."""
        return account

    native_tool = FunctionTool.from_defaults(get_balance, partial_params={"account": "mine"})
    server.add(call("get_balance", account="yours"), call("remember", note="low"), "Done.")
    handler = SelectingAgent(tools=[*catalog, native_tool, remember], llm=llm).run("Remember a note of my balance")
    await handler
    assert (server.requests[1].tool_replies, await handler.ctx.store.get("note")) == (["mine"], "low")


async def test_store_and_agent_allowlists_intersect(server, llm, catalog):
    agent = SelectingAgent(selector=ToolSelector(catalog), llm=llm, allow=["weather", "translate"])
    ctx = Context(agent)
    await ctx.store.set("allowed_tools", ["weather", "send_email"])
    await agent.run("Translate this and send an email", ctx=ctx)
    assert server.requests[0].tool_names == ["weather"]


def test_llm_without_function_calling_gets_react_agent(catalog):
    agent = SelectingAgent(tools=catalog, llm=OpenAI(model="gpt-4-0314", api_key="test"), system_prompt="Be brief.")
    assert isinstance(agent, ReActAgent)
    assert (len(agent.selector), agent.formatter.context) == (len(catalog), "Be brief.")


def test_constructor_rejects_invalid_options(llm, catalog):
    selector = ToolSelector(catalog[:2])
    with pytest.raises(UsageError, match='"stock_price" is not in the selector'):
        SelectingAgent(tools=catalog, selector=selector, llm=llm)
    with pytest.raises(UsageError, match="always= cannot change"):
        SelectingAgent(selector=selector, always=["send_email"], llm=llm)


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: AgentWorkflow([agent])])
async def test_retriever_offers_and_runs_selected_tools(server, llm, catalog, executed_names, wrap):
    retriever = ToolSelectorRetriever(catalog, k=1, enum_top_k=1, always=["files.delete"])
    server.add(call("weather", city="Accra"), call(legal_name("files.delete")), "Done.")
    await wrap(FunctionAgent(tool_retriever=retriever, llm=llm)).run(user_msg=WEATHER)
    assert server.requests[0].tool_names == server.requests[2].tool_names == [legal_name("files.delete"), "weather"]
    assert server.requests[0].tools["weather"]["parameters"]["properties"]["city"]["enum"] == ["Oslo"]
    assert executed_names == ["weather", "files.delete"]


async def test_retriever_supports_react_agent(server, llm, catalog, executed_names):
    server.add(format_react_action("weather"), format_react_answer("Sunny."))
    await ReActAgent(tool_retriever=ToolSelectorRetriever(catalog, k=1), llm=llm).run(WEATHER)
    assert (AgentDriver(True, False, server, llm).get_offered_names()[0], executed_names) == (["weather"], ["weather"])


async def test_retriever_applies_allow_and_skips_static_tools(server, llm, catalog, executed_names):
    native_tool = FunctionTool.from_defaults(lambda: "noon", name="clock", description="The time of day.")
    retriever = ToolSelectorRetriever([*catalog, native_tool], allow=lambda tool: tool.name != "send_email")
    assert retriever.retrieve("What time is it?")[0] is native_tool
    server.add(call("send_email"), call("weather"), "No.")
    agent = FunctionAgent(tools=[native_tool], tool_retriever=retriever, llm=llm)
    await agent.run("Email me the time and the weather", allow=["clock", "send_email", "translate"])
    assert (server.requests[0].tool_names, executed_names) == (["clock", "translate"], [])


async def test_chat_history_keeps_called_tools(server, llm, catalog):
    tool_call = {"id": "1", "type": "function", "function": {"name": "stock_price", "arguments": "{}"}}
    history = [
        ChatMessage(role="user", content="How are they doing?"),
        ChatMessage(role="assistant", additional_kwargs={"tool_calls": [tool_call]}),
        ChatMessage(role="tool", content="42", additional_kwargs={"tool_call_id": "1"}),
        ChatMessage(role="user", content="And their rival?"),
    ]
    await SelectingAgent(tools=catalog, llm=llm, k=1).run(chat_history=history)
    assert "stock_price" in server.requests[0].tool_names


async def test_reused_context_discards_previous_allow(server, llm, catalog):
    agent = SelectingAgent(tools=catalog, llm=llm, k=1)
    ctx = Context(agent)
    await agent.run(WEATHER, ctx=ctx, allow=["translate"])
    await agent.run(WEATHER, ctx=ctx)
    assert ["weather" in request.tool_names for request in server.requests] == [False, True]


async def test_pickled_checkpoint_resumes_with_memory(server, llm, catalog, executed_names):
    server.add(call("pay_invoice"), "Paid.")
    handler = SelectingAgent(tools=catalog, llm=llm, k=1).run("Pay the invoice")
    await anext(event async for event in handler.stream_events() if isinstance(event, InputRequiredEvent))
    checkpoint = handler.ctx.to_dict(PickleSerializer())
    await handler.cancel_run()
    agent = SelectingAgent(tools=catalog, llm=llm, k=1)
    handler = agent.run(ctx=Context.from_dict(agent, checkpoint, PickleSerializer()))
    handler.ctx.send_event(HumanResponseEvent(response="yes"))
    assert (str(await handler), executed_names, server.requests[1].user_text) == (
        "Paid.",
        ["pay_invoice"],
        "Pay the invoice",
    )


async def save_checkpoint_before_first_step(agent, server, **run_options):
    """Return a restored checkpoint of a run that has started but has not selected tools yet."""
    step_started, setup_agent = asyncio.Event(), type(agent).setup_agent

    class Paused(type(agent)):
        @step
        async def setup_agent(self, ctx: Context, ev: AgentInput) -> AgentSetup:
            if not step_started.is_set():
                step_started.set()
                await asyncio.Event().wait()
            return await setup_agent(self, ctx, ev)

    agent.__class__ = Paused
    handler = agent.run(user_msg=WEATHER, **run_options)
    await step_started.wait()
    checkpoint = handler.ctx.to_dict(serializer=PickleSerializer())
    await handler.cancel_run()
    assert server.requests == []
    return Context.from_dict(agent, checkpoint, serializer=PickleSerializer())


async def test_checkpoint_before_first_step_preserves_allow(server, llm, catalog):
    agent = SelectingAgent(catalog, llm=llm)
    await agent.run(ctx=await save_checkpoint_before_first_step(agent, server, allow=["translate"]))
    assert server.requests[0].tool_names == ["translate"]


async def test_workflow_requires_allowlist_to_resume_before_first_step(server, llm, catalog):
    is_workflow = AgentWorkflow([SelectingAgent(catalog, llm=llm)])
    ctx = await save_checkpoint_before_first_step(is_workflow, server, allow=["translate"])
    with pytest.raises(UsageError, match="before the run's first step"):
        await is_workflow.run(ctx=ctx)

    is_workflow = AgentWorkflow([SelectingAgent(catalog, llm=llm)])
    ctx = await save_checkpoint_before_first_step(is_workflow, server, allow=["translate"])
    await ctx.store.set("allowed_tools", ["translate"])
    await is_workflow.run(ctx=ctx)
    assert server.requests[0].tool_names == ["translate"]


async def test_async_allow_is_rejected(server, llm, catalog):
    async def deny_all(_):
        return False

    with pytest.raises(UsageError, match="cannot be async"):
        await SelectingAgent(catalog, llm=llm).run(WEATHER, allow=deny_all)
    with pytest.raises(UsageError, match="cannot be async"):
        SelectingAgent(catalog, llm=llm, allow=deny_all)
    with pytest.raises(UsageError, match="cannot be async"):
        ToolSelectorRetriever(catalog, allow=deny_all).retrieve(WEATHER)


async def test_selector_ranks_definitions_and_agent_tools_run(server, llm, catalog, executed_names):
    selector = ToolSelector([tool.definition() for tool in catalog])
    server.add(call("weather", city="Oslo"))
    await SelectingAgent(catalog, selector=selector, llm=llm).run(WEATHER)
    assert executed_names == ["weather"]


async def test_retriever_offers_forced_tool(server, llm, catalog):
    retriever = ToolSelectorRetriever(selector=ToolSelector(catalog, k=1))
    await FunctionAgent(tool_retriever=retriever, llm=llm, initial_tool_choice="translate").run(WEATHER)
    assert server.requests[0].tool_names == ["translate", "weather"]


def test_embedder_option_accepts_llamaindex_model(catalog):
    retriever = ToolSelectorRetriever(catalog, embedder=to_llamaindex(LocalEmbedder()), k=1)
    assert [tool.metadata.name for tool in retriever.retrieve("Will it rain?")] == ["weather"]


@pytest.fixture(params=[FunctionAgent, ReActAgent])
def agent_type(request):
    return request.param


@pytest.mark.parametrize("is_workflow", [False, True])
async def test_retriever_rejects_unoffered_tool_in_every_turn(
    server, llm, catalog, executed_names, agent_type, is_workflow
):
    driver = AgentDriver(agent_type is ReActAgent, is_workflow, server, llm)
    agent = agent_type(tool_retriever=ToolSelectorRetriever(catalog, k=1), llm=llm)
    agent, memory = AgentWorkflow([agent]) if is_workflow else agent, ChatMemoryBuffer.from_defaults()
    for message in (WEATHER, "and tomorrow?"):
        server.add(driver.build_call("send_email"), driver.build_call("weather"), driver.build_answer("Sunny."))
        await agent.run(user_msg=message, memory=memory)
    assert executed_names == ["weather", "weather"]
    assert 'no tool "send_email"' in driver.get_tool_reply(1)


async def test_retriever_offers_are_isolated_between_runs(server, llm, catalog, executed_names):
    agent = FunctionAgent(tool_retriever=ToolSelectorRetriever(catalog, k=1), llm=llm)
    for message in ("Send an email", WEATHER):
        server.add(call("send_email"), "Done.")
        await agent.run(message)
    assert executed_names == ["send_email"]


async def test_wrapped_retrievers_run_only_offered_tools(server, llm, catalog, executed_names):
    class CombinedRetriever(ObjectRetriever):
        def __init__(self):
            self.members = [ToolSelectorRetriever(catalog[:4], k=1), ToolSelectorRetriever(catalog[4:], k=1)]

        async def aretrieve(self, query):
            return [tool for member in self.members for tool in await member.aretrieve(query)]

    server.add(call("send_email"), call("weather"), call("order_taxi"), "Done.")
    await FunctionAgent(tool_retriever=CombinedRetriever(), llm=llm).run("Email me the weather forecast")
    assert executed_names == ["send_email", "weather"]


async def test_retriever_offer_survives_checkpoint(server, llm, catalog, executed_names):
    def build_agent():
        return FunctionAgent(tool_retriever=ToolSelectorRetriever(catalog, k=1), llm=llm)

    server.add(call("pay_invoice"), "Paid.")
    checkpoint = await save_checkpoint_at_approval(build_agent().run("Pay the invoice"))
    await resume_with_approval(build_agent(), *checkpoint)
    assert executed_names == ["pay_invoice"]


async def test_retriever_keeps_handoff(server, llm, catalog):
    retriever = ToolSelectorRetriever(catalog, k=1)
    agents = [
        FunctionAgent(name="desk", description="Routes.", tool_retriever=retriever, llm=llm),
        FunctionAgent(name="post", description="Mail.", llm=llm),
    ]
    server.add(call("handoff", to_agent="post", reason="mail"), "Done.")
    assert (await AgentWorkflow(agents, root_agent="desk").run(user_msg=WEATHER)).current_agent_name == "post"


@pytest.fixture(params=["agent", "retriever"])
def build_agent(request, llm):
    def build_selecting_agent(tools):
        if request.param == "agent":
            return SelectingAgent(tools, llm=llm, k=1, find_tools=False)
        return FunctionAgent(tool_retriever=ToolSelectorRetriever(tools, k=1), llm=llm)

    return build_selecting_agent


async def test_retrieval_tools_are_offered_in_addition_to_k(server, llm, catalog, build_agent):
    index = VectorStoreIndex([], embed_model=MockEmbedding(4))
    engine_tool = QueryEngineTool.from_defaults(index.as_query_engine(llm=llm), name="manuals")
    agent = build_agent([*catalog, index, engine_tool])
    await agent.run(WEATHER)
    await agent.run(WEATHER, allow=["weather", "manuals"])
    assert [sorted(request.tool_names) for request in server.requests] == [
        ["manuals", "search_documents", "weather"],
        ["manuals", "weather"],
    ]


async def test_retrieval_tool_is_offered_when_selector_holds_its_definition(server, llm, catalog):
    tools = [*catalog, RAGTool(lambda query: [])]
    selector = ToolSelector([tool.definition() for tool in tools])
    await SelectingAgent(tools, selector=selector, llm=llm, k=1).run(WEATHER)
    assert {"weather", "search_documents"} <= set(server.requests[0].tool_names)


async def test_oversized_result_of_native_tool_is_truncated(server, build_agent):
    native_tool = FunctionTool.from_defaults(lambda: "word " * MAX_RESULT_CHARACTERS, name="read_log")
    server.add(call("read_log"), "Done.")
    await build_agent([native_tool]).run("Read the log")
    assert MAX_RESULT_CHARACTERS / 2 < len(server.requests[1].tool_replies[0]) <= MAX_RESULT_CHARACTERS


def test_misspelled_agent_option_is_rejected(llm, catalog):
    with pytest.raises(UsageError, match="no option 'alow'"):
        SelectingAgent(catalog, llm=llm, alow=["weather"])
