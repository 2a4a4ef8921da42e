"""Pins each private part of LangChain and LangGraph that `_private_api` uses, so that an upgrade fails here first."""

import inspect
from typing import Annotated

import pytest
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import interrupt
from pydantic import BaseModel

from rag_tools_langchain._private_api import (
    DictArgumentTool,
    ExecutorHooks,
    RawInputTool,
    get_config_runtime,
    is_interrupt_outside_graph,
    with_runtime,
)
from rag_tools_langchain.tools.exported import SchemaOnlyTool


@pytest.mark.parametrize(
    ("subclass", "base_class", "method_name"),
    [
        (RawInputTool, BaseTool, "_to_args_and_kwargs"),
        (RawInputTool, BaseTool, "_filter_injected_args"),
        (DictArgumentTool, StructuredTool, "_to_args_and_kwargs"),
        (ExecutorHooks, AgentExecutor, "_iter_next_step"),
        (ExecutorHooks, AgentExecutor, "_aiter_next_step"),
        (ExecutorHooks, AgentExecutor, "_perform_agent_action"),
        (ExecutorHooks, AgentExecutor, "_aperform_agent_action"),
        (ExecutorHooks, AgentExecutor, "_get_tool_return"),
    ],
)
def test_overridden_method_has_same_parameters(subclass, base_class, method_name):
    override, original = vars(subclass)[method_name], getattr(base_class, method_name)
    assert list(inspect.signature(override).parameters) == list(inspect.signature(original).parameters)


def test_get_runtime_reads_runtime_set_in_config():
    runtime = Runtime(context="guest")
    assert RunnableLambda(lambda _: get_runtime()).invoke(None, with_runtime({}, runtime)) is runtime


def test_config_runtime_is_that_of_running_graph():
    contexts = []

    def record_context(state, config):
        contexts.append(get_config_runtime(config).context)

    graph = StateGraph(MessagesState).add_node(record_context).add_edge(START, "record_context").compile()
    graph.invoke({"messages": []}, context="guest")
    assert contexts == ["guest"]
    assert get_config_runtime({}) is None


def test_interrupt_outside_graph_is_recognized():
    with pytest.raises(KeyError) as raised:
        RunnableLambda(interrupt).invoke("Pay?")
    assert is_interrupt_outside_graph(raised.value)
    assert not is_interrupt_outside_graph(KeyError("user"))


def test_raw_input_tool_receives_input_and_filters_trace(invoke):
    traced_inputs = []

    class EchoTool(RawInputTool):
        untraced_argument_names = frozenset({"token"})

        def _run(self, tool_input, call_id):
            return f"{sorted(tool_input)} {call_id}"

    class Tracer(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, *, inputs, **_):
            traced_inputs.append(inputs)

    tool_call = {"type": "tool_call", "name": "echo", "id": "7", "args": {"callbacks": 1, "token": 2}}
    message = invoke(EchoTool(name="echo", description=""), tool_call, {"callbacks": [Tracer()]})
    assert (message.content, traced_inputs) == ("['callbacks', 'token'] 7", [{"callbacks": 1}])


def test_dict_argument_tool_validates_and_keeps_injected_arguments():
    class Arguments(BaseModel):
        count: int

    @tool(args_schema=Arguments)
    def list_orders(count: int, user: Annotated[str, InjectedToolArg]):
        """List orders."""

    copy = DictArgumentTool.from_tool(list_orders, func=lambda arguments: arguments)
    assert copy.invoke({"count": "2", "user": "guest"}) == {"count": 2, "user": "guest"}


@pytest.mark.parametrize(
    "schema",
    [
        {"description": "A root description.", "properties": {}},
        {"properties": {"book": {"default": {"title": "Untitled"}}}},
        {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"items": {"$ref": "#/$defs/A"}}}},
    ],
)
def test_verbatim_schema_prevents_damage_by_formatter(schema):
    """The first assertion fails once LangChain no longer needs the workaround."""
    fields = {"name": "example", "description": "An example.", "args_schema": schema}
    assert convert_to_openai_function(StructuredTool(**fields))["parameters"] != schema
    assert repr(convert_to_openai_function(SchemaOnlyTool(**fields))["parameters"]) == repr(schema)


def test_with_agent_replaces_runnable_on_copy(llm):
    class Executor(ExecutorHooks, AgentExecutor):
        pass

    prompt = ChatPromptTemplate([("placeholder", "{agent_scratchpad}")])
    original, replacement = (create_tool_calling_agent(llm, [], prompt) for _ in range(2))
    executor = Executor(agent=original, tools=[])
    assert executor.with_agent(replacement).agent.runnable is replacement
    assert executor.agent.runnable is original
