"""Sends tools' images to a model that accepts only text in tool messages."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from rag_tools_langchain.messages import move_images_to_user_messages


class ToolImagesMiddleware(AgentMiddleware[Any, Any]):
    """Moves tools' images into a user message, because OpenAI's Chat Completions API rejects them in tool messages.

    Only the request changes; the agent's state keeps the images in the tool messages. ToolSelectorMiddleware does the
    same for OpenAI's models, so an agent that has it does not need this middleware.
    """

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Call `handler` with a copy of `request` whose images are moved, and return its response."""
        return handler(request.override(messages=move_images_to_user_messages(request.messages)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        """The async form of `wrap_model_call`."""
        return await handler(request.override(messages=move_images_to_user_messages(request.messages)))
