"""A chat model on any endpoint that implements OpenAI's Chat Completions API."""

from typing import Any

from rag_tools.models.capabilities import parse_gpt_version
from rag_tools.models.openai_chat.request_encoding import encode_request
from rag_tools.models.openai_chat.response_decoding import ChatAccumulator
from rag_tools.models.openai_endpoint import OpenAIClient, create_openai_client
from rag_tools.models.protocol import ModelRequest
from rag_tools.models.sdk.model import Accumulator, SDKModel


class OpenAIChatModel(SDKModel):
    """A model on the Chat Completions API, which Ollama, vLLM, OpenRouter and most other servers implement.

    Args:
        name: The model's name. It defaults to RAG_TOOLS_MODEL.
        client: A sync or async client of the OpenAI SDK. Either kind serves both sync and async calls.
        base_url: The endpoint, if there is no `client`. It defaults to OPENAI_BASE_URL.
        api_key: The key, if there is no `client`. It defaults to OPENAI_API_KEY.
        **options: Fields of every request, such as `temperature`, or a compatible server's own, such as `top_k`.
            None omits a field that is sent by default.

    Raises:
        ModelError: If no name is given or set.
        UsageError: If `client` is not an OpenAI client, or is combined with `base_url` or `api_key`.
    """

    provider = "openai"
    _resource_path = "chat.completions"

    def __init__(
        self,
        name: str | None = None,
        client: OpenAIClient | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, base_url, api_key, client, options)

    def _create_client(self, *, is_async: bool) -> Any:
        return create_openai_client(self._api_key, self._base_url, "/chat/completions", is_async=is_async)

    def _prepare_call(self, request: ModelRequest, client: Any) -> tuple[dict[str, Any], Accumulator]:
        return encode_request(self.name, request), ChatAccumulator()

    def _get_rejection_advice(self, request: ModelRequest) -> str:
        if request.tools and parse_gpt_version(self.name) >= (5, 4):
            return f'To use tools with reasoning, this model needs the Responses API: name it "openai:{self.name}".'
        return ""
