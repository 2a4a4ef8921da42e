"""Agents that select their tools with a `SelectionPolicy`."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from llama_index.core import Settings
from llama_index.core.agent.react import ReActChatFormatter, ReActOutputParser
from llama_index.core.agent.workflow import AgentInput, AgentOutput, BaseWorkflowAgent, FunctionAgent, ReActAgent
from llama_index.core.agent.workflow.agent_context import AgentContext
from llama_index.core.agent.workflow.base_agent import WORKFLOW_KWARGS
from llama_index.core.agent.workflow.workflow_events import AgentWorkflowStartEvent
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.memory import BaseMemory
from llama_index.core.objects import ObjectRetriever
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.schema import QueryType
from llama_index.core.tools import AsyncBaseTool, BaseTool
from llama_index.core.workflow import Context
from llama_index.core.workflow import step as workflow_step
from pydantic import BaseModel

from rag_tools import (
    Allow,
    ApprovalCallback,
    Embedder,
    SelectionPolicy,
    Tool,
    ToolCall,
    ToolSelector,
    UsageError,
    legal_name,
)
from rag_tools.adapters import check_option_names
from rag_tools_llamaindex._private_api import MessageReplacingAgent
from rag_tools_llamaindex.messages import Message, import_recent_messages
from rag_tools_llamaindex.options import ExportToolOptions
from rag_tools_llamaindex.selection.allowlist import load_allowlist, save_run_allowlist
from rag_tools_llamaindex.selection.catalog import ToolSources, import_tools, resolve_selector
from rag_tools_llamaindex.selection.offers import load_offer, make_offer
from rag_tools_llamaindex.selection.rejection import RejectedTool
from rag_tools_llamaindex.selection.requests import PreparedRequest, accepts_inline_tools, build_messages
from rag_tools_llamaindex.tools.approval import DEFAULT_APPROVAL_TIMEOUT_SECONDS
from rag_tools_llamaindex.tools.exported import ExportedTool
from rag_tools_llamaindex.workflow_step import WorkflowStep


class AgentOptions(TypedDict, total=False):
    """The options of LlamaIndex's `FunctionAgent` and `ReActAgent`."""

    name: str
    description: str
    system_prompt: str | None
    llm: LLM | None
    can_handoff_to: list[str] | None
    initial_state: dict[str, Any] | None
    state_prompt: str | BasePromptTemplate | None
    output_cls: type[BaseModel] | None
    structured_output_fn: Callable[[list[ChatMessage]], Any] | None
    streaming: bool
    early_stopping_method: str
    timeout: float | None
    verbose: bool
    num_concurrent_runs: int | None
    resource_manager: Any
    initial_tool_choice: str | None
    allow_parallel_tool_calls: bool
    scratchpad_key: str
    reasoning_key: str
    output_parser: ReActOutputParser
    formatter: ReActChatFormatter


class _PolicyToolRetriever(ObjectRetriever[BaseTool]):
    """Applies a policy to an agent's requests and tool calls.

    The tool retriever is the only hook that both a single agent and an `AgentWorkflow` consult before a tool call.
    `implementations` maps a tool of the selector to the agent's tool that runs in its place.
    """

    def __init__(
        self,
        policy: SelectionPolicy,
        implementations: dict[Tool, Tool],
        tool_options: ExportToolOptions,
        *,
        learn: bool,
        inline_tools: bool,
    ) -> None:
        self.policy = policy
        self._implementations = implementations
        self._retrieval_names = [ranked.name for ranked, tool in implementations.items() if tool.is_retrieval]
        self._tool_options = tool_options
        self._learn = learn
        self._inline_tools = inline_tools

    async def prepare_request(
        self,
        agent: BaseWorkflowAgent,
        messages: list[Message],
        history: list[ChatMessage],
        static_tools: Sequence[AsyncBaseTool],
    ) -> PreparedRequest:
        """Select tools for `messages`. Return the tools of the next model call, and `history` as it must be sent."""
        if (step := WorkflowStep.get_current()) is None:
            raise UsageError(f"{type(agent).__name__} selects tools only inside a run. Call agent.run(...).")
        offer = await make_offer(
            self.policy,
            agent,
            step.context,
            messages=messages,
            history=history,
            static_tools=static_tools,
            allowlist=await load_allowlist(step.context, self.policy.selector),
            deps=await step.resolve_deps(self._tool_options["deps"]),
            retrieval_names=self._retrieval_names,
            inline_tools=self._inline_tools and isinstance(agent, FunctionAgent) and accepts_inline_tools(agent.llm),
        )
        tools = [*static_tools, *(self._export_tool(tool, offer.schema(tool.name)) for tool in offer.tools)]
        return PreparedRequest(tools, build_messages(history, offer, agent.llm, self._tool_options["strict"]))

    async def learn_from_turn(self, agent: BaseWorkflowAgent, context: Context[Any], memory: BaseMemory) -> None:
        """Teach the selector which tools served the turn that has just been written to `memory`."""
        if not self._learn:
            return
        results = await context.store.get("current_tool_calls", default=[])
        self.policy.learn_from_turn(
            import_recent_messages(await memory.aget_all(), await context.store.get("user_msg_str", default="")),
            (await load_offer(context, agent.name)).get("state"),
            [result.tool_name for result in results if not result.tool_output.is_error],
        )

    async def aretrieve(self, str_or_query_bundle: QueryType) -> list[BaseTool]:
        """Return the tool for the current step's tool call. Before a model call, return no tools."""
        step = WorkflowStep.get_current()
        if step is None or step.tool_call is None or (agent := await step.get_agent()) is None:
            return []
        call = ToolCall(step.tool_call.tool_id, step.tool_call.tool_name)
        record = await load_offer(step.context, agent.name)
        static_names = record.get("others", ())
        allowlist = await load_allowlist(step.context, self.policy.selector)
        if call.name in static_names:
            return []
        if (error := self.policy.refusal(call, record.get("state"), allow=allowlist, others=static_names)) is not None:
            return [RejectedTool(call.name, error)]
        tool = self.policy.selector.get(call.name) or self.policy.create_search_tool(allowlist)
        exported_tool = self._export_tool(self._implementations.get(tool, tool))
        # The model may have used the tool's name instead of its alias.
        exported_tool.metadata.name = call.name
        return [exported_tool]

    def _export_tool(self, tool: Tool, schema: dict[str, Any] | None = None) -> ExportedTool:
        return ExportedTool(tool, schema=schema, **self._tool_options)


