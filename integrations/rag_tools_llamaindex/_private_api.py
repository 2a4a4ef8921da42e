"""Every use of LlamaIndex internals, for which it has no public equivalent.

tests/integrations/llamaindex/test_private_api.py pins each function. The version ranges of the `llamaindex` extra hold
only releases that pass those tests.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.agent.workflow.agent_context import AgentContext
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import ChatMessage, ChatResponse
from llama_index.core.memory import BaseMemory, ChatMemoryBuffer
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode
from llama_index.core.tools import AsyncBaseTool, FunctionTool, ToolOutput
from llama_index.core.tools.function_tool import sync_to_async
from llama_index.core.workflow import Context, Event, StartEvent, Workflow
from workflows.runtime.types.plugin import as_snapshottable_adapter
from workflows.runtime.types.results import StepWorkerStateContextVar

from rag_tools.adapters import run_in_thread

# Only the runtime's initialization ticks precede the tick that holds the start event.
_MAX_TICKS_TO_START_EVENT = 4
_EXECUTOR_WRAPPER_CODE = sync_to_async(print).__code__


class MessageReplacingAgent(FunctionAgent):
    """A `FunctionAgent` with a hook for the messages of a request. `take_step` cannot change those of the turn."""

    def _replace_messages(self, messages: list[ChatMessage], tools: Sequence[AsyncBaseTool]) -> list[ChatMessage]:
        """Return the messages to send with `tools`, the object that `take_step` received."""
        return messages

    async def _get_response(self, current_llm_input: list[ChatMessage], tools: Sequence[AsyncBaseTool]) -> ChatResponse:
        return await super()._get_response(self._replace_messages(current_llm_input, tools), tools)

    async def _get_streaming_response(
        self, ctx: AgentContext, current_llm_input: list[ChatMessage], tools: Sequence[AsyncBaseTool]
    ) -> ChatResponse:
        return await super()._get_streaming_response(ctx, self._replace_messages(current_llm_input, tools), tools)


def get_step_event() -> Event | None:
    """Return the event that the running workflow step is handling, or None outside a step."""
    worker_context = StepWorkerStateContextVar.get(None)
    return None if worker_context is None else worker_context.event


def get_work_item_id() -> str | None:
    """Return an id that is the same for every execution of the running step on its event, also after a checkpoint."""
    return StepWorkerStateContextVar.get().state.work_item_id


def get_run_id(context: Context[Any]) -> str:
    """Return the id of the run. A run that resumes from a checkpoint has a new one."""
    return context._require_internal("get_run_id")._internal_adapter.run_id


def get_start_event(context: Context[Any]) -> StartEvent | None:
    """Return the event with the keywords of `run(...)`, or None if the run resumed from a checkpoint."""
    adapter = as_snapshottable_adapter(context._require_internal("get_start_event")._internal_adapter)
    ticks = islice(adapter.replay() if adapter else (), _MAX_TICKS_TO_START_EVENT)
    events = (getattr(tick, "event", None) for tick in ticks)
    return next((event for event in events if isinstance(event, StartEvent)), None)


def get_workflow(context: Context[Any]) -> Workflow:
    """Return the workflow that `context` is running."""
    return context._require_internal("get_workflow")._workflow


def construct_output[T: ToolOutput](output_type: type[T], fields: dict[str, Any], private_values: dict[str, Any]) -> T:
    """Build an output as unpickling does, from all its values. The constructor takes longer than a small tool call."""
    output = output_type.__new__(output_type)
    output.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": set(fields),
            "__pydantic_extra__": None,
            "__pydantic_private__": private_values,
        }
    )
    return output


def has_async_retrieve(retriever: BaseRetriever) -> bool:
    """Return whether `retriever` overrides the default async method, which runs the sync one on the event loop."""
    return type(retriever)._aretrieve is not BaseRetriever._aretrieve


def bypass_default_executor(tool: FunctionTool) -> FunctionTool:
    """Return a copy of `tool` whose `acall` runs sync code in our thread pool, not in the loop's default executor."""
    tool_copy = copy.copy(tool)
    for sync_name, async_name in (("_fn", "_async_fn"), ("_callback", "_async_callback")):
        if getattr(getattr(tool, async_name, None), "__code__", None) is _EXECUTOR_WRAPPER_CODE:
            setattr(tool_copy, async_name, partial(_call_in_thread, getattr(tool, sync_name)))
    return tool_copy


async def _call_in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return await run_in_thread(partial(function, *args, **kwargs))


def has_assigned_id(node: BaseNode) -> bool:
    """Return whether the id of `node` was passed to it, as opposed to being the random default."""
    return "id_" in node.model_fields_set


def has_stored_identity(node: BaseNode) -> bool:
    """Return whether `node` was given an id or relationships, as is every node that is loaded from a store.

    LlamaIndex has no flag for generated nodes. Engines construct them from text, with a default id.
    """
    return not node.model_fields_set.isdisjoint({"id_", "relationships"})


def copy_chat_engine(engine: BaseChatEngine) -> BaseChatEngine:
    """Return a shallow copy of `engine` that has its own, empty memory."""
    engine_copy = copy.copy(engine)
    for name, value in vars(engine).items():
        if isinstance(value, BaseMemory):
            setattr(engine_copy, name, ChatMemoryBuffer.from_defaults(token_limit=getattr(value, "token_limit", None)))
    return engine_copy
