"""Runs a LangChain tool as a rag-tools Tool."""

import logging
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn, get_args
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic import BaseModel, ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from rag_tools import (
    Passage,
    Tool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    ToolResult,
    UsageError,
    as_passage,
    run_sync,
)
from rag_tools.adapters import MAX_RESULT_CHARACTERS, check_argument_names, run_in_thread
from rag_tools_langchain._private_api import get_config_runtime, is_interrupt_outside_graph, with_runtime
from rag_tools_langchain.tools.exported import ExportedTool
from rag_tools_langchain.tools.graph_dependencies import find_graph_dependencies, has_interrupt_call
from rag_tools_langchain.tools.injection import (
    InjectedArgument,
    InjectionSource,
    build_parameters_type,
    find_injected_arguments,
    wrap_reserved_arguments,
)
from rag_tools_langchain.tools.introspection import (
    SINGLE_STRING_ARGUMENT,
    FunctionTool,
    get_tool_functions,
    has_async_implementation,
    is_retrieval_tool,
    is_single_string_tool,
)
from rag_tools_langchain.tools.labels import read_labels
from rag_tools_langchain.tools.results import is_graph_update, to_tool_result

logger = logging.getLogger("rag_tools.langchain")

_MISSING: Any = object()
_MAX_REPORTED_ERRORS = 8
_MAX_REMEMBERED_PROGRESS_ITEMS = 64


class DefinitionTool(Tool):
    """A Tool that only describes a LangChain tool, which LangChain runs."""

    # The schema is not compiled. As without selection, LangChain and the provider report any error in it.
    validates_itself = True

    def __init__(self, name: str, description: str, parameters: type[BaseModel] | dict[str, Any]) -> None:
        self.name, self.description, self.parameters_type = name, description, parameters

    def run(self, arguments: Any) -> NoReturn:
        raise UsageError(f'"{self.name}" is a LangChain tool. Convert it with from_langchain to call it directly.')


@dataclass(frozen=True)
class _Invocation:
    """The arguments of one `BaseTool.invoke`, and the callback handler in its config."""

    tool_call: ToolCall
    config: RunnableConfig
    handler: _RunHandler


