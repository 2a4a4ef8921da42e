"""The Agent class: its settings, their validation, and the entry points that start a run."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any, TypedDict, Unpack

from rag_tools._internal.argument_checks import check_integer, check_option_names
from rag_tools._internal.concurrency import find_running_loop, iterate_sync, run_sync
from rag_tools._internal.token_estimate import estimate_tokens
from rag_tools.agent.conversation import Conversation
from rag_tools.agent.events import Event, Reply
from rag_tools.agent.output import OutputParser
from rag_tools.agent.run import AgentRun
from rag_tools.agent.settings import RunSettings, StepSettings
from rag_tools.agent.toolset import Toolset
from rag_tools.errors import UsageError
from rag_tools.models import AnthropicClient, OpenAIClient, ToolCallingModel, resolve_model
from rag_tools.models.protocol import ToolChoice
from rag_tools.models.sdk.model import SDKModel
from rag_tools.selection.permission import Allow, build_tool_predicate
from rag_tools.selection.policy import SelectionPolicy
from rag_tools.selection.selector import ToolSelector
from rag_tools.tools.call import ApprovalCallback
from rag_tools.tools.toolbox import Toolbox

type MessageContent = str | list[dict[str, Any]]


class ChatOptions(TypedDict, total=False):
    """The settings of one message.

    Attributes:
        conversation: The history to continue, in place of `Agent.conversation`.
        deps: Replaces the agent's `deps`.
        allow: Narrows the agent's `allow`.
        tool_choice: Replaces the agent's `tool_choice`.
        output_type: Replaces the agent's `output_type`.
        on_approval: Replaces the agent's `on_approval`.
    """

    conversation: Conversation | None
    deps: Any
    allow: Allow
    tool_choice: ToolChoice | None
    output_type: Any
    on_approval: ApprovalCallback | None


class Agent:
    """A chat model with tools, on OpenAI, Anthropic or any compatible endpoint.

    A subclass may define any setting as a class attribute, and `instructions` and `tools` as properties or methods,
    which are read before each model call. To serve many users, give each a `Conversation`.

    Args:
        model: "openai:NAME", "anthropic:NAME", a bare name, or a `ToolCallingModel`. It defaults to RAG_TOOLS_MODEL.
        instructions: The system message, or a function that returns it.
        tools: Tools, functions, definitions or a `Toolbox`.
        selector: A `ToolSelector`, a `SelectionPolicy`, or True to build a selector over `tools`.
        client: A sync or async client of the OpenAI or Anthropic SDK, for a `model` given by name.
        tool_choice: "auto" (the default), "none", "required", a tool's name, or the API's dict. A forced call
            applies to the first step only.
        max_steps: The maximum number of rounds of tool calls for one message. The default is 10.
        history_tokens: The token budget for the messages of a request. The default is 64,000.
        deps: The application's objects, for `ToolContext.deps`.
        allow: Tool names, or a predicate on a Tool. Other tools are never offered and never run.
        strict: Whether to send strict schemas.
        options: Further request fields, such as `{"max_tokens": 2000}`.
        output_type: The type of `Reply.output`, such as a pydantic model. The model answers in JSON of its schema.
        on_approval: Decides whether a call of a tool that requires approval may run. It gets the `ToolCall`, returns
            a bool, and may be async. Without it, such a tool does not run.
        learn: Whether each finished turn teaches the selector which tools served it. It implies a selector.

    Raises:
        UsageError: If a setting is invalid.
        ToolDefinitionError: If a tool is invalid, or two tools have the same name.
    """

    model: str | ToolCallingModel | None = None
    instructions: Any = ""  # Any, so that a subclass may override it with a property or a method.
    tools: Any = ()
    selector: ToolSelector | SelectionPolicy | bool | None = None
    client: OpenAIClient | AnthropicClient | None = None
    tool_choice: ToolChoice | None = "auto"
    max_steps: int = 10
    history_tokens: int = 64_000
    deps: Any = None
    allow: Allow = None
    strict: bool = False
    options: Mapping[str, Any] = {}
    output_type: Any = None
    on_approval: Any = None
    learn: bool = False

    _cached_model: tuple[object, ToolCallingModel] | None = None
    _cached_parser: OutputParser | None = None

    def __init__(
        self,
        model: str | ToolCallingModel | None = None,
        instructions: str | Callable[[], str] | None = None,
        tools: Iterable[Any] | None = None,
        selector: ToolSelector | SelectionPolicy | bool | None = None,
        client: OpenAIClient | AnthropicClient | None = None,
        tool_choice: ToolChoice | None = None,
        *,
        max_steps: int | None = None,
        history_tokens: int | None = None,
        deps: Any = None,
        allow: Allow = None,
        strict: bool | None = None,
        options: Mapping[str, Any] | None = None,
        output_type: Any = None,
        on_approval: ApprovalCallback | None = None,
        learn: bool | None = None,
    ) -> None:
        self._get_output_parser(output_type)  # Reports an invalid type now.
        if tools is not None:
            tools = _check_tools(tools)
            self._toolset.get_toolbox(tools)  # Reports an invalid tool now instead of at the first message.
        settings = {
            "model": model,
            "instructions": instructions,
            "tools": tools,
            "selector": selector,
            "client": client,
            "tool_choice": tool_choice,
            "max_steps": None if max_steps is None else check_integer(max_steps, "max_steps"),
            "history_tokens": None if history_tokens is None else check_integer(history_tokens, "history_tokens"),
            "deps": deps,
            "allow": build_tool_predicate(allow),
            "strict": strict,
            "options": options,
            "output_type": output_type,
            "on_approval": _check_approval_callback(on_approval),
            "learn": learn,
        }
        for name, value in settings.items():
            if value is None:
                continue
            if isinstance(attribute := getattr(type(self), name), property) and attribute.fset is None:
                raise UsageError(f"{type(self).__name__} defines `{name}` as a property. Omit that argument.")
            setattr(self, name, value)

    @cached_property
    def conversation(self) -> Conversation:
        """The history of the messages that are sent without `conversation=`."""
        return Conversation()

    def chat(self, message: MessageContent, **options: Unpack[ChatOptions]) -> Reply:
        """Answer a message, running the tools that the model calls.

        Args:
            message: Text, or a list of OpenAI-style content parts.
            **options: The settings for this message; see `ChatOptions`.

        Returns:
            The answer, with its sources and the tool results.

        Raises:
            ModelError: If the model is not configured or its request fails.
            UsageError: If `message` or an option is invalid.
        """
        model = self._resolve_model()
        is_achat_overridden = getattr(self.achat, "__func__", None) is not Agent.achat
        # A tool that calls `asyncio.run` cannot share a thread with a running loop, as in a notebook.
        can_block = not is_achat_overridden and find_running_loop() is None
        if can_block and isinstance(model, SDKModel) and model.supports_blocking:
            return self._create_run(message, options, is_blocking=True).get_reply_blocking()
        return run_sync(self.achat(message, **options))

    async def achat(self, message: MessageContent, **options: Unpack[ChatOptions]) -> Reply:
        """Answer a message asynchronously, running the tools that the model calls.

        Args:
            message: Text, or a list of OpenAI-style content parts.
            **options: The settings for this message; see `ChatOptions`.

        Returns:
            The answer, with its sources and the tool results.

        Raises:
            ModelError: If the model is not configured or its request fails.
            UsageError: If `message` or an option is invalid.
        """
        return await self._create_run(message, options).get_reply()

    def stream(self, message: MessageContent, **options: Unpack[ChatOptions]) -> Generator[Event]:
        """Stream the answer to a message. Closing the generator cancels the run.

        Args:
            message: Text, or a list of OpenAI-style content parts.
            **options: The settings for this message; see `ChatOptions`.

        Yields:
            Text chunks as strings, `ToolStarted`, `ToolProgress` and `ToolFinished` events, and last the `Reply`.

        Raises:
            ModelError: If the model is not configured or its request fails.
            UsageError: If `message` or an option is invalid.
        """
        yield from iterate_sync(self.astream(message, **options))

    async def astream(self, message: MessageContent, **options: Unpack[ChatOptions]) -> AsyncGenerator[Event]:
        """Stream the answer to a message asynchronously. Closing the generator cancels the run.

        Args:
            message: Text, or a list of OpenAI-style content parts.
            **options: The settings for this message; see `ChatOptions`.

        Yields:
            Text chunks as strings, `ToolStarted`, `ToolProgress` and `ToolFinished` events, and last the `Reply`.

        Raises:
            ModelError: If the model is not configured or its request fails.
            UsageError: If `message` or an option is invalid.
        """
        async with aclosing(self._create_run(message, options, stream=True).stream_events()) as events:
            async for event in events:
                yield event

    def count_tokens(self, text: str) -> int:
        """Measure text for `history_tokens`. Override this to count exactly.

        Args:
            text: The text of a message.

        Returns:
            An estimate that errs high and needs no tokenizer.
        """
        return estimate_tokens(text)

    @cached_property
    def _toolset(self) -> Toolset:
        return Toolset()

    def _create_run(
        self, message: MessageContent, options: ChatOptions, *, stream: bool = False, is_blocking: bool = False
    ) -> AgentRun:
        check_option_names(options, ChatOptions.__optional_keys__, "A message")
        _check_message(message)
        if (conversation := options.get("conversation")) is None:
            conversation = self.conversation
        if not isinstance(conversation, Conversation):
            raise UsageError("conversation= takes a Conversation. Create one with Conversation(messages).")
        tool_choice = options.get("tool_choice") or self.tool_choice or "auto"
        if not isinstance(tool_choice, str | Mapping):
            raise UsageError(f"`tool_choice` takes a mode, a tool's name or the API's dict, not {tool_choice!r:.80}.")
        settings = RunSettings(
            allow=build_tool_predicate(self.allow, options.get("allow")),
            model=self._resolve_model(),
            read_step_settings=self._read_step_settings,
            count_tokens=self.count_tokens,
            history_tokens=self.history_tokens,
            max_steps=self.max_steps,
            tool_choice=tool_choice,
            output_parser=self._get_output_parser(options.get("output_type", self.output_type)),
            on_approval=_check_approval_callback(options.get("on_approval", self.on_approval)),
            learn=self.learn,
            deps=options.get("deps", self.deps),
            host=self,
            stream=stream,
            is_blocking=is_blocking,
        )
        return AgentRun(settings, self._toolset, conversation, message)

    def _read_step_settings(self) -> StepSettings:
        instructions = str(_evaluate_setting(self.instructions, "instructions") or "")
        tools = _check_tools(_evaluate_setting(self.tools, "tools") or ())
        return StepSettings(instructions, tools, self.selector, self.strict, self.options)

    def _resolve_model(self) -> ToolCallingModel:
        cache_key = (self.model, self.client)
        if self._cached_model is None or self._cached_model[0] != cache_key:
            self._cached_model = cache_key, resolve_model(*cache_key)
        return self._cached_model[1]

    def _get_output_parser(self, output_type: Any) -> OutputParser | None:
        if output_type is None:
            return None
        if (parser := self._cached_parser) is None or parser.output_type != output_type:
            parser = self._cached_parser = OutputParser(output_type)
        return parser


def _evaluate_setting(setting: Any, name: str) -> Any:
    value = setting() if callable(setting) else setting
    if inspect.iscoroutine(value):
        value.close()
        raise UsageError(f"`{name}` cannot be async. Fetch what it needs before the message, and use a plain def.")
    return value


def _check_tools(tools: Any) -> Sequence[Any] | Toolbox:
    if isinstance(tools, Mapping | str) or not isinstance(tools, Iterable):
        raise UsageError(f"`tools` takes a list of tools, not {tools!r:.80}.")
    return tools if isinstance(tools, Toolbox) else list(tools)


def _check_approval_callback(callback: ApprovalCallback | None) -> ApprovalCallback | None:
    if callback is not None and not callable(callback):
        raise UsageError(f"`on_approval` takes a function from a ToolCall to a bool, not {callback!r:.80}.")
    return callback


def _check_message(message: object) -> None:
    if isinstance(message, str) and message.strip():
        return
    if isinstance(message, list) and message and all(isinstance(part, dict) and "type" in part for part in message):
        return
    raise UsageError(
        f"`message` must be non-empty text or a list of content parts, not {message!r:.80}. "
        "Pass earlier messages as conversation=Conversation(messages)."
    )
