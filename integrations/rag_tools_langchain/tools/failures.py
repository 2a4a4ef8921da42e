"""Passes a tool's exception to LangChain's error handling, without its text, which may hold secrets."""

from langchain_core.runnables import RunnableConfig

from rag_tools import ToolError, ToolResult
from rag_tools_langchain._private_api import find_tool_call_middleware, should_handle_tool_error


def get_unexpected_exception(result: ToolResult) -> Exception | None:
    """Return the exception that made the call fail. A ToolError is an answer for the model, and does not count."""
    error = result.exception
    return error if isinstance(error, Exception) and not isinstance(error, ToolError) else None


def has_error_middleware(config: RunnableConfig | None, tool_name: str, error: Exception) -> bool:
    """Return whether the running agent retries or handles `error`. If it does not, raising it would end the run."""
    return any(should_handle_tool_error(item, tool_name, error) for item in find_tool_call_middleware(config or {}))


def redact_exception(error: Exception, text: str) -> Exception:
    """Return an exception that has the type and the attributes of `error`, but `text` as its message.

    ToolRetryMiddleware selects exceptions by type, and sends the text of the last one to the model.
    """
    members = {"__str__": lambda _: text, "__repr__": lambda _: f"{type(error).__name__}({text!r})"}
    try:
        redacted_type = type(type(error).__name__, (type(error),), members)
        redacted: Exception = redacted_type.__new__(redacted_type)  # type: ignore[call-overload]
    except TypeError:  # The class is final, or its `__new__` requires arguments.
        return RuntimeError(text)
    vars(redacted).update(vars(error))
    redacted.args = (text,)
    return redacted
