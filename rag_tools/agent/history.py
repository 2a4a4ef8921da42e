"""Fits a message history into the token budget of a request, with few changes to what was already sent."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Self

from rag_tools.models.messages import INSTRUCTION_ROLES, get_parts, get_text
from rag_tools.models.protocol import Message

type TokenCounter = Callable[[str], int]

TOKENS_PER_ATTACHMENT = 1500

_OVERHEAD_TOKENS_PER_MESSAGE = 4
# Reasoning is often encrypted, and `count_tokens` would overestimate that several times.
_REASONING_CHARACTERS_PER_TOKEN = 4
# A text is never cut below this size, which leaves space for an excerpt and the truncation notice.
_MIN_TEXT_TOKENS = 100
# An earlier turn is shortened to no less than this fraction of a cut's target. Beyond that, turns are dropped.
_MIN_TURN_BUDGET_FRACTION = 1 / 16
_TRUNCATION_NOTICE = "\n[The rest was cut, because it is too long to show.]"


@dataclass(frozen=True)
class HistoryWindow:
    """The part of a history that requests contain. It changes only when the budget is exceeded.

    Attributes:
        start: The index of the first message that is sent. System messages that lead the history are sent too.
        text_limits: The number of characters that are sent of each shortened message, by index.
        hidden_images: The indexes of the tool messages whose images are not sent.
    """

    start: int = 0
    text_limits: Mapping[int, int] = field(default_factory=dict)
    hidden_images: frozenset[int] = frozenset()

    @classmethod
    def from_json_data(cls, data: Mapping[str, Any]) -> Self:
        """Return the window that `to_json_data` describes."""
        return cls(data["start"], dict(data["text_limits"]), frozenset(data["hidden_images"]))

    def to_json_data(self) -> dict[str, Any]:
        """Return the window as JSON data."""
        text_limits = [list(item) for item in self.text_limits.items()]
        return {"start": self.start, "text_limits": text_limits, "hidden_images": sorted(self.hidden_images)}

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        """Return the messages to send."""
        visible = list(messages)
        for index in self.hidden_images:
            visible[index] = _remove_images(visible[index])
        for index, max_characters in self.text_limits.items():
            visible[index] = _shorten_message(visible[index], max_characters)
        del visible[_count_instructions(messages) : self.start]
        return visible

    def hide_images(self, messages: Sequence[Message], start: int, end: int) -> HistoryWindow:
        """Return a window without the images of the tool messages in `messages[start:end]`."""
        indexes = {index for index in range(max(start, self.start), end) if messages[index].get("images")}
        return replace(self, hidden_images=self.hidden_images | indexes)

    def fit(self, messages: Sequence[Message], budget: int, count_tokens: TokenCounter) -> HistoryWindow:
        """Return this window if its messages fit `budget`, or else one that leaves space for many more requests.

        A cut discards the provider's prompt cache, so it goes down to half of the budget, or to three quarters if the
        current turn is large. Long texts are shortened before any turn is dropped, and the latest turns lose the
        least. Turns are dropped whole, so that no tool result loses its call. The current turn is always kept, and
        only its tool results are shortened.
        """
        sizes = [_measure_message(message, count_tokens) for message in self.apply(messages)]
        if sum(sizes) <= budget:
            return self
        unsent_start = find_unsent_start(messages)
        sent_tokens = sum(sizes[: len(sizes) - (len(messages) - unsent_start)])
        unsent = _MeasuredTurn(messages, range(unsent_start, len(messages)), count_tokens, is_current=True)
        if sent_tokens <= budget // 4 and unsent.get_min_tokens(budget) <= budget // 2:
            return replace(self, text_limits={**self.text_limits, **unsent.shorten_to(budget * 3 // 4 - sent_tokens)})

        hidden_images = self.hide_images(messages, 0, unsent_start).hidden_images
        instruction_count = _count_instructions(messages)
        start, text_limits = _cut_turns(
            HistoryWindow(hidden_images=hidden_images).apply(messages),
            max(self.start, instruction_count),
            budget - sum(sizes[:instruction_count]),
            count_tokens,
        )
        return HistoryWindow(start, text_limits, frozenset(index for index in hidden_images if index >= start))


def estimate_max_tokens(messages: Sequence[Message]) -> int:
    """Return an upper bound that needs no token counting: a token has at least one byte."""
    return sum(_measure_message(message, count_bytes) for message in messages)


def count_bytes(text: str) -> int:
    """Return the size of `text` in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def find_unsent_start(messages: Sequence[Message]) -> int:
    """Return the index of the messages that the model is to answer: the user's message, or the latest results."""
    index = len(messages) - 1
    while index > 0 and messages[index - 1]["role"] == messages[index]["role"] == "tool":
        index -= 1
    return index


