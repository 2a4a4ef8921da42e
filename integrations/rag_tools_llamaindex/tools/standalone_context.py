"""A workflow `Context` for a LlamaIndex tool that is called outside a workflow."""

from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any

from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step

from rag_tools import ToolContext, ToolError, ToolResult


class _EmptyWorkflow(Workflow):
    @step
    async def stop(self, event: StartEvent) -> StopEvent:
        return StopEvent()


class StandaloneContext(Context[Any]):
    """A Context for one call. Its "state" is the call's `deps`, and its event stream is the call's progress."""

    def __init__(self, tool_name: str, tool_context: ToolContext) -> None:
        super().__init__(_EmptyWorkflow())
        self._tool_name = tool_name
        self._tool_context = tool_context

    async def load_state(self) -> None:
        """Store `deps` as the state."""
        deps = self._tool_context.deps
        await self.store.set("state", {} if deps is None else deps)

    async def save_state(self, result: ToolResult) -> ToolResult:
        """Write the state back to `deps`. Return `result`, as an error if the tool stored data that would be lost."""
        deps = self._tool_context.deps
        unsaved_values = dict((await self.store.get_state()).items())
        state = unsaved_values.pop("state", None)
        if state is not deps and isinstance(deps, MutableMapping) and isinstance(state, MutableMapping):
            deps.clear()
            deps.update(state)
        elif state is not deps and state != ({} if deps is None else deps):
            unsaved_values["state"] = state
        if not unsaved_values:
            return result
        message = (
            f'Error: "{self._tool_name}" ran, but the keys that it stored ({", ".join(unsaved_values)}) were not '
            "saved. The application must pass a LlamaIndex Context: from_llamaindex(tool, context=...)."
        )
        return replace(result, content=f"{message}\nIts result was: {result.content}", is_error=True)

    def write_event_to_stream(self, ev: Event | None) -> None:
        if ev is not None:
            self._tool_context.progress(ev)

    async def wait_for_event(self, *_: Any, **__: Any) -> Any:
        raise ToolError(f'"{self._tool_name}" waits for an event, which it can do only inside a LlamaIndex agent.')
