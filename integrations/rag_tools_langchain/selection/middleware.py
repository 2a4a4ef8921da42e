"""Tool selection before each model call of `create_agent`, or of a custom graph."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, Unpack
from weakref import WeakValueDictionary

from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    ModelRequest,
    ModelResponse,
    ModelRouterMiddleware,
    ProviderToolSearchMiddleware,
    ToolCallRequest,
    ToolSearchMiddleware,
)
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from rag_tools import ToolCall, ToolSelector
from rag_tools.adapters import ToolPredicate, build_tool_predicate, run_in_thread
from rag_tools_langchain._private_api import find_new_agent_middleware
from rag_tools_langchain.messages import to_openai_messages
from rag_tools_langchain.retrieval import get_run_deps
from rag_tools_langchain.selection.catalog import CatalogCache, RequestCatalog, is_same_tool_list
from rag_tools_langchain.selection.model_call import ModelCallSelection
from rag_tools_langchain.selection.nested_calls import forbid_tool_calls
from rag_tools_langchain.selection.offer_record import OfferRecord, build_record_predicate, read_record
from rag_tools_langchain.selection.options import SelectionOptions, ToolsArgument, resolve_tools
from rag_tools_langchain.state import find_last_reply, get_state_messages
from rag_tools_langchain.tools.approval import extend_reviews_to_aliases
from rag_tools_langchain.tools.exported import ExportedTool, SchemaOnlyTool

_SEARCH_TOOL_NAME = "find_tools"

# A middleware with more tools supplies a catalog, and its tools are ranked like the agent's.
_MAX_BUILT_IN_TOOLS = 32
# After selection, these replace the model or filter the tool list. Neither can take the additions into account.
_REQUEST_REWRITING_TYPES = (
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    ModelRouterMiddleware,
    ToolSearchMiddleware,
)

_ToolOutput = ToolMessage | Command[Any]


class _CallScope(NamedTuple):
    """The offer that a tool call answers."""

    record: OfferRecord
    catalog: RequestCatalog


class _RejectionTool(SchemaOnlyTool):
    """Answers a call to an unknown name with `message`. LangGraph's own error lists hidden and forbidden tools."""

    message: ToolMessage

    def _run(self, *args: Any) -> ToolMessage:
        return self.message

    async def _arun(self, *args: Any) -> ToolMessage:
        return self.message


