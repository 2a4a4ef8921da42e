import functools

import langgraph.types
import pytest
from langchain_core.tools import StructuredTool
from langgraph.types import Command as AliasedCommand
from langgraph.types import interrupt as aliased_interrupt

from rag_tools import ToolDefinitionError
from rag_tools_langchain import from_langchain
from rag_tools_llamaindex import to_llamaindex


def import_function(function):
    return from_langchain(StructuredTool.from_function(function, name="pay", description="Pay."))


def require_approval(function):
    @functools.wraps(function)
    def wrapper():
        return function() if aliased_interrupt("Go on?") else "Declined."

    return wrapper


def interrupt_by_alias():
    return aliased_interrupt("Pay?")


def interrupt_by_module():
    return langgraph.types.interrupt("Pay?")


def interrupt_by_local_import():
    from langgraph.types import interrupt

    return interrupt("Pay?")


def interrupt_by_nested_call():
    return interrupt_by_alias()


@require_approval
def interrupt_by_decorator():
    return "Paid."


@pytest.mark.parametrize(
    "function",
    [
        interrupt_by_alias,
        interrupt_by_module,
        interrupt_by_local_import,
        interrupt_by_nested_call,
        interrupt_by_decorator,
    ],
)
def test_tool_that_calls_interrupt_is_rejected_by_llamaindex(function):
    with pytest.raises(ToolDefinitionError, match='"pay" needs the state of a running LangGraph'):
        to_llamaindex(import_function(function))


def test_unrelated_method_named_interrupt_is_accepted():
    class Printer:
        def interrupt(self):
            return "Stopped."

    def stop():
        return Printer().interrupt()

    assert to_llamaindex(import_function(stop)).call().content == "Stopped."


def route_by_alias():
    return AliasedCommand(goto="billing")


def route_by_module():
    return langgraph.types.Command(goto="billing")


@pytest.mark.parametrize("function", [route_by_alias, route_by_module])
def test_routing_command_is_rejected_under_any_import_name(function):
    with pytest.raises(ToolDefinitionError, match=r'"pay" cannot be converted: it returns a Command'):
        import_function(function)
