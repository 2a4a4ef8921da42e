"""Connects a request's LangChain tools to a SelectionPolicy.

The tools are indexed by their definitions and run unconverted, so they keep every LangChain feature.
"""

import logging
import operator
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function

from rag_tools import Allow, SelectionPolicy, Tool, ToolCall, ToolResult, ToolSelector, UsageError, legal_name
from rag_tools.adapters import (
    ForkSafeLock,
    ToolGroup,
    ToolPredicate,
    as_tool,
    build_portable_schema,
    build_tool_predicate,
    get_narrowed_names,
    run_in_thread,
)
from rag_tools_langchain.conversion import to_langchain
from rag_tools_langchain.models import import_embeddings
from rag_tools_langchain.selection.options import SelectionOptions, check_selection_options
from rag_tools_langchain.tools.exported import ExportedTool, SchemaOnlyTool
from rag_tools_langchain.tools.imported import DefinitionTool
from rag_tools_langchain.tools.introspection import is_retrieval_tool, is_single_string_tool
from rag_tools_langchain.tools.labels import read_labels

logger = logging.getLogger("rag_tools.langchain")

_MAX_CACHED_CATALOGS = 32
_POLICY_OPTION_NAMES = ("k", "enum_top_k", "find_tools", "max_tools")


def is_same_tool_list(first: Sequence[object], second: Sequence[object]) -> bool:
    """Return whether both hold the same objects in the same order. Comparing tools by equality is far slower."""
    return len(first) == len(second) and all(map(operator.is_, first, second, strict=True))


def _describe_tool(tool: BaseTool) -> Tool:
    """Return the Tool to index: the wrapped one, which has examples and enum labels, or else LangChain's definition."""
    if isinstance(tool, ExportedTool) and tool.has_original_definition:
        if tool.has_original_labels:
            return tool.tool
        description = copy(tool.tool)
    else:
        definition = convert_to_openai_function(tool)
        description = DefinitionTool(definition["name"], definition.get("description", ""), definition["parameters"])
        description.is_retrieval = is_retrieval_tool(tool)
    vars(description).update((name, value) for name, value in read_labels(tool).items() if value)
    return description


def _get_indexed_values(tool: Tool) -> tuple[object, ...]:
    return tool.definition(), tool.is_retrieval, tool.tags, tool.metadata


