"""Decides which tools a model is offered at each step of a conversation, and which of its calls may run."""

import json
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, Unpack

from rag_tools._internal.argument_checks import check_integer, is_collection
from rag_tools._internal.concurrency import run_in_thread
from rag_tools.errors import UsageError
from rag_tools.models.turns import Turn, get_recent_messages, is_input_message, parse_turns
from rag_tools.selection.learning.turn_queries import extract_query
from rag_tools.selection.offer import Offer, OfferState, ToolAddition, ToolGroup
from rag_tools.selection.permission import Allow, ToolPredicate, build_tool_predicate
from rag_tools.selection.ranking.ranker import MAX_HISTORY_TURNS
from rag_tools.selection.retrieval_tools import MAX_PINNED_RETRIEVAL_TOOLS, get_pinned_retrieval_names
from rag_tools.selection.selection import Selection
from rag_tools.selection.selector import MAX_TOOLS_PER_REQUEST, ToolSelector
from rag_tools.selection.tool_layout import (
    ToolLayout,
    ToolSchemas,
    get_narrowed_schemas,
    hash_definitions,
    hash_history,
    hash_text,
)
from rag_tools.selection.tool_search import ToolSearchTool, parse_found_names
from rag_tools.tools.call import ToolCall, build_unknown_tool_result
from rag_tools.tools.context import ToolContext
from rag_tools.tools.formats import legal_name
from rag_tools.tools.result import ToolResult
from rag_tools.tools.tool import Tool

_TOOL_CHOICE_MODES = ("auto", "none", "required", "any")

# A longer top-level list is rebuilt at the start of a turn. The limit is at least `_MIN_LIST_TURNS` times `k`.
_MAX_LIST_TOOL_COUNT = 32
_MIN_LIST_TURNS = 4
# The same limit for a request with additions, whose prefix otherwise never changes.
_MAX_INLINE_DEFINITION_COUNT = 256
# A ranked tool with a lower score, relative to the best score, does not justify invalidating the prompt cache.
_MIN_ESSENTIAL_SCORE_RATIO = 0.1


class OfferOptions(TypedDict, total=False):
    """The keyword arguments of `SelectionPolicy.offer`."""

    allow: Allow
    tool_choice: Any
    reserved: int
    retrieval_names: Iterable[str]
    inline_tools: bool
    history: Sequence[Any] | None
    preamble: str
    deps: Any
    host: Any


@dataclass(frozen=True)
class _Step:
    """The inputs of one offer.

    Attributes:
        turns: The latest turns.
        predicate: The permission filter.
        select: `ToolSelector.select`, bound to the messages, `predicate` and the policy's options.
        max_tool_count: The number of top-level tools that the offer may have.
        forced_names: The tools that `tool_choice` names.
        found_names: The tools that the model has found in this turn.
        retrieval_names: The retrieval tools that are offered regardless of their rank.
    """

    turns: list[Turn]
    predicate: ToolPredicate
    select: Callable[..., Selection]
    max_tool_count: int
    forced_names: list[str]
    found_names: list[str]
    retrieval_names: list[str]

    @property
    def is_mid_turn(self) -> bool:
        return bool(self.turns[-1].tool_results)

    @property
    def turn_hash(self) -> str:
        return hash_text(self.turns[-1].text)

    @property
    def required_names(self) -> list[str]:
        return [*self.forced_names, *self.found_names, *self.retrieval_names]


