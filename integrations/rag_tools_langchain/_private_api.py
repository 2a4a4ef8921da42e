"""Every dependency on private parts of LangChain and LangGraph, for jobs that no public hook can do.

The tests in tests/integrations/langchain exercise each one, and pyproject.toml allows only tested releases.
"""

import inspect
import traceback
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from langchain_core.agents import AgentAction, AgentFinish, AgentStep
from langchain_core.callbacks import AsyncCallbackManagerForChainRun, CallbackManagerForChainRun
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.runtime import Runtime

if TYPE_CHECKING:
    from langchain_classic.agents import AgentExecutor as _ExecutorBase
else:
    _ExecutorBase = object  # langchain_classic is slow to import, and only the executor module needs it.

# --- LangGraph's keys in the run config. `get_runtime()` reads the runtime, but no public call sets it.

_RUNTIME_KEY = "__pregel_runtime"
_SCRATCHPAD_KEY = "__pregel_scratchpad"
_CHECKPOINTER_KEY = "__pregel_checkpointer"
_RESUMING_KEY = "__pregel_resuming"
_CALL_KEY = "__pregel_call"


def get_config_runtime(config: RunnableConfig) -> Runtime[Any] | None:
    """Return the LangGraph runtime in `config`, or None outside a graph."""
    runtime: Runtime[Any] | None = config.get("configurable", {}).get(_RUNTIME_KEY)
    return runtime


def with_runtime(config: RunnableConfig, runtime: Runtime[Any]) -> RunnableConfig:
    """Return a copy of `config` under which `get_runtime`, `get_store` and `get_stream_writer` use `runtime`."""
    return {**config, "configurable": {**config.get("configurable", {}), _RUNTIME_KEY: runtime}}


def is_interrupt_outside_graph(error: KeyError) -> bool:
    """Return whether `error` is what LangGraph's `interrupt()` raises when no graph is running."""
    return error.args == (_SCRATCHPAD_KEY,)