class RequestCatalog:
    """The tools of a request, and the policy that selects among them.

    Attributes:
        key: Identifies the catalog within this process.
        tools_by_name: The tools, by the names that the model is shown.
        retrieval_names: The names of the retrieval tools. The selector may hold only their definitions.
        withheld_names: The selector's tools that the request lacks, as when other middleware removed them.
    """

    def __init__(self, tools: Sequence[BaseTool], policy: SelectionPolicy, indexed_names: Iterable[str]) -> None:
        self.tools, self.policy, self.selector = list(tools), policy, policy.selector
        self.key = uuid.uuid4().hex[:12]
        self.tools_by_name = {legal_name(tool.name): tool for tool in tools}
        self.retrieval_names = [tool.name for tool in tools if is_retrieval_tool(tool)]
        self.withheld_names = {name for name in indexed_names if legal_name(name) not in self.tools_by_name}
        self._unranked_tools = [(tool, _describe_tool(tool)) for tool in tools if tool.name not in self.selector]
        if policy.search_tool_name in self.tools_by_name:
            raise UsageError(
                f'The agent has its own tool "{policy.search_tool_name}". Add it to the selector, or rename it.'
            )

    def get_unranked_tools(self, predicate: ToolPredicate) -> list[BaseTool]:
        """Return the allowed tools that the selector does not have. They are always offered."""
        return [
            tool
            for tool, description in self._unranked_tools
            # The user may have added the tool to the selector since this catalog was built.
            if tool.name not in self.selector and (predicate is None or predicate(description))
        ]

    def get_indexed_tool(self, tool: BaseTool) -> Tool | None:
        """Return the selector's entry for `tool`, if this catalog holds that same object."""
        return self.selector.get(tool.name) if self.tools_by_name.get(legal_name(tool.name)) is tool else None

    def has_indexed(self, tool: BaseTool) -> bool:
        """Return whether the selector's entry describes `tool`, which may be a new object with the same definition."""
        if self.get_indexed_tool(tool):
            return True
        indexed_tool = self.selector.get(tool.name)
        return indexed_tool is not None and _get_indexed_values(indexed_tool) == _get_indexed_values(
            _describe_tool(tool)
        )

    def exclude_withheld(self, predicate: ToolPredicate) -> ToolPredicate:
        """Return a predicate that also rejects `withheld_names`."""
        if not self.withheld_names:
            return predicate
        return build_tool_predicate(lambda tool: tool.name not in self.withheld_names, predicate)

    def is_exported(self, name: str | None) -> bool:
        """Return whether `name` is a rag-tools tool, which applies its own limit to the size of its result."""
        return isinstance(self.tools_by_name.get(name or ""), ExportedTool)

    def is_forbidden(self, name: str, predicate: Callable[[Tool], bool]) -> bool:
        """Return whether `name` is a tool of this catalog that fails `predicate`."""
        unranked = (description for tool, description in self._unranked_tools if tool.name == name)
        tool = self.selector.get(name) or next(unranked, None)
        return tool is not None and not predicate(tool)

    def get_offered_tools(self, group: ToolGroup) -> list[BaseTool]:
        """Return the tools to bind to the model. A SchemaOnlyTool replaces one with narrowed enums or an alias."""
        offered_tools = []
        for indexed_tool in group.tools:
            name, schema = legal_name(indexed_tool.name), group.schema(indexed_tool.name)
            tool = self.tools_by_name.get(name) or to_langchain(indexed_tool)
            own_schema = indexed_tool.schema if isinstance(tool, ExportedTool) else indexed_tool.labeled_schema
            if tool.name != name or schema != own_schema:
                schema = build_portable_schema(schema) if isinstance(tool, ExportedTool) else schema
                tool = SchemaOnlyTool(name=name, description=tool.description, args_schema=schema, extras=tool.extras)
            offered_tools.append(tool)
        return offered_tools

    def check_call(
        self, call: ToolCall, state: Mapping[str, Any], predicate: ToolPredicate, require_offer: bool = True
    ) -> ToolResult | None:
        """Return None if `call` may run, or else the error result for it. `state` is that of the last offer."""
        unranked_names = [tool.name for tool in self.get_unranked_tools(predicate)]
        if rejection := self.policy.refusal(
            call, state, allow=predicate, others=unranked_names, require_offer=require_offer
        ):
            return rejection
        indexed_tool, tool = self.selector.get(call.name), self.tools_by_name.get(call.name)
        if indexed_tool is None or tool is None or isinstance(tool, ExportedTool):
            return None
        # For a narrowed enum, LangChain either validates nothing or lists every value in its error. It also passes
        # unparsed text on as the first argument.
        is_unparsed = isinstance(call.arguments, str) and not is_single_string_tool(tool)
        if is_unparsed or indexed_tool.name in get_narrowed_names(state):
            validator = Tool.from_schema(indexed_tool.definition(schema=indexed_tool.labeled_schema), lambda **_: "")
            result = validator.call(call.arguments)
            return result if result.is_error else None
        return None

    def resolve_tool(
        self, name: str, predicate: ToolPredicate, agent_tool: BaseTool | None = None, **context_defaults: Any
    ) -> BaseTool:
        """Return the tool that runs a permitted call to `name`.

        Args:
            name: The name that the model called.
            predicate: The request's permission filter, which the search tool applies.
            agent_tool: The tool that the agent resolved for the call, if any.
            **context_defaults: `deps`, `model` and `call_id`, for an ExportedTool that has none of its own.
        """
        if name == self.policy.search_tool_name:
            return ExportedTool.from_tool(self.policy.create_search_tool(predicate))
        tool = agent_tool or self.tools_by_name.get(legal_name(name)) or to_langchain(as_tool(self.selector.get(name)))
        if isinstance(tool, ExportedTool) and tool.tool.takes_context:
            fields = {field: value for field, value in context_defaults.items() if getattr(tool, field) is None}
            return tool.model_copy(update=fields)
        return tool


