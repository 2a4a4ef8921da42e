"""Enforces `max_tokens`, the limit on the total size of the tool definitions in a selection."""

import json
import logging
from collections.abc import Callable, Iterable
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.selection.selection import Choice

logger = logging.getLogger(__name__)

DefinitionCounter = Callable[[dict[str, Any]], int]

_ENCODING_NAME = "o200k_base"


class TokenBudget:
    """Tracks the tokens that one selection has used."""

    def __init__(self, max_tokens: int, count_tokens: DefinitionCounter) -> None:
        self._max_tokens = max_tokens
        self._count_tokens = count_tokens
        self._used_tokens = 0

    def can_fit(self, definitions: Iterable[dict[str, Any]]) -> bool:
        """Return whether the remaining tokens suffice for `definitions`."""
        return self._used_tokens + sum(map(self._count_tokens, definitions)) <= self._max_tokens

    def try_reserve(self, choice: Choice, *, is_required: bool, is_top_ranked: bool) -> bool:
        """Reserve the tokens of `choice`, and return whether to offer it. A required tool may exceed the budget."""
        token_count = self._count_tokens(choice.tool.definition(schema=choice.schema))
        exceeds_budget = self._used_tokens + token_count > self._max_tokens
        if exceeds_budget and not is_required:
            if is_top_ranked:
                message = '"%s" ranks first, but its %d tokens do not fit in max_tokens=%d. Raise max_tokens.'
                logger.warning(message, choice.name, token_count, self._max_tokens)
            return False
        if exceeds_budget:
            logger.warning('"%s" must be offered, which exceeds max_tokens=%d.', choice.name, self._max_tokens)
        self._used_tokens += token_count
        return True


def build_definition_counter() -> DefinitionCounter:
    """Return a function that counts the tokens of a definition as JSON, plus one for the separator after it."""
    import tiktoken

    try:
        encoding = tiktoken.get_encoding(_ENCODING_NAME)
    except Exception as error:
        raise UsageError(
            f"`max_tokens` needs tiktoken's {_ENCODING_NAME} encoding, which could not be loaded "
            f"({type(error).__name__}). tiktoken downloads it once. If this machine is offline, set "
            "TIKTOKEN_CACHE_DIR to a directory that contains it."
        ) from error
    return lambda definition: len(encoding.encode_ordinary(json.dumps(definition, ensure_ascii=False))) + 1
