"""The steps of selection for one model call, shared by the middleware's sync and async hooks."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langchain_core.runnables import ensure_config

from rag_tools import Offer, legal_name
from rag_tools.adapters import MAX_RESULT_CHARACTERS, ToolPredicate
from rag_tools_langchain.messages import move_images_to_user_messages, to_openai_messages
from rag_tools_langchain.models import get_default_tool_choice
from rag_tools_langchain.retrieval import get_run_deps
from rag_tools_langchain.selection.catalog import RequestCatalog
from rag_tools_langchain.selection.offer_record import OfferRecord, attach_record, read_record
from rag_tools_langchain.selection.providers import detect_provider, remove_thinking
from rag_tools_langchain.state import find_last_reply, get_turn_messages
from rag_tools_langchain.tools.results import truncate_graph_update


class ModelCallSelection:
    """Builds the policy's arguments from a request, and the model's request from the policy's offer.

    Args:
        request: The request that reached the middleware.
        catalog: Its selectable tools.
        predicate: Its permission filter.
        provider_tools: Its tools that are dicts, such as the provider's built-in tools.
        inline_tools: Whether tools may be defined between the messages, if the model accepts that.
    """

    def __init__(
        self,
        request: ModelRequest[Any],
        catalog: RequestCatalog,
        predicate: ToolPredicate,
        provider_tools: list[dict[str, Any]],
        *,
        inline_tools: bool,
    ) -> None:
        self._request, self._catalog, self._predicate = request, catalog, predicate
        self._provider_tools = provider_tools
        self._unranked_tools = catalog.get_unranked_tools(predicate)
        self._provider = detect_provider(request.model)
        self._inline_tools = inline_tools and self._provider.accepts_additions
        self._history = self._build_history()

    def build_offer_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `SelectionPolicy.offer`."""
        request = self._request
        last_record = next(filter(None, map(read_record, reversed(request.messages))), None)
        # `create_agent` adds a tool for each structured output schema after all middleware has run.
        output_format = request.response_format
        output_tool_count = len(getattr(output_format, "schema_specs", [None])) if output_format else 0
        preamble = [
            request.system_message.text if request.system_message else "",
            self._provider_tools,
            [(tool.name, tool.description) for tool in self._unranked_tools],
        ]
        return {
            "messages": to_openai_messages(self._history),
            "state": last_record["state"] if last_record else None,
            "allow": self._predicate,
            "tool_choice": request.tool_choice or get_default_tool_choice(request.model),
            "reserved": len(self._provider_tools) + len(self._unranked_tools) + output_tool_count,
            "retrieval_names": self._catalog.retrieval_names,
            "inline_tools": self._inline_tools,
            "history": self._history,
            "preamble": json.dumps(preamble, default=lambda value: type(value).__name__),
            "deps": get_run_deps(request.runtime, ensure_config()),
            "host": request.runtime,
        }

    def build_request(self, offer: Offer) -> ModelRequest[Any]:
        """Return the request with the tools of `offer`."""
        catalog, messages = self._catalog, self._history
        if self._provider.binds_thinking:
            stale_count = offer.stale_message_count
            messages = [*map(remove_thinking, messages[:stale_count]), *messages[stale_count:]]
        messages = offer.insert_additions(
            messages, lambda addition: self._provider.build_addition(catalog.get_offered_tools(addition))
        )
        tools: list[Any] = [*self._provider_tools, *self._unranked_tools, *catalog.get_offered_tools(offer)]
        return self._request.override(tools=tools, messages=messages)

    def finish(self, response: ModelResponse[Any], offer: Offer, model_key: str, *, learn: bool) -> ModelResponse[Any]:
        """Return `response` with an OfferRecord on the model's reply. With `learn`, learn from a turn that it ends."""
        catalog = self._catalog
        if learn and _is_final(response):
            succeeded_names = _get_succeeded_names(get_turn_messages(self._history))
            catalog.policy.learn_from_turn(to_openai_messages(self._history), offer.state, succeeded_names)
        record = OfferRecord(
            state=offer.state,
            unranked=[legal_name(tool.name) for tool in self._unranked_tools],
            withheld=[
                name
                for name in offer.state["earlier"]
                if name in catalog.withheld_names or name not in catalog.selector
            ],
            catalog=catalog.key,
            model=model_key,
        )
        messages = [attach_record(item, record) if isinstance(item, AIMessage) else item for item in response.result]
        return replace(response, result=messages)

    def _build_history(self) -> list[AnyMessage]:
        """Return the messages to send, without additions. The state keeps the originals."""
        messages, has_blocks = list(self._request.messages), False
        for index, message in enumerate(messages):
            if message.type != "tool":
                continue
            is_text = isinstance(message.content, str)
            if is_text and len(message.content) <= MAX_RESULT_CHARACTERS:
                continue
            has_blocks = has_blocks or not is_text
            if not self._catalog.is_exported(message.name):
                messages[index] = truncate_graph_update(message, MAX_RESULT_CHARACTERS)
        # Chat Completions accepts only text in a tool message.
        return move_images_to_user_messages(messages) if has_blocks and self._provider.api == "openai" else messages


def _is_final(response: ModelResponse[Any]) -> bool:
    reply = find_last_reply(response.result)
    has_calls = reply is not None and bool(reply.tool_calls or reply.invalid_tool_calls)
    return response.structured_response is not None or not has_calls


def _get_succeeded_names(messages: Sequence[BaseMessage]) -> list[str]:
    """Return the tools that the model called in `messages`, and that gave no error."""
    calls = [call for message in messages if isinstance(message, AIMessage) for call in message.tool_calls]
    names_by_id = {call["id"]: call["name"] for call in calls}
    results = (message for message in messages if isinstance(message, ToolMessage) and message.status != "error")
    return [name for result in results if (name := result.name or names_by_id.get(result.tool_call_id))]
