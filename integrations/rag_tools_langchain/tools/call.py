"""One call of an exported tool: its inputs from the surrounding LangChain run, and its outputs to that run."""

import asyncio
import json
import logging
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManager,
    BaseCallbackManager,
    CallbackManager,
    adispatch_custom_event,
    dispatch_custom_event,
)
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_config
from langgraph.errors import is_invalid_resume
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from pydantic_core import to_jsonable_python

from rag_tools import Findings, RAGTool, Tool, ToolCall, ToolResult
from rag_tools_langchain._private_api import find_resumed_step, get_checkpointer, get_config_runtime
from rag_tools_langchain.models import LangChainModel
from rag_tools_langchain.retrieval import get_run_deps, to_documents
from rag_tools_langchain.state import find_last_reply, get_state_messages, get_turn_messages
from rag_tools_langchain.tools.approval import request_approval
from rag_tools_langchain.tools.citations import get_pending_messages, number_sources
from rag_tools_langchain.tools.results import (
    ErrorText,
    is_graph_update,
    to_message_content,
    to_tool_message,
    truncate_graph_update,
)
from rag_tools_langchain.tools.sources import remove_duplicate_texts

logger = logging.getLogger("rag_tools.langchain")

RUNTIME_ARGUMENT = "rag_tools_runtime"
_PROGRESS_EVENT_NAME = "progress"


def parse_text_arguments(text: str, schema: Mapping[str, Any]) -> dict[str, Any] | str:
    """Parse a ReAct agent's input as a JSON object of arguments, or as the value of the only required argument.

    Returns `text` unchanged if it is neither, so that validation reports the error to the model.
    """
    properties = schema.get("properties", {})
    required_names = schema.get("required") or list(properties)
    only_name = required_names[0] if len(required_names) == 1 else None
    with suppress(ValueError):
        parsed = json.loads(text.strip().strip("`").removeprefix("json"))
        if isinstance(parsed, dict) and (not only_name or only_name in parsed or parsed.keys() <= properties.keys()):
            return parsed
    if not properties:
        return {}
    return {only_name: text} if only_name else text


