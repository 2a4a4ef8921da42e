"""One user's message history."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rag_tools.errors import UsageError
from rag_tools.models.protocol import Message


@dataclass
class Conversation:
    """One user's history. `dataclasses.asdict` gives JSON data to store, and `Conversation(**data)` loads it.

    Args:
        messages: OpenAI-style messages, as dicts or SDK objects.
        selection: The selection policy's state.
        last_request: Which messages and tools the latest request had, so that the next one can extend it.

    Raises:
        UsageError: If a message has no "role".
    """

    messages: list[Message] = field(default_factory=list)
    selection: Mapping[str, Any] | None = None
    last_request: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        messages: Iterable[Any] = self.messages
        self.messages = [
            message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message for message in messages
        ]
        for index, message in enumerate(self.messages):
            if not isinstance(message, dict) or "role" not in message:
                raise UsageError(f'Message {index} has no "role". Pass a list of OpenAI-style messages.')

    def clear(self) -> None:
        """Delete all messages and all state."""
        self.messages, self.selection, self.last_request = [], None, None

    def insert_messages(self, messages: list[Message], after: Message | None) -> None:
        """Add messages of a turn next to its earlier ones, even if another turn has started since.

        Args:
            messages: The messages to add.
            after: The turn's latest message, or None to append. If it is no longer in the history, the conversation
                was cleared and nothing is added.
        """
        indexes = (index for index in range(len(self.messages), 0, -1) if self.messages[index - 1] is after)
        index = len(self.messages) if after is None else next(indexes, None)
        if index is not None:
            self.messages[index:index] = messages