class _BaseSelectingAgent(BaseWorkflowAgent):
    def __init__(
        self,
        tools: ToolSources | ToolSelector | None = None,
        *,
        selector: ToolSelector | None = None,
        embedder: Embedder | BaseEmbedding | None = None,
        k: int | None = None,
        always: Iterable[str] | None = None,
        max_tokens: int | None = None,
        enum_top_k: int | None = None,
        allow: Allow = None,
        find_tools: bool = True,
        max_tools: int | None = None,
        learn: bool = False,
        inline_tools: bool = True,
        deps: Any = None,
        strict: bool = False,
        on_approval: ApprovalCallback | None = None,
        approval_timeout: float | None = DEFAULT_APPROVAL_TIMEOUT_SECONDS,
        **agent_options: Unpack[AgentOptions],
    ) -> None:
        self._check_agent_options(agent_options)
        implementations = {} if selector is None or tools is None else _match_implementations(selector, tools)
        catalog = selector if selector is not None else tools if tools is not None else ()
        selector = resolve_selector(catalog, embedder=embedder, k=k, always=always, max_tokens=max_tokens)
        policy = SelectionPolicy(
            selector, k=k, enum_top_k=enum_top_k, allow=allow, find_tools=find_tools, max_tools=max_tools
        )
        options: dict[str, Any] = dict(agent_options)
        if (forced_name := options.get("initial_tool_choice")) and forced_name in selector:
            options["initial_tool_choice"] = legal_name(forced_name)
        tool_options = ExportToolOptions(
            deps=deps, strict=strict, on_approval=on_approval, approval_timeout=approval_timeout
        )
        retriever = _PolicyToolRetriever(policy, implementations, tool_options, learn=learn, inline_tools=inline_tools)
        super().__init__(tool_retriever=retriever, **options)

    @classmethod
    def _check_agent_options(cls, names: Iterable[str]) -> None:
        """Reject unknown options. LlamaIndex ignores them, so a misspelled `allow` would permit every tool."""
        if "tool_retriever" in names:
            raise UsageError(f"{cls.__name__} does not take tool_retriever=. Pass tools= or selector= instead.")
        own_names = _BaseSelectingAgent.__init__.__kwdefaults__ or ()
        valid_names = {*own_names, *AgentOptions.__optional_keys__, *cls.model_fields, *WORKFLOW_KWARGS}
        check_option_names(names, valid_names - {"tool_retriever"}, cls.__name__)

    @property
    def selector(self) -> ToolSelector:
        """The agent's selector. Its tools and examples may be changed while the agent runs."""
        return cast(_PolicyToolRetriever, self.tool_retriever).policy.selector

    @workflow_step
    async def init_run(self, ctx: Context, ev: AgentWorkflowStartEvent) -> AgentInput:
        """Start the run and save its `allow`, because no checkpoint after this step has the run's keywords."""
        agent_input: AgentInput = await super().init_run(ctx, ev)
        await save_run_allowlist(ctx, ev, self.selector)
        return agent_input

    async def finalize(self, ctx: Context, output: AgentOutput, memory: BaseMemory) -> AgentOutput:
        """End the agent's turn, and learn from it if `learn` is set."""
        output = await super().finalize(ctx, output, memory)  # type: ignore[safe-super]  # a later base defines it
        await cast(_PolicyToolRetriever, self.tool_retriever).learn_from_turn(self, ctx, memory)
        return output

    @abstractmethod
    async def _get_pending_messages(self, ctx: AgentContext) -> list[ChatMessage]:
        """Return this turn's tool calls and results, which enter the memory only when the turn ends."""

    async def _prepare_request(
        self, ctx: AgentContext, llm_input: list[ChatMessage], tools: Sequence[AsyncBaseTool], memory: BaseMemory
    ) -> PreparedRequest:
        pending_messages = await self._get_pending_messages(ctx)
        # `llm_input` is unsuitable for ranking: it may be truncated, and a retry appends user messages to it.
        messages = import_recent_messages(
            [*await memory.aget_all(), *pending_messages], await ctx.store.get("user_msg_str", default="")
        )
        # A ReAct agent rewrites its pending message at each step, which would look like a cut of the history.
        history = [*llm_input, *pending_messages] if isinstance(self, FunctionAgent) else llm_input
        return await cast(_PolicyToolRetriever, self.tool_retriever).prepare_request(self, messages, history, tools)