class ExportedCall:
    """Runs a Tool within the current LangChain tool run.

    Args:
        tool: The tool.
        arguments: The model's arguments, with the ToolRuntime if LangGraph has injected it.
        call_id: The model's id for the call.
        deps: `ctx.deps`, if the run has none.
        model: The model for `ctx.stream_chunks`.
        parent_run_id: The run that calls the tool. Outside a graph, the calls of one run are one turn.
    """

    def __init__(
        self, tool: Tool, arguments: Any, call_id: str | None, deps: Any, model: Any, parent_run_id: Hashable | None
    ) -> None:
        self._tool, self._config, self._parent_run_id = tool, get_config(), parent_run_id
        self._runtime: ToolRuntime[Any, Any] | Runtime[Any] | None = get_config_runtime(self._config)
        self._last_progress_task: asyncio.Task[None] | None = None
        if isinstance(arguments, dict) and RUNTIME_ARGUMENT in arguments:
            arguments = dict(arguments)
            # Outside a graph nothing overwrites this argument, so its value could come from the model.
            if isinstance(injected_runtime := arguments.pop(RUNTIME_ARGUMENT), ToolRuntime):
                self._runtime = injected_runtime
        self._arguments = arguments
        self._options: dict[str, Any] = {
            "deps": get_run_deps(self._runtime, self._config, deps),
            "call_id": call_id,
            "host": self._runtime or self._config,
            "model": LangChainModel(model) if isinstance(model, Runnable) else model,
            "on_approval": self._request_approval,
        }

    def run(self) -> ToolResult:
        """Call the tool, and number the result's sources."""
        query = self._get_traced_query()
        retriever_run = None
        if query is not None:
            manager = CallbackManager.configure(self._config.get("callbacks"))
            retriever_run = manager.on_retriever_start(None, query, name=self._tool.name)
        try:
            result = self._tool.call(self._arguments, on_progress=self._report_progress, **self._options)
        except BaseException as error:
            if retriever_run:
                retriever_run.on_retriever_error(error)
            raise
        if result.sources:
            step = find_resumed_step(self._config)
            result = self._number_sources(result, step and step.checkpointer.get_tuple(step.config))
        if retriever_run and result.exception:
            retriever_run.on_retriever_error(result.exception)
        elif retriever_run:
            retriever_run.on_retriever_end(to_documents(result.sources))
        return result

    async def arun(self) -> ToolResult:
        """The async form of `run`."""
        query = self._get_traced_query()
        retriever_run = None
        if query is not None:
            manager = AsyncCallbackManager.configure(self._config.get("callbacks"))
            retriever_run = await manager.on_retriever_start(None, query, name=self._tool.name)
        try:
            result = await self._tool.acall(self._arguments, on_progress=self._schedule_progress, **self._options)
        except BaseException as error:
            if retriever_run:
                await retriever_run.on_retriever_error(error)
            raise
        if self._last_progress_task:
            await self._last_progress_task
        if result.sources:
            step = find_resumed_step(self._config)
            result = self._number_sources(result, step and await step.checkpointer.aget_tuple(step.config))
        if retriever_run and result.exception:
            await retriever_run.on_retriever_error(result.exception)
        elif retriever_run:
            await retriever_run.on_retriever_end(to_documents(result.sources))
        return result

    def build_output(self, result: ToolResult, name: str, call_id: str | None) -> Any:
        """Return a ToolMessage or a Command for a tool call, and only the content if `call_id` is None."""
        if result.exception and is_invalid_resume(result.exception):
            raise result.exception  # LangGraph keeps the interrupt pending, so that the user can answer again.
        if call_id is None:
            return ErrorText(result.content) if result.is_error else to_message_content(result)
        if is_graph_update(result.value):
            limit = self._tool.max_result_characters
            return result.value if limit is None else truncate_graph_update(result.value, limit)
        message = to_tool_message(result, name, call_id)
        if (blocks := result.search_result_blocks) and self._accepts_search_results():
            message.content = [*blocks]
        if get_checkpointer(self._config) is not None:
            _prepare_for_checkpoint(message)
        return message

    def _get_messages(self) -> list[BaseMessage]:
        """Return the messages of the current turn, if the tool runs in a ToolNode."""
        if not isinstance(self._runtime, ToolRuntime):
            return []
        return [*get_turn_messages(get_state_messages(self._runtime.state))]

    def _accepts_search_results(self) -> bool:
        reply = find_last_reply(self._get_messages())
        return reply is None or reply.response_metadata.get("model_provider", "anthropic") == "anthropic"

    def _number_sources(self, result: ToolResult, checkpoint: CheckpointTuple | None) -> ToolResult:
        execution = self._runtime.execution_info if self._runtime else None
        is_in_tool_node = execution and isinstance(self._runtime, ToolRuntime)
        step_id = execution.checkpoint_id if execution and is_in_tool_node else self._parent_run_id
        return number_sources(result, [*self._get_messages(), *get_pending_messages(checkpoint)], step_id)

    def _request_approval(self, call: ToolCall) -> bool:
        return request_approval(call, self._config, self._runtime)

    def _get_traced_query(self) -> str | None:
        """Return the query if the call is a search that the retriever callbacks would not otherwise see."""
        if not (self._tool.is_retrieval and self._has_callback_handlers and isinstance(self._arguments, dict)):
            return None
        tool = getattr(self._tool, "base_tool", self._tool)
        if not isinstance(tool, RAGTool) or isinstance(tool.retriever, BaseRetriever):
            return None
        return str(self._arguments.get("query", ""))

    @property
    def _has_callback_handlers(self) -> bool:
        callbacks = self._config.get("callbacks")
        return isinstance(callbacks, BaseCallbackManager) and bool(callbacks.handlers)

    def _report_progress(self, item: Any) -> None:
        """Send `item` to `stream_mode="custom"` and to the callbacks."""
        if self._runtime:
            self._runtime.stream_writer(item)
        if self._has_callback_handlers:
            dispatch_custom_event(_PROGRESS_EVENT_NAME, item, config=self._config)

    def _schedule_progress(self, item: Any) -> None:
        """As `_report_progress`, on an event loop. Each dispatch waits for the previous one, to keep the order."""
        if self._runtime:
            self._runtime.stream_writer(item)
        if self._has_callback_handlers:
            self._last_progress_task = asyncio.create_task(self._dispatch_after(self._last_progress_task, item))

    async def _dispatch_after(self, previous_task: asyncio.Task[None] | None, item: Any) -> None:
        if previous_task:
            await previous_task
        await adispatch_custom_event(_PROGRESS_EVENT_NAME, item, config=self._config)


def _prepare_for_checkpoint(message: ToolMessage) -> None:
    """Remove the copies of passages, and replace objects that a checkpointer would fail on after the tool has run."""
    if message.artifact is None and not message.response_metadata:
        return
    if isinstance(message.artifact, Findings):
        message.artifact = None
    remove_duplicate_texts(message)
    try:
        JsonPlusSerializer().dumps_typed(message)
    except TypeError:
        logger.warning('The artifact of "%s" cannot be checkpointed, so it is converted to JSON data.', message.name)
        message.artifact, message.response_metadata = to_jsonable_python(
            [message.artifact, message.response_metadata],
            fallback=lambda value: f"<{type(value).__name__}>",
            bytes_mode="base64",
        )