class ToolSelectorMiddleware(AgentMiddleware[Any, Any]):
    """Shows the model only the tools that the conversation needs, with no extra model call.

    A tool that was not offered does not run. Other middleware's tools are always offered. List this middleware after
    any that adds or removes tools, or that chooses the model.

    Args:
        tools: Tools to add to the agent, from rag-tools or LangChain, or a ToolSelector. By default the middleware
            selects among the agent's own tools.
        selector: A ToolSelector to rank with. Its tools are added to the agent, and the agent's other tools are always
            offered. It may hold only definitions of the tools in `tools`.
        learn: Whether each finished turn teaches the selector which tools served the request.
        inline_tools: Whether to define newly selected tools between the messages, if the model accepts that. Each
            request then extends the previous one. Pass False for a gateway that rejects those definitions.
        **options: See SelectionOptions. `allow_for` receives the runtime, whose `context` identifies the user.

    Raises:
        UsageError: An option is unknown or invalid, or conflicts with `selector`.
        ToolDefinitionError: A tool cannot be converted, or two tools share a name.
    """

    def __init__(
        self,
        tools: ToolsArgument = None,
        *,
        selector: ToolSelector | None = None,
        learn: bool = False,
        inline_tools: bool = True,
        **options: Unpack[SelectionOptions],
    ) -> None:
        selector, added_tools = resolve_tools(tools, selector)
        self._catalog_cache = CatalogCache(selector, options)
        # The agent routes a ToolMessage by its name. This registers a name after which the run always continues.
        self._placeholder = SchemaOnlyTool(
            name=_SEARCH_TOOL_NAME, description="Finds more tools.", args_schema={"type": "object"}
        )
        self._tools: Sequence[BaseTool] = [self._placeholder, *added_tools]
        self._learn, self._inline_tools = learn, inline_tools
        self._last_partition: tuple[list[Any], list[BaseTool], list[dict[str, Any]]] = ([], [], [])
        self._models_by_key: WeakValueDictionary[str, Any] = WeakValueDictionary()

    @property
    def tools(self) -> Sequence[BaseTool]:
        """The tools that this middleware adds to the agent."""
        # `create_agent` reads this property, and has no other hook that runs when the agent is built.
        self._adapt_to_middleware(find_new_agent_middleware())
        return self._tools

    @tools.setter
    def tools(self, tools: Sequence[BaseTool]) -> None:
        self._tools = tools

    @property
    def selector(self) -> ToolSelector | None:
        """The selector that was given, or else the latest one built from the agent's tools. None before a request."""
        return self._catalog_cache.selector

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Call `handler` with the selected tools, and return its response with a record of the offer."""
        selectable_tools, provider_tools = self._partition_tools(request.tools)
        catalog = self._catalog_cache.get_catalog(selectable_tools)
        selection = self._start_selection(request, catalog, provider_tools)
        offer = catalog.policy.offer(**selection.build_offer_arguments())
        response = handler(selection.build_request(offer))
        return selection.finish(response, offer, self._register_model(request.model, catalog), learn=self._learn)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        """The async form of `wrap_model_call`. Embedding runs in a worker thread."""
        selectable_tools, provider_tools = self._partition_tools(request.tools)
        catalog = await self._catalog_cache.aget_catalog(selectable_tools)
        selection = self._start_selection(request, catalog, provider_tools)
        offer = await catalog.policy.aoffer(**selection.build_offer_arguments())
        response = await handler(selection.build_request(offer))
        return selection.finish(response, offer, self._register_model(request.model, catalog), learn=self._learn)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolOutput]
    ) -> _ToolOutput:
        """Return the output of `handler` if the tool was offered and is allowed, or else an error message."""
        scope = self._find_offer(request) or self._rebuild_offer(request)
        permission = self._catalog_cache.build_permission(request.runtime)
        authorized = self._authorize_call(request, scope, permission)
        if isinstance(authorized, ToolMessage):
            return authorized
        with _guard_nested_calls(authorized, scope.catalog, permission):
            return _finalize_output(handler(authorized), authorized.tool)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolOutput]]
    ) -> _ToolOutput:
        """The async form of `wrap_tool_call`."""
        scope = self._find_offer(request) or await run_in_thread(self._rebuild_offer, request)
        permission = self._catalog_cache.build_permission(request.runtime)
        authorized = self._authorize_call(request, scope, permission)
        if isinstance(authorized, ToolMessage):
            return authorized
        with _guard_nested_calls(authorized, scope.catalog, permission):
            return _finalize_output(await handler(authorized), authorized.tool)

    def _adapt_to_middleware(self, middleware: Sequence[Any]) -> None:
        """Take into account the other middleware of an agent that is being built."""
        extend_reviews_to_aliases(middleware)
        is_after_self = False
        for item in middleware:
            if isinstance(item, ToolSelectorMiddleware):
                is_after_self = is_after_self or item is self
                continue
            if len(tools := getattr(item, "tools", ())) <= _MAX_BUILT_IN_TOOLS:
                self._catalog_cache.unranked_names.update(tool.name for tool in tools if isinstance(tool, BaseTool))
            if is_after_self and isinstance(item, _REQUEST_REWRITING_TYPES):
                self._inline_tools = False
            # These two raise an error if the request lacks a tool that they name.
            if is_after_self and isinstance(item, ProviderToolSearchMiddleware):
                self._catalog_cache.unranked_names.update(item.searchable_tool_names)
            if is_after_self and isinstance(item, LLMToolSelectorMiddleware):
                self._catalog_cache.unranked_names.update(item.always_include)

    def _start_selection(
        self, request: ModelRequest[Any], catalog: RequestCatalog, provider_tools: list[dict[str, Any]]
    ) -> ModelCallSelection:
        predicate = self._catalog_cache.build_predicate(catalog, request.runtime)
        return ModelCallSelection(request, catalog, predicate, provider_tools, inline_tools=self._inline_tools)

    def _partition_tools(self, tools: Sequence[Any]) -> tuple[list[BaseTool], list[dict[str, Any]]]:
        """Return the tools to select among, and those given as dicts, such as the provider's built-in tools."""
        last_tools, selectable_tools, provider_tools = self._last_partition
        if not is_same_tool_list(last_tools, tools):
            selectable_tools = [tool for tool in tools if tool is not self._placeholder and not isinstance(tool, dict)]
            provider_tools = [tool for tool in tools if isinstance(tool, dict)]
            self._last_partition = list(tools), selectable_tools, provider_tools
        return selectable_tools, provider_tools

    def _register_model(self, model: object, catalog: RequestCatalog) -> str:
        """Return a key by which this step's tools find `model`, which cannot be stored in a checkpoint."""
        key = f"{catalog.key}-{hash(str(id(model))):x}"
        self._models_by_key[key] = model
        return key

    def _find_offer(self, request: ToolCallRequest) -> _CallScope | None:
        """Return the record and the catalog of the model call that made `request`, if this process has both."""
        record = read_record(find_last_reply(get_state_messages(request.state)))
        catalog = self._catalog_cache.find_by_key(record.get("catalog", "")) if record else None
        return _CallScope(record, catalog) if record and catalog else None

    def _rebuild_offer(self, request: ToolCallRequest) -> _CallScope:
        """As `_find_offer`, for a run that resumed in another process or a model call without this middleware."""
        tools = list(request.runtime.tools)
        if request.tool and all(tool.name != request.tool.name for tool in tools):
            tools.append(request.tool)  # Earlier middleware supplies this tool for each request.
        catalog = self._catalog_cache.get_catalog(self._partition_tools(tools)[0])
        messages = get_state_messages(request.state)
        if record := read_record(find_last_reply(messages)):
            return _CallScope(record, catalog)
        reply_indices = (index for index, message in enumerate(messages) if isinstance(message, AIMessage))
        offer = catalog.policy.offer(
            to_openai_messages(messages[: max(reply_indices, default=0)]),
            allow=self._catalog_cache.build_predicate(catalog, request.runtime),
            retrieval_names=catalog.retrieval_names,
            deps=get_run_deps(request.runtime, request.runtime.config),
            host=request.runtime,
        )
        return _CallScope({"state": offer.state}, catalog)

    def _authorize_call(
        self, request: ToolCallRequest, scope: _CallScope, permission: ToolPredicate
    ) -> ToolCallRequest | ToolMessage:
        """Return the request to pass to the handler, or the error message that answers it."""
        record, catalog = scope
        call = ToolCall(request.tool_call["id"], request.tool_call["name"], request.tool_call["args"])
        predicate = build_tool_predicate(build_record_predicate(record, catalog), catalog.exclude_withheld(permission))
        rejection = catalog.check_call(call, record["state"], predicate, require_offer=not _is_redirected(request))
        if rejection is None:
            model = self._models_by_key.get(record.get("model", ""))
            return request.override(tool=catalog.resolve_tool(call.name, predicate, request.tool, model=model))
        message = ToolMessage(rejection.content, name=call.name, tool_call_id=call.id, status="error")
        if request.tool or call.name in catalog.selector:
            return _prevent_direct_return(message, request.tool)
        # Later middleware may have its own tool with this name. It then overrides this one.
        return request.override(tool=_RejectionTool(name=call.name, description="", args_schema={}, message=message))


