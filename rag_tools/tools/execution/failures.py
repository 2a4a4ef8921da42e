"""Classify the exceptions of a tool call, and describe them to the model."""

import asyncio
import logging
import signal
import traceback

from rag_tools.errors import ToolError
from rag_tools.tools.validation.argument_errors import ArgumentValidationError

logger = logging.getLogger("rag_tools.tools")

# LangGraph and LlamaIndex pause for human approval by raising ordinary exceptions. These are identified by package
# and class name, so that the core imports neither framework.
_INTERRUPT_CLASSES = frozenset({("langgraph", "GraphBubbleUp"), ("workflows", "WaitingForEvent")})


def flatten_exception(error: BaseException) -> list[BaseException]:
    """Return the leaves of an exception group, or else `error` itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in flatten_exception(member)]
    return [error]


def is_interrupt(error: BaseException) -> bool:
    """Return whether `error` is control flow that must propagate, instead of becoming an error result."""
    if isinstance(error, SystemExit):
        # A tool that wraps a command's `main` must not end the program, but the program's own signal handler may.
        handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
        return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    return any((cls.__module__.partition(".")[0], cls.__name__) in _INTERRUPT_CLASSES for cls in type(error).__mro__)


def report_failure(tool_name: str, error: BaseException) -> str:
    """Return the text that the model reads for `error`, and log an unexpected exception."""
    if isinstance(error, ArgumentValidationError):
        return (
            f'Error: "{tool_name}" did not run, because its arguments are wrong.\n{error}\nCorrect them and call again.'
        )
    leaves = flatten_exception(error)
    if all(isinstance(leaf, ToolError) for leaf in leaves):
        return "\n".join(f"Error: {leaf}" for leaf in leaves)
    # The text of an exception often holds secrets, so only the log receives it.
    logger.error('Tool "%s" failed', tool_name, exc_info=error)
    if isinstance(error, asyncio.CancelledError):
        return f'Error: "{tool_name}" was cancelled before it gave a result.'
    return f'Error: "{tool_name}" failed with an internal error.'


def build_timeout_error(tool_name: str, timeout_seconds: float, *, is_threaded: bool) -> ToolError:
    """Build the error for a call that exceeded its timeout."""
    warning = " Its work cannot be stopped and may still finish; check before you repeat it." if is_threaded else ""
    return ToolError(f'"{tool_name}" timed out after {timeout_seconds:g} seconds.{warning}')
