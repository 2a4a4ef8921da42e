from deepagents import create_deep_agent

from rag_tools_langchain import ToolSelectorMiddleware
from tests.integrations.langchain.chat_models import build_chat_model
from tests.support.chat_server import call


def test_deep_agent_keeps_built_in_tools_and_sub_agent_obeys_allow(server, tools, executed_names, invoke):
    forbidden_names = [tool.name for tool in tools[:2]]
    selection = ToolSelectorMiddleware(k=1, allow_for=lambda _: lambda tool: tool.name not in forbidden_names)
    agent = create_deep_agent(build_chat_model(server, "claude-sonnet-5-6"), tools[:20], middleware=[selection])
    delegation = call("task", description="Do it.", subagent_type="general-purpose")
    server.add(delegation, [call(tool.name) for tool in tools[:3]], "Partly done.", "Finished.")
    assert invoke(agent, {"messages": [("user", "Tune my piano")]})["messages"][-1].text == "Finished."
    assert {"task", "read_file", "ls"} <= set(server.requests[0].tool_names)
    assert executed_names == [tools[2].name]
    assert server.requests[-1].extends(server.requests[0])
