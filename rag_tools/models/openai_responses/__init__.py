"""The Responses client: its model class, request encoding and response decoding."""

from rag_tools.models.openai_responses.model import OpenAIResponsesModel

__all__ = ["OpenAIResponsesModel"]