class ImportedTool(Tool):
    """Runs `original` through LangChain, so that its validators, error handlers and callbacks apply."""

    def __init__(
        self,
        original: BaseTool,
        name: str | None = None,
        description: str | None = None,
        inject: Mapping[str, Any] | None = None,
    ) -> None:
        self.original = original
        self._runnable = wrap_reserved_arguments(original)
        self._injected_arguments = find_injected_arguments(original)
        self._injected_values = inject or {}
        self._check_graph_dependencies()
        self.name = name or original.name
        self.description = original.description if description is None else description
        self.return_direct = original.return_direct
        self.is_retrieval = is_retrieval_tool(original)
        self.max_result_characters = _get_result_limit(original)
        vars(self).update(read_labels(original))
        self.runs_only_in = "LangGraph" if any(map(has_interrupt_call, get_tool_functions(original))) else None

        # LangChain validates against a model class, but not against a JSON Schema or a signature.
        self.validates_itself = isinstance(self._runnable.args_schema, type) or is_single_string_tool(original)
        self.parameters_type = build_parameters_type(self._runnable, self._injected_arguments)
        if self.validates_itself and isinstance(self.parameters_type, type):
            # Keep only the model's schema, so that its validators do not run twice.
            self.parameters_type = DefinitionTool(self.name, "", self.parameters_type).labeled_schema
            self.parameters_type.pop("description", None)  # It repeats the tool's description.

        # With a call id LangChain returns a ToolMessage, which has the artifact and the error flag but turns the
        # returned value into text. The id is therefore passed only where it is needed.
        self._needs_call_id = bool(
            isinstance(original, ExportedTool)
            or original.response_format == "content_and_artifact"
            or original.handle_tool_error
            or original.handle_validation_error
            or self._get_injected_names(InjectionSource.CALL_ID)
        )

    @property
    def is_unmodified(self) -> bool:
        """Whether this wrapper adds nothing to `original`, so that a conversion can unwrap it."""
        original = self.original
        return (
            (self.name, self.description, self.return_direct, self.is_retrieval)
            == (original.name, original.description, original.return_direct, is_retrieval_tool(original))
            and self.max_result_characters == _get_result_limit(original)
            and self.timeout is None
            and not self.examples
            and not self.requires_approval
            and all(getattr(self, name) == value for name, value in read_labels(original).items())
            and self._injected_values.keys().isdisjoint((*self._injected_arguments, "store"))
        )

    def _get_injected_names(self, source: InjectionSource) -> list[str]:
        return [name for name, argument in self._injected_arguments.items() if argument.source is source]

    def _check_graph_dependencies(self) -> None:
        reasons = [
            f'takes "{name}" from the graph\'s {source}'
            for source in (InjectionSource.STATE, InjectionSource.STORE)
            for name in self._get_injected_names(source)
            if name not in self._injected_values
        ]
        reasons += [
            dependency.description
            for function in get_tool_functions(self.original)
            for dependency in find_graph_dependencies(function, self._get_injected_names(InjectionSource.RUNTIME))
            if not (dependency.kind == "store" and "store" in self._injected_values)
        ]
        if reasons:
            raise ToolDefinitionError(
                f'The LangChain tool "{self.original.name}" cannot be converted: it {reasons[0]}, which requires a '
                "LangGraph run. Pass it to the LangChain agent unchanged (ToolSelectorMiddleware needs no conversion), "
                'or supply the value: from_langchain(tool, inject={"argument name or store": value}).',
                tool_name=self.original.name,
            )

    def run(self, arguments: Any, ctx: ToolContext) -> ToolResult:
        is_function_tool = isinstance(self._runnable, FunctionTool)
        if isinstance(self._runnable, FunctionTool) and self._runnable.func is None:
            return run_sync(self.arun(arguments, ctx))
        invocation = self._prepare_invocation(arguments, ctx)
        try:
            with self._translate_errors(invocation):
                output = self._runnable.invoke(invocation.tool_call, invocation.config)
        except NotImplementedError:
            # By convention, an async-only subclass of BaseTool raises this from `_run`.
            if is_function_tool or not has_async_implementation(self._runnable):
                raise
            return run_sync(self.arun(arguments, ctx))
        return self._build_result(output, invocation, ctx)

    async def arun(self, arguments: Any, ctx: ToolContext) -> ToolResult:
        if not has_async_implementation(self._runnable):
            # `ainvoke` would occupy a thread of the application's default executor.
            return await run_in_thread(self.run, arguments, ctx, may_abandon=self.timeout is not None)
        invocation = self._prepare_invocation(arguments, ctx)
        with self._translate_errors(invocation):
            output = await self._runnable.ainvoke(invocation.tool_call, invocation.config)
        return self._build_result(output, invocation, ctx)

    def _prepare_invocation(self, arguments: Any, ctx: ToolContext) -> _Invocation:
        call_id = ctx.call_id or f"call_{uuid.uuid4().hex}"
        is_in_graph = isinstance(ctx.host, ToolRuntime)
        # In a graph, custom events already reach the run's callbacks.
        handler = _RunHandler(None if is_in_graph else ctx)
        config = merge_configs(ensure_config(), {"callbacks": [handler]})
        runtime = self._build_runtime(get_config_runtime(config) or Runtime(), handler, ctx)
        config = with_runtime(config, runtime)

        values = self._get_model_arguments(arguments)
        for name, argument in self._injected_arguments.items():
            match argument.source:
                case InjectionSource.RUNTIME:
                    state = ctx.host.state if is_in_graph else _UnavailableState()
                    values[name] = ToolRuntime(
                        state, runtime.context, config, runtime.stream_writer, call_id, runtime.store
                    )
                case InjectionSource.CALL_ID:
                    values[name] = call_id
                case InjectionSource.CONFIG:
                    # LangChain passes the config itself, but only after it has validated `args_schema`.
                    if name in getattr(self._runnable.args_schema, "model_fields", ()):
                        values[name] = config
                case _:
                    if (value := self._resolve_injected_value(name, argument, runtime.context)) is not _MISSING:
                        values[name] = value
        tool_call = ToolCall(type="tool_call", name=self.name, args=values, id=call_id if self._needs_call_id else None)
        return _Invocation(tool_call, config, handler)

    def _build_runtime(self, outer_runtime: Runtime[Any], handler: _RunHandler, ctx: ToolContext) -> Runtime[Any]:
        """Return `outer_runtime` with `ctx.deps` as its context and a stream writer that reports progress."""

        def write_progress(item: Any) -> None:
            handler.streamed_items.append(item)
            ctx.progress(item)
            # If the host is a LangGraph runtime, `ctx.progress` has written to its stream.
            if not isinstance(ctx.host, ToolRuntime | Runtime):
                outer_runtime.stream_writer(item)

        return outer_runtime.override(
            context=outer_runtime.context if ctx.deps is None else ctx.deps,
            store=self._injected_values.get("store", outer_runtime.store),
            stream_writer=write_progress,
        )

    def _get_model_arguments(self, arguments: Any) -> dict[str, Any]:
        """Return the model's arguments as a dict, without any value that it sent for an injected argument."""
        if isinstance(arguments, BaseModel):
            arguments = {name: getattr(arguments, name) for name in arguments.model_fields_set}
        if is_single_string_tool(self.original) and [type(value) for value in arguments.values()] != [str]:
            raise ToolError(f'{self.name} takes one string, as {{"{SINGLE_STRING_ARGUMENT}": "..."}}.')
        fields = getattr(self._runnable.args_schema, "model_fields", {})
        aliases = [fields[name].alias for name in self._injected_arguments if name in fields]
        hidden_names = {*self._injected_arguments, *aliases}
        values = {name: value for name, value in arguments.items() if name not in hidden_names}
        if self.validates_itself and not is_single_string_tool(self.original):
            # LangChain ignores an unknown argument, so a misspelt filter would give a wrong result. The schema shows
            # only aliases, but the model class may accept the field names too.
            config = getattr(self._runnable.args_schema, "model_config", {})
            field_names = fields if config.get("validate_by_name") or config.get("populate_by_name") else ()
            check_argument_names([name for name in values if name not in field_names], self.parameters_type)
        return values

    def _resolve_injected_value(self, name: str, argument: InjectedArgument, deps: Any) -> Any:
        """Return the value from `inject`, from the key or attribute `name` of `deps`, or `deps` if it has the type."""
        if name in self._injected_values:
            return self._injected_values[name]
        value = deps.get(name, _MISSING) if isinstance(deps, Mapping) else getattr(deps, name, _MISSING)
        # A built-in type such as str does not identify what an object is for.
        if value is _MISSING and type(deps).__module__ != "builtins":
            value = deps if get_args(argument.annotation)[:1] == (type(deps),) else _MISSING
        if value is _MISSING and argument.is_required:
            raise UsageError(
                f'The tool "{self.name}" needs its injected argument "{name}". Pass deps with a key or attribute of '
                f'that name, or convert it with from_langchain(tool, inject={{"{name}": ...}}).'
            )
        return value

    @contextmanager
    def _translate_errors(self, invocation: _Invocation) -> Iterator[None]:
        """Raise a ToolError for the errors that the model may read. Any other is reported as an internal error."""
        try:
            yield
        except ToolException as error:
            raise ToolError(str(error)) from error
        except (ValidationError, ValidationErrorV1) as error:
            if not self._is_model_argument_error(error, invocation.tool_call["args"]):
                raise
            lines = [
                f"- {'.'.join(map(str, detail['loc'])) or 'arguments'}: {detail['msg']}"
                for detail in error.errors()[:_MAX_REPORTED_ERRORS]
            ]
            summary = f'"{self.name}" did not run, because its arguments are wrong.'
            raise ToolError("\n".join([summary, *lines])) from error
        except KeyError as error:
            if not is_interrupt_outside_graph(error):
                raise
            raise UsageError(f'The tool "{self.name}" calls interrupt(), so it runs only inside LangGraph.') from error

    def _is_model_argument_error(self, error: ValidationError | ValidationErrorV1, values: dict[str, Any]) -> bool:
        """Return whether the model's arguments caused `error`, and not the tool's body or an injected value.

        LangChain raises the same exception type in all three cases, so `values` are validated again to compare.
        """
        locations = [detail["loc"] for detail in error.errors()]
        schema = self._runnable.args_schema
        if not isinstance(schema, type) or any(path and path[0] in self._injected_arguments for path in locations):
            return False
        try:
            (schema.model_validate if issubclass(schema, BaseModel) else schema.parse_obj)(dict(values))
        except (ValidationError, ValidationErrorV1) as argument_error:
            return [detail["loc"] for detail in argument_error.errors()] == locations
        return False

    def _build_result(self, output: Any, invocation: _Invocation, ctx: ToolContext) -> ToolResult:
        if is_graph_update(output):
            message = self._find_tool_message(output if isinstance(output, list) else [output], ctx)
            return replace(to_tool_result("Done." if message is None else message), value=output)
        result = to_tool_result(output)
        if result.sources or not invocation.handler.documents:
            return result
        return replace(result, sources=_find_quoted_sources(invocation.handler.documents, result.content))

    def _find_tool_message(self, outputs: Sequence[Command[Any] | ToolMessage], ctx: ToolContext) -> ToolMessage | None:
        """Return the last ToolMessage in `outputs`. Log a warning if they hold an update that nothing will apply."""
        messages: list[BaseMessage] = []
        for output in outputs:
            if isinstance(output, ToolMessage):
                messages.append(output)
                continue
            update = output.update if isinstance(output.update, dict) else {"messages": output.update or []}
            if (output.goto or update.keys() - {"messages"}) and not isinstance(ctx.host, ToolRuntime):
                logger.warning('"%s" returned a Command outside a graph. It is in result.value, unapplied.', self.name)
            messages += convert_to_messages(update.get("messages", []))
        return next((message for message in reversed(messages) if isinstance(message, ToolMessage)), None)