def _match_implementations(selector: ToolSelector, tools: ToolSources) -> dict[Tool, Tool]:
    """Map each tool of `selector`, which may be only a definition, to the tool of the same name in `tools`."""
    implementations = {}
    for tool in import_tools(tools):
        if (ranked_tool := selector.get(tool.name) or selector.get(legal_name(tool.name))) is None:
            raise UsageError(f'Tool "{tool.name}" is not in the selector. Add it with selector.add(tool).')
        implementations[ranked_tool] = tool
    return implementations


class SelectingAgent(_BaseSelectingAgent, MessageReplacingAgent):
    """A `FunctionAgent` that offers its model only the tools that are relevant to the conversation.

    `run(..., allow=, deps=)` restricts the tools of one request and sets their `ToolContext.deps`. With an LLM that
    cannot call functions, the constructor returns a `SelectingReActAgent`.

    Args:
        tools: Tools of either library, or a `ToolSelector`.
        selector: An existing selector. If `tools` is also given, the selector ranks and those tools run.
        embedder: The embedder of a new selector, which may be a LlamaIndex embedding model.
        k: The number of tools to select. Up to three retrieval tools are offered in addition.
        always: The names of tools to offer in every request.
        max_tokens: The token budget for the tool definitions.
        enum_top_k: The number of values to keep in each enum.
        allow: The names of the permitted tools, or a predicate on a Tool.
        find_tools: Whether to offer a tool with which the model can search for more tools.
        max_tools: The maximum number of tools in one request.
        learn: Whether each finished turn teaches the selector which tools served it.
        inline_tools: Whether to define later tools between the messages, if the LLM is an `OpenAIResponses` whose
            model supports that. Otherwise the list of tools grows at its end.
        deps: The default value of `ToolContext.deps`.
        strict: Whether to send schemas for OpenAI's strict mode.
        on_approval: Decides on the calls that require approval, instead of an `ApprovalRequest` event.
        approval_timeout: The number of seconds to wait for the response to an `ApprovalRequest`, or None for no limit.
        **agent_options: The options of `FunctionAgent`, such as `llm` and `system_prompt`.

    Raises:
        UsageError: An option is unknown or cannot apply to `selector`, or `selector` lacks one of `tools`.
        ToolDefinitionError: A tool cannot run in LlamaIndex.
    """

    # Type checkers would check calls against this signature instead of that of `__init__`.
    if not TYPE_CHECKING:

        def __new__(cls, *args: Any, **options: Any) -> Any:
            """Create a `SelectingReActAgent` instead if the LLM cannot call functions."""
            # Copying a pydantic model calls this with no arguments.
            if cls is SelectingAgent and (args or options):
                llm = options.get("llm") or Settings.llm
                if not llm.metadata.is_function_calling_model:
                    return SelectingReActAgent(*args, **options)
            return super().__new__(cls)

    async def _get_pending_messages(self, ctx: AgentContext) -> list[ChatMessage]:
        return list(await ctx.store.get(self.scratchpad_key, default=[]))

    def _replace_messages(self, messages: list[ChatMessage], tools: Sequence[AsyncBaseTool]) -> list[ChatMessage]:
        return tools.messages if isinstance(tools, PreparedRequest) else messages

    async def take_step(
        self, ctx: AgentContext, llm_input: list[ChatMessage], tools: Sequence[AsyncBaseTool], memory: BaseMemory
    ) -> AgentOutput:
        """Call the model with `tools` and the selected tools."""
        return await super().take_step(
            ctx, llm_input, await self._prepare_request(ctx, llm_input, tools, memory), memory
        )


class SelectingReActAgent(_BaseSelectingAgent, ReActAgent):
    """A `ReActAgent` whose prompt lists only the tools that are relevant to the conversation.

    It takes the arguments of `SelectingAgent`, with the options of `ReActAgent` as `agent_options`.
    """

    async def _get_pending_messages(self, ctx: AgentContext) -> list[ChatMessage]:
        steps = await ctx.store.get(self.reasoning_key, default=[])
        text = "\n".join(step.get_content() for step in steps)
        return [ChatMessage(role="assistant", content=text)] if steps else []

    async def take_step(
        self, ctx: AgentContext, llm_input: list[ChatMessage], tools: Sequence[AsyncBaseTool], memory: BaseMemory
    ) -> AgentOutput:
        """Call the model with `tools` and the selected tools."""
        return await super().take_step(
            ctx, llm_input, await self._prepare_request(ctx, llm_input, tools, memory), memory
        )
