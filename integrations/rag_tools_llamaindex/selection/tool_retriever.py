"""Tool selection through the `tool_retriever=` parameter of LlamaIndex's agents."""

from collections.abc import Iterable
from typing import Any

from llama_index.core.agent.workflow import AgentSetup, BaseWorkflowAgent, FunctionAgent
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.objects import ObjectRetriever
from llama_index.core.schema import QueryType
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Context

from rag_tools import Allow, Embedder, SelectionPolicy, Tool, ToolCall, ToolSelector, UsageError, legal_name
from rag_tools.adapters import (
    MAX_TOOLS_PER_REQUEST,
    build_tool_predicate,
    get_pinned_retrieval_names,
    run_in_thread,
)
from rag_tools_llamaindex._private_api import get_step_event
from rag_tools_llamaindex.conversion import to_llamaindex
from rag_tools_llamaindex.messages import import_recent_messages
from rag_tools_llamaindex.selection.allowlist import Allowlist, intersect_allowlists, load_allowlist, resolve_allowlist
from rag_tools_llamaindex.selection.catalog import ToolSources, resolve_selector
from rag_tools_llamaindex.selection.offers import load_offer, make_offer
from rag_tools_llamaindex.selection.rejection import RejectedTool
from rag_tools_llamaindex.selection.requests import drop_stale_thinking
from rag_tools_llamaindex.tool_context import get_tool_context
from rag_tools_llamaindex.tools.exported import HANDOFF_TOOL_NAME, ExportedTool
from rag_tools_llamaindex.workflow_step import WorkflowStep


