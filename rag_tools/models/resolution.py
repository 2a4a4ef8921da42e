"""Chooses the API for a model that is given by name."""

import os
from contextlib import suppress
from typing import cast
from urllib.parse import urlsplit

from rag_tools.errors import UsageError
from rag_tools.models.anthropic_messages import AnthropicClient, AnthropicModel
from rag_tools.models.openai_chat import OpenAIChatModel
from rag_tools.models.openai_endpoint import OpenAIClient
from rag_tools.models.openai_responses import OpenAIResponsesModel
from rag_tools.models.tool_calling_model import ToolCallingModel
from rag_tools.tools.context import ChatModel

# Other providers, such as Groq, also have the path /openai/v1.
_AZURE_HOST_SUFFIXES = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


def resolve_model(
    model: str | ToolCallingModel | None = None,
    client: OpenAIClient | AnthropicClient | None = None,
    *,
    base_url: str | None = None,
) -> ToolCallingModel:
    """Return the model that a name stands for.

    Args:
        model: "openai:NAME" for the Responses API, "anthropic:NAME" for Anthropic's Messages API, or a model object,
            which is returned as it is. A bare name uses Responses on OpenAI and on Azure's `/openai/v1`, and Chat
            Completions on any other base URL. The default is RAG_TOOLS_MODEL.
        client: A client of the provider's SDK.
        base_url: The endpoint, if there is no `client`.

    Raises:
        ModelError: If no model is named.
        MissingExtraError: If the Anthropic SDK is needed and not installed.
        UsageError: If `model` is neither a name nor a model, or `client` does not fit it.
    """
    if not isinstance(model, str | None):
        if client is not None or base_url or not isinstance(model, ToolCallingModel) or isinstance(model, type):
            raise UsageError(
                "model= takes a model's name, with or without client=, or a ToolCallingModel by itself, "
                f"not {model!r:.80}."
            )
        return model
    name = (model or os.environ.get("RAG_TOOLS_MODEL", "")).strip()
    is_openai = name.startswith("openai:")
    if name.startswith("anthropic:") or (not is_openai and hasattr(client, "messages")):
        return AnthropicModel(name, base_url, client=cast(AnthropicClient | None, client))
    client = cast(OpenAIClient | None, client)
    url = str(getattr(client, "base_url", "")) or base_url or os.environ.get("OPENAI_BASE_URL")
    if is_openai or not url or _is_responses_endpoint(url):
        return OpenAIResponsesModel(name, base_url, client=client)
    return OpenAIChatModel(name, client, base_url=base_url)


def as_chat_model(model: str | ChatModel, client: OpenAIClient | AnthropicClient | None = None) -> ChatModel:
    """Return `model` if it is a ChatModel, or else the model that `resolve_model` finds for that name."""
    if isinstance(model, str):
        return resolve_model(model, client)
    if not isinstance(model, ChatModel) or client is not None:
        raise UsageError("model= takes a model's name, with or without client=, or a ChatModel by itself.")
    return model


def _is_responses_endpoint(base_url: str) -> bool:
    with suppress(ValueError):  # The client reports an invalid URL.
        url = urlsplit(base_url.strip())
        host = f".{url.hostname}"
        return host.endswith(".api.openai.com") or (host.endswith(_AZURE_HOST_SUFFIXES) and "/openai/v1" in url.path)
    return False