def get_checkpointer(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """Return the running graph's checkpointer. Without one, an interrupt can never be resumed."""
    checkpointer: BaseCheckpointSaver[Any] | None = config.get("configurable", {}).get(_CHECKPOINTER_KEY)
    return checkpointer


class ResumedStep(NamedTuple):
    """A checkpointer, and the config that loads the checkpoint of the current step from it."""

    checkpointer: BaseCheckpointSaver[Any]
    config: RunnableConfig


def find_resumed_step(config: RunnableConfig) -> ResumedStep | None:
    """Return the current step if the run has resumed from a checkpoint, and otherwise None."""
    configurable, checkpointer = config.get("configurable", {}), get_checkpointer(config)
    if checkpointer is None or not configurable.get(_RESUMING_KEY):
        return None
    graph_namespace = configurable["checkpoint_ns"].rpartition("|")[0]  # The last part identifies the task.
    location = {"checkpoint_ns": graph_namespace, "checkpoint_id": configurable["checkpoint_map"][graph_namespace]}
    return ResumedStep(checkpointer, {"configurable": {"thread_id": configurable["thread_id"], **location}})


def is_single_call_task(config: RunnableConfig) -> bool:
    """Return whether the running ToolNode was sent one call, as in `create_agent`, and not a whole state."""
    match getattr(_find_task(config), "input", None):
        case [{"type": "tool_call"}] | {"__type": "tool_call_with_context"}:
            return True
    return False


def _find_task(config: RunnableConfig) -> Any:
    call = config.get("configurable", {}).get(_CALL_KEY)
    return call and call.args[0]()


# --- An agent's middleware. LangChain tells neither a tool nor a middleware what else the agent has.


def find_new_agent_middleware() -> Sequence[Any]:
    """Return the `middleware` argument of the `create_agent` call that is in progress, or else an empty list."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("langchain.agents.factory", "create_agent"):
            return list(frame.f_locals["middleware"])
    return []


def find_tool_call_middleware(config: RunnableConfig) -> Iterator[object]:
    """Yield the middleware that wraps the calls of the running ToolNode. `create_agent` chains it in closures."""
    node = getattr(_find_task(config), "proc", None)
    pending: list[Any] = [getattr(step, "_wrap_tool_call", None) for step in getattr(node, "steps", [node])]
    visited_ids = set()
    while pending:
        function = inspect.unwrap(pending.pop())
        if isinstance(function, MethodType):
            yield function.__self__
        elif isinstance(function, FunctionType) and id(function) not in visited_ids:
            visited_ids.add(id(function))
            pending += filter(inspect.isroutine, inspect.getclosurevars(function).nonlocals.values())


def should_handle_tool_error(middleware: Any, tool_name: str, error: Exception) -> bool:
    """Return whether `middleware` is a ToolRetryMiddleware or a ToolErrorMiddleware that applies to `error`."""
    if hasattr(middleware, "_should_retry_tool") and middleware._should_retry_tool(tool_name):
        retry_on = middleware.retry_on
        return isinstance(error, retry_on) if isinstance(retry_on, tuple | type) else bool(retry_on(error))
    return hasattr(middleware, "_should_handle_tool") and bool(middleware._should_handle_tool(tool_name))


# --- ChatOpenAI, which chooses its API from a dozen settings, the model's name and the request.


def is_responses_api_model(model: Any) -> bool:
    """Return whether `model` sends a request that has function tools to the Responses API."""
    return bool(model._use_responses_api({**model.model_kwargs, "tools": [{"type": "function"}]}))


# --- Tool arguments. BaseTool passes them as keywords, and so overwrites or drops those named like its own parameters.


class RawInputTool(BaseTool):
    """A tool whose `_run` and `_arun` receive `(tool_input, tool_call_id)` by position, without validation."""

    untraced_argument_names: ClassVar[frozenset[str]] = frozenset()

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (tool_input, tool_call_id), {}

    def _filter_injected_args(self, tool_input: dict[str, Any]) -> dict[str, Any]:
        # The base method would also remove an ordinary argument named `callbacks` from the trace.
        return {name: value for name, value in tool_input.items() if name not in self.untraced_argument_names}


class DictArgumentTool(StructuredTool):
    """A StructuredTool whose function receives all validated arguments as one positional dict."""

    @classmethod
    def from_tool(cls, tool: StructuredTool, **fields: Any) -> Self:
        """Return a copy of `tool` with `fields` replaced. It injects the same arguments as `tool`."""
        copy = cls(**{**dict(tool), **fields})
        # LangChain derives this cached property from the signature of `func`, which `fields` replaces.
        vars(copy)["_injected_args_keys"] = tool._injected_args_keys
        return copy

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._parse_input(tool_input, tool_call_id),), {}


# --- The tool formatter, `convert_to_openai_tool`, which every chat model calls and which has no options.


class VerbatimSchema(dict[str, Any]):
    """A JSON Schema that LangChain's tool formatter does not damage.

    The formatter inlines every `$ref`, which truncates a recursive model and breaks a discriminator's mapping. It then
    pops `$defs` and the root `description`, and removes every "title" key, even inside a default value. It reads the
    schema only through `items()`, so that method yields substitutes that survive these steps. Every other dict
    operation sees the plain schema.
    """

    def items(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        schema = {**self}
        keeps_references = not _can_inline_references(schema, schema)
        for key, value in schema.items():
            if key == "description" or (keeps_references and key in ("$defs", "definitions")):
                duplicate_key = _DuplicateKey(key)
                yield duplicate_key, value
                key = duplicate_key.surviving_key
            # The formatter copies `$defs` without resolving the references in it.
            yield key, _protect_node(value, key, _OpaqueReferenceDict if keeps_references and key != "$defs" else dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return VerbatimSchema, ({**self},)


class _OpaqueReferenceDict(dict[str, Any]):
    """Reports no `$ref` key, so that the formatter copies the reference and does not inline it."""

    def __contains__(self, key: object) -> bool:
        return key != "$ref" and super().__contains__(key)


class _DuplicateKey(str):
    """Equals every string with its text except `surviving_key`. A dict can hold both, and `pop` removes this one."""

    def __init__(self, text: str) -> None:
        # Concatenation creates a new object, which is distinct from the interned literal that the formatter pops.
        self.surviving_key = text[:1] + text[1:]

    def __eq__(self, other: object) -> bool:
        return other is not self.surviving_key and super().__eq__(other)

    __hash__ = str.__hash__


class _IdentityKey(str):
    """Equals only itself, so that the formatter does not take a "title" key in a value for the schema keyword."""

    def __eq__(self, other: object) -> bool:
        return other is self

    __hash__ = str.__hash__


def _can_inline_references(node: Any, root: dict[str, Any], open_definitions: tuple[str, ...] = ()) -> bool:
    """Return whether inlining is lossless. It is then allowed, because more providers accept schemas without `$ref`."""
    if isinstance(node, list):
        return all(_can_inline_references(item, root, open_definitions) for item in node)
    if not isinstance(node, dict):
        return True
    if isinstance(node.get("discriminator"), dict) and "mapping" in node["discriminator"]:
        return False
    if "$ref" in node:
        match str(node["$ref"]).split("/"):
            case ["#", "$defs" | "definitions" as section, name] if name in root.get(section, ()):
                is_recursive = name in open_definitions
                if is_recursive or not _can_inline_references(root[section][name], root, (*open_definitions, name)):
                    return False
            case _:
                return False
    return all(_can_inline_references(value, root, open_definitions) for key, value in node.items() if key != "$defs")


def _protect_node(node: Any, parent_key: str, dict_type: type[dict[str, Any]], is_data: bool = False) -> Any:
    """Copy `node` into dicts of `dict_type`. `is_data` is true inside a `default` or `const` value."""
    if isinstance(node, list):
        return [_protect_node(item, "", dict_type, is_data) for item in node]
    if not isinstance(node, dict):
        return node
    copy = dict_type()
    for key, value in node.items():
        keyword = "" if parent_key == "properties" else key
        protected_key = _IdentityKey(key) if is_data and key == "title" else key
        copy[protected_key] = _protect_node(value, keyword, dict_type, is_data or keyword in ("default", "const"))
    return copy


# --- AgentExecutor, which has no middleware and keeps one tool list for all runs.

IntermediateSteps = list[tuple[AgentAction, Any]]


class ExecutorHooks(_ExecutorBase):
    """A mixin for AgentExecutor that turns its private step methods into the four hooks below."""

    def prepare_step(self, inputs: Mapping[str, Any], steps: IntermediateSteps) -> tuple[Self, IntermediateSteps]:
        """Return the executor that takes the next step, and the earlier steps as the model should see them."""
        raise NotImplementedError

    async def aprepare_step(
        self, inputs: Mapping[str, Any], steps: IntermediateSteps
    ) -> tuple[Self, IntermediateSteps]:
        """The async form of `prepare_step`."""
        raise NotImplementedError

    def resolve_action(self, action: AgentAction) -> tuple[BaseTool, AgentAction] | AgentStep:
        """Return the tool and the action to run, or the finished step if the action must not run."""
        raise NotImplementedError

    def can_end_run(self, observation: Any) -> bool:
        """Return whether `observation`, from a `return_direct` tool, may be the run's output."""
        raise NotImplementedError

    def with_agent(self, runnable: Runnable[Any, Any], **fields: Any) -> Self:
        """Return a copy of this executor whose agent runs `runnable`, with `fields` replaced."""
        return self.model_copy(update={"agent": self._action_agent.model_copy(update={"runnable": runnable}), **fields})

    def _iter_next_step(
        self,
        name_to_tool_map: dict[str, BaseTool],
        color_mapping: dict[str, str],
        inputs: dict[str, str],
        intermediate_steps: IntermediateSteps,
        run_manager: CallbackManagerForChainRun | None = None,
    ) -> Iterator[AgentFinish | AgentAction | AgentStep]:
        executor, steps = self.prepare_step(inputs, intermediate_steps)
        yield from super(ExecutorHooks, executor)._iter_next_step({}, color_mapping, inputs, steps, run_manager)

    async def _aiter_next_step(
        self,
        name_to_tool_map: dict[str, BaseTool],
        color_mapping: dict[str, str],
        inputs: dict[str, str],
        intermediate_steps: IntermediateSteps,
        run_manager: AsyncCallbackManagerForChainRun | None = None,
    ) -> AsyncIterator[AgentFinish | AgentAction | AgentStep]:
        executor, steps = await self.aprepare_step(inputs, intermediate_steps)
        items = super(ExecutorHooks, executor)._aiter_next_step({}, color_mapping, inputs, steps, run_manager)
        async for item in items:
            yield item

    def _perform_agent_action(
        self,
        name_to_tool_map: dict[str, BaseTool],
        color_mapping: dict[str, str],
        agent_action: AgentAction,
        run_manager: CallbackManagerForChainRun | None = None,
    ) -> AgentStep:
        resolved = self.resolve_action(agent_action)
        if isinstance(resolved, AgentStep):
            if run_manager:
                run_manager.on_agent_action(agent_action, color="green")
            return resolved
        tool, action = resolved
        colors = {action.tool: "blue", **color_mapping}
        return super()._perform_agent_action({action.tool: tool}, colors, action, run_manager)

    async def _aperform_agent_action(
        self,
        name_to_tool_map: dict[str, BaseTool],
        color_mapping: dict[str, str],
        agent_action: AgentAction,
        run_manager: AsyncCallbackManagerForChainRun | None = None,
    ) -> AgentStep:
        resolved = self.resolve_action(agent_action)
        if isinstance(resolved, AgentStep):
            if run_manager:
                await run_manager.on_agent_action(agent_action, color="green")
            return resolved
        tool, action = resolved
        colors = {action.tool: "blue", **color_mapping}
        return await super()._aperform_agent_action({action.tool: tool}, colors, action, run_manager)

    def _get_tool_return(self, next_step_output: tuple[AgentAction, str]) -> AgentFinish | None:
        return super()._get_tool_return(next_step_output) if self.can_end_run(next_step_output[1]) else None
