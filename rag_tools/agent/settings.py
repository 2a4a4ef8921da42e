"""The settings that an Agent passes to one of its runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rag_tools._internal.concurrency import run_in_thread
from rag_tools.agent.history import TokenCounter
from rag_tools.agent.output import OutputParser
from rag_tools.models.protocol import ToolChoice
from rag_tools.models.tool_calling_model import ToolCallingModel
from rag_tools.selection.permission import ToolPredicate
from rag_tools.selection.policy import SelectionPolicy
from rag_tools.selection.selector import ToolSelector
from rag_tools.tools.call import ApprovalCallback
from rag_tools.tools.toolbox import Toolbox

type SelectorSetting = ToolSelector | SelectionPolicy | bool | None


@dataclass(frozen=True)
class StepSettings:
    """The agent's settings that are read again before each model call."""

    instructions: str
    tools: Sequence[Any] | Toolbox
    selector: SelectorSetting
    strict: bool
    options: Mapping[str, Any]


@dataclass(frozen=True)
class RunSettings:
    """The settings that hold for a whole run. `host` and `deps` are those of each `ToolContext`.

    With `is_blocking`, the run's coroutines block the caller's thread and never suspend, so they need no event loop.
    That halves the overhead of `Agent.chat`, because the SDKs' sync clients are faster and no thread is woken.
    """

    model: ToolCallingModel
    read_step_settings: Callable[[], StepSettings]
    count_tokens: TokenCounter
    history_tokens: int
    max_steps: int
    allow: ToolPredicate
    tool_choice: ToolChoice
    output_parser: OutputParser | None
    on_approval: ApprovalCallback | None
    learn: bool
    deps: Any
    host: object
    stream: bool
    is_blocking: bool

    async def call_function[T](self, function: Callable[[], T]) -> T:
        """Call a slow `function` without blocking an event loop."""
        return function() if self.is_blocking else await run_in_thread(function)
