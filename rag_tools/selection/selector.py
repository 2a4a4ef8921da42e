"""`ToolSelector`, which selects from a large catalog the few tools that a model needs for a request."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from rag_tools._internal.argument_checks import check_integer, check_path, is_collection
from rag_tools._internal.concurrency import run_in_thread
from rag_tools._internal.tracing import Span, start_span
from rag_tools.embeddings.cache import CachedEmbedder
from rag_tools.embeddings.embedder import Embedder
from rag_tools.embeddings.local import default_embedder
from rag_tools.errors import EmbeddingError, UsageError
from rag_tools.models import as_chat_model
from rag_tools.models.turns import Query, Turn, parse_turns
from rag_tools.selection.budget import TokenBudget, build_definition_counter
from rag_tools.selection.content_routing import ContentRouting, route_by_content
from rag_tools.selection.enums.narrowing import EnumNarrower
from rag_tools.selection.learning.generation import GenerationProgress, generate_queries
from rag_tools.selection.learning.index_writer import IndexWriter
from rag_tools.selection.permission import Allow, parse_tool_names
from rag_tools.selection.ranking.indexed_tool import MAX_LEARNED_EXAMPLES
from rag_tools.selection.ranking.message_scores import MessageScorer
from rag_tools.selection.ranking.query_encoding import encode_query
from rag_tools.selection.ranking.ranker import Ranking, rank_tools
from rag_tools.selection.ranking.relevance import RelevanceFilter
from rag_tools.selection.ranking.tool_index import ToolIndex
from rag_tools.selection.selection import Choice, Reason, Selection
from rag_tools.tools.context import ChatModel, ToolContext
from rag_tools.tools.tool import Tool
from rag_tools.tools.toolbox import Toolbox

logger = logging.getLogger(__name__)

# The OpenAI API rejects a request with more.
MAX_TOOLS_PER_REQUEST = 128

# A tool that was called in this many latest turns is "in use", and stays on offer.
_IN_USE_TURN_COUNT = 3
_QUERY_CACHE_SIZE = 256


class ToolSelector:
    """Ranks tools by their relevance to a request. Threads may share one selector.

    Args:
        tools: Tools, functions, or OpenAI, Anthropic or MCP definitions.
        embedder: The embedding model. The default is the local MiniLM model.
        k: The number of tools to select by rank.
        always: The names of tools to offer regardless of their rank.
        max_tokens: A limit on the total size of the selected definitions.
        learned: A JSON Lines file that keeps learned examples across restarts, and shares them between processes.
        cache: Whether to cache the tools' embeddings on disk.

    Raises:
        UsageError: An argument is invalid, or `always` names an unknown tool.
        ToolDefinitionError: A definition is malformed, or two tools have the same name.
        EmbeddingError: The tools could not be embedded.
    """

    def __init__(
        self,
        tools: Iterable[Any] = (),
        embedder: Embedder | None = None,
        k: int = 5,
        always: Iterable[str] = (),
        max_tokens: int | None = None,
        *,
        learned: str | os.PathLike[str] | None = None,
        cache: bool = True,
    ) -> None:
        self.k = check_integer(k, "`k`", minimum=0)
        if embedder is not None and not isinstance(embedder, Embedder):
            raise UsageError(
                f"{embedder!r:.80} is not an Embedder. Use LocalEmbedder or OpenAIEmbedder, or adapt a framework's "
                "embeddings with from_langchain or from_llamaindex."
            )
        self._create_budget = None
        if max_tokens is not None:
            max_tokens = check_integer(max_tokens, "`max_tokens`")
            self._create_budget = partial(TokenBudget, max_tokens, build_definition_counter())

        self.embedder = default_embedder() if embedder is None else embedder
        tool_embedder = CachedEmbedder(self.embedder) if cache else self.embedder
        # Every step of a tool loop, and every later turn, scores the same messages again.
        self._encode_query = lru_cache(_QUERY_CACHE_SIZE)(partial(encode_query, embedder=self.embedder))
        self._enum_narrower = EnumNarrower(tool_embedder)
        self._relevance_filter = RelevanceFilter(tool_embedder)

        learned_path = None if learned is None else check_path(learned, "`learned` must be a path").absolute()
        self._writer = IndexWriter(list(Toolbox(tools)), self.embedder, tool_embedder, learned_path, use_cache=cache)
        self.always = self._resolve_always(always)

    def __len__(self) -> int:
        return len(self._writer.index)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.tools)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None

    @property
    def tools(self) -> list[Tool]:
        """All tools, in the order in which they were added."""
        return [entry.tool for entry in sorted(self._writer.index.entries, key=lambda entry: entry.position)]

    @property
    def retrieval_tools(self) -> list[Tool]:
        """The tools whose `is_retrieval` is true."""
        return list(self._writer.index.retrieval_tools)

    def get(self, name: str) -> Tool | None:
        """Return the tool with this name or alias, or None."""
        index = self._writer.index
        return None if (row := index.find_row(name)) is None else index.entries[row].tool

    def select(
        self,
        query: Query,
        k: int | None = None,
        enum_top_k: int | None = None,
        allow: Allow = None,
        *,
        pinned: Iterable[str] = (),
        max_tools: int = MAX_TOOLS_PER_REQUEST,
        context: ToolContext | None = None,
        max_document_matches: int = 0,
    ) -> Selection:
        """Select the tools to offer for a request.

        Args:
            query: Text, or Chat Completions, Responses or Anthropic messages.
            k: Overrides the selector's `k`.
            enum_top_k: Limits each enum to this many values.
            allow: Tool names, or a synchronous predicate on a `Tool`. No other tool is offered.
            pinned: The names of additional tools to offer. Unknown names are ignored.
            max_tools: A limit on the total number of tools. It cannot exceed 128.
            context: The request's `ToolContext`, from which a retrieval tool computes the scope of its documents.
            max_document_matches: How many retrieval tools to offer beyond `k` because their documents match.

        Returns:
            The best `k` tools, followed by the `always` tools, the `pinned` tools and the recently called tools.

        Raises:
            UsageError: An argument is invalid.
        """
        k = self._resolve_k(k)
        max_tools = min(check_integer(max_tools, "`max_tools`", minimum=0), MAX_TOOLS_PER_REQUEST)
        if enum_top_k is not None:
            enum_top_k = check_integer(enum_top_k, "`enum_top_k`")

        max_document_matches = check_integer(max_document_matches, "`max_document_matches`", minimum=0)

        index, turns = self._writer.index, parse_turns(query)
        always_rows, pinned_rows = index.find_rows(self.always), index.find_rows(parse_tool_names(pinned, "`pinned`"))
        called_names = [name for turn in turns[-_IN_USE_TURN_COUNT:] for name in turn.called_names]
        ranked_count = min(k, max_tools)
        with start_span("select_tools") as span:
            ranking = self._rank(index, turns, allow, ranked_count)
            routing = ContentRouting(ranking.scores, {}, [])
            if ranked_count or max_document_matches:
                routing = route_by_content(index, ranking, self.embedder, context, [*always_rows, *pinned_rows])
            ranking = ranking if routing.scores is ranking.scores else replace(ranking, scores=routing.scores)
            ranked_rows = ranking.get_top_rows(ranked_count)
            # An empty query ranks nothing, but a catalog that fits in `k` needs no ranking.
            if not ranked_rows and ranking.allowed_mask.sum() <= k:
                ranked_rows = ranking.allowed_mask.nonzero()[0].tolist()
            rows_by_reason: dict[Reason, list[int]] = {
                "ranked": ranked_rows,
                "always": always_rows,
                "pinned": [*pinned_rows, *routing.matching_rows[:max_document_matches]],
                "in use": index.find_rows(reversed(called_names)),
            }
            selection = self._build_selection(
                index, ranking, routing.relevances, turns, rows_by_reason, enum_top_k, max_tools
            )
            _record_selection(span, selection, turns)
        return selection

    async def aselect(
        self,
        query: Query,
        k: int | None = None,
        enum_top_k: int | None = None,
        allow: Allow = None,
        *,
        pinned: Iterable[str] = (),
        max_tools: int = MAX_TOOLS_PER_REQUEST,
        context: ToolContext | None = None,
        max_document_matches: int = 0,
    ) -> Selection:
        """Run `select` in a worker thread."""
        select = partial(self.select, query, k, enum_top_k, allow, pinned=pinned, max_tools=max_tools)
        return await run_in_thread(partial(select, context=context, max_document_matches=max_document_matches))

    def find(
        self, query: str, k: int | None = None, allow: Allow = None, *, context: ToolContext | None = None
    ) -> Selection:
        """Search for tools. Unlike `select`, this applies a relevance threshold.

        Args:
            query: What the tool must do.
            k: Overrides the selector's `k`.
            allow: Tool names, or a synchronous predicate on a `Tool`. No other tool is returned.
            context: The request's `ToolContext`, as for `select`.

        Returns:
            Those of the best `k` tools that are relevant to `query`. There may be none.

        Raises:
            UsageError: An argument is invalid.
        """
        k = self._resolve_k(k)
        index, turns = self._writer.index, parse_turns(query)[-1:]
        with start_span("select_tools") as span:
            ranking = self._rank(index, turns, allow, k)
            routing = route_by_content(index, ranking, self.embedder, context)
            ranking = replace(ranking, scores=routing.scores)
            rows = ranking.get_top_rows(k)
            try:
                relevant_rows = self._relevance_filter.filter_rows(index, ranking.latest_message.queries, rows)
                rows = [row for row in rows if row in relevant_rows or row in routing.matching_rows]
            except EmbeddingError as error:
                logger.warning("Returning the best tools without a relevance threshold, as embedding failed: %s", error)
            selection = self._build_selection(index, ranking, routing.relevances, turns, {"ranked": rows})
            _record_selection(span, selection, turns)
        return selection

    async def afind(
        self, query: str, k: int | None = None, allow: Allow = None, *, context: ToolContext | None = None
    ) -> Selection:
        """Run `find` in a worker thread."""
        return await run_in_thread(partial(self.find, query, k, allow, context=context))

    def add(self, tool: Any) -> None:
        """Add tools. A tool with an existing name replaces that tool, and keeps its position and learned examples.

        Args:
            tool: A Tool, function or definition, or an iterable of them.

        Raises:
            ToolDefinitionError: A definition is malformed, or a name collides with another tool's alias.
            EmbeddingError: The tools could not be embedded.
        """
        tools = list(Toolbox(tool if is_collection(tool) else [tool]))
        self._writer.add_tools(tools)

    def remove(self, name: str) -> None:
        """Remove a tool. Existing selections keep it.

        Args:
            name: The tool's name or alias.

        Raises:
            UsageError: There is no such tool.
        """
        self._writer.remove_tool(name)

    def learn(self, examples: Iterable[Any]) -> None:
        """Add example queries to tools, so that similar queries rank those tools higher.

        Args:
            examples: `(query, [tool names])` pairs, or mappings with the keys "query" and "relevant".

        Raises:
            UsageError: An example is malformed or names an unknown tool, or the `learned` file cannot be written.
                Nothing is learned in that case.
            EmbeddingError: The queries could not be embedded.
        """
        self._writer.learn_examples(examples)

    def learn_in_background(self, query: str, tool_names: Iterable[str], conversation_id: str) -> None:
        """Queue one example from a conversation, and return at once. A failure is logged.

        Agents call this through `SelectionPolicy.learn_from_turn`. A tool keeps at most two examples from one
        conversation.

        Args:
            query: The user's request.
            tool_names: The tools that served it. Unknown names are ignored.
            conversation_id: Identifies the conversation.
        """
        tools = filter(None, map(self.get, parse_tool_names(tool_names, "`tool_names`")))
        self._writer.queue_example(query, tools, conversation_id)

    def wait_for_learning(self, timeout: float | None = None) -> bool:
        """Wait until the finished turns are learned, and then read what other processes have learned.

        Args:
            timeout: The maximum number of seconds to wait for the finished turns.

        Returns:
            False if `timeout` has expired, and otherwise True.

        Raises:
            UsageError: The `learned` file cannot be read.
            EmbeddingError: Other processes' examples could not be embedded.
        """
        return self._writer.wait_for_examples(timeout)

    def generate_examples(
        self,
        model: ChatModel | str,
        examples_per_tool: int = 10,
        *,
        tools: Iterable[str] | None = None,
        max_concurrency: int = 4,
        on_progress: Callable[[GenerationProgress], object] | None = None,
    ) -> dict[str, list[str]]:
        """Have a chat model write example requests for each tool, and learn them.

        This makes one model call per tool. Each response is cached on disk by the tool's definition and the model, so
        a second call, or a call after an interruption, requests only what is missing.

        Args:
            model: A `ChatModel`, or a model's name such as "openai:NAME".
            examples_per_tool: The number of requests to ask for, at most 100.
            tools: The names of the tools. The default is all of them.
            max_concurrency: The maximum number of simultaneous model calls.
            on_progress: Called after each tool. Without it, a terminal shows a progress bar.

        Returns:
            The requests, by tool name. The list is empty for a tool whose response contained none.

        Raises:
            UsageError: An argument is invalid.
            ModelError: A model call failed, or no response contained a request. Nothing is learned in that case.
            EmbeddingError: The requests could not be embedded.
        """
        if check_integer(examples_per_tool, "`examples_per_tool`") > MAX_LEARNED_EXAMPLES:
            raise UsageError(f"`examples_per_tool` must be at most {MAX_LEARNED_EXAMPLES}, not {examples_per_tool}.")
        max_concurrency = check_integer(max_concurrency, "`max_concurrency`")
        names = [tool.name for tool in self] if tools is None else parse_tool_names(tools, "`tools`")
        requested_tools = list(dict.fromkeys(self._writer.index.get_entry(name, "`tools`").tool for name in names))
        queries = generate_queries(
            requested_tools, as_chat_model(model), examples_per_tool, max_concurrency, on_progress
        )
        self._writer.add_new_queries(queries)
        return queries

    def fits_token_budget(self, definitions: Iterable[dict[str, Any]]) -> bool:
        """Return whether `definitions` fit in `max_tokens`. Without that limit, they are not read."""
        return self._create_budget is None or self._create_budget().can_fit(definitions)

    def _resolve_k(self, k: int | None) -> int:
        return check_integer(self.k if k is None else k, "`k`", minimum=0)

    def _resolve_always(self, always: Iterable[str]) -> list[str]:
        entries = [
            self._writer.index.get_entry(name, "`always`") for name in parse_tool_names(always or (), "`always`")
        ]
        names = list(dict.fromkeys(entry.tool.name for entry in entries))
        if len(names) > MAX_TOOLS_PER_REQUEST:
            raise UsageError(f"`always` names {len(names)} tools, over the limit of {MAX_TOOLS_PER_REQUEST}.")
        return names

    def _rank(self, index: ToolIndex, turns: list[Turn], allow: Allow, k: int) -> Ranking:
        self._writer.ensure_polling()
        scorer = MessageScorer(index, self._encode_query, index.build_allowed_mask(allow), k)
        return rank_tools(scorer, turns, self._writer.co_usage)

    def _build_selection(
        self,
        index: ToolIndex,
        ranking: Ranking,
        relevances: Mapping[int, float],
        turns: list[Turn],
        rows_by_reason: dict[Reason, list[int]],
        enum_top_k: int | None = None,
        max_tools: int = MAX_TOOLS_PER_REQUEST,
    ) -> Selection:
        """Admit the allowed tools in priority order, up to `max_tools` and the token budget."""
        # A tool with several reasons gets the first. This is also the order of the result.
        reasons: dict[int, Reason] = {}
        for reason, rows in rows_by_reason.items():
            reasons |= {row: reason for row in rows if row not in reasons and ranking.allowed_mask[row]}

        required_rows = [*rows_by_reason.get("pinned", ()), *rows_by_reason.get("always", ())]
        ranked_rows = rows_by_reason["ranked"]
        priority_order = [*required_rows, *ranked_rows[:1], *rows_by_reason.get("in use", ()), *ranked_rows]
        budget = self._create_budget() if self._create_budget else None
        user_texts = [turn.text for turn in turns]
        choices: dict[int, Choice] = {}
        for row in dict.fromkeys(row for row in priority_order if row in reasons):
            if len(choices) == max_tools:
                break
            entry = index.entries[row]
            schema, kept_values = self._enum_narrower.narrow(entry.tool, user_texts, ranking.query_vectors, enum_top_k)
            score, signals = ranking.scores.item(row), ranking.get_signals(row)
            if row in relevances:
                signals["documents"] = relevances[row]
            choice = Choice(entry.tool, entry.position, reasons[row], score, signals, schema, kept_values)
            is_required, is_top_ranked = row in required_rows, row in ranked_rows[:1]
            if budget is None or budget.try_reserve(choice, is_required=is_required, is_top_ranked=is_top_ranked):
                choices[row] = choice

        left_out_count = int(ranking.allowed_mask.sum()) - len(choices)
        return Selection([choices[row] for row in reasons if row in choices], left_out_count, ranking.is_bm25_only)


def _record_selection(span: Span, selection: Selection, turns: list[Turn]) -> None:
    if span.is_recording:
        span.set_attributes(
            {
                "rag_tools.selection.names": selection.names,
                "rag_tools.selection.scores": selection.scores,
                "rag_tools.selection.left_out": selection.left_out,
            }
        )
        span.set_content("rag_tools.selection.query", turns[-1].text)
