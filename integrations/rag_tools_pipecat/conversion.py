"""`to_pipecat` and `from_pipecat`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, overload
from weakref import WeakKeyDictionary

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema

from rag_tools import ApprovalCallback, ChatModel, KnowledgeBase, Tool, ToolDefinitionError
from rag_tools.adapters import as_toolbox, is_collection
from rag_tools_pipecat.tools.exported_tool import ExportedTool, ExportOptions
from rag_tools_pipecat.tools.imported_tool import import_direct_function, import_function_schema

type ToolSource = Tool | Callable[..., Any] | dict[str, Any] | KnowledgeBase
type PipecatFunction = FunctionSchema | Callable[..., Awaitable[Any]]

# For each imported tool: its Pipecat original, and its attributes at the time of the import.
_originals: WeakKeyDictionary[Tool, tuple[PipecatFunction, dict[str, Any]]] = WeakKeyDictionary()


@overload
def to_pipecat(
    tools: ToolSource,
    *,
    deps: Any = None,
    model: ChatModel | None = None,
    speak_progress: bool = False,
    cancel_on_interruption: bool = True,
    on_approval: ApprovalCallback | None = None,
) -> PipecatFunction: ...
@overload
def to_pipecat(
    tools: Iterable[ToolSource | Mapping[str, Any]],
    *,
    deps: Any = None,
    model: ChatModel | None = None,
    speak_progress: bool = False,
    cancel_on_interruption: bool = True,
    on_approval: ApprovalCallback | None = None,
) -> list[PipecatFunction]: ...
def to_pipecat(
    tools: ToolSource | Iterable[ToolSource | Mapping[str, Any]],
    *,
    deps: Any = None,
    model: ChatModel | None = None,
    speak_progress: bool = False,
    cancel_on_interruption: bool = True,
    on_approval: ApprovalCallback | None = None,
) -> PipecatFunction | list[PipecatFunction]:
    """Convert tools for `LLMContext(tools=...)`.

    Args:
        tools: A tool or a list of tools. A `KnowledgeBase` becomes a `RAGTool`.
        deps: The `ToolContext.deps` of every call. Defaults to the pipeline's `app_resources`.
        model: The model behind `ToolContext.stream_chunks`. Defaults to the pipeline's LLM service.
        speak_progress: Whether the bot speaks a tool's progress text.
        cancel_on_interruption: Whether a running call is cancelled when the user interrupts.
        on_approval: Decides on each call of a tool that requires approval. Without it, such a tool does not run.

    Returns:
        A `FunctionSchema` with its handler, or a list for a list. With default options, an unchanged tool from
        `from_pipecat` gives its original.

    Raises:
        ToolDefinitionError: An item is not a tool, or two tools have the same name.
    """
    options = ExportOptions(deps, model, speak_progress, cancel_on_interruption, on_approval)
    functions = [
        (options.are_defaults and _get_original(tool)) or ExportedTool(tool, options) for tool in as_toolbox(tools)
    ]
    return functions if is_collection(tools) else functions[0]


@overload
def from_pipecat(direct_function: PipecatFunction) -> Tool: ...
@overload
def from_pipecat(direct_function: ToolsSchema | Iterable[PipecatFunction]) -> list[Tool]: ...
def from_pipecat(direct_function: PipecatFunction | ToolsSchema | Iterable[PipecatFunction]) -> Tool | list[Tool]:
    """Convert Pipecat functions to tools.

    Args:
        direct_function: A direct function, a `FunctionSchema` with a handler, a list of these, or a `ToolsSchema`.

    Returns:
        A tool, or a list for a list or a `ToolsSchema`.

    Raises:
        ToolDefinitionError: The function cannot run outside Pipecat, or the conversion would lose a setting.
    """
    if isinstance(direct_function, ToolsSchema):
        return list(map(_import_function, _list_functions(direct_function)))
    if isinstance(direct_function, FunctionSchema) or callable(direct_function) or not is_collection(direct_function):
        return _import_function(direct_function)
    return list(map(_import_function, direct_function))


def _list_functions(schema: ToolsSchema) -> list[PipecatFunction]:
    if schema.custom_tools:
        raise ToolDefinitionError(
            f"The custom_tools {schema.custom_tools!r:.120} run at their provider and cannot be converted."
        )
    direct_functions = {wrapper.name: wrapper.function for wrapper in schema.direct_functions}
    return [direct_functions.get(function.name, function) for function in schema.standard_tools]


def _import_function(function: Any) -> Tool:
    if isinstance(function, ExportedTool):
        if function.options.deps is not None or function.options.model is not None:
            raise ToolDefinitionError(
                f'Tool "{function.name}" would lose the deps or model that to_pipecat gave it. '
                "Use the original tool, and pass them with each call.",
                tool_name=function.name,
            )
        return function.tool
    is_schema = isinstance(function, FunctionSchema)
    tool = import_function_schema(function) if is_schema else import_direct_function(function)
    _originals[tool] = (function, _get_attributes(tool))
    return tool


def _get_attributes(tool: Tool) -> dict[str, Any]:
    return {name: value for name, value in vars(tool).items() if not name.startswith("_")}


def _get_original(tool: Tool) -> PipecatFunction | None:
    """Return the Pipecat function that `tool` was imported from, unless `tool` has been modified since."""
    original, attributes = _originals.get(tool, (None, {}))
    return original if attributes == _get_attributes(tool) else None
