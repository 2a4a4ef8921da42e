"""Gives the passages of a turn unique citation numbers, although LangChain runs each tool call on its own."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple

from rag_tools import CitationRegistry, Passage, ToolResult, resolve_citations
from rag_tools.adapters import ForkSafeLock
from rag_tools_langchain.state import get_turn_messages
from rag_tools_langchain.tools.sources import read_sources

_MAX_REMEMBERED_STEPS = 4096

# Parallel calls do not see each other's results in the state. This holds, for each recent step, the numbers that its
# calls have assigned, by the hash of the passage. It holds no document text.
_numbers_by_step: OrderedDict[Hashable, dict[int, int]] = OrderedDict()
_lock = ForkSafeLock()


def get_cited_sources(messages: Sequence[BaseMessage]) -> list[Passage]:
    """Return the passages that the model cites in the latest turn of a conversation.

    Args:
        messages: The conversation, such as the `messages` of an agent's result or state.

    Returns:
        The cited passages. Each has the `number` by which the answer refers to it.
    """
    turn_messages = get_turn_messages(messages)
    answer = "\n\n".join(message.text for message in turn_messages if isinstance(message, AIMessage))
    return resolve_citations(answer, CitationRegistry(_read_all_sources(turn_messages)).passages)


def number_sources(result: ToolResult, earlier_messages: Iterable[BaseMessage], step_id: Hashable | None) -> ToolResult:
    """Return `result` with citation numbers that no other passage of the turn has.

    Args:
        result: The result of a call.
        earlier_messages: The messages of the turn, from which the numbers in use are read.
        step_id: A value that the call shares with the turn's calls that are not in `earlier_messages`, if any.
    """
    registry = CitationRegistry(_read_all_sources(earlier_messages))
    if step_id is None:
        return registry.number_result(result)
    with _lock:
        numbers = _numbers_by_step.setdefault(step_id, {})
        _numbers_by_step.move_to_end(step_id)
        if len(_numbers_by_step) > _MAX_REMEMBERED_STEPS:
            _numbers_by_step.popitem(last=False)
        registry.restore(replace(passage, number=numbers.get(key)) for key, passage in _iterate_hashed_sources(result))
        registry.restore([Passage("", "", number=max(numbers.values(), default=None))])
        result = registry.number_result(result)
        numbers.update((key, passage.number or 0) for key, passage in _iterate_hashed_sources(result))
    return result


def get_pending_messages(checkpoint: CheckpointTuple | None) -> list[Any]:
    """Return the messages of the calls that finished before their step was interrupted. The state lacks them."""
    values = [value for _, _, value in (checkpoint and checkpoint.pending_writes) or ()]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _read_all_sources(messages: Iterable[BaseMessage]) -> list[Passage]:
    return [passage for message in messages if isinstance(message, ToolMessage) for passage in read_sources(message)]


def _iterate_hashed_sources(result: ToolResult) -> Iterator[tuple[int, Passage]]:
    for passage in result.sources:
        if isinstance(passage, Passage):
            yield hash((passage.folder, passage.source, passage.page, passage.start_line, passage.text)), passage
