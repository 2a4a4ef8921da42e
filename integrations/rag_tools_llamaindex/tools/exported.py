"""A rag-tools `Tool` as a LlamaIndex tool."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from llama_index.core import Settings
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.response.schema import Response
from llama_index.core.schema import QueryBundle
from llama_index.core.tools import AsyncBaseTool, FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.workflow import Event

from rag_tools import ApprovalCallback, Tool, ToolDefinitionError, ToolError, ToolResult, UsageError, legal_name
from rag_tools_llamaindex.models import ImportedChatModel
from rag_tools_llamaindex.retrieval import export_passages
from rag_tools_llamaindex.tools.approval import DEFAULT_APPROVAL_TIMEOUT_SECONDS, StepApprover
from rag_tools_llamaindex.tools.metadata import ExactMetadata
from rag_tools_llamaindex.tools.outputs import export_result, import_output
from rag_tools_llamaindex.workflow_step import WorkflowStep

FRAMEWORK_NAME = "LlamaIndex"
HANDOFF_TOOL_NAME = "handoff"


class ToolProgress(Event):
    """An event in a workflow's stream that reports the progress of a running tool.

    Attributes:
        tool_name: The tool's name, as the model sees it.
        tool_id: The id of the model's call, or None if other code called the tool.
        item: What the tool yielded or passed to `ctx.progress`.
    """

    tool_name: str
    tool_id: str | None
    item: Any


def check_exportable(tool: Tool) -> None:
    """Raise a ToolDefinitionError if `tool` cannot run in LlamaIndex."""
    tool.check_runs_in(FRAMEWORK_NAME)
    if tool.name == HANDOFF_TOOL_NAME:
        raise ToolDefinitionError(
            f'Tool "{tool.name}" has a name that LlamaIndex reserves for its agents. Rename it.', tool_name=tool.name
        )


def _cache_signature[F: Callable[..., Any]](method: F) -> F:
    """Store the signature of `method`. The span that LlamaIndex adds to it calls `inspect.signature` on every call."""
    vars(method)["__signature__"] = inspect.signature(method)
    return method


class ExportedTool(FunctionTool):
    """A LlamaIndex tool that shows the exact schema of `original`, or `schema` if given, and delegates to it."""

    # The Context comes from the running step, so it cannot collide with an argument name and is optional.
    requires_context = False
    ctx_param_name = None

    def __init__(
        self,
        original: Tool,
        *,
        deps: Any = None,
        strict: bool = False,
        schema: Mapping[str, Any] | None = None,
        on_approval: ApprovalCallback | None = None,
        approval_timeout: float | None = DEFAULT_APPROVAL_TIMEOUT_SECONDS,
    ) -> None:
        check_exportable(original)
        self.original = original
        self.partial_params = {}
        self._deps = deps
        self._on_approval = on_approval
        self._approval_timeout = approval_timeout
        has_approval_options = on_approval is not None or approval_timeout != DEFAULT_APPROVAL_TIMEOUT_SECONDS
        self._has_options = deps is not None or strict or schema is not None or has_approval_options
        self._metadata = self._initial_metadata = ExactMetadata(
            legal_name(original.name),
            original.description,
            partial(_build_parameters_schema, original, strict, schema),
            original.return_direct,
        )

    def unwrap(self) -> Tool | None:
        """Return the original, or a copy of it with the edited metadata. Return None if the wrapper adds behavior."""
        metadata, original = self.metadata, self.original
        if self._has_options or self.partial_params or metadata is not self._initial_metadata:
            return None
        name = original.name if metadata.name == legal_name(original.name) else metadata.get_name()
        attributes = {"name": name, "description": metadata.description, "return_direct": metadata.return_direct}
        if all(getattr(original, attribute) == value for attribute, value in attributes.items()):
            return original
        edited_tool = copy.copy(original)
        vars(edited_tool).update(attributes)
        return edited_tool

    @_cache_signature
    def call(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        arguments = self._bind_arguments(args, kwargs)
        if (step := WorkflowStep.get_current()) is None:
            result = self.original.call(arguments, self._deps, on_approval=self._on_approval)
        else:
            deps = step.get_run_deps(self._deps)
            result = self.original.call(arguments, deps, host=step.context, on_approval=self._on_approval)
        return export_result(result, self.metadata.get_name(), arguments)

    @_cache_signature
    async def acall(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        arguments = self._bind_arguments(args, kwargs)
        if (step := WorkflowStep.get_current()) is None:
            result = await self.original.acall(arguments, self._deps, on_approval=self._on_approval)
        else:
            result = await self._call_in_step(step, arguments)
        return export_result(result, self.metadata.get_name(), arguments)

    @_cache_signature
    def __call__(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        return self.call(*args, **kwargs)

    async def _call_in_step(self, step: WorkflowStep, arguments: dict[str, Any]) -> ToolResult:
        name = self.metadata.get_name()
        # The caller may also be another tool or a custom workflow.
        model_call = step.tool_call if step.tool_call is not None and step.tool_call.tool_name == name else None
        call_id = None if model_call is None else model_call.tool_id

        def publish_progress(item: Any) -> None:
            event = item if isinstance(item, Event) else ToolProgress(tool_name=name, tool_id=call_id, item=item)
            step.context.write_event_to_stream(event)

        agent = await step.get_agent()
        malformed_arguments = None if model_call is None else await step.find_malformed_arguments(agent)
        approver = StepApprover(step, self._approval_timeout)
        try:
            result = await self.original.acall(
                arguments if malformed_arguments is None else malformed_arguments,
                await step.resolve_deps(self._deps),
                call_id=call_id,
                host=step.context,
                on_progress=publish_progress,
                model=None if agent is None else ImportedChatModel(agent.llm),
                on_approval=self._on_approval or approver.request_approval,
                # The result of a nested call is numbered as part of the outer tool's result.
                citations=None if model_call is None else await step.load_citations(),
            )
        except BaseException:
            approver.release_claims()
            raise
        if model_call is not None:
            if result.sources:
                await step.save_citations()
            is_set_by_result = result.return_direct and not self.original.return_direct
            return_direct = (is_set_by_result or self.metadata.return_direct) and not result.is_error
            self._initial_metadata.override_return_direct(return_direct)
        return result

    def _bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if args:
            names = list(self.original.schema["properties"])
            if len(args) > len(names):
                raise UsageError(f'Tool "{self.original.name}" takes {len(names)} arguments, not {len(args)}.')
            kwargs = {**dict(zip(names, args, strict=False)), **kwargs}
        return {**kwargs, **self.partial_params}

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    @property
    def fn(self) -> Callable[..., Any]:
        def call_tool(*args: Any, **kwargs: Any) -> Any:
            return _get_return_value(self.call(*args, **kwargs))

        return call_tool

    @property
    def async_fn(self) -> Callable[..., Any]:
        async def acall_tool(*args: Any, **kwargs: Any) -> Any:
            return _get_return_value(await self.acall(*args, **kwargs))

        return acall_tool

    @property
    def real_fn(self) -> Callable[..., Any]:
        return self.async_fn if self.original.is_async else self.fn

    @property
    def query_engine(self) -> BaseQueryEngine:
        """The tool as a query engine. `RouterQueryEngine` and `SubQuestionQueryEngine` read this attribute."""
        schema = self.original.schema
        parameter_names = schema.get("required") or list(schema.get("properties", ()))
        if len(parameter_names) != 1:
            raise AttributeError(
                f'Tool "{self.original.name}" has no query_engine: it must require exactly one argument, the query, '
                f"not {parameter_names}."
            )
        return _ToolQueryEngine(self, parameter_names[0])

    def __repr__(self) -> str:
        return f"to_llamaindex({self.original!r})"


class _ToolQueryEngine(BaseQueryEngine):
    """A query engine that passes each query to `tool` as the argument `parameter_name`."""

    def __init__(self, tool: AsyncBaseTool, parameter_name: str) -> None:
        super().__init__(Settings.callback_manager)
        self._tool = tool
        self._parameter_name = parameter_name

    def _query(self, query_bundle: QueryBundle) -> Response:
        return _build_response(self._tool.call(**{self._parameter_name: query_bundle.query_str}))

    async def _aquery(self, query_bundle: QueryBundle) -> Response:
        return _build_response(await self._tool.acall(**{self._parameter_name: query_bundle.query_str}))

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {}


def _build_response(output: ToolOutput) -> Response:
    if output.is_error:
        # A response has no error flag, so the message would pass for an answer.
        raise ToolError(output.content) from output.exception
    return Response(output.content, export_passages(import_output(output).sources))


def _build_parameters_schema(tool: Tool, strict: bool, schema: Mapping[str, Any] | None) -> Mapping[str, Any]:
    definition = tool.definition(strict=strict, schema=None if schema is None else dict(schema))
    parameters: Mapping[str, Any] = definition["function"]["parameters"]
    return parameters


def _get_return_value(output: ToolOutput) -> Any:
    return output.content if output.is_error or output.raw_output is None else output.raw_output
