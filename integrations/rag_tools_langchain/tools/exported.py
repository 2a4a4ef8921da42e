"""Runs a rag-tools Tool as a LangChain tool."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from rag_tools import Tool, ToolResult, legal_name
from rag_tools.adapters import build_portable_schema
from rag_tools_langchain._private_api import RawInputTool, VerbatimSchema, find_new_agent_middleware
from rag_tools_langchain.tools.approval import extend_reviews_to_aliases
from rag_tools_langchain.tools.call import RUNTIME_ARGUMENT, ExportedCall, parse_text_arguments
from rag_tools_langchain.tools.failures import get_unexpected_exception, has_error_middleware, redact_exception
from rag_tools_langchain.tools.labels import build_metadata


class _InjectionSchema(BaseModel):
    """Makes LangGraph inject the ToolRuntime. It accepts any other argument, because the Tool validates those."""

    model_config = ConfigDict(extra="allow", arbitrary_types_allowed=True)

    rag_tools_runtime: SkipValidation[ToolRuntime[Any, Any]] = None  # type: ignore[assignment]


@dataclass
class _RunState:
    """What `run` shares with `_run`, which LangChain calls with the tool's input only.

    Attributes:
        parent_run_id: The run that calls the tool.
        result: The result of a call that failed with an unexpected exception.
        output: What the model receives for `result`.
    """

    parent_run_id: UUID | None
    result: ToolResult | None = None
    output: Any = None


_run_state: ContextVar[_RunState] = ContextVar("rag_tools_langchain_run_state")


class SchemaOnlyTool(RawInputTool):
    """A name, a description and an exact JSON Schema to show to a model. It cannot be run."""

    args_schema: SkipValidation[dict[str, Any]]

    untraced_argument_names: ClassVar[frozenset[str]] = frozenset({RUNTIME_ARGUMENT})

    @property
    def tool_call_schema(self) -> dict[str, Any]:
        return VerbatimSchema(self.args_schema)

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return _InjectionSchema

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return self.args_schema

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'"{self.name}" is only a definition. ToolSelectorMiddleware handles its calls.')


class ExportedTool(SchemaOnlyTool):
    """Runs `tool`. Invalid arguments and failures become error messages for the model."""

    tool: SkipValidation[Tool] = Field(exclude=True)
    # Defaults for the ToolContext, where the LangChain run has no value. Selection sets them on a copy for each call.
    deps: Any = Field(default=None, exclude=True, repr=False)
    model: Any = Field(default=None, exclude=True, repr=False)
    call_id: str | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def from_tool(cls, tool: Tool, **fields: Any) -> Self:
        """Wrap `tool`. `fields` override the values derived from it."""
        return cls(tool=tool, **_derive_fields(tool) | _derive_labels(tool) | fields)

    @property
    def has_original_definition(self) -> bool:
        """Whether the name, description, schema and `return_direct` are still those of `tool`."""
        return all(getattr(self, name) == value for name, value in _derive_fields(self.tool).items())

    @property
    def has_original_labels(self) -> bool:
        """Whether the tags and the metadata are still those of `tool`."""
        return all(getattr(self, name) == value for name, value in _derive_labels(self.tool).items())

    @property
    def is_unmodified(self) -> bool:
        """Whether this wrapper adds nothing to `tool`, so that a conversion can unwrap it."""
        has_settings = any(setting is not None for setting in (self.deps, self.model, self.callbacks, self.extras))
        return self.has_original_definition and self.has_original_labels and not self.verbose and not has_settings

    @property
    def tool_call_schema(self) -> dict[str, Any]:
        return VerbatimSchema(build_portable_schema(self.args_schema))

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        # `create_agent` calls this method, and no other method of a tool, before it reviews the tool's first call.
        if self.name != self.tool.name:
            extend_reviews_to_aliases(find_new_agent_middleware())
        return _InjectionSchema

    def run(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        state = _RunState(getattr(kwargs.get("callbacks"), "parent_run_id", None))
        with _run_state.set(state):
            try:
                return super().run(tool_input, *args, **kwargs)
            except Exception as error:
                return self._handle_failure(error, state, kwargs.get("config"))

    async def arun(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        state = _RunState(getattr(kwargs.get("callbacks"), "parent_run_id", None))
        with _run_state.set(state):
            try:
                return await super().arun(tool_input, *args, **kwargs)
            except Exception as error:
                return self._handle_failure(error, state, kwargs.get("config"))

    # These two methods have no annotations, because LangChain resolves them on every call, adding a tenth to its time.
    def _run(self, tool_input, call_id):  # type: ignore[no-untyped-def]
        call = self._create_call(tool_input, call_id)
        return self._finish_call(call, call.run(), call_id)

    async def _arun(self, tool_input, call_id):  # type: ignore[no-untyped-def]
        call = self._create_call(tool_input, call_id)
        return self._finish_call(call, await call.arun(), call_id)

    def _create_call(self, tool_input: Any, call_id: str | None) -> ExportedCall:
        arguments = parse_text_arguments(tool_input, self.args_schema) if isinstance(tool_input, str) else tool_input
        parent_run_id = _run_state.get().parent_run_id
        return ExportedCall(self.tool, arguments, call_id or self.call_id, self.deps, self.model, parent_run_id)

    def _finish_call(self, call: ExportedCall, result: ToolResult, call_id: str | None) -> Any:
        """Return the output, or raise the tool's exception so that LangChain reports it to `on_tool_error`."""
        output = call.build_output(result, self.name, call_id)
        if (error := get_unexpected_exception(result)) is None:
            return output
        state = _run_state.get()
        state.result, state.output = result, output
        raise error

    def _handle_failure(self, error: Exception, state: _RunState, config: RunnableConfig | None) -> Any:
        """Return the error message for the model, unless the caller handles the tool's exceptions itself."""
        if state.result is None:
            raise error
        redacted_error = redact_exception(error, state.result.content.removeprefix("Error: "))
        is_raise_requested = "handle_tool_error" in self.model_fields_set and self.handle_tool_error is False
        if is_raise_requested or has_error_middleware(config, self.name, redacted_error):
            raise redacted_error from error
        return state.output


def _derive_fields(tool: Tool) -> dict[str, Any]:
    return {
        "name": legal_name(tool.name),
        "description": tool.description,
        "args_schema": tool.schema,
        "return_direct": tool.return_direct,
    }


def _derive_labels(tool: Tool) -> dict[str, Any]:
    return {"tags": list(tool.tags) or None, "metadata": build_metadata(tool) or None}
