"""The base class of the models that call an official SDK."""

import json
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Mapping
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, Protocol

from pydantic_core import PydanticSerializationError, to_json

from rag_tools._internal.concurrency import iterate_in_thread
from rag_tools._internal.fork_barrier import loading_barrier
from rag_tools._internal.fork_safety import register_after_fork
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.errors import ModelError, UsageError
from rag_tools.models.protocol import ModelRequest, ModelResponse
from rag_tools.models.sdk.api_errors import IncompleteResponseError, translate_api_errors
from rag_tools.models.sdk.clients import AsyncClientCache, SyncClientCache, drop_inherited_connections
from rag_tools.models.tool_calling_model import ToolCallingModel

_SDK_REQUEST_OPTIONS = ("extra_body", "extra_headers", "extra_query", "timeout")


class Accumulator(Protocol):
    """One response, as it arrives. A response that is not streamed is a single chunk."""

    @property
    def is_complete(self) -> bool:
        """Whether the server has ended the response."""

    def add_chunk(self, data: dict[str, Any]) -> str:
        """Consume a chunk, and return the answer text that it adds."""

    def flush_text(self) -> str:
        """Return the answer text that `add_chunk` has held back."""

    def build_response(self) -> ModelResponse:
        """Return the complete response."""


class SDKModel(ToolCallingModel):
    """Sends requests through a sync or an async client. A subclass encodes them and decodes the responses."""

    # The attribute of a client whose `create` method sends a request.
    _resource_path: ClassVar[str]

    def __init__(
        self, name: str | None, base_url: str | None, api_key: str | None, client: Any, options: Mapping[str, Any]
    ) -> None:
        self.name = (name or os.environ.get("RAG_TOOLS_MODEL", "")).strip().removeprefix(f"{self.provider}:")
        if not self.name:
            raise ModelError('No model is named. Pass model="openai:NAME" or "anthropic:NAME", or set RAG_TOOLS_MODEL.')
        if client is not None and (base_url or api_key):
            raise UsageError("Pass either client= or base_url= and api_key=, not both.")
        if client is not None and not hasattr(client, self._resource_path.partition(".")[0]):
            raise UsageError(f"client= takes a client of the {self.provider} SDK, not a {type(client).__name__}.")
        if not isinstance(base_url, str | None):
            raise UsageError(f"base_url= takes a URL, not a {type(base_url).__name__}. Pass a client as client=.")
        self._base_url = base_url or os.environ.get(f"{self.provider.upper()}_BASE_URL")
        self._api_key, self._client, self._options = api_key, client, options
        self._async_clients, self._sync_clients = AsyncClientCache(), SyncClientCache()
        if client is not None:
            register_after_fork(self._drop_inherited_connections)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def supports_blocking(self) -> bool:
        """Whether `astream_blocking` is equivalent to `astream_response`, which a subclass may have overridden."""
        is_overridden = getattr(self.astream_response, "__func__", None) is not SDKModel.astream_response
        return not is_overridden and not _is_async_client(self._client)

    def astream_blocking(self, request: ModelRequest) -> AsyncGenerator[str | ModelResponse]:
        """Return the items of `astream_response`, from a generator that blocks its thread and never suspends."""
        client = self._client or self._sync_clients.get_client(partial(self._load_client, is_async=False))
        return self._stream_items(request, client, _iterate_blocking)

    async def astream_response(self, request: ModelRequest) -> AsyncGenerator[str | ModelResponse]:
        """Send one request.

        Args:
            request: The messages, tools and options.

        Yields:
            The chunks of the answer's text, and last the complete response.

        Raises:
            ModelError: If the request fails or the response is incomplete.
            UsageError: If the API has no equivalent of an option, a content part or a built-in tool.
        """
        client = self._client or await self._async_clients.get_client(partial(self._load_client, is_async=True))
        async with aclosing(self._stream_items(request, client, iterate_in_thread)) as items:
            async for item in items:
                yield item

    async def _stream_items(
        self, request: ModelRequest, client: Any, iterate_chunks: Callable[[Generator[Any]], AsyncGenerator[Any]]
    ) -> AsyncGenerator[str | ModelResponse]:
        """Send `request`. `iterate_chunks` adapts the chunks of a sync client."""
        options = {**self._options, **request.options}
        stream = options.pop("stream", True) and request.stream
        request = replace(request, messages=_sanitize_text(request.messages), options=options, stream=stream)
        arguments, accumulator = self._prepare_call(request, client)
        resource = attrgetter(self._resource_path)(client)
        if _is_async_client(client):
            chunks = _request_chunks_async(resource, arguments)
        else:
            chunks = iterate_chunks(_request_chunks_sync(resource, arguments))
        with translate_api_errors(self.provider, self.name, client, self._get_rejection_advice(request)):
            async with aclosing(chunks):
                async for chunk in chunks:
                    if isinstance(chunk, dict) and (text := accumulator.add_chunk(chunk)):
                        yield text
            if not accumulator.is_complete:
                raise IncompleteResponseError
        if text := accumulator.flush_text():
            yield text
        yield accumulator.build_response()

    @abstractmethod
    def _create_client(self, *, is_async: bool) -> Any:
        """Return a new client, for a model that was given none."""

    @abstractmethod
    def _prepare_call(self, request: ModelRequest, client: Any) -> tuple[dict[str, Any], Accumulator]:
        """Return the keyword arguments of the SDK's `create`, and the accumulator for its response."""

    def _get_rejection_advice(self, request: ModelRequest) -> str:
        return ""

    def _load_client(self, *, is_async: bool) -> Any:
        with loading_barrier:
            client = self._create_client(is_async=is_async)
            attrgetter(self._resource_path)(client)  # Imports the SDK's types here, off the event loop.
        return client

    def _drop_inherited_connections(self) -> None:
        drop_inherited_connections(self._client)


