"""The latest offer to each agent of a conversation, which the next request must extend."""

import weakref
from collections.abc import Sequence
from typing import Any

from llama_index.core.agent.workflow import BaseWorkflowAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Context

from rag_tools import Offer, SelectionPolicy
from rag_tools_llamaindex.messages import Message
from rag_tools_llamaindex.selection.allowlist import Allowlist

# The store key of a mapping from each agent's name to its last offer. It is JSON data, so checkpoints include it.
_OFFERS_KEY = "rag_tools_offers"
# The same mappings by `id(memory)`, because `run(memory=...)` continues a conversation in a new Context.
_offers_by_memory_id: dict[int, dict[str, Any]] = {}


async def make_offer(
    policy: SelectionPolicy,
    agent: BaseWorkflowAgent,
    context: Context[Any],
    *,
    messages: list[Message],
    history: Sequence[ChatMessage],
    static_tools: Sequence[BaseTool],
    allowlist: Allowlist,
    deps: Any,
    retrieval_names: Sequence[str] = (),
    inline_tools: bool = False,
) -> Offer:
    """Select the tools for the agent's next model call, and save the offer.

    `messages` are ranked, and `history` and `static_tools` are what the request sends in any case.
    """
    offer = await policy.aoffer(
        messages,
        (await load_offer(context, agent.name)).get("state"),
        allow=allowlist,
        tool_choice=getattr(agent, "initial_tool_choice", None),
        reserved=len(static_tools),
        retrieval_names=retrieval_names,
        inline_tools=inline_tools,
        history=history,
        preamble=repr([(tool.metadata.name, tool.metadata.description) for tool in static_tools]),
        deps=deps,
        host=context,
    )
    record = {"state": offer.state, "others": [tool.metadata.name for tool in static_tools]}
    offers = {**await _load_offers(context), agent.name: record}
    await context.store.set(_OFFERS_KEY, offers)
    if (memory := await context.store.get("memory", default=None)) is not None:
        if id(memory) not in _offers_by_memory_id:
            weakref.finalize(memory, _offers_by_memory_id.pop, id(memory), None)
        _offers_by_memory_id[id(memory)] = offers
    return offer


async def load_offer(context: Context[Any], agent_name: str) -> dict[str, Any]:
    """Return the "state" of the agent's last offer and the names of its "others" tools, or an empty dict."""
    record: dict[str, Any] = (await _load_offers(context)).get(agent_name, {})
    return record


async def _load_offers(context: Context[Any]) -> dict[str, Any]:
    offers: dict[str, Any] | None = await context.store.get(_OFFERS_KEY, default=None)
    return offers or _offers_by_memory_id.get(id(await context.store.get("memory", default=None)), {})