class CatalogCache:
    """Builds a RequestCatalog for each distinct tool list, and keeps the most recently built ones.

    Attributes:
        unranked_names: The tools to leave out of the selectors that this cache builds, so that they are always offered.
    """

    def __init__(self, selector: ToolSelector | None, options: SelectionOptions) -> None:
        check_selection_options(options, has_selector=selector is not None)
        self._user_selector, self._options = selector, options
        # A tool that is added to the user's selector later joins the agent, and does not count as withheld.
        self._initial_names = [tool.name for tool in selector or ()]
        self._predicate = build_tool_predicate(options.get("allow"))
        self._catalogs: tuple[RequestCatalog, ...] = ()  # Newest first. It is replaced, so reads need no lock.
        self._build_lock = ForkSafeLock()
        self.unranked_names: set[str] = set()

    @property
    def selector(self) -> ToolSelector | None:
        """The user's selector, or else that of the newest catalog."""
        if self._user_selector is not None:
            return self._user_selector
        return self._catalogs[0].selector if self._catalogs else None

    def build_predicate(self, catalog: RequestCatalog, allow_for_argument: Any) -> ToolPredicate:
        """Combine the request's filters: the withheld tools, `allow`, and the result of `allow_for`."""
        return catalog.exclude_withheld(self.build_permission(allow_for_argument))

    def build_permission(self, allow_for_argument: Any) -> ToolPredicate:
        """Combine `allow` and the result of `allow_for`."""
        filters: list[Allow] = [self._predicate]
        if allow_for := self._options.get("allow_for"):
            if (allow := allow_for(allow_for_argument)) is None:  # A missing `return` must not allow every tool.
                raise UsageError("`allow_for` returned None. Return a list of tool names, or a predicate of a tool.")
            filters.append(allow)
        return build_tool_predicate(*filters)

    def find_by_key(self, key: str) -> RequestCatalog | None:
        """Return the catalog with `key`, or None if it was evicted or belongs to another process."""
        return next((catalog for catalog in self._catalogs if catalog.key == key), None)

    def get_catalog(self, tools: Sequence[BaseTool]) -> RequestCatalog:
        """Return the catalog for `tools`. Building a new one may embed them."""
        if catalog := self._find_by_tools(tools):
            return catalog
        with self._build_lock:
            if (catalog := self._find_by_tools(tools)) is None:
                catalog = self._build_catalog(tools)
                self._catalogs = (catalog, *self._catalogs[: _MAX_CACHED_CATALOGS - 1])
            return catalog

    async def aget_catalog(self, tools: Sequence[BaseTool]) -> RequestCatalog:
        """As `get_catalog`, with any embedding done in a worker thread."""
        return self._find_by_tools(tools) or await run_in_thread(self.get_catalog, tools)

    def _find_by_tools(self, tools: Sequence[BaseTool]) -> RequestCatalog | None:
        return next((catalog for catalog in self._catalogs if is_same_tool_list(catalog.tools, tools)), None)

    def _build_catalog(self, tools: Sequence[BaseTool]) -> RequestCatalog:
        if self._user_selector is None:
            selector = self._get_selector([tool for tool in tools if tool.name not in self.unranked_names])
            indexed_names = [tool.name for tool in selector]
        else:
            selector, indexed_names = self._user_selector, self._initial_names
        options: dict[str, Any] = {name: value for name, value in self._options.items() if name in _POLICY_OPTION_NAMES}
        return RequestCatalog(tools, SelectionPolicy(selector, **options), indexed_names)

    def _get_selector(self, tools: Sequence[BaseTool]) -> ToolSelector:
        # A subset of an earlier list, or equal tools created for each request, needs no new index.
        for catalog in self._catalogs:
            if all(map(catalog.has_indexed, tools)):
                return catalog.selector
        tool_names = {legal_name(tool.name) for tool in tools}
        always = [name for name in self._options.get("always", ()) if name not in self.unranked_names]
        if missing_names := [name for name in always if legal_name(name) not in tool_names]:
            logger.warning("`always` names tools that the agent does not have: %s", ", ".join(missing_names))
        embedder = self._options.get("embedder")
        # Most tools are usually those of the previous request, whose descriptions can be reused.
        previous = self._catalogs[0] if self._catalogs else None
        return ToolSelector(
            [(previous and previous.get_indexed_tool(tool)) or _describe_tool(tool) for tool in tools],
            import_embeddings(embedder) if isinstance(embedder, Embeddings) else embedder,
            always=[name for name in always if name not in missing_names],
            max_tokens=self._options.get("max_tokens"),
        )