class _MeasuredTurn:
    """A user message and all that follows it, with its full size `tokens`."""

    def __init__(
        self, messages: Sequence[Message], indexes: range, count_tokens: TokenCounter, *, is_current: bool
    ) -> None:
        self._messages, self._count_tokens, self.start = messages, count_tokens, indexes.start
        text_sizes = {index: count_tokens(get_text(messages[index])) for index in indexes}
        self.tokens = sum(size + _measure_overhead(messages[index], count_tokens) for index, size in text_sizes.items())
        self._shortenable_sizes = {
            index: size
            for index, size in text_sizes.items()
            if size > _MIN_TEXT_TOKENS and (messages[index]["role"] == "tool" or not is_current)
        }
        self._fixed_tokens = self.tokens - sum(self._shortenable_sizes.values())

    def get_min_tokens(self, budget: int) -> int:
        """Return the size below which the turn is not shortened."""
        min_text_tokens = max(_MIN_TEXT_TOKENS * len(self._shortenable_sizes), int(budget * _MIN_TURN_BUDGET_FRACTION))
        return min(self.tokens, self._fixed_tokens + min_text_tokens)

    def shorten_to(self, max_tokens: int) -> dict[int, int]:
        """Return the text limits for `max_tokens`. Short texts stay whole, and the long ones share the rest equally."""
        text_limits, remaining_tokens = {}, max_tokens - self._fixed_tokens
        by_size = sorted(self._shortenable_sizes.items(), key=lambda item: item[1])
        for position, (index, size) in enumerate(by_size):
            text_budget = remaining_tokens // (len(by_size) - position)
            if size > text_budget:
                text_limits[index] = self._find_text_limit(get_text(self._messages[index]), size, text_budget)
            remaining_tokens -= min(size, text_budget)
        return text_limits

    def _find_text_limit(self, text: str, text_tokens: int, max_tokens: int) -> int:
        while text_tokens > max_tokens and text:
            text = text[: int(0.95 * len(text) * max_tokens / text_tokens)]
            text_tokens = self._count_tokens(text + _TRUNCATION_NOTICE)
        return len(text)


def _cut_turns(
    messages: Sequence[Message], start: int, budget: int, count_tokens: TokenCounter
) -> tuple[int, dict[int, int]]:
    """Return the new start and the text limits for `messages[start:]`."""
    turn_ranges = _iterate_turns_backwards(messages, start)
    turns = [_MeasuredTurn(messages, next(turn_ranges), count_tokens, is_current=True)]  # The latest first.
    target = min(max(turns[0].tokens + budget // 4, budget // 2), budget * 3 // 4)
    min_total_tokens = turns[0].get_min_tokens(target)
    while min_total_tokens <= target and (indexes := next(turn_ranges, None)):
        turns.append(_MeasuredTurn(messages, indexes, count_tokens, is_current=False))
        min_total_tokens += turns[-1].get_min_tokens(target)

    # Tokens above the turns' minimum sizes. In a long history, the latest turns get them at the cost of the oldest.
    priority_tokens = target if min_total_tokens > target else turns[0].tokens
    surplus_tokens = max(min(priority_tokens, target - budget // 4), target - min_total_tokens)
    remaining_tokens = target
    text_limits: dict[int, int] = {}
    for turn in turns:
        min_tokens = turn.get_min_tokens(target)
        if turn is not turns[0] and min_tokens > remaining_tokens:
            break
        extra_tokens = max(0, min(turn.tokens - min_tokens, surplus_tokens, remaining_tokens - min_tokens))
        text_limits |= turn.shorten_to(min_tokens + extra_tokens)
        surplus_tokens -= extra_tokens
        remaining_tokens -= min_tokens + extra_tokens
        start = turn.start
    return start, text_limits


def _iterate_turns_backwards(messages: Sequence[Message], start: int) -> Iterator[range]:
    end = len(messages)
    for index in reversed(range(start, end)):
        if messages[index]["role"] == "user" or index == start:
            yield range(index, end)
            end = index


def _count_instructions(messages: Sequence[Message]) -> int:
    return sum(1 for _ in takewhile(lambda message: message["role"] in INSTRUCTION_ROLES, messages))


def _remove_images(message: Message) -> Message:
    message = dict(message)
    if images := message.pop("images", ()):
        message["content"] = (
            f"[This result has images that are not shown: {len(images)}.]\n{get_text(message)}".rstrip()
        )
    return message


def _shorten_message(message: Message, max_characters: int) -> Message:
    if len(text := get_text(message)) <= max_characters:
        return message
    text, attachments = text[:max_characters] + _TRUNCATION_NOTICE, _get_attachments(message)
    fields = {name: value for name, value in message.items() if name != "search_results"}  # They repeat the text.
    return fields | {"content": [{"type": "text", "text": text}, *attachments] if attachments else text}


def _measure_message(message: Message, count_tokens: TokenCounter) -> int:
    return count_tokens(get_text(message)) + _measure_overhead(message, count_tokens)


def _measure_overhead(message: Message, count_tokens: TokenCounter) -> int:
    """Return the tokens of everything in `message` except its text."""
    if len(message) == 2 and isinstance(message.get("content"), str):
        return _OVERHEAD_TOKENS_PER_MESSAGE
    attachment_count = len(_get_attachments(message)) + len(message.get("images") or ())
    calls = json.dumps(message["tool_calls"]) if message.get("tool_calls") else ""
    if provider_data := message.get("provider_data"):
        reasoning_characters = max(0, len(provider_data["items"]) - len(get_text(message)) - len(calls))
    else:
        reasoning_characters = len(message.get("reasoning_content") or message.get("reasoning") or "")
    return (
        _OVERHEAD_TOKENS_PER_MESSAGE
        + attachment_count * TOKENS_PER_ATTACHMENT
        + reasoning_characters // _REASONING_CHARACTERS_PER_TOKEN
        + (count_tokens(calls) if calls else 0)
    )


def _get_attachments(message: Message) -> list[Message]:
    return (
        [] if isinstance(message.get("content"), str) else [part for part in get_parts(message) if "text" not in part]
    )
