"""Tool selection before each step of the classic AgentExecutor."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, Self, Unpack, override

from langchain_core.agents import AgentAction, AgentStep
from langchain_core.callbacks import Callbacks
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import convert_to_messages
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import Field

from rag_tools import MissingExtraError, Offer, ToolCall, ToolSelector
from rag_tools.adapters import MAX_RESULT_CHARACTERS, ToolPredicate, truncate_content
from rag_tools_langchain._private_api import ExecutorHooks, IntermediateSteps
from rag_tools_langchain.messages import build_assistant_message, to_openai_messages
from rag_tools_langchain.models import get_default_tool_choice
from rag_tools_langchain.selection.catalog import CatalogCache, RequestCatalog
from rag_tools_langchain.selection.options import SelectionOptions, ToolsArgument, resolve_tools
from rag_tools_langchain.tools.call import parse_text_arguments
from rag_tools_langchain.tools.introspection import is_single_string_tool
from rag_tools_langchain.tools.results import ErrorText, is_block_list, to_tool_result

try:
    from langchain_classic.agents import AgentExecutor, create_react_agent, create_tool_calling_agent
    from langchain_classic.base_memory import BaseMemory
except ImportError as error:
    raise MissingExtraError("langchain") from error

AgentFactory = Callable[[Any, Sequence[BaseTool], Any], Runnable[Any, Any]]

_DEFAULT_PROMPT = ChatPromptTemplate(
    [("placeholder", "{chat_history}"), ("human", "{input}"), ("placeholder", "{agent_scratchpad}")]
)
# LangChain's memory classes format a history as one string, with these prefixes.
_SPEAKER_PATTERN = re.compile(r"^(Human|AI): ", re.MULTILINE)


class ExecutorOptions(SelectionOptions, total=False):
    """The keyword options of selecting_executor: SelectionOptions, and AgentExecutor's own."""

    return_intermediate_steps: bool
    max_iterations: int | None
    max_execution_time: float | None
    early_stopping_method: str
    handle_parsing_errors: bool | str | Callable[[OutputParserException], str]
    trim_intermediate_steps: int | Callable[[IntermediateSteps], IntermediateSteps]
    stream_runnable: bool
    memory: BaseMemory | None
    callbacks: Callbacks
    verbose: bool
    name: str | None
    tags: list[str] | None
    metadata: dict[str, Any] | None


def selecting_executor(
    llm: BaseLanguageModel[Any],
    tools: ToolsArgument,
    prompt: BasePromptTemplate[Any] | None = None,
    *,
    selector: ToolSelector | None = None,
    create_agent: AgentFactory | None = None,
    **options: Unpack[ExecutorOptions],
) -> AgentExecutor:
    """Create an AgentExecutor that shows the model only the tools that the conversation needs.

    The conversation is read from the inputs `input` and `chat_history`. An input named `deps` becomes `ctx.deps`.

    Args:
        llm: The model.
        tools: Tools from rag-tools or LangChain, or a ToolSelector.
        prompt: A prompt with a `{tools}` variable creates a ReAct agent, and any other a tool-calling agent.
        selector: A ToolSelector to rank with. It may hold only definitions of the tools in `tools`.
        create_agent: A function of `(llm, tools, prompt)` that creates another kind of agent.
        **options: SelectionOptions, whose `allow_for` receives the run's inputs, and AgentExecutor's own options.

    Returns:
        An executor that concurrent runs can share.

    Raises:
        UsageError: An option is unknown or invalid, or conflicts with `selector`.
        ToolDefinitionError: A tool cannot be converted, or two tools share a name.
        ValueError: `prompt` lacks a variable that the agent requires.
    """
    prompt = prompt or _DEFAULT_PROMPT
    agent_factory = create_agent or _choose_agent_factory(prompt)
    executor_names = {*AgentExecutor.model_fields, "stream_runnable"}
    executor_options: Any = {name: value for name, value in options.items() if name in executor_names}
    selection_options: Any = {name: value for name, value in options.items() if name not in executor_names}
    selector, langchain_tools = resolve_tools(tools, selector)
    executor = _SelectingExecutor(
        catalog_cache=CatalogCache(selector, selection_options),
        # Each step builds its own agent. Building one here reports an invalid prompt immediately.
        agent=agent_factory(llm, langchain_tools[:1], prompt),
        tools=langchain_tools,
        llm=llm,
        build_agent=lambda offered_tools: agent_factory(llm, offered_tools, prompt),
        **executor_options,
    )
    executor.catalog_cache.get_catalog(executor.tools)  # Embed the tools now, and not in the first run.
    return executor


def _choose_agent_factory(prompt: BasePromptTemplate[Any]) -> AgentFactory:
    is_react = "tools" in (*prompt.input_variables, *prompt.partial_variables)
    return partial(create_react_agent, tools_renderer=_render_tools) if is_react else _create_tool_calling_agent


def _create_tool_calling_agent(llm: Any, tools: Sequence[BaseTool], prompt: Any) -> Runnable[Any, Any]:
    # Where no tool is allowed, LangChain would send an empty `tools` list, which providers reject.
    llm_without_tools: Any = SimpleNamespace(bind_tools=lambda _: llm)
    return create_tool_calling_agent(llm if tools else llm_without_tools, tools, prompt)


def _render_tools(tools: list[BaseTool]) -> str:
    """Describe `tools` for a ReAct prompt. LangChain's own renderer omits the schema, and so the narrowed enums."""
    descriptions = []
    for tool in tools:
        schema = json.dumps(convert_to_openai_function(tool)["parameters"], ensure_ascii=False)
        input_format = "a plain string" if is_single_string_tool(tool) else f"a JSON object that matches {schema}"
        descriptions.append(f"{tool.name} - {tool.description}\nAction Input: {input_format}")
    return "\n\n".join(descriptions)


