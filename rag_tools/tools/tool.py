"""The Tool base class: the definition that a model sees, and the methods that call the tool."""

import inspect
from abc import ABCMeta
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, Unpack

from pydantic_core import from_json, to_json

from rag_tools.errors import ToolDefinitionError
from rag_tools.tools.builder import ToolBuilder
from rag_tools.tools.call import ApprovalCallback
from rag_tools.tools.citations.registry import CitationRegistry
from rag_tools.tools.context import ChatModel, ToolContext
from rag_tools.tools.definition import Definition
from rag_tools.tools.docstring import Docstring
from rag_tools.tools.execution.approval import ApprovalPredicate
from rag_tools.tools.execution.overrides import RUN_METHOD_NAMES, add_forwarders
from rag_tools.tools.execution.pipeline import Pipeline
from rag_tools.tools.execution.pipeline_factories import (
    build_class_pipeline,
    build_schema_pipeline,
    check_parameters_type,
    raise_missing_function,
    use_instance_methods,
)
from rag_tools.tools.formats import Format
from rag_tools.tools.options import (
    OPTION_NAMES,
    ToolOptions,
    accepts_argument_count,
    check_tool_attributes,
    translate_definition_errors,
)
from rag_tools.tools.result import MAX_RESULT_CHARACTERS, ToolResult
from rag_tools.tools.schema.portable import build_portable_schema
from rag_tools.tools.schema.traversal import Schema, without_labels
from rag_tools.tools.validation.bound_arguments import BoundArguments

_DECLARATION_NAMES = ("name", "description", "mcp_fields", "is_retrieval", "runs_only_in", *OPTION_NAMES)


class _ToolMeta(ABCMeta):
    """Checks a tool after its own `__init__`, which therefore need not call `super().__init__()`."""

    def __call__[T](cls: type[T], *args: Any, **kwargs: Any) -> T:
        tool: Any = type.__call__(cls, *args, **kwargs)
        with translate_definition_errors(tool.name or cls.__name__):
            check_tool_attributes(tool)
            tool._pipeline = tool._build_pipeline()
        instance: T = tool
        return instance


