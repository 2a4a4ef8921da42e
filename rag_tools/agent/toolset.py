"""Decides which of an agent's tools a model call is offered, and which tool answers each call."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools.agent.settings import RunSettings, StepSettings
from rag_tools.errors import UsageError
from rag_tools.models.protocol import Message, ToolChoice
from rag_tools.models.turns import is_input_message
from rag_tools.selection.offer import build_addition_message
from rag_tools.selection.permission import ToolPredicate, build_tool_predicate
from rag_tools.selection.policy import SelectionPolicy, get_tool_choice_names
from rag_tools.selection.selector import MAX_TOOLS_PER_REQUEST, ToolSelector
from rag_tools.selection.tool_layout import ToolLayout, hash_history
from rag_tools.tools.call import ToolCall, build_unknown_tool_result
from rag_tools.tools.formats import legal_name
from rag_tools.tools.result import ToolResult
from rag_tools.tools.schema.requests import adapt_definitions
from rag_tools.tools.tool import Tool
from rag_tools.tools.toolbox import Toolbox


@dataclass(frozen=True)
class OfferedTools:
    """The tools of one model call.

    Attributes:
        definitions: The request's `tools`.
        additions: The messages that define further tools, by the number of messages before them.
        offered_names: The names of all those tools.
        toolbox: All of the agent's own tools.
        unselected_names: The tools that are sent without going through the selector.
        layout_state: Where the request defines them.
        allow: The predicate that a tool must satisfy in this turn.
        policy: The selection policy, if there is one.
        selection_state: The state of the policy's offer.
    """

    definitions: list[dict[str, Any]]
    additions: Mapping[int, Message]
    offered_names: list[str]
    toolbox: Toolbox
    unselected_names: list[str]
    layout_state: Mapping[str, Any]
    allow: ToolPredicate
    policy: SelectionPolicy | None = None
    selection_state: Mapping[str, Any] | None = None

    def resolve_call(self, call: ToolCall) -> Tool | ToolResult:
        """Return the tool that may run `call`, or the error result that answers it."""
        tool = self.toolbox.get(call.name)
        if self.policy is None:
            if tool is not None and tool.name in self.unselected_names:
                return tool
            return build_unknown_tool_result(call, self.unselected_names)
        error = self.policy.refusal(call, self.selection_state, allow=self.allow, others=self.unselected_names)
        # The agent's own tool takes precedence, because the selector may have only its definition.
        return error or tool or self.policy.selector.get(call.name) or self.policy.create_search_tool(self.allow)

    def is_tool_search(self, call: ToolCall) -> bool:
        """Return whether `call` is a call of the policy's `find_tools`."""
        return self.policy is not None and call.name == self.policy.search_tool_name

    def learn_from_turn(self, messages: list[Message], succeeded_names: list[str]) -> None:
        """Have the selector, if there is one, learn in the background which tools served the turn."""
        if self.policy is not None:
            self.policy.learn_from_turn(messages, self.selection_state, succeeded_names)

    def normalize_tool_choice(self, tool_choice: ToolChoice) -> ToolChoice:
        """Return `tool_choice` as a mode or an OpenAI-style dict. Raise UsageError if it names a tool not offered."""
        names = get_tool_choice_names(tool_choice)
        for name in names:
            if legal_name(name) not in map(legal_name, self.offered_names):
                raise UsageError(f'`tool_choice` names "{name}", which is not a tool that this request may use.')
        if names and (isinstance(tool_choice, str) or "allowed_tools" not in tool_choice):
            return {"type": "function", "function": {"name": legal_name(names[0])}}
        return "required" if tool_choice == "any" else tool_choice  # "any" is other providers' name for it.


