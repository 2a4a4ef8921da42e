"""The `ToolContext` of a retriever's request. LlamaIndex passes a retriever only the query."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llama_index.core.workflow import Event

from rag_tools import ToolContext
from rag_tools_llamaindex._private_api import get_step_event
from rag_tools_llamaindex.workflow_step import WorkflowStep

_tool_call: ContextVar[tuple[ToolContext, Event | None] | None] = ContextVar("tool_call", default=None)


@contextmanager
def share_tool_context(context: ToolContext) -> Iterator[None]:
    """Give `context` to the retrievers that an imported tool calls in this block."""
    token = _tool_call.set((context, get_step_event()))
    try:
        yield
    finally:
        _tool_call.reset(token)


def get_tool_context(default_deps: Any) -> ToolContext:
    """Return the context of the calling tool, else that of the running workflow, else one with `default_deps`."""
    if (context := _get_shared_context()) is not None:
        return context
    if (step := WorkflowStep.get_current()) is None:
        return ToolContext(default_deps)
    return ToolContext(step.get_run_deps(default_deps), host=step.context)


async def aget_tool_context(default_deps: Any) -> ToolContext:
    """Do what `get_tool_context` does, and also read the deps in the workflow's store."""
    if _get_shared_context() is None and (step := WorkflowStep.get_current()) is not None:
        return ToolContext(await step.resolve_deps(default_deps), host=step.context)
    return get_tool_context(default_deps)


def _get_shared_context() -> ToolContext | None:
    context, step_event = _tool_call.get() or (None, None)
    # A workflow that the tool has started inherits the variable, but has its own deps.
    return context if context is not None and context.deps is not None and step_event is get_step_event() else None
