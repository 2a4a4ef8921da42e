"""Applies the permission filter to tool calls that the middleware does not wrap, such as those of a sub-agent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import ToolException
from langchain_core.tracers.context import register_configure_hook
from langgraph.prebuilt.tool_node import ToolInvocationError


class ToolNotAllowedError(ToolInvocationError):
    """A ToolNode answers the call with `message`. Any other type of exception would end its run."""

    def __init__(self, tool_name: str) -> None:
        self.tool_name, self.message = tool_name, f'Error: "{tool_name}" is not allowed in this conversation.'
        ToolException.__init__(self, self.message)


class _PermissionHandler(BaseCallbackHandler):
    raise_error = True
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(self, is_forbidden: Callable[[str], bool]) -> None:
        self._is_forbidden = is_forbidden

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        # Only a model's call has an id. A tool's own code may invoke any tool.
        if kwargs.get("tool_call_id") is not None and self._is_forbidden(serialized["name"]):
            raise ToolNotAllowedError(serialized["name"])


_active_handler: ContextVar[_PermissionHandler | None] = ContextVar("rag_tools_permission_handler", default=None)
register_configure_hook(_active_handler, inheritable=True)


@contextmanager
def forbid_tool_calls(is_forbidden: Callable[[str], bool] | None) -> Iterator[None]:
    """Within the block, stop every model's call to a tool whose name `is_forbidden` accepts."""
    if is_forbidden is None:
        yield
        return
    with _active_handler.set(_PermissionHandler(is_forbidden)):
        yield