def _is_redirected(request: ToolCallRequest) -> bool:
    """Return whether a reviewer or other middleware has replaced the tool that the model called."""
    reply, call = find_last_reply(get_state_messages(request.state)), request.tool_call
    called_names = [item["name"] for item in (reply.tool_calls if reply else ()) if item["id"] == call["id"]]
    return bool(called_names) and call["name"] not in called_names


def _guard_nested_calls(
    request: ToolCallRequest, catalog: RequestCatalog, permission: ToolPredicate
) -> AbstractContextManager[None]:
    if permission is None or isinstance(request.tool, _RejectionTool):
        return forbid_tool_calls(None)
    return forbid_tool_calls(partial(catalog.is_forbidden, predicate=permission))


def _finalize_output(output: _ToolOutput, tool: BaseTool | None) -> _ToolOutput:
    if isinstance(tool, ExportedTool) and isinstance(output, ToolMessage) and output.status == "error":
        return _prevent_direct_return(output, tool)
    return output


def _prevent_direct_return(error_message: ToolMessage, tool: BaseTool | None) -> ToolMessage:
    """Rename the error of a `return_direct` tool. The agent ends on any message with such a tool's name."""
    if tool and tool.return_direct:
        return error_message.model_copy(update={"name": _SEARCH_TOOL_NAME})
    return error_message
