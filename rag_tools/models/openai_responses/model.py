"""A chat model on OpenAI's Responses API."""

from typing import Any

from rag_tools.models.capabilities import supports_tool_additions
from rag_tools.models.openai_endpoint import OpenAIClient, create_openai_client
from rag_tools.models.openai_responses.request_encoding import encode_request
from rag_tools.models.openai_responses.response_decoding import ResponsesAccumulator
from rag_tools.models.protocol import ModelRequest
from rag_tools.models.sdk.model import Accumulator, SDKModel


class OpenAIResponsesModel(SDKModel):
    """A model on the Responses API, on OpenAI, Azure or a compatible server. By default the server stores nothing.

    Args:
        name: The model's name. It defaults to RAG_TOOLS_MODEL.
        base_url: The endpoint, if there is no `client`. It defaults to OPENAI_BASE_URL.
        api_key: The key, if there is no `client`. It defaults to OPENAI_API_KEY.
        client: A sync or async client of the OpenAI SDK. Either kind serves both sync and async calls.
        inline_tools: Whether to add tools in mid-conversation with `additional_tools` items. By default it is on if
            the model is known to accept them and `client` is not an Azure client.
        **options: Fields of every request, such as `reasoning`. Those of Chat Completions, such as `max_tokens`, are
            translated. None omits a field that is sent by default.

    Raises:
        ModelError: If no name is given or set.
        UsageError: If `client` is not an OpenAI client, or is combined with `base_url` or `api_key`.
    """

    provider = "openai"
    tool_format = "responses"
    _resource_path = "responses"

    def __init__(
        self,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        client: OpenAIClient | None = None,
        *,
        inline_tools: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, base_url, api_key, client, options)
        if inline_tools is None:
            inline_tools = supports_tool_additions(self.name, "responses") and not _is_azure_client(client)
        self.inline_tools = inline_tools

    def _create_client(self, *, is_async: bool) -> Any:
        return create_openai_client(self._api_key, self._base_url, "/responses", is_async=is_async)

    def _prepare_call(self, request: ModelRequest, client: Any) -> tuple[dict[str, Any], Accumulator]:
        model_id = f"openai:{self.name}"
        return encode_request(self.name, model_id, request), ResponsesAccumulator(model_id)

    def _get_rejection_advice(self, request: ModelRequest) -> str:
        if any(message.get("type") == "additional_tools" for message in request.messages):
            return "If this server does not accept `additional_tools`, pass inline_tools=False to OpenAIResponsesModel."
        return ""


def _is_azure_client(client: OpenAIClient | None) -> bool:
    if client is None:
        return False
    from openai import AsyncAzureOpenAI, AzureOpenAI

    return isinstance(client, AzureOpenAI | AsyncAzureOpenAI)