class Toolset:
    """Caches the Toolbox and the automatic selector for an agent's `tools`, which may change at every step."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._sources_and_toolbox: tuple[list[Any], Toolbox] = [], Toolbox()
        self._selector: ToolSelector | None = None
        self._indexed_toolbox: Toolbox | None = None

    def get_toolbox(self, tools: Sequence[Any] | Toolbox) -> Toolbox:
        """Return a Toolbox of `tools`, without the provider's built-in tools."""
        if isinstance(tools, Toolbox):
            return tools
        sources = [source for source in tools if not _is_provider_tool(source)]
        cached_sources, toolbox = self._sources_and_toolbox
        if sources != cached_sources:
            self._sources_and_toolbox = sources, (toolbox := Toolbox(sources))
        return toolbox

    async def build_offer(
        self,
        step: StepSettings,
        settings: RunSettings,
        *,
        tool_choice: ToolChoice,
        messages: list[Message],
        history: list[Message],
        selection_state: Mapping[str, Any] | None,
        layout_state: Mapping[str, Any] | None,
    ) -> OfferedTools:
        """Return the tools for the next model call.

        Args:
            step: The settings of this call.
            settings: The settings of the run.
            tool_choice: The `tool_choice` of this call.
            messages: The whole conversation.
            history: The part of it that the request contains.
            selection_state: The `selection_state` of the previous request's tools.
            layout_state: Their `layout_state`.
        """
        toolbox, allow, model = self.get_toolbox(step.tools), settings.allow, settings.model
        provider_tools: list[Any] = [source for source in step.tools if _is_provider_tool(source)]
        unselected = {tool.name: tool for tool in toolbox if allow is None or allow(tool)}
        selector = step.selector
        if selector is None or isinstance(selector, bool):
            is_needed = selector or settings.learn or len(unselected) + len(provider_tools) > MAX_TOOLS_PER_REQUEST
            selector = await settings.call_function(partial(self._sync_selector, toolbox)) if is_needed else None
        policy = selector if isinstance(selector, SelectionPolicy | None) else SelectionPolicy(selector)
        if policy is not None:
            allow = _apply_to_own_tools(build_tool_predicate(policy.allow, allow), toolbox)
            allowed_tools = filter(policy.allow, unselected.values())
            unselected = {tool.name: tool for tool in allowed_tools if not _is_indexed(tool, policy.selector)}

        layout = _extend_layout(layout_state, list(unselected), history, inline_tools=model.inline_tools)
        # The definitions by the number of messages before them. The request's `tools` precede all messages.
        definitions = {
            index: [unselected[name].definition(model.tool_format, step.strict) for name in names]
            for index, names in {0: layout.top_level, **layout.additions}.items()
        }
        offered_names = list(unselected)
        if policy is not None:
            create_offer = partial(
                policy.offer,
                messages,
                selection_state,
                allow=allow,
                tool_choice=tool_choice,
                reserved=len(provider_tools) + len(unselected),
                retrieval_names=[legal_name(tool.name) for tool in toolbox if tool.is_retrieval],
                inline_tools=model.inline_tools,
                history=history,
                preamble="\0".join([step.instructions, *layout.top_level]),
                deps=settings.deps,
                host=settings.host,
            )
            offer = await settings.call_function(create_offer)
            for index, group in [(0, offer), *((addition.index, addition) for addition in offer.additions)]:
                definitions.setdefault(index, []).extend(group.definitions(model.tool_format, step.strict))
            offered_names, selection_state = offered_names + offer.available_names, offer.state
        adapted = iter(
            adapt_definitions(chain.from_iterable(group for _, group in sorted(definitions.items())), model.name)
        )
        definitions = {index: list(islice(adapted, len(group))) for index, group in sorted(definitions.items())}
        return OfferedTools(
            provider_tools + definitions.pop(0),
            {index: build_addition_message(group, model.tool_format) for index, group in definitions.items()},
            offered_names,
            toolbox,
            list(unselected),
            _serialize_layout(layout, history),
            allow,
            policy,
            selection_state,
        )

    def _sync_selector(self, toolbox: Toolbox) -> ToolSelector:
        """Return the automatic selector, after indexing the tools of `toolbox` that are new or changed."""
        with self._lock:
            if self._selector is None:
                self._selector = ToolSelector(toolbox)
            elif toolbox is not self._indexed_toolbox:
                for removed_name in [tool.name for tool in self._selector if tool.name not in toolbox]:
                    self._selector.remove(removed_name)
                self._selector.add([tool for tool in toolbox if _has_changed(tool, self._selector.get(tool.name))])
            self._indexed_toolbox = toolbox
            return self._selector


def _extend_layout(
    state: Mapping[str, Any] | None, names: list[str], history: list[Message], *, inline_tools: bool
) -> ToolLayout:
    """Return where to define the tools that bypass the selector. Those of the previous request keep their position."""
    previous, tools = ToolLayout.from_state(state), dict.fromkeys(names)
    is_history_intact = state and state["history_hash"] == hash_history(history, state["message_count"])
    if not is_history_intact or not previous.available.keys() <= tools.keys():
        return ToolLayout(tools)
    new_tools = previous.find_missing(tools)
    if inline_tools and not new_tools:
        return previous
    if inline_tools and is_input_message(history[-1]):
        return previous.with_addition(len(history), new_tools)
    return ToolLayout(previous.available | new_tools)


def _serialize_layout(layout: ToolLayout, history: list[Message]) -> dict[str, Any]:
    return {
        "names": list(layout.top_level),
        "narrowed": {},
        "additions": layout.serialize_additions(),
        "message_count": len(history),
        "history_hash": hash_history(history, len(history)),
    }


def _is_provider_tool(source: Any) -> bool:
    """Return whether `source` defines a tool that the provider runs itself, such as {"type": "web_search"}."""
    return isinstance(source, Mapping) and source.get("type", "function") != "function"


def _is_indexed(tool: Tool, selector: ToolSelector) -> bool:
    """Return whether `selector` has `tool`, or its definition, which carries the provider-legal alias as its name."""
    return tool.name in selector or legal_name(tool.name) in selector


def _apply_to_own_tools(allow: ToolPredicate, toolbox: Toolbox) -> ToolPredicate:
    """Return a predicate that judges the tool that would run, for which the selector may have only a definition."""
    return None if allow is None else lambda tool: allow(toolbox.get(tool.name) or tool)


def _has_changed(tool: Tool, indexed_tool: Tool | None) -> bool:
    get_indexed_fields = operator.attrgetter("description", "labeled_schema", "is_retrieval")
    return tool is not indexed_tool and (
        indexed_tool is None or get_indexed_fields(tool) != get_indexed_fields(indexed_tool)
    )
