"""The options that every kind of tool has, and the checks of a tool's declaration."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from pydantic import BaseModel, PydanticUserError
from pydantic_core import SchemaError

from rag_tools.errors import ToolDefinitionError
from rag_tools.tools.execution.approval import ApprovalPredicate

# A lower limit could leave no space for the truncation notices.
_MIN_RESULT_CHARACTERS = 250


class ToolOptions(TypedDict, total=False):
    """The keyword options of `tool`, `Tool.make` and `Tool.from_schema`.

    Attributes:
        return_direct: Whether a successful result ends the agent's run.
        timeout: The number of seconds after which a call returns an error result.
        max_result_characters: The length at which the text for the model is truncated. None means no limit.
        icon: An emoji for chat UIs, or a URL or `data:` URI, which MCP clients also receive.
        examples: Requests that the tool serves. The selector matches them; the model does not see them.
        requires_approval: Whether a call must be approved before it runs, or a function of the validated arguments
            (a dict) and the `ToolContext` that decides this for each call.
        tags: Labels for the application, such as for an `allow` predicate. The model does not see them.
        metadata: Other data for the application. The model does not see it.
    """

    return_direct: bool
    timeout: float | None
    max_result_characters: int | None
    icon: str | None
    examples: Sequence[str]
    requires_approval: bool | ApprovalPredicate
    tags: Sequence[str]
    metadata: Mapping[str, Any]


OPTION_NAMES = ToolOptions.__optional_keys__


@contextmanager
def translate_definition_errors(tool_name: object) -> Iterator[None]:
    """Raise the errors of an invalid declaration as a ToolDefinitionError that names the tool."""
    try:
        yield
    except (NameError, PydanticUserError, TypeError, ValueError, SchemaError, RecursionError) as error:
        if isinstance(error, NameError):
            reason = f"{str(error).splitlines()[0]}. Import or define it before the tool, outside TYPE_CHECKING"
        else:
            reason = error.message if isinstance(error, PydanticUserError) else str(error)
        raise ToolDefinitionError(f'Tool "{tool_name}": {reason.rstrip(".")}.', tool_name=str(tool_name)) from error


def accepts_argument_count(function: Callable[..., Any], count: int) -> bool:
    """Return whether `function` can be called with `count` positional arguments."""
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in callables have no signature.
        pass
    return True


def check_tool_attributes(tool: Any) -> None:
    """Raise ValueError if the name, the description, the response type or an option of `tool` is invalid."""
    if not isinstance(tool.name, str) or not tool.name.strip():
        raise ValueError("it needs a `name`, as a string")
    if not isinstance(tool.description, str):
        raise ValueError("its `description` must be a string")
    if tool.timeout is not None and not (isinstance(tool.timeout, int | float) and tool.timeout > 0):
        raise ValueError("its `timeout` must be a positive number of seconds, or None")
    max_characters = tool.max_result_characters
    if max_characters is not None and not (
        isinstance(max_characters, int) and max_characters >= _MIN_RESULT_CHARACTERS
    ):
        raise ValueError(
            f"its `max_result_characters` must be an integer of at least {_MIN_RESULT_CHARACTERS}, or None"
        )
    is_sequence = hasattr(tool.examples, "__len__") and not isinstance(tool.examples, str)
    if not is_sequence or not all(isinstance(example, str) for example in tool.examples):
        raise ValueError("its `examples` must be a list of strings")
    requirement = tool.requires_approval
    if not (isinstance(requirement, bool) or (callable(requirement) and accepts_argument_count(requirement, 2))):
        raise ValueError("its `requires_approval` must be True, False or a function of (arguments, ctx)")
    if isinstance(tool.tags, str):
        raise ValueError("its `tags` must be a list of strings")
    if tool.icon is not None and not isinstance(tool.icon, str):
        raise ValueError("its `icon` must be a string, such as an emoji or a URL")
    if isinstance(tool.response_type, str | int | list | BaseModel):
        raise ValueError(f"its `response_type` must be a type or a JSON Schema, not {tool.response_type!r:.80}")
