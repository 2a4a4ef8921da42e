"""Builds the OpenAI SDK's client from a base URL and an API key as users paste them."""

import os
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import SplitResult, parse_qsl, urlsplit

from rag_tools.errors import ModelError, RagToolsError, UsageError


class OpenAIClient(Protocol):
    """A client of the OpenAI SDK: `OpenAI`, `AsyncOpenAI`, `AzureOpenAI` or `AsyncAzureOpenAI`."""

    @property
    def chat(self) -> Any:
        """The client's chat resource."""


def create_openai_client(api_key: str | None, base_url: str | None, route: str, *, is_async: bool) -> Any:
    """Return an SDK client. The other arguments are those of `build_client_settings`."""
    if (settings := build_client_settings(api_key, base_url, route, ModelError)) is None:
        raise ModelError("The model has no endpoint. Set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server.")
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient, OpenAI

    if not is_async:
        return OpenAI(**settings)
    # The SDK's default HTTP client closes itself on whichever loop collects it, which may not be its own.
    return AsyncOpenAI(**settings, http_client=DefaultAsyncHttpxClient())


def build_client_settings(
    api_key: str | None, base_url: str | None, route: str, error: type[RagToolsError] = UsageError
) -> dict[str, Any] | None:
    """Return the keyword arguments of an SDK client, or None if neither a key nor a URL is configured.

    Args:
        api_key: The key. It defaults to OPENAI_API_KEY.
        base_url: The URL, which may end in `route` and have a query. It defaults to OPENAI_BASE_URL.
        route: The path that the SDK appends, such as "/chat/completions".
        error: The exception class to raise for an invalid key or URL.
    """
    api_key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
    base_url = base_url or os.environ.get("OPENAI_BASE_URL")
    if not api_key and not base_url:
        return None
    check_api_key(api_key, error)
    if base_url == "":  # The URL of a local server may have been lost, so do not fall back to OpenAI.
        raise error("OPENAI_BASE_URL is empty. Set it to a URL, or unset it to use OpenAI.")
    if (url := urlsplit("") if base_url is None else parse_http_url(base_url)) is None:
        raise error("The base URL must begin with http:// or https:// and a host, as in http://localhost:11434/v1.")
    query = dict(parse_qsl(url.query))
    is_azure = "api-version" in query or "/openai/deployments/" in url.path
    return {
        "api_key": api_key or "none",  # Local servers need no key, but the SDK does.
        "base_url": url._replace(path=url.path.rstrip("/").removesuffix(route), query="").geturl() or None,
        "default_query": query,
        "default_headers": {"api-key": api_key} if is_azure and api_key else None,
    }


def check_api_key(api_key: str, error: type[RagToolsError]) -> None:
    """Raise `error` if `api_key` cannot be sent in a header."""
    if not (api_key.isascii() and api_key.isprintable()):
        raise error("The API key contains a non-ASCII or invisible character. Copy it again.")


def parse_http_url(text: str) -> SplitResult | None:
    """Return the parts of `text`, or None if it is not an HTTP URL with a host."""
    with suppress(ValueError):  # An unclosed bracket, or a port that is not a number.
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    return None