class _RejectionText(ErrorText):
    """The observation for a call that did not run."""


@dataclass(frozen=True)
class _StepSelection:
    """What one step was offered, and what its tool calls need from the run."""

    catalog: RequestCatalog
    offer: Offer
    predicate: ToolPredicate
    deps: Any


class _SelectingExecutor(ExecutorHooks, AgentExecutor):
    """Takes each step on a copy of itself that holds the step's agent and selection, so runs share no state."""

    llm: Any = Field(exclude=True, repr=False)
    catalog_cache: CatalogCache = Field(exclude=True, repr=False)
    build_agent: Callable[[Sequence[BaseTool]], Runnable[Any, Any]] = Field(exclude=True, repr=False)
    step_selection: Any = Field(default=None, exclude=True, repr=False)

    @override
    def prepare_step(self, inputs: Mapping[str, Any], steps: IntermediateSteps) -> tuple[Self, IntermediateSteps]:
        catalog = self.catalog_cache.get_catalog(self.tools)
        steps = _render_observations(steps, catalog)
        arguments = self._build_offer_arguments(catalog, inputs, steps)
        offer = catalog.policy.offer(**arguments)
        return self._copy_for_step(_StepSelection(catalog, offer, arguments["allow"], inputs.get("deps"))), steps

    @override
    async def aprepare_step(
        self, inputs: Mapping[str, Any], steps: IntermediateSteps
    ) -> tuple[Self, IntermediateSteps]:
        catalog = await self.catalog_cache.aget_catalog(self.tools)
        steps = _render_observations(steps, catalog)
        arguments = self._build_offer_arguments(catalog, inputs, steps)
        offer = await catalog.policy.aoffer(**arguments)
        return self._copy_for_step(_StepSelection(catalog, offer, arguments["allow"], inputs.get("deps"))), steps

    @override
    def resolve_action(self, action: AgentAction) -> tuple[BaseTool, AgentAction] | AgentStep:
        selection: _StepSelection = self.step_selection
        catalog, arguments = selection.catalog, action.tool_input
        tool = catalog.tools_by_name.get(action.tool)
        # A LangChain tool would take a ReAct agent's string as its first argument, even if it is a JSON object.
        if isinstance(arguments, str) and tool and not is_single_string_tool(tool):
            arguments = parse_text_arguments(arguments, convert_to_openai_function(tool)["parameters"])
        call = ToolCall(getattr(action, "tool_call_id", None), action.tool, arguments)
        if rejection := catalog.check_call(call, selection.offer.state, selection.predicate):
            return AgentStep(action=action, observation=_RejectionText(rejection.content))
        tool = catalog.resolve_tool(
            call.name, selection.predicate, model=self.llm, deps=selection.deps, call_id=call.id
        )
        return tool, action.model_copy(update={"tool_input": arguments})

    @override
    def can_end_run(self, observation: Any) -> bool:
        return not isinstance(observation, ErrorText)

    def _build_offer_arguments(
        self, catalog: RequestCatalog, inputs: Mapping[str, Any], steps: IntermediateSteps
    ) -> dict[str, Any]:
        messages = _read_conversation(inputs)
        for index, (action, observation) in enumerate(steps):
            # A rejected call must not count as a use of the tool, or the model's second attempt would run.
            if not isinstance(observation, _RejectionText):
                call_id = f"step_{index}"
                messages.append(build_assistant_message("", [(call_id, action.tool)]))
                messages.append({"role": "tool", "tool_call_id": call_id, "content": str(observation)})
        predicate = self.catalog_cache.build_predicate(catalog, inputs)
        return {
            "messages": messages,
            "allow": predicate,
            "tool_choice": get_default_tool_choice(self.llm),
            "reserved": len(catalog.get_unranked_tools(predicate)),
            "retrieval_names": catalog.retrieval_names,
            "deps": inputs.get("deps"),
        }

    def _copy_for_step(self, selection: _StepSelection) -> Self:
        catalog = selection.catalog
        tools = catalog.get_unranked_tools(selection.predicate) + catalog.get_offered_tools(selection.offer)
        return self.with_agent(self.build_agent(tools), step_selection=selection)


def _render_observations(steps: IntermediateSteps, catalog: RequestCatalog) -> IntermediateSteps:
    """Replace content blocks by text, and truncate it. AgentExecutor would send the base64 of an image as text."""
    rendered_steps: IntermediateSteps = []
    for action, observation in steps:
        if is_block_list(observation):
            observation = to_tool_result(observation).message()["content"]
        if len(text := str(observation)) > MAX_RESULT_CHARACTERS and not catalog.is_exported(action.tool):
            observation = truncate_content(text)
        rendered_steps.append((action, observation))
    return rendered_steps


def _read_conversation(inputs: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the history and the user's request, from the inputs with the conventional names."""
    history = inputs.get("chat_history") or inputs.get("history") or inputs.get("messages") or []
    if isinstance(history, str):
        _, *parts = _SPEAKER_PATTERN.split(history)
        history = [(speaker.lower(), text.strip()) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]
    request = inputs.get("input")
    if request is None:
        texts = (value for name, value in inputs.items() if isinstance(value, str) and not name.endswith("history"))
        request = "\n".join(texts)
    if not isinstance(request, list):
        request = [("human", str(request))] if request else []
    return to_openai_messages(convert_to_messages([*history, *request]))