def _get_result_limit(tool: BaseTool) -> int | None:
    return tool.tool.max_result_characters if isinstance(tool, ExportedTool) else MAX_RESULT_CHARACTERS


def _find_quoted_sources(documents: Sequence[Document], content: str) -> tuple[Passage, ...]:
    """Return the `documents` whose text is in `content`. One that the tool retrieved and withheld is not a source."""
    documents_by_text = {document.page_content: document for document in documents if document.page_content.strip()}
    quoted_texts = set()
    # Longest first, so that a withheld document does not match inside the text of a quoted one.
    for text in sorted(documents_by_text, key=len, reverse=True):
        if text in content:
            quoted_texts.add(text)
            content = content.replace(text, "\0")
    return tuple(as_passage(document) for text, document in documents_by_text.items() if text in quoted_texts)


class _RunHandler(BaseCallbackHandler):
    """Reports a tool's custom events as progress to `ctx`, and collects the documents that its retrievers return."""

    run_inline = True

    def __init__(self, ctx: ToolContext | None) -> None:
        self._ctx = ctx
        self._retriever_run_ids: set[UUID] = set()
        self.streamed_items: deque[Any] = deque(maxlen=_MAX_REMEMBERED_PROGRESS_ITEMS)
        self.documents: list[Document] = []

    def on_custom_event(self, name: str, data: Any, **kwargs: Any) -> None:
        # A tool may send one item both to the stream writer and as a custom event.
        if self._ctx and not any(data is item for item in self.streamed_items):
            self._ctx.progress(data)

    def on_retriever_start(self, serialized: dict[str, Any], query: str, *, run_id: UUID, **kwargs: Any) -> None:
        self._retriever_run_ids.add(run_id)

    def on_retriever_end(
        self, documents: Sequence[Document], *, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        # The results of a nested retriever are only candidates, which the outer one may filter out.
        if parent_run_id not in self._retriever_run_ids:
            self.documents += documents


class _UnavailableState(dict[str, Any]):
    """The graph state outside a graph. Every read raises, because an empty state would give a wrong result."""

    def _raise_usage_error(self, *_: object) -> NoReturn:
        raise UsageError("The tool read the graph's state. Pass it to a LangChain agent without converting it.")

    __getitem__ = __contains__ = get = keys = values = items = _raise_usage_error
