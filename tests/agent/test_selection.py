import pytest

from rag_tools import Agent, Passage, RAGTool, SelectionPolicy, Tool, ToolSelector, legal_name
from tests.support.chat_server import call
from tests.support.sample_catalog import DESCRIPTIONS, catalog, definition


def build_tools(definitions):
    return [Tool.from_schema(entry, lambda **arguments: "ran") for entry in definitions]


def test_unoffered_tool_is_rejected_until_found(server):
    taxi = call("order_taxi")
    server.add(taxi, [call("find_tools", query="call a cab"), taxi], taxi)
    reply = Agent(selector=ToolSelector(build_tools(catalog()), k=2)).chat("What is the weather in Oslo?")
    assert [result.content == "ran" for result in reply.results] == [False, False, False, True]
    first, *_, last = (request["tools"] for request in server.requests)
    assert len(first) == 3 and last[:3] == first


def test_follow_up_keeps_previous_tool(server):
    server.add(call("get_weather"))
    agent = Agent(tools=build_tools(catalog()), selector=True)
    agent.chat("Weather in Oslo?")
    agent.chat("and tomorrow?")
    assert "get_weather" in server.requests[-1].tool_names and len(server.requests[-1].tool_names) < len(DESCRIPTIONS)


def test_unselected_and_provider_tools_are_always_sent(server):
    def get_time():
        return "noon"

    server.add([call("get_time"), call("get_weather")])
    tools = [{"type": "custom", "custom": {"name": "shell"}}, get_time, *build_tools(catalog())]
    reply = Agent(tools=tools, selector=ToolSelector(catalog(), k=1)).chat("Weather in Oslo?")
    assert server.requests[0]["tools"][0] == {"type": "custom", "custom": {"name": "shell"}}
    assert server.requests[0].tool_names == ["get_time", "get_weather", "find_tools"]
    assert [result.content for result in reply.results] == ["noon", "ran"]


def test_narrowed_enum_is_sent_and_full_enum_is_accepted(server):
    tools = build_tools([definition("paint", "Paint a wall.", colour={"enum": ["red", "green", "blue", "white"]})])
    server.add(call("paint", colour="red"))
    reply = Agent(selector=SelectionPolicy(ToolSelector(tools), enum_top_k=1)).chat("Paint it green")
    assert server.requests[0].tools["paint"]["parameters"]["properties"]["colour"]["enum"] == ["green"]
    assert reply.results[0].content == "ran"


def test_tool_search_does_not_consume_required_choice(server):
    server.add(call("find_tools", query="call a cab"), call("order_taxi"))
    Agent(tools=build_tools(catalog()), selector=True, tool_choice="required").chat("Weather in Oslo?")
    assert [request.get("tool_choice") for request in server.requests] == ["required", "required", None]


def test_selector_is_built_above_request_tool_limit(server):
    Agent(tools=[*catalog(), *(definition(f"report_{n}") for n in range(120))]).chat("Weather in Oslo?")
    assert {"get_weather", "find_tools"} <= set(server.requests[0].tool_names)


def test_automatic_selector_tracks_computed_tools(server):
    class Changing(Agent):
        selector = True
        hidden = "get_weather"

        @property
        def tools(self):
            return [entry for entry in catalog() if entry["function"]["name"] != self.hidden]

    agent = Changing()
    for agent.hidden in ("get_weather", "get_news", "get_weather"):
        agent.chat("Weather in Oslo?")
    assert ["get_weather" in request.tool_names for request in server.requests] == [False, True, False]


AGENT_FACTORIES = {
    "automatic": lambda tools: Agent(tools=tools, selector=True),
    "above the tool limit": lambda tools: Agent(tools=[*tools, *({"name": f"report_{n}"} for n in range(120))]),
    "selector only": lambda tools: Agent(selector=ToolSelector(tools, k=1)),
    "policy": lambda tools: Agent(tools=tools, selector=SelectionPolicy(ToolSelector(tools), k=1)),
    "definitions": lambda tools: Agent(tools=tools, selector=ToolSelector([tool.definition() for tool in tools], k=1)),
}


@pytest.mark.parametrize("selector_kind", AGENT_FACTORIES)
async def test_retrieval_tool_is_always_offered_unless_forbidden(server, selector_kind):
    rag = RAGTool(lambda query: [Passage("E23 is a sensor fault.", "manual.md")], name="zq", description="Zq.")
    agent = AGENT_FACTORIES[selector_kind]([*build_tools(catalog()), rag])
    server.add(call(rag.name, query="E23"))
    assert agent.chat("Will it rain in Oslo?").sources[0].source == "manual.md"
    await agent.achat("Order a taxi and send an email.")
    await agent.achat("What does error E23 mean?", allow=lambda tool: tool.name != rag.name)
    assert [rag.name in request.tool_names for request in server.requests] == [True, True, True, False]
    assert len(server.requests[0].tool_names) < len(DESCRIPTIONS)


def test_allow_judges_the_agents_tool_when_the_selector_has_its_definition(server):
    tools = build_tools(catalog())
    selector = ToolSelector([tool.definition() for tool in tools])
    server.add([call(legal_name("files.delete")), call(legal_name("files.read"))])
    reply = Agent(tools=tools, selector=selector, allow=lambda tool: tool.name != "files.delete").chat("Delete a file")
    assert legal_name("files.delete") not in server.requests[0].tool_names
    assert [result.content == "ran" for result in reply.results] == [False, True]


@pytest.mark.parametrize("learn", [False, True])
def test_finished_turn_teaches_the_selector_only_with_learn(server, learn):
    selector, text = ToolSelector(build_tools(catalog()), k=1), "Zorblax my weather quux"
    server.add(call("find_tools", query="call a cab"), call("order_taxi"))
    Agent(selector=selector, learn=learn).chat(text)
    selector.wait_for_learning()
    assert (selector.select(text).names == ["order_taxi"]) is learn
