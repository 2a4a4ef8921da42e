"""The run loop for one user message: call the model, run its tool calls, and repeat until it answers."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, cast

from rag_tools._internal.tracing import start_span
from rag_tools.agent.conversation import Conversation
from rag_tools.agent.events import Event, Reply
from rag_tools.agent.history import TOKENS_PER_ATTACHMENT
from rag_tools.agent.output import InvalidOutputError
from rag_tools.agent.request_builder import RequestBuilder
from rag_tools.agent.run_model import RunModel
from rag_tools.agent.settings import RunSettings
from rag_tools.agent.tool_calls import ToolCallBatch, build_tool_message
from rag_tools.agent.toolset import OfferedTools, Toolset
from rag_tools.errors import ModelError
from rag_tools.models.messages import TRUNCATION_REASONS, build_assistant_message
from rag_tools.models.protocol import Message, ModelResponse, ToolChoice, Usage
from rag_tools.models.sdk.model import SDKModel
from rag_tools.models.tool_calling_model import call_model, iterate_in_span
from rag_tools.tools.citations.registry import CitationRegistry
from rag_tools.tools.result import ToolResult

logger = logging.getLogger(__name__)

_INTERRUPTED_CALL_MESSAGE = (
    "Error: this call was interrupted before it gave a result. It may or may not have taken effect."
)
_EMPTY_RESPONSE_PLACEHOLDER = "(No answer.)"  # Some servers reject a history with an empty message.
_MAX_OUTPUT_RETRIES = 2


class _Answer(NamedTuple):
    content: str
    stop_reason: str


class AgentRun:
    """The processing of one user message.

    The conversation is valid at every moment, so a run can be cancelled at any point. Nothing is recorded until the
    model has responded, so a message that failed can be sent again.
    """

    def __init__(
        self, settings: RunSettings, toolset: Toolset, conversation: Conversation, content: str | list[Message]
    ) -> None:
        self._settings, self._conversation = settings, conversation
        self._messages: list[Message] = [*conversation.messages, {"role": "user", "content": content}]
        self._last_recorded_message: Message | None = None
        self._requests = RequestBuilder(settings, toolset, conversation, self._messages)
        self._usages: list[Usage] = []
        model, loop = settings.model, None if settings.is_blocking else asyncio.get_running_loop()
        self._model = self._model_for_tools = RunModel(model, model.astream_response, self._usages, loop)
        if settings.is_blocking and isinstance(model, SDKModel):
            self._model = RunModel(model, model.astream_blocking, self._usages, loop)
        self._results: list[ToolResult] = []
        self._citations = CitationRegistry()
        self._step_count = 0
        # The latest request's tools, and the response to it.
        self._tools: OfferedTools
        self._response = ModelResponse()

    def stream_events(self) -> AsyncGenerator[Event]:
        """Run the loop within a span, and yield text chunks, tool events and last the Reply."""
        name, model = type(self._settings.host).__name__, self._settings.model
        attributes = {"gen_ai.agent.name": name, "gen_ai.provider.name": model.provider}
        span = start_span("invoke_agent", name, attributes | {"gen_ai.request.model": model.name})
        return iterate_in_span(span, self._answer_message())

    async def get_reply(self) -> Reply:
        """Run the loop, and return only the Reply."""
        return [event async for event in self.stream_events() if isinstance(event, Reply)][-1]

    def get_reply_blocking(self) -> Reply:
        """Run `get_reply` in this thread. The settings must have `is_blocking`."""
        try:
            self.get_reply().send(None)
        except StopIteration as stop:
            return cast(Reply, stop.value)
        raise AssertionError("A blocking run was suspended.")

    async def _answer_message(self) -> AsyncGenerator[Event]:
        tool_choice, output = self._settings.tool_choice, None
        for retry_count in range(_MAX_OUTPUT_RETRIES + 1):
            async with aclosing(self._run_steps(tool_choice)) as events:
                async for event in events:
                    if isinstance(event, _Answer):
                        answer = event
                    else:
                        yield event
            if retry_count == 0:
                turn_messages = list(self._messages)
            try:
                output = self._parse_output(answer)
                break
            except InvalidOutputError as error:
                if retry_count == _MAX_OUTPUT_RETRIES or answer.stop_reason in (*TRUNCATION_REASONS, "max_steps"):
                    raise ModelError(
                        f'The answer is not a valid `output_type` (stop reason "{answer.stop_reason}"). {error}'
                    ) from error
                feedback = f"That answer is not valid. {error}\nAnswer again, with only the corrected JSON."
                self._record_messages({"role": "user", "content": feedback})
                tool_choice = "none"
        if self._settings.learn and answer.stop_reason in ("stop", "return_direct"):
            self._tools.learn_from_turn(turn_messages, [result.name for result in self._results if not result.is_error])
        sources, reasoning, usage = self._citations.passages, self._response.reasoning, sum(self._usages, Usage())
        yield Reply(answer.content, sources, self._results, answer.stop_reason, reasoning, usage, output)

    async def _run_steps(self, tool_choice: ToolChoice) -> AsyncGenerator[Event | _Answer]:
        """Call the model and its tools until there is an answer, which is recorded and yielded last."""
        paused_text = ""
        while True:
            is_at_step_limit = self._step_count >= self._settings.max_steps
            if is_at_step_limit:
                tool_choice = "none"
            async with aclosing(self._request_response(tool_choice)) as chunks:
                async for chunk in chunks:
                    yield chunk
            response = self._response
            if response.finish_reason == "pause" and not is_at_step_limit:
                self._step_count += 1
                self._record_messages(_build_response_message(response))
                paused_text += response.text
                continue
            if tool_choice == "none" or not response.tool_calls:
                break

            self._step_count += 1
            async with aclosing(self._call_tools(response)) as events:
                async for event in events:
                    yield event
            step_results, paused_text = self._results[-len(response.tool_calls) :], ""
            if direct_contents := [result.content for result in step_results if result.return_direct]:
                content = "\n\n".join(direct_contents)
                self._record_messages({"role": "assistant", "content": content or _EMPTY_RESPONSE_PLACEHOLDER})
                if content:
                    yield content
                yield _Answer(content, "return_direct")
                return
            if not all(map(self._tools.is_tool_search, response.tool_calls)):
                tool_choice = _relax_tool_choice(tool_choice)

        text = response.text or (
            f"I stopped after {self._step_count} rounds of tool calls." if is_at_step_limit else ""
        )
        fields = {name: value for name, value in response.message_fields.items() if name != "tool_calls"}
        self._record_messages({"role": "assistant", **fields, "content": text or _EMPTY_RESPONSE_PLACEHOLDER})
        if text != response.text:
            yield text
        yield _Answer(paused_text + text, "max_steps" if is_at_step_limit else response.finish_reason)

    async def _request_response(self, tool_choice: ToolChoice) -> AsyncGenerator[str]:
        """Make one model call, yield its text, and set `_tools` and `_response`."""
        while True:
            self._tools, request = await self._requests.build_request(self._settings.read_step_settings(), tool_choice)
            text_chunks = []
            try:
                async with aclosing(call_model(self._model, request)) as items:
                    async for item in items:
                        if isinstance(item, ModelResponse):
                            self._response = item
                        else:
                            text_chunks.append(item)
                            yield item
                return
            except ModelError as error:
                if not self._requests.hide_images_after_error(error):
                    raise
                logger.warning("Retrying the request without the tools' images. %s", error)
            except BaseException:
                # The user has seen the text that they interrupted, and may refer to it in the next message.
                if text_chunks:
                    self._record_messages({"role": "assistant", "content": "".join(text_chunks)})
                raise

    async def _call_tools(self, response: ModelResponse) -> AsyncGenerator[Event]:
        calls = response.tool_calls
        # Each call is recorded as interrupted first, and its message is updated in place once it has a result.
        tool_messages = [ToolResult(_INTERRUPTED_CALL_MESSAGE, call_id=call.id).message() for call in calls]
        self._record_messages(_build_response_message(response), *tool_messages)
        batch = ToolCallBatch(self._tools, calls, self._settings, self._model_for_tools)
        try:
            if self._settings.is_blocking:
                batch.run_blocking()
            else:
                async with aclosing(batch.stream_events()) as events:
                    async for event in events:
                        yield event
        finally:
            max_image_count = max(1, self._settings.history_tokens // 2 // TOKENS_PER_ATTACHMENT)
            for message, call in zip(tool_messages, calls, strict=True):
                if result := batch.results_by_id.get(call.id):
                    self._results.append(result := self._citations.number_result(result))
                    message.update(build_tool_message(result, max_image_count))
                    max_image_count -= len(message.get("images", ()))

    def _parse_output(self, answer: _Answer) -> Any:
        if (parser := self._settings.output_parser) is None:
            return None
        if answer.stop_reason != "return_direct":
            return parser.parse(answer.content)
        with suppress(InvalidOutputError):  # The tool ended the turn, so the model cannot be asked again.
            return parser.parse(answer.content)
        return None

    def _record_messages(self, *messages: Message) -> None:
        """Add `messages` to the conversation, preceded by the user's message if they are the first of this run."""
        user_messages = [self._messages[-1]] if self._last_recorded_message is None else []
        self._conversation.insert_messages([*user_messages, *messages], after=self._last_recorded_message)
        self._requests.save_state()
        self._messages += messages
        self._last_recorded_message = messages[-1]


def _build_response_message(response: ModelResponse) -> Message:
    return build_assistant_message(response.text, response.tool_calls) | dict(response.message_fields)


def _relax_tool_choice(tool_choice: ToolChoice) -> ToolChoice:
    """Return `tool_choice` without forcing a call. A call that stayed forced would never let the model answer."""
    if isinstance(tool_choice, Mapping) and "allowed_tools" in tool_choice:
        return {**tool_choice, "allowed_tools": {**tool_choice["allowed_tools"], "mode": "auto"}}
    return "auto"
