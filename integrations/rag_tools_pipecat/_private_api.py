"""The private attributes that this integration relies on. tests/integrations/pipecat pins each of them."""

from collections.abc import Callable
from inspect import Parameter
from typing import Any


def get_handler_timeout(handler: Callable[..., Any]) -> float | None:
    """Return the value of `@tool_options(timeout_secs=...)`, for which Pipecat has no public getter."""
    return getattr(handler, "_pipecat_timeout_secs", None)


def create_keyword_parameter(name: str, default: Any, annotation: Any) -> Parameter:
    """`Parameter` rejects a Python keyword as its name, but `**kwargs` can hold an argument named "from"."""
    parameter = Parameter("placeholder", Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    parameter._name = name  # type: ignore[attr-defined]
    return parameter