class SelectionPolicy:
    """Applies a `ToolSelector` to a tool-calling loop. It keeps no conversation, so conversations may share one policy.

    Call `offer` before each model call, and `refusal` before each tool call. Tools are ranked once per turn. A tool
    stays where it was first defined, and new tools are appended, so that the provider's prompt cache stays valid.

    Args:
        selector: The selector that ranks the tools.
        k: Overrides the selector's `k`.
        enum_top_k: Limits each enum to this many values.
        allow: Tool names, or a synchronous predicate on a `Tool`. No other tool is offered or run.
        find_tools: Whether to offer the `find_tools` tool when some allowed tools are not offered.
        max_tools: A limit on the number of tools in a request, additions included. With or without it, a request has
            at most 128 top-level tools.

    Raises:
        UsageError: An argument is invalid.
    """

    def __init__(
        self,
        selector: ToolSelector,
        *,
        k: int | None = None,
        enum_top_k: int | None = None,
        allow: Allow = None,
        find_tools: bool = True,
        max_tools: int | None = None,
    ) -> None:
        if not isinstance(selector, ToolSelector):
            raise UsageError(f"`selector` must be a ToolSelector, not {selector!r:.80}. Pass ToolSelector(tools).")
        self.selector = selector
        self.allow = build_tool_predicate(allow)
        self._k = k
        self._enum_top_k = enum_top_k
        self._is_search_enabled = find_tools
        self._max_tools = None if max_tools is None else check_integer(max_tools, "`max_tools`")

    @property
    def search_tool_name(self) -> str:
        """The name of the search tool: `find_tools`, with underscores appended while the catalog has that name."""
        name = "find_tools"
        while name in self.selector:
            name += "_"
        return name

    def create_search_tool(self, allow: Allow = None) -> Tool:
        """Create the `find_tools` tool for one request.

        Args:
            allow: The request's permission filter, applied in addition to the policy's.

        Returns:
            The tool. Add its results to the conversation unchanged, because `offer` parses them.
        """
        predicate = build_tool_predicate(self.allow, allow)
        return ToolSearchTool(self.search_tool_name, self.selector, self._k or self.selector.k, predicate)

    def offer(
        self,
        messages: Sequence[Any],
        state: Mapping[str, Any] | None = None,
        *,
        allow: Allow = None,
        tool_choice: Any = None,
        reserved: int = 0,
        retrieval_names: Iterable[str] = (),
        inline_tools: bool = False,
        history: Sequence[Any] | None = None,
        preamble: str = "",
        deps: Any = None,
        host: Any = None,
    ) -> Offer:
        """Select the tools for the next model call.

        Args:
            messages: The conversation, as Chat Completions, Responses or Anthropic messages, without the additions.
                Only the last six turns are ranked.
            state: The `state` of the previous offer. If it is None, it is reconstructed from `messages`.
            allow: The request's permission filter, applied in addition to the policy's.
            tool_choice: The request's `tool_choice`, in any provider's format. The tools that it names are offered.
            reserved: The number of tools that the caller sends in addition to the offer.
            retrieval_names: The names of the caller's retrieval tools, if the selector holds only their definitions.
            inline_tools: Whether the model accepts tool definitions between the messages. If so, tools that are
                selected after the first request are in `Offer.additions`, and the top-level tools do not change.
            history: The messages that the request sends, if they differ from `messages`. They may be LangChain or
                LlamaIndex messages. `ToolAddition.index` refers to this list.
            preamble: Any text that identifies the rest of the request's prefix, such as the instructions and the
                caller's own tools. A change of it is a change of the prefix.
            deps: The request's `ToolContext.deps`, from which retrieval tools compute their scope.
            host: The request's `ToolContext.host`.

        Returns:
            The tools to send, and the state to keep.

        Raises:
            UsageError: `tool_choice` names a tool that is not allowed, or `reserved` reaches `max_tools`.
        """
        allow = build_tool_predicate(allow)  # It may be an iterator, and is needed twice.
        messages = messages if isinstance(messages, list | tuple) else _to_message_list(messages)
        history, state = messages if history is None else history, state or {}
        step = self._prepare_step(messages, allow, tool_choice, reserved, retrieval_names, ToolContext(deps, host=host))
        previous = ToolLayout.from_state(state)
        is_history_intact = state.get("history_hash") == hash_history(history, state.get("message_count", 0))
        are_definitions_intact = state.get("definitions_hash") == self._hash_definitions(previous)
        can_extend = is_history_intact and are_definitions_intact and state.get("preamble_hash") == hash_text(preamble)

        # A turn keeps its tools. A summary can replace the user's message and the search results at any step.
        kept_tools: ToolSchemas = {}
        if step.is_mid_turn or not is_history_intact:
            kept_tools = self._get_previous_turn_tools(step, state, are_definitions_intact=are_definitions_intact)
        turn_tools, essential_names = self._choose_turn_tools(step, state, kept_tools)

        layout = None
        if can_extend:
            previous = previous.without_unanswered_addition(history)
            layout = self._extend_layout(step, previous, turn_tools, essential_names, history if inline_tools else None)
        if layout is None:
            layout = ToolLayout(self._truncate_tools(step, kept_tools | turn_tools))
        is_first_request = not state and not _has_model_response(step.turns)
        prefix_changed = not is_first_request and not (can_extend and layout.extends(previous))

        available = layout.available
        offered_names = [*state["earlier"], *previous.available] if state else self._get_executed_names(messages)
        new_state = OfferState(
            turn=step.turn_hash,
            names=list(layout.top_level),
            narrowed=get_narrowed_schemas(layout.top_level),
            earlier=sorted(set(offered_names).difference(available)),
            additions=layout.serialize_additions(),
            turn_names=[name for name in turn_tools if name in available],
            conversation_id=state.get("conversation_id") or secrets.token_hex(8),
            definitions_hash=self._hash_definitions(layout),
            preamble_hash=hash_text(preamble),
            history_hash=hash_history(history, len(history)),
            message_count=len(history),
            stale_message_count=len(history) if prefix_changed else state.get("stale_message_count", 0),
        )
        return self._build_offer(layout, new_state, allow, prefix_changed=prefix_changed)

    async def aoffer(
        self, messages: Sequence[Any], state: Mapping[str, Any] | None = None, **options: Unpack[OfferOptions]
    ) -> Offer:
        """Run `offer` in a worker thread."""
        return await run_in_thread(partial(self.offer, messages, state, **options))

    def refusal(
        self,
        call: Any,
        state: Mapping[str, Any] | None,
        *,
        allow: Allow = None,
        others: Iterable[str] = (),
        require_offer: bool = True,
    ) -> ToolResult | None:
        """Check whether a tool call may run. Its tool must be allowed, and have been offered in the conversation.

        Args:
            call: The call, as a `ToolCall`, an SDK object or a dict.
            state: The `state` of the offer to which the model responded.
            allow: The request's permission filter, applied in addition to the policy's.
            others: The names of the tools that the caller sent in addition to the offer.
            require_offer: Pass False if a reviewer chose the tool instead of the model. Any allowed tool may then run.

        Returns:
            None if the call may run. Otherwise the error result for the model, which names only offered tools.
        """
        call, predicate, others = ToolCall.parse(call), build_tool_predicate(self.allow, allow), list(others)
        offered_names, earlier_names = ToolLayout.from_state(state).available, state["earlier"] if state else []
        if call.name in (*others, *map(legal_name, others)):
            return None
        for name in self._resolve_names([call.name], predicate):
            if not require_offer or name in offered_names or name in earlier_names:
                return None
        error = build_unknown_tool_result(call, [*others, *self._resolve_names(offered_names, predicate)])
        if self.search_tool_name in offered_names:
            return replace(error, content=f"{error.content} To look for another, call {self.search_tool_name}.")
        return error

    def learn_from_turn(
        self, messages: Sequence[Any], state: Mapping[str, Any] | None, succeeded_names: Iterable[str]
    ) -> None:
        """Have the selector learn which tools served a finished turn. This returns at once, and a failure is logged.

        Args:
            messages: The conversation, as for `offer`, up to the end of the turn.
            state: The `state` of the turn's last offer.
            succeeded_names: The tools whose calls in this turn ran without an error. Names that the selector does not
                have are ignored.
        """
        # An `always` tool with examples would only displace a ranked tool.
        names = [name for name in self._resolve_names(succeeded_names, self.allow) if name not in self.selector.always]
        turns = parse_turns(get_recent_messages(messages, MAX_HISTORY_TURNS))
        conversation_id = (state or {}).get("conversation_id") or hash_text(turns[0].text)
        self.selector.learn_in_background(extract_query(turns, self.search_tool_name), names, conversation_id)

    def _prepare_step(
        self,
        messages: Sequence[Any],
        allow: Allow,
        tool_choice: Any,
        reserved: int,
        retrieval_names: Iterable[str],
        context: ToolContext,
    ) -> _Step:
        max_tools = min(self._max_tools or MAX_TOOLS_PER_REQUEST, MAX_TOOLS_PER_REQUEST)
        if reserved >= max_tools:
            raise UsageError(
                f"reserved={reserved} must be less than max_tools={max_tools}. Send fewer tools outside the selector."
            )
        predicate = build_tool_predicate(self.allow, allow)
        messages = get_recent_messages(messages, MAX_HISTORY_TURNS)
        turns = parse_turns(messages)
        return _Step(
            turns=turns,
            predicate=predicate,
            select=partial(
                self.selector.select, messages, k=self._k, enum_top_k=self._enum_top_k, allow=predicate, context=context
            ),
            max_tool_count=max_tools - reserved,
            forced_names=self._resolve_tool_choice(tool_choice, predicate),
            found_names=self._resolve_names(self._get_found_names(turns[-1]), predicate),
            retrieval_names=get_pinned_retrieval_names(self.selector, predicate, retrieval_names),
        )

    def _get_previous_turn_tools(
        self, step: _Step, state: Mapping[str, Any], *, are_definitions_intact: bool
    ) -> ToolSchemas:
        """Return the tools that were selected or found in the turn of `state`, if they are still allowed."""
        names = self._resolve_names(state.get("turn_names", state.get("names", ())), step.predicate)
        if not are_definitions_intact:
            return self._narrow_enums(step, names)
        available = ToolLayout.from_state(state).available
        return {name: available.get(name) for name in names}

    def _choose_turn_tools(
        self, step: _Step, state: Mapping[str, Any], kept_tools: ToolSchemas
    ) -> tuple[ToolSchemas, set[str]]:
        """Return the tools of this turn, and the names of those that justify a change of the prefix."""
        tools = dict(kept_tools) if step.is_mid_turn else {}
        essential_names = set(step.required_names)
        # Only the first step of a turn ranks.
        if not step.is_mid_turn or state.get("turn") != step.turn_hash:
            selected_tools, best_names = self._select_for_turn(step)
            tools |= {name: schema for name, schema in selected_tools.items() if name not in tools}
            essential_names |= best_names
        tools |= self._narrow_enums(step, [name for name in step.required_names if name not in tools])
        return tools, essential_names

    def _select_for_turn(self, step: _Step) -> tuple[ToolSchemas, set[str]]:
        """Rank the tools. Return the selected ones, and their names without those that rank far below the best."""
        # The model may have found a tool in the previous turn, and asked the user a question before calling it.
        previously_found_names = self._get_found_names(step.turns[-2]) if len(step.turns) > 1 else []
        pinned_names = [*step.forced_names, *previously_found_names, *self.selector.always, *step.retrieval_names]
        select = partial(step.select, pinned=pinned_names, max_document_matches=MAX_PINNED_RETRIEVAL_TOOLS)
        selection = select(max_tools=step.max_tool_count)
        needs_search_tool = (
            self._is_search_enabled and step.max_tool_count > 1 and bool(selection.left_out or step.found_names)
        )
        if needs_search_tool and len(selection.choices) == step.max_tool_count:
            selection = select(max_tools=step.max_tool_count - 1)
        # If the state is reconstructed in mid-turn, a found tool counts as in use. It was appended in the original
        # offer, so it is omitted here, and `offer` appends it again.
        in_use_names = {choice.name for choice in selection.choices if choice.reason == "in use"}
        appended_names = in_use_names.intersection(step.found_names)
        schemas = _serialize_schemas(selection)
        tools = {tool.name: schemas[tool.name] for tool in selection.offered if tool.name not in appended_names}
        if needs_search_tool:
            tools[self.search_tool_name] = None

        min_score = _MIN_ESSENTIAL_SCORE_RATIO * max(selection.scores, default=0)
        optional_names = {
            choice.name for choice in selection.choices if choice.reason == "ranked" and choice.score < min_score
        }
        called_names = [name for turn in step.turns[-2:] for name in turn.called_names]
        return tools, (tools.keys() - optional_names).union(self._resolve_names([*pinned_names, *called_names]))

    def _narrow_enums(self, step: _Step, names: list[str]) -> ToolSchemas:
        """Return the tools in `names`, with their enums narrowed for the latest turn."""
        if not names:
            return {}
        schemas = _serialize_schemas(step.select(k=0, pinned=names))
        return {name: schemas.get(name) for name in names}

    def _extend_layout(
        self,
        step: _Step,
        previous: ToolLayout,
        turn_tools: ToolSchemas,
        essential_names: set[str],
        inline_history: Sequence[Any] | None,
    ) -> ToolLayout | None:
        """Return `previous` with the `turn_tools` that it lacks, or None if the tools must be rebuilt.

        `inline_history` is the request's messages if the model accepts definitions between them, and otherwise None.
        """
        available = previous.available
        is_allowed = len(self._resolve_names(available, step.predicate)) == len(available)
        if not is_allowed or (previous.additions and inline_history is None):
            return None
        missing_tools = previous.find_missing(turn_tools)
        if inline_history is None:
            is_covered = missing_tools.keys().isdisjoint(essential_names)
            layout = previous if is_covered else ToolLayout(previous.top_level | missing_tools)
            max_definition_count = max(_MAX_LIST_TOOL_COUNT, _MIN_LIST_TURNS * (self._k or self.selector.k))
        else:
            # Anthropic accepts an addition only after a user message or a tool result.
            if missing_tools and not (inline_history and is_input_message(inline_history[-1])):
                return None
            layout = previous.with_addition(len(inline_history), missing_tools) if missing_tools else previous
            max_definition_count = _MAX_INLINE_DEFINITION_COUNT

        if len(layout.top_level if self._max_tools is None else layout.available) > step.max_tool_count:
            return None
        if layout is previous or step.is_mid_turn:
            return layout
        groups = (ToolGroup(self._get_tools(group, None), get_narrowed_schemas(group)) for group in layout.groups)
        definitions = (definition for group in groups for definition in group.definitions())
        is_within_limit = sum(map(len, layout.groups)) <= max_definition_count
        return layout if is_within_limit and self.selector.fits_token_budget(definitions) else None

    def _truncate_tools(self, step: _Step, tools: ToolSchemas) -> ToolSchemas:
        """Keep `max_tool_count` of `tools` in their original order, preferring those that the turn depends on."""
        if len(tools) <= step.max_tool_count:
            return tools
        priority_order = [
            *step.forced_names,
            self.search_tool_name,
            *self.selector.always,
            *reversed(step.found_names),
            *step.retrieval_names,
            *self._resolve_names(step.turns[-1].called_names),
            # At the start of a turn, the previous turn's tools come first in `tools`.
            *(tools if step.is_mid_turn else reversed(tools)),
        ]
        kept_names = list(dict.fromkeys(name for name in priority_order if name in tools))[: step.max_tool_count]
        return {name: schema for name, schema in tools.items() if name in kept_names}

    def _build_offer(self, layout: ToolLayout, state: OfferState, allow: Allow, *, prefix_changed: bool) -> Offer:
        top_level = ToolGroup(self._get_tools(layout.top_level, allow), state["narrowed"])
        additions: list[ToolAddition] = []
        for index, group in layout.additions.items():
            tools, schemas = self._get_tools(group, allow), get_narrowed_schemas(group)
            additions.append(ToolAddition(tools, schemas, index, earlier_groups=(top_level, *additions)))
        return Offer(top_level.tools, state["narrowed"], state, additions, prefix_changed, state["stale_message_count"])

    def _hash_definitions(self, layout: ToolLayout) -> str:
        return hash_definitions(filter(None, map(self.selector.get, layout.available)))

    def _get_tools(self, names: Iterable[str], allow: Allow) -> list[Tool]:
        tools = (
            self.create_search_tool(allow) if name == self.search_tool_name else self.selector.get(name)
            for name in names
        )
        # Another thread may have removed a tool from the selector.
        return [tool for tool in tools if tool is not None]

    def _resolve_names(self, names: Iterable[str], predicate: ToolPredicate = None) -> list[str]:
        """Map names and aliases to tool names, omitting the tools that do not exist or fail `predicate`."""
        resolved_names = []
        for name in names:
            if (tool := self.selector.get(name)) is not None and (predicate is None or predicate(tool)):
                resolved_names.append(tool.name)
            elif self._is_search_enabled and name == self.search_tool_name:
                resolved_names.append(name)
        return resolved_names

    def _resolve_tool_choice(self, tool_choice: Any, predicate: ToolPredicate) -> list[str]:
        names = get_tool_choice_names(tool_choice)
        allowed_names = self._resolve_names(names, predicate)
        if forbidden_names := set(self._resolve_names(names)).difference(allowed_names):
            raise UsageError(
                f'`tool_choice` names "{min(forbidden_names)}", which `allow` forbids. Change one of them.'
            )
        return allowed_names

    def _get_found_names(self, turn: Turn) -> list[str]:
        """Return the names in the search tool's results. No other tool's result and no user text can add a tool."""
        if not self._is_search_enabled:
            return []
        search_tool_name = self.search_tool_name
        result_texts = [text for tool_name, text in turn.tool_results if tool_name == search_tool_name]
        return [name for text in result_texts for name in parse_found_names(text)]

    def _get_executed_names(self, messages: Sequence[Any]) -> list[str]:
        """Return the tools whose calls ran. Without a state, they are the only record of earlier offers."""
        turns = parse_turns(messages)
        names = (name for turn in turns for name, _ in turn.tool_results if name in turn.called_names)
        return self._resolve_names(names)


def get_tool_choice_names(tool_choice: Any) -> list[str]:
    """Return the tools that `tool_choice` names, in any provider's format. `allowed_tools` may name several."""
    if isinstance(tool_choice, str):
        return [] if tool_choice in _TOOL_CHOICE_MODES else [tool_choice]
    if not isinstance(tool_choice, Mapping):
        return []
    choices = tool_choice.get("allowed_tools", tool_choice).get("tools", [tool_choice])
    return [name for choice in choices if (name := ToolCall.parse(choice).name)]


def _to_message_list(messages: Any) -> list[Any]:
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    return list(messages) if is_collection(messages) else [messages]


def _has_model_response(turns: list[Turn]) -> bool:
    return any(turn.assistant_texts or turn.tool_results for turn in turns)


def _serialize_schemas(selection: Selection) -> ToolSchemas:
    return {choice.name: json.dumps(choice.schema) if choice.enums else None for choice in selection.choices}
