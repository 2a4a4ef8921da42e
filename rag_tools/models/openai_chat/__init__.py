"""The Chat Completions client: its model class, request encoding and response decoding."""

from rag_tools.models.openai_chat.model import OpenAIChatModel

__all__ = ["OpenAIChatModel"]