def build_create_arguments(fields: Mapping[str, Any], parameter_names: Collection[str]) -> dict[str, Any]:
    """Return `fields` without None values, and with those that `create` has no parameter for in `extra_body`."""
    arguments = {name: value for name, value in fields.items() if value is not None}
    extra_names = [name for name in arguments if name not in parameter_names and name not in _SDK_REQUEST_OPTIONS]
    if extra_fields := {name: arguments.pop(name) for name in extra_names}:
        arguments["extra_body"] = extra_fields | dict(arguments.get("extra_body") or {})
    return arguments


def _sanitize_text(messages: Any) -> Any:
    """Replace lone surrogates, as in a file name that is not UTF-8. One would fail every later request."""
    try:
        to_json(messages)
    except PydanticSerializationError:
        return json.loads(replace_lone_surrogates(json.dumps(list(map(dict, messages)), ensure_ascii=False)))
    return messages


def _is_async_client(client: object) -> bool:
    return hasattr(client, "__aenter__")


async def _iterate_blocking(chunks: Generator[Any]) -> AsyncGenerator[Any]:
    with closing(chunks):
        for chunk in chunks:
            yield chunk


async def _request_chunks_async(resource: Any, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
    if not arguments["stream"]:
        yield _parse_body(await resource.with_raw_response.create(**arguments))
        return
    async with await resource.create(**arguments) as response:
        async for chunk in response:
            yield _convert_to_dict(chunk)


def _request_chunks_sync(resource: Any, arguments: dict[str, Any]) -> Generator[Any]:
    if not arguments["stream"]:
        yield _parse_body(resource.with_raw_response.create(**arguments))
        return
    with closing(resource.create(**arguments)) as response:
        yield from map(_convert_to_dict, response)


def _parse_body(raw_response: Any) -> Any:
    """Return the JSON body. Building the SDK's typed objects would take a seventh of a request's CPU time."""
    try:
        return raw_response.http_response.json()
    except ValueError:  # A wrong base URL may serve a web page.
        raise IncompleteResponseError from None


def _convert_to_dict(chunk: Any) -> Any:
    return chunk.to_dict(warnings=False) if hasattr(chunk, "to_dict") else chunk
