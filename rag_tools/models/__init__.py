"""Chat model clients and the message formats that they share."""

from rag_tools.models.anthropic_messages import AnthropicClient, AnthropicModel
from rag_tools.models.openai_chat import OpenAIChatModel
from rag_tools.models.openai_endpoint import OpenAIClient
from rag_tools.models.openai_responses import OpenAIResponsesModel
from rag_tools.models.protocol import ModelRequest, ModelResponse, OutputSchema, Usage
from rag_tools.models.resolution import as_chat_model, resolve_model
from rag_tools.models.tool_calling_model import ToolCallingModel

__all__ = [
    "AnthropicClient",
    "AnthropicModel",
    "ModelRequest",
    "ModelResponse",
    "OpenAIChatModel",
    "OpenAIClient",
    "OpenAIResponsesModel",
    "OutputSchema",
    "ToolCallingModel",
    "Usage",
    "as_chat_model",
    "resolve_model",
]
