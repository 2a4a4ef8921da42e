"""Reads the conversation in a graph's state."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage

# The `response_metadata` key of a user message that only carries tools' images, and so does not start a turn.
MOVED_IMAGES_KEY = "rag_tools_images"


def get_state_messages(state: Any) -> Sequence[BaseMessage]:
    """Return the messages of a graph state, which is a list, a dict or an object."""
    if isinstance(state, list):
        return state
    messages: Sequence[BaseMessage] = (
        state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", ())
    )
    return messages


def find_last_reply(messages: Sequence[BaseMessage]) -> AIMessage | None:
    """Return the model's latest message, if there is one."""
    return next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)


def is_turn_start(message: BaseMessage) -> bool:
    """Return whether the user wrote `message`."""
    is_from_user = isinstance(message, HumanMessage) or (isinstance(message, ChatMessage) and message.role == "user")
    return is_from_user and MOVED_IMAGES_KEY not in message.response_metadata


def get_turn_messages(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Return the messages after the user's latest message."""
    indices = (index for index in reversed(range(len(messages))) if is_turn_start(messages[index]))
    return messages[next(indices, -1) + 1 :]