class Tool(metaclass=_ToolMeta):
    """A function that a model can call. Subclass it, or use `@tool`, `Tool.make` or `Tool.from_schema`.

    A subclass defines `run(self, arguments)`, sync or async, which may also take a `ToolContext`. If a class defines
    both `run` and `arun`, async calls use `arun`. If it defines or overrides only one of them, all calls use that
    one. One instance serves concurrent calls, so it must not hold per-call state.

    Attributes:
        name: The name that the model calls.
        description: The description that the model reads. The default is the class's docstring.
        parameters_type: A pydantic model, dataclass, TypedDict or JSON Schema for the arguments. The default is the
            annotation of `run`.
        response_type: A type or JSON Schema for the result. The default is the return annotation of `run`.
        return_direct: Whether a successful result ends the agent's run.
        timeout: The number of seconds after which a call returns an error result.
        max_result_characters: The length at which the text for the model is truncated. None means no limit.
        icon: An emoji for chat UIs, or a URL or `data:` URI, which MCP clients also receive.
        examples: Requests that the tool serves. The selector matches them; the model does not see them.
        requires_approval: Whether a call must be approved before it runs, or a function of the validated arguments
            (a dict) and the `ToolContext` that decides this for each call.
        tags: Labels for the application, such as for an `allow` predicate. The model does not see them.
        metadata: Other data for the application. The model does not see it.
        mcp_fields: Other fields of the MCP definition, such as `title` and `annotations`.
        validates_itself: For wrappers of foreign tools: the JSON Schema in `parameters_type` is shown to the model,
            but `run` validates the arguments.
        is_retrieval: Whether the tool searches documents. Agents offer up to three such tools in addition to the
            selected ones.
        runs_only_in: The framework whose running agent the tool needs. Converters to other frameworks reject it.

    Raises:
        ToolDefinitionError: When an instance with an invalid declaration is created.
    """

    name: str = ""
    description: str = ""
    parameters_type: Any = None
    response_type: Any = None
    return_direct: bool = False
    timeout: float | None = None
    max_result_characters: int | None = MAX_RESULT_CHARACTERS
    icon: str | None = None
    examples: Sequence[str] = ()
    requires_approval: bool | ApprovalPredicate = False
    tags: Sequence[str] = ()
    metadata: Mapping[str, Any] = MappingProxyType({})
    mcp_fields: Mapping[str, Any] = {}
    validates_itself: bool = False
    is_retrieval: bool = False
    runs_only_in: str | None = None

    run: Callable[..., Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        add_forwarders(cls)
        predicate = inspect.getattr_static(cls, "requires_approval")
        if inspect.isfunction(predicate) and not accepts_argument_count(predicate, 3):  # It has no `self`.
            cls.requires_approval = staticmethod(predicate)
        if not isinstance(cls.parameters_type, property):
            with translate_definition_errors(cls.name or cls.__name__):
                check_parameters_type(cls.parameters_type)

    @staticmethod
    def make(name: str, description: str = "", **options: Unpack[ToolOptions]) -> ToolBuilder[Tool]:
        """Start to build a tool. Add its arguments with `add_property`, and finish with `set_callable`.

        Args:
            name: The name that the model calls.
            description: The description that the model reads.
            **options: See `ToolOptions`.

        Returns:
            The builder.
        """

        def create_tool(schema: Schema, function: Callable[..., Any], defaults: Mapping[str, Any]) -> Tool:
            return SchemaTool(Definition(name, description, schema), function, defaults, options=options)

        return ToolBuilder(name, create_tool)

    @staticmethod
    def from_schema(definition: Any, fn: Callable[..., Any] | None = None, **options: Unpack[ToolOptions]) -> Tool:
        """Create a tool from a provider's definition.

        Args:
            definition: An OpenAI (Chat or Responses), Anthropic or MCP definition, as a dict or a pydantic object.
            fn: Takes the validated arguments as keywords. Without it, every call returns an error result.
            **options: See `ToolOptions`.

        Returns:
            The tool.

        Raises:
            ToolDefinitionError: If the definition is invalid, or `fn` does not match it.
        """
        return SchemaTool(Definition.parse(definition), fn, options=options)

    @property
    def schema(self) -> Schema:
        """A copy of the JSON Schema of the arguments, which every call is validated against."""
        schema: Schema = from_json(self._schema_json)
        return schema

    @property
    def portable_schema(self) -> Schema:
        """A copy of `schema` in the dialect that every provider accepts. A non-strict definition shows it."""
        return build_portable_schema(self.schema)

    @property
    def labeled_schema(self) -> Schema:
        """A copy of `schema` with its `enum_semantic` labels, which are used for matching and are never sent."""
        schema: Schema = from_json(to_json(self._pipeline.schema))
        return schema

    @property
    def response_schema(self) -> Schema | None:
        """A copy of the JSON Schema of the result, if it has one."""
        return self._pipeline.response.schema

    @property
    def is_async(self) -> bool:
        """Whether `acall` runs the tool on the event loop, instead of in a thread."""
        return self._pipeline.async_entry_point.signature.is_async

    @property
    def takes_context(self) -> bool:
        """Whether the tool has a `ToolContext` parameter."""
        pipeline = self._pipeline
        return pipeline.sync_entry_point.signature.takes_context or pipeline.async_entry_point.signature.takes_context

    @property
    def is_generator(self) -> bool:
        """Whether the tool yields progress items."""
        pipeline = self._pipeline
        return pipeline.sync_entry_point.signature.is_generator or pipeline.async_entry_point.signature.is_generator

    def definition(
        self, format: Format = "openai", strict: bool = False, schema: Schema | None = None
    ) -> dict[str, Any]:
        """Build the definition to send to a provider.

        Args:
            format: The provider's format.
            strict: Whether to use the provider's strict mode, if that can express the schema.
            schema: A schema to show instead of the tool's own, such as one with narrowed enums.

        Returns:
            One item for the `tools` of a request.

        Raises:
            UsageError: If `format` is unknown.
        """
        input_schema = self.schema if schema is None else from_json(to_json(schema))
        output_schema = self.response_schema if format == "mcp" else None
        if output_schema is not None and output_schema.get("type") != "object":
            output_schema = None  # MCP's structured results are objects.
        # An MCP icon must be a URI. An emoji is for chat UIs only.
        icon_fields = {"icons": [{"src": self.icon}]} if self.icon and ":" in self.icon[1:] else {}
        mcp_fields = {**icon_fields, **self.mcp_fields}
        return Definition(self.name, self.description, input_schema, output_schema, mcp_fields).export(format, strict)

    def call(
        self,
        arguments: Any = None,
        deps: Any = None,
        *,
        call_id: str | None = None,
        host: Any = None,
        on_progress: Callable[[Any], object] | None = None,
        model: ChatModel | None = None,
        on_approval: ApprovalCallback | None = None,
        citations: CitationRegistry | None = None,
    ) -> ToolResult:
        """Validate the arguments and run the tool.

        Args:
            arguments: A dict, JSON text or None.
            deps: The application's objects, for `ToolContext.deps`.
            call_id: The model's id for the call.
            host: The framework's runtime or context, for `ToolContext.host`.
            on_progress: Called with each progress item.
            model: The model for `ToolContext.stream_chunks`.
            on_approval: Called with the `ToolCall` if it requires approval. It may be async, and returns True to
                approve. Without it, such a call gives an error result.
            citations: The turn's registry of citation numbers. Without it, the sources count from 1.

        Returns:
            The result. Invalid arguments, an exception in the tool and a timeout give an error result.
        """
        context = ToolContext(deps, call_id, host, on_progress, model, on_approval=on_approval, citations=citations)
        return self._pipeline.call(self, arguments, context)

    async def acall(
        self,
        arguments: Any = None,
        deps: Any = None,
        *,
        call_id: str | None = None,
        host: Any = None,
        on_progress: Callable[[Any], object] | None = None,
        model: ChatModel | None = None,
        on_approval: ApprovalCallback | None = None,
        citations: CitationRegistry | None = None,
    ) -> ToolResult:
        """Validate the arguments and run the tool from async code. A sync tool runs in a thread.

        Args:
            arguments: A dict, JSON text or None.
            deps: The application's objects, for `ToolContext.deps`.
            call_id: The model's id for the call.
            host: The framework's runtime or context, for `ToolContext.host`.
            on_progress: Called with each progress item, on the caller's event loop.
            model: The model for `ToolContext.stream_chunks`.
            on_approval: Called with the `ToolCall` if it requires approval. It may be async, and returns True to
                approve. Without it, such a call gives an error result.
            citations: The turn's registry of citation numbers. Without it, the sources count from 1.

        Returns:
            The result. Invalid arguments, an exception in the tool and a timeout give an error result.
        """
        context = ToolContext(deps, call_id, host, on_progress, model, on_approval=on_approval, citations=citations)
        return await self._pipeline.acall(self, arguments, context)

    def stream(
        self,
        arguments: Any = None,
        deps: Any = None,
        *,
        call_id: str | None = None,
        host: Any = None,
        model: ChatModel | None = None,
        on_approval: ApprovalCallback | None = None,
        citations: CitationRegistry | None = None,
    ) -> Generator[Any]:
        """Run the tool as `call` does, and stream its progress.

        Args:
            arguments: A dict, JSON text or None.
            deps: The application's objects, for `ToolContext.deps`.
            call_id: The model's id for the call.
            host: The framework's runtime or context, for `ToolContext.host`.
            model: The model for `ToolContext.stream_chunks`.
            on_approval: Called with the `ToolCall` if it requires approval. It may be async, and returns True to
                approve. Without it, such a call gives an error result.
            citations: The turn's registry of citation numbers. Without it, the sources count from 1.

        Returns:
            A generator of the progress items and then the `ToolResult`. Closing it cancels the call.
        """
        context = ToolContext(deps, call_id, host, model=model, on_approval=on_approval, citations=citations)
        return self._pipeline.stream(self, arguments, context)

    def astream(
        self,
        arguments: Any = None,
        deps: Any = None,
        *,
        call_id: str | None = None,
        host: Any = None,
        model: ChatModel | None = None,
        on_approval: ApprovalCallback | None = None,
        citations: CitationRegistry | None = None,
    ) -> AsyncGenerator[Any]:
        """Run the tool as `acall` does, and stream its progress.

        Args:
            arguments: A dict, JSON text or None.
            deps: The application's objects, for `ToolContext.deps`.
            call_id: The model's id for the call.
            host: The framework's runtime or context, for `ToolContext.host`.
            model: The model for `ToolContext.stream_chunks`.
            on_approval: Called with the `ToolCall` if it requires approval. It may be async, and returns True to
                approve. Without it, such a call gives an error result.
            citations: The turn's registry of citation numbers. Without it, the sources count from 1.

        Returns:
            An async generator of the progress items and then the `ToolResult`. Closing it cancels the call.
        """
        context = ToolContext(deps, call_id, host, model=model, on_approval=on_approval, citations=citations)
        return self._pipeline.astream(self, arguments, context)

    def bind_arguments(self, /, **values: Any) -> Tool:
        """Create a tool that gets some of its arguments from the application. This tool does not change.

        The bound arguments are removed from the schema. If the model sends one anyway, its value is discarded.

        Args:
            **values: For each argument, a value, or a sync function of the `ToolContext` that each call evaluates.

        Returns:
            The new tool. It runs and closes this one.

        Raises:
            ToolDefinitionError: If the tool has no argument of a given name, or it is bound already.
        """
        return DerivedTool(self, bound_values=values)

    def check_runs_in(self, framework: str) -> None:
        """Check that the tool can be converted for a framework.

        Args:
            framework: The name of the framework, as in `runs_only_in`.

        Raises:
            ToolDefinitionError: If the tool needs another framework.
        """
        if self.runs_only_in not in (None, framework):
            raise ToolDefinitionError(
                f'Tool "{self.name}" needs the state of a running {self.runs_only_in} agent, which {framework} does '
                f"not have. Keep it in {self.runs_only_in}, or have it take what it needs from `ToolContext.deps`.",
                tool_name=self.name,
            )

    def close(self) -> Any:
        """Release the tool's resources. An override may be async. A `Toolbox` calls it at the end of its block."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    if not TYPE_CHECKING:  # With `__setattr__`, a type checker would accept assignments to misspelled attributes.

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if name in RUN_METHOD_NAMES and "_pipeline" in vars(self):
                with translate_definition_errors(self.name):
                    self._pipeline = use_instance_methods(self, self._pipeline)

        def __delattr__(self, name: str) -> None:
            super().__delattr__(name)
            if name in RUN_METHOD_NAMES:
                vars(self).pop("_pipeline", None)

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = copy(self)
        vars(clone).update(deepcopy(self.__getstate__(), memo))
        return clone

    def __getstate__(self) -> dict[str, Any]:
        # Compiled validators cannot be pickled. Copies share them, and an unpickled tool builds its own.
        return {name: value for name, value in vars(self).items() if name != "_pipeline"}

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self._build_pipeline()

    @cached_property
    def _schema_json(self) -> bytes:
        schema = self._pipeline.schema
        labeled_json = to_json(schema)
        return to_json(without_labels(schema)) if b'"enum_semantic"' in labeled_json else labeled_json

    def _copy_declaration(self, source: Tool) -> None:
        vars(self).update({name: getattr(source, name) for name in _DECLARATION_NAMES})
        if isinstance(self.metadata, MappingProxyType):  # It cannot be pickled.
            self.metadata = dict(self.metadata)

    def _set_options(self, options: ToolOptions) -> None:
        if unknown_names := options.keys() - OPTION_NAMES:
            raise ToolDefinitionError(
                f'Tool "{self.name}" has no option {min(unknown_names)!r}. '
                f"Its options are: {', '.join(sorted(OPTION_NAMES))}.",
                tool_name=self.name,
            )
        vars(self).update(options)

    def _build_pipeline(self) -> Pipeline:
        if not self.description and "description" not in vars(self):
            self.description = Docstring.parse(type(self).__doc__).description
        return build_class_pipeline(self)


class SchemaTool(Tool):
    """A definition with a JSON Schema, and a function that takes the validated arguments as keywords."""

    def __init__(
        self,
        definition: Definition,
        function: Callable[..., Any] | None,
        defaults: Mapping[str, Any] | None = None,
        *,
        options: ToolOptions,
    ) -> None:
        self.name = definition.name
        self.description = definition.description
        self.parameters_type = definition.schema
        self.response_type = definition.response_schema
        self.mcp_fields = definition.mcp_fields
        self.icon = next((icon.get("src") for icon in self.mcp_fields.get("icons", ())), None)
        self.function = raise_missing_function if function is None else function
        self._defaults = defaults or {}
        self._set_options(options)

    def _build_pipeline(self) -> Pipeline:
        return build_schema_pipeline(self.function, self.parameters_type, self.response_type, self._defaults)


class DerivedTool(Tool):
    """Another tool with a new name, new options or bound arguments.

    It runs and closes `base_tool`, so the two share their state, and it forwards reads of other attributes to it.

    Attributes:
        base_tool: The tool that was first declared. It is never a `DerivedTool`.
    """

    base_tool: Tool
    _bound_values: dict[str, Any]

    def __init__(
        self,
        source: Tool,
        name: str | None = None,
        description: str | None = None,
        options: ToolOptions | None = None,
        bound_values: Mapping[str, Any] | None = None,
    ) -> None:
        is_derived = isinstance(source, DerivedTool)
        self.base_tool = source.base_tool if isinstance(source, DerivedTool) else source
        inherited_values = vars(source)["_bound_values"] if is_derived else {}
        with translate_definition_errors(source.name):
            _check_derivable(self.base_tool)
            if rebound_names := inherited_values.keys() & (bound_values or {}).keys():
                raise ValueError(f'its argument "{min(rebound_names)}" is bound already')
            self._bound_values = {**inherited_values, **(bound_values or {})}
            self.parameters_type = self._build_pipeline().schema if self._bound_values else source.parameters_type
        self._copy_declaration(source)
        self.name = source.name if name is None else name
        self.description = source.description if description is None else description
        self.response_type, self.validates_itself = source.response_type, source.validates_itself
        self._set_options(options or {})

    @property
    def takes_context(self) -> bool:
        return self.base_tool.takes_context or any(map(callable, self._bound_values.values()))

    def close(self) -> Any:
        return self.base_tool.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "base_tool":  # An instance that is being unpickled has no `base_tool`.
            raise AttributeError(name)
        return getattr(self.base_tool, name)

    def _build_pipeline(self) -> Pipeline:
        pipeline = self.base_tool._pipeline
        if not self._bound_values:
            return pipeline
        return replace(pipeline, bound_arguments=BoundArguments(pipeline.arguments, self._bound_values))


def _check_derivable(tool: Tool) -> None:
    if getattr(tool, "needs_instance", False):
        raise ValueError("it is a method. Take it from an instance, not from the class")
    for name in ("call", "acall", "stream", "astream"):
        if getattr(type(tool), name) is not getattr(Tool, name):
            raise ValueError(f"a renamed or bound tool would skip its `{name}` override. Override `run` instead")