class ToolSelectorRetriever(ObjectRetriever[BaseTool]):
    """A tool retriever that offers an agent the most relevant tools, and rejects calls to any other.

    Use it as `FunctionAgent(tool_retriever=ToolSelectorRetriever(tools))`. Unlike `SelectingAgent`, it has no
    `find_tools` tool.

    Args:
        tools: Tools of either library, or a `ToolSelector`.
        embedder: The embedder of a new selector, which may be a LlamaIndex embedding model.
        k: The number of tools to select. Up to three retrieval tools are offered in addition.
        always: The names of tools to offer in every request.
        max_tokens: The token budget for the tool definitions.
        selector: An existing selector, instead of `tools`.
        enum_top_k: The number of values to keep in each enum.
        allow: The names of the permitted tools, or a predicate on a Tool.

    Raises:
        UsageError: Both or neither of `tools` and `selector` are given, or an option cannot apply to the selector.
        ToolDefinitionError: A tool cannot run in LlamaIndex.
    """

    def __init__(
        self,
        tools: ToolSources | ToolSelector | None = None,
        embedder: Embedder | BaseEmbedding | None = None,
        k: int | None = None,
        always: Iterable[str] | None = None,
        max_tokens: int | None = None,
        *,
        selector: ToolSelector | None = None,
        enum_top_k: int | None = None,
        allow: Allow = None,
    ) -> None:
        catalog = selector if tools is None else tools
        if catalog is None or (tools is not None and selector is not None):
            raise UsageError("ToolSelectorRetriever takes either tools or selector=. Pass exactly one of them.")
        self.selector = resolve_selector(catalog, embedder=embedder, k=k, always=always, max_tokens=max_tokens)
        self._allow = build_tool_predicate(allow)
        self._k = k
        self._enum_top_k = enum_top_k
        # An `AgentWorkflow` adds its handoff tool after the retriever has run.
        self._policy = SelectionPolicy(
            self.selector, k=k, enum_top_k=enum_top_k, find_tools=False, max_tools=MAX_TOOLS_PER_REQUEST - 1
        )

    def retrieve(self, str_or_query_bundle: QueryType) -> list[BaseTool]:
        """Select tools for a query.

        Args:
            str_or_query_bundle: A request, or the name of a tool.

        Returns:
            The named tool if it is allowed, and otherwise the selected tools, best first.
        """
        query, allowlist = str(str_or_query_bundle), resolve_allowlist(self._allow, self.selector)
        if (named_tool := self._get_allowed_tool(query, allowlist)) is not None:
            return [_export_tool(named_tool)]
        selection = self.selector.select(
            query,
            self._k,
            self._enum_top_k,
            allowlist,
            pinned=get_pinned_retrieval_names(self.selector, allowlist),
            context=get_tool_context(None),
        )
        return [_export_tool(tool, selection.schema(tool.name)) for tool in selection.tools]

    async def aretrieve(self, str_or_query_bundle: QueryType) -> list[BaseTool]:
        """Select tools for an agent's request, or look up the tool that its model called.

        Args:
            str_or_query_bundle: An agent passes the user's message before each model call, and the tool's name before
                each tool call.

        Returns:
            The tools to offer or to run. Outside an agent, the result of `retrieve`.

        Raises:
            UsageError: The run resumed from a checkpoint that does not record which tools it may use.
        """
        query, step = str(str_or_query_bundle), WorkflowStep.get_current()
        agent = None if step is None else await step.get_agent()
        is_called_by_tool = step is not None and step.tool_call is not None and step.tool_call.tool_name != query
        if step is None or agent is None or is_called_by_tool:
            return await run_in_thread(self.retrieve, query)
        allowlist = intersect_allowlists(
            resolve_allowlist(self._allow, self.selector), await load_allowlist(step.context, self.selector)
        )
        if step.tool_call is None:
            return await self._offer_tools(query, agent, step, allowlist)
        return await self._resolve_call(ToolCall(step.tool_call.tool_id, query), agent, step.context, allowlist)

    async def _offer_tools(
        self, user_text: str, agent: BaseWorkflowAgent, step: WorkflowStep, allowlist: Allowlist
    ) -> list[BaseTool]:
        store = step.context.store
        # A wrapping retriever chooses its own query.
        memory = await store.get("memory", default=None) if agent.tool_retriever is self else None
        event = get_step_event()
        llm_input = event.input if isinstance(event, AgentSetup) else []
        scratchpad = await store.get(agent.scratchpad_key, default=[]) if isinstance(agent, FunctionAgent) else []
        history = [*llm_input, *scratchpad]
        static_names = _get_static_tool_names(agent)
        offer = await make_offer(
            self._policy,
            agent,
            step.context,
            messages=import_recent_messages([] if memory is None else await memory.aget_all(), user_text),
            history=history,
            static_tools=_get_static_tools(agent),
            allowlist=allowlist,
            deps=await step.resolve_deps(None),
        )
        # A retriever can affect the messages only through these two lists, from which the agent builds the request.
        messages = drop_stale_thinking(history, offer, agent.llm)
        llm_input[:], scratchpad[:] = messages[: len(llm_input)], messages[len(llm_input) :]
        # Providers reject a request that has two tools of one name.
        tools = [tool for tool in offer.tools if legal_name(tool.name) not in static_names]
        return [ExportedTool(tool, schema=offer.schema(tool.name)) for tool in tools]

    async def _resolve_call(
        self, call: ToolCall, agent: BaseWorkflowAgent, context: Context[Any], allowlist: Allowlist
    ) -> list[BaseTool]:
        static_names = _get_static_tool_names(agent)
        if call.name in (*static_names, HANDOFF_TOOL_NAME):
            return []
        state = (await load_offer(context, agent.name)).get("state")
        if (error := self._policy.refusal(call, state, allow=allowlist, others=static_names)) is not None:
            # A wrapping retriever may have a tool of this name from another source.
            return [RejectedTool(call.name, error)] if agent.tool_retriever is self else []
        if (tool := self.selector.get(call.name)) is None:
            return []
        exported_tool = ExportedTool(tool)
        # The model may have used the tool's name instead of its alias.
        exported_tool.metadata.name = call.name
        return [exported_tool]

    def _get_allowed_tool(self, name: str, allowlist: Allowlist) -> Tool | None:
        tool = self.selector.get(name)
        return tool if tool is not None and (allowlist is None or tool.name in allowlist) else None


def _get_static_tools(agent: BaseWorkflowAgent) -> list[BaseTool]:
    return [tool for tool in agent.tools or () if isinstance(tool, BaseTool)]


def _get_static_tool_names(agent: BaseWorkflowAgent) -> list[str]:
    return [tool.metadata.get_name() for tool in _get_static_tools(agent)]


def _export_tool(tool: Tool, schema: dict[str, Any] | None = None) -> BaseTool:
    if schema is not None and schema != tool.schema:
        return ExportedTool(tool, schema=schema)
    # LlamaIndex would send its own tool under a sanitized name, and then fail to find it by that name.
    return to_llamaindex(tool) if legal_name(tool.name) == tool.name else ExportedTool(tool)
