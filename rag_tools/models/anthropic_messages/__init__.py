"""The client of Anthropic's Messages API: its model class, request encoding and response decoding."""

from rag_tools.models.anthropic_messages.model import AnthropicClient, AnthropicModel

__all__ = ["AnthropicClient", "AnthropicModel"]
