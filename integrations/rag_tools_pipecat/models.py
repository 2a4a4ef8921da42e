"""A pipeline's LLM service as the ChatModel behind `ToolContext.stream_chunks`."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.llm_service import LLMService

from rag_tools import ModelError, iterate_sync
from rag_tools.adapters import is_loop_blocked, run_on_loop

# With empty instructions, the service would apply the bot's own ("speak in short sentences") to the tool's request.
_DEFAULT_INSTRUCTIONS = "Do as the user asks."
_OWN_MODEL_ADVICE = "Give the tool its own model: to_pipecat(tools, model=...)."


class PipecatChatModel:
    """Yields the response as one chunk: Pipecat streams only into the pipeline, where the text would be spoken."""

    def __init__(self, service: LLMService[Any]) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()

    def stream_text(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Iterator[str]:
        return iterate_sync(self.astream_text(messages, **options))

    async def astream_text(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> AsyncIterator[str]:
        if is_loop_blocked(self._loop):
            raise ModelError("An async tool in a pipeline must read stream_chunks with `async for`.")
        yield await run_on_loop(self._run_inference(messages, options), self._loop)

    async def _run_inference(self, messages: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> str:
        if unsupported_options := options.keys() - {"max_tokens"}:
            raise ModelError(
                f"A Pipecat service cannot set {min(unsupported_options)} per request. {_OWN_MODEL_ADVICE}"
            )
        instructions = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
        history: list[Any] = [dict(message) for message in messages if message["role"] != "system"]
        try:
            response = await self._service.run_inference(
                LLMContext(history), system_instruction=instructions or _DEFAULT_INSTRUCTIONS, **options
            )
        except NotImplementedError as error:
            service_name = type(self._service).__name__
            raise ModelError(f"{service_name} responds only through the pipeline. {_OWN_MODEL_ADVICE}") from error
        return response or ""
