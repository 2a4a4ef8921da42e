"""Asks for the approval of a tool call with a LangGraph interrupt."""

from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt

from rag_tools import NotApprovedError, ToolCall, legal_name
from rag_tools_langchain._private_api import get_checkpointer, is_single_call_task
from rag_tools_langchain.state import find_last_reply, get_state_messages


def request_approval(call: ToolCall, config: RunnableConfig, runtime: object) -> bool:
    """Pause the graph, and return whether the value that resumes it approves `call`.

    The interrupt has the format of HumanInTheLoopMiddleware's `per_call` mode, so that one client handles both.

    Raises:
        NotApprovedError: The run cannot pause, or the reviewer rejected the call with a message.
    """
    if get_checkpointer(config) is None:
        raise NotApprovedError(
            f'"{call.name}" did not run. It requires approval, which can be requested only in a LangGraph run that '
            "has a checkpointer."
        )
    if isinstance(runtime, ToolRuntime) and not is_single_call_task(config) and not _is_first_reviewed_call(runtime):
        raise NotApprovedError(
            f'"{call.name}" did not run. Only one call that requires approval can run at a time. Call it again.'
        )
    request = {
        "type": "tool_approval",
        "tool_call_id": call.id,
        "name": call.name,
        "args": call.arguments,
        "description": f"Tool execution requires approval\n\nTool: {call.name}\nArgs: {call.arguments}",
    }
    match interrupt(request):
        case True | {"type": "approve"} | {"decisions": [{"type": "approve"}]}:
            return True
        case {"type": "reject", "message": str(reason)} | {"decisions": [{"type": "reject", "message": str(reason)}]}:
            raise NotApprovedError(f'"{call.name}" did not run, because approval was denied: {reason}')
    return False


def _is_first_reviewed_call(runtime: ToolRuntime[Any, Any]) -> bool:
    """Return whether no earlier call of the same reply may need approval.

    If one task runs several calls, LangGraph gives a resume value to whichever call asks first, and repeats all of them
    on each resume. A second approval could therefore reach the wrong call, or run an approved call twice.
    """
    reply = find_last_reply(get_state_messages(runtime.state))
    names = {tool.name for tool in runtime.tools if getattr(getattr(tool, "tool", None), "requires_approval", False)}
    call_ids = [call["id"] for call in (reply.tool_calls if reply else ()) if call["name"] in names]
    return runtime.tool_call_id not in call_ids[1:]


def extend_reviews_to_aliases(middleware: Iterable[object]) -> None:
    """Make each HumanInTheLoopMiddleware also review the alias under which the model calls a tool that it names."""
    for item in middleware:
        if isinstance(interrupt_on := getattr(item, "interrupt_on", None), dict):
            for name, review in list(interrupt_on.items()):
                interrupt_on.setdefault(legal_name(name), review)
