"""Builds the requests of a run so that each extends the conversation's previous request."""

from collections.abc import Mapping
from typing import Any

from rag_tools.agent.conversation import Conversation
from rag_tools.agent.history import HistoryWindow, count_bytes, estimate_max_tokens, find_unsent_start
from rag_tools.agent.settings import RunSettings, StepSettings
from rag_tools.agent.toolset import OfferedTools, Toolset
from rag_tools.errors import ModelError
from rag_tools.models.protocol import Message, ModelRequest, ToolChoice
from rag_tools.selection.tool_layout import hash_history

# The statuses with which servers reject image input, or an image that is too large or unreadable.
_IMAGE_REJECTION_STATUSES = (400, 404, 413, 415, 422)


class RequestBuilder:
    """Remembers what the previous request contained: its part of the history, and where it defined each tool.

    Args:
        settings: The settings of the run.
        toolset: The agent's tools.
        conversation: The conversation, whose state is read now and written by `save_state`.
        messages: The run's messages. The run appends to this list.
    """

    def __init__(
        self, settings: RunSettings, toolset: Toolset, conversation: Conversation, messages: list[Message]
    ) -> None:
        self._settings, self._conversation, self._messages = settings, conversation, messages
        self._toolset = toolset
        self._window = HistoryWindow()
        # The states of the last request that the model answered.
        self._selection_state = conversation.selection
        self._layout_state: Mapping[str, Any] | None = None
        self._tools: OfferedTools
        self._message_count = 0
        self._first_rejected_index: int | None = None
        state = conversation.last_request
        if state and state["history_hash"] == hash_history(messages, state["message_count"]):
            self._layout_state = state["tools"]
            if state["history_tokens"] == settings.history_tokens:
                self._window = HistoryWindow.from_json_data(state["window"])

    async def build_request(self, step: StepSettings, tool_choice: ToolChoice) -> tuple[OfferedTools, ModelRequest]:
        """Return the tools and the request for the next model call."""
        settings = self._settings
        history = await self._fit_history(step.instructions)
        tools = await self._toolset.build_offer(
            step,
            settings,
            tool_choice=tool_choice,
            messages=self._messages,
            history=history,
            selection_state=self._selection_state,
            layout_state=self._layout_state,
        )
        self._tools, self._message_count = tools, len(self._messages)
        for index, addition in sorted(tools.additions.items(), reverse=True):
            history.insert(index, addition)
        return tools, ModelRequest(
            [{"role": "system", "content": step.instructions}, *history] if step.instructions else history,
            tools.definitions,
            tools.normalize_tool_choice(tool_choice),
            step.options,
            settings.stream,
            settings.output_parser.build_schema(settings.model.tool_format) if settings.output_parser else None,
            cache_prompt=True,
        )

    def hide_images_after_error(self, error: ModelError) -> bool:
        """Return whether the tools' images may have caused `error`. If so, the run's later requests omit them.

        The images that the model has not seen yet are omitted first, because that does not change the prefix.
        """
        if error.status_code in _IMAGE_REJECTION_STATUSES:
            for start in (find_unsent_start(self._messages), 0):
                if self._window.hide_images(self._messages, start, len(self._messages)) != self._window:
                    self._first_rejected_index = start
                    return True
        return False

    def save_state(self) -> None:
        """Record the latest request in the conversation. Call this once the model has responded to it."""
        self._selection_state, self._layout_state = self._tools.selection_state, self._tools.layout_state
        self._conversation.selection = self._selection_state
        self._conversation.last_request = {
            "message_count": self._message_count,
            "history_hash": hash_history(self._messages, self._message_count),
            "history_tokens": self._settings.history_tokens,
            "window": self._window.to_json_data(),
            "tools": self._layout_state,
        }

    async def _fit_history(self, instructions: str) -> list[Message]:
        messages, budget, count_tokens = self._messages, self._settings.history_tokens, self._settings.count_tokens
        if self._first_rejected_index is not None:
            self._window = self._window.hide_images(messages, self._first_rejected_index, len(messages))
        history = self._window.apply(messages)
        if estimate_max_tokens(history) + count_bytes(instructions) <= budget:
            return history
        self._window = await self._settings.call_function(
            lambda: self._window.fit(messages, budget - count_tokens(instructions), count_tokens)
        )
        return self._window.apply(messages)
