"""A chat model on Anthropic's Messages API."""

import os
from importlib.util import find_spec
from typing import Any, Protocol

from rag_tools.errors import MissingExtraError, ModelError
from rag_tools.models.anthropic_messages.request_encoding import encode_request
from rag_tools.models.anthropic_messages.response_decoding import MessageAccumulator
from rag_tools.models.capabilities import supports_tool_additions
from rag_tools.models.openai_endpoint import check_api_key, parse_http_url
from rag_tools.models.protocol import ModelRequest
from rag_tools.models.sdk.model import Accumulator, SDKModel


class AnthropicClient(Protocol):
    """A client of the Anthropic SDK, such as `Anthropic`, `AsyncAnthropic` or `AnthropicBedrock`."""

    @property
    def messages(self) -> Any:
        """The client's messages resource."""


class AnthropicModel(SDKModel):
    """A Claude model on the Messages API, with prompt caching on. It needs the `anthropic` extra.

    Args:
        name: The model's name. It defaults to RAG_TOOLS_MODEL.
        base_url: The endpoint, if there is no `client`. It defaults to ANTHROPIC_BASE_URL.
        api_key: The key, if there is no `client`. It defaults to ANTHROPIC_API_KEY, or the SDK's other credentials.
        client: A sync or async client of the Anthropic SDK. Either kind serves both sync and async calls.
        inline_tools: Whether to add tools in mid-conversation with `tool_addition` blocks. By default it is on if the
            model is known to accept them and `client` is not that of Bedrock or Vertex.
        **options: Fields of every request, such as `max_tokens` or `thinking`, and `betas`. Those of Chat Completions,
            such as `stop`, are translated. `cache_control=None` turns prompt caching off.

    Raises:
        MissingExtraError: If the Anthropic SDK is not installed.
        ModelError: If no name is given or set.
        UsageError: If `client` is not an Anthropic client, or is combined with `base_url` or `api_key`.
    """

    provider = "anthropic"
    tool_format = "anthropic"
    _resource_path = "messages"

    def __init__(
        self,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        client: AnthropicClient | None = None,
        *,
        inline_tools: bool | None = None,
        **options: Any,
    ) -> None:
        if find_spec("anthropic") is None:
            raise MissingExtraError("anthropic")
        super().__init__(name, base_url, api_key, client, options)
        if inline_tools is None:
            inline_tools = supports_tool_additions(self.name, "anthropic") and _is_first_party_client(client)
        self.inline_tools = inline_tools

    def _create_client(self, *, is_async: bool) -> Any:
        try:
            from anthropic import Anthropic, AsyncAnthropic, DefaultAsyncHttpxClient
        except ImportError as error:
            raise MissingExtraError("anthropic") from error

        api_key = (self._api_key or os.environ.get("ANTHROPIC_API_KEY", "")).strip()
        check_api_key(api_key, ModelError)
        base_url = None if self._base_url is None else _normalize_base_url(self._base_url)
        client: Anthropic | AsyncAnthropic
        if is_async:
            # The SDK's default HTTP client closes itself on whichever loop collects it, which may not be its own.
            client = AsyncAnthropic(api_key=api_key or None, base_url=base_url, http_client=DefaultAsyncHttpxClient())
        else:
            client = Anthropic(api_key=api_key or None, base_url=base_url)
        if not (client.api_key or client.auth_token or client.credentials):
            if base_url is None:
                raise ModelError("The model has no API key. Set ANTHROPIC_API_KEY, or pass api_key=.")
            client.api_key = "none"  # Local servers need no key, but the SDK does.
        return client

    def _prepare_call(self, request: ModelRequest, client: Any) -> tuple[dict[str, Any], Accumulator]:
        model_id = f"anthropic:{self.name}"
        arguments, prefix_hash = encode_request(self.name, model_id, request, client.default_headers)
        return arguments, MessageAccumulator(model_id, prefix_hash)

    def _get_rejection_advice(self, request: ModelRequest) -> str:
        if request.tool_choice not in ("auto", "none"):
            return "Current Claude models accept no forced `tool_choice`: ask for the tool in the message instead."
        if self.inline_tools and any(message.get("role") == "system" for message in request.messages[1:]):
            return "If this server does not accept `tool_addition`, pass inline_tools=False to AnthropicModel."
        return ""


def _normalize_base_url(base_url: str) -> str:
    """Return `base_url` without the path that the SDK appends."""
    if (url := parse_http_url(base_url)) is None:
        raise ModelError(
            "The base URL must begin with http:// or https:// and a host. Unset ANTHROPIC_BASE_URL to use Anthropic."
        )
    return url._replace(path=url.path.rstrip("/").removesuffix("/messages").removesuffix("/v1")).geturl()


def _is_first_party_client(client: AnthropicClient | None) -> bool:
    if client is None:
        return True
    from anthropic import Anthropic, AsyncAnthropic

    return isinstance(client, Anthropic | AsyncAnthropic)
