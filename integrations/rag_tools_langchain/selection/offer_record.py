"""The record of what a model call was offered.

It is stored in the `response_metadata` of the model's reply, and so is checkpointed with that conversation only.
"""

import json
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from langchain_core.messages import BaseMessage

from rag_tools import Tool, legal_name
from rag_tools.adapters import ToolPredicate
from rag_tools_langchain.selection.catalog import RequestCatalog

_RECORD_KEY = "rag_tools_offer"


class OfferRecord(TypedDict):
    """The keys are stored data, and must not change."""

    state: Mapping[str, Any]
    """The policy's `Offer.state`."""
    unranked: NotRequired[list[str]]
    """The tools that were sent without selection."""
    withheld: NotRequired[list[str]]
    """The tools that earlier calls were offered and that other middleware removed from this one."""
    catalog: NotRequired[str]
    """The key of the RequestCatalog. It and `model` are valid only in the process that wrote them."""
    model: NotRequired[str]


def attach_record[T: BaseMessage](reply: T, record: OfferRecord) -> T:
    """Return a copy of `reply` that holds `record`."""
    # A checkpointer serializes every reply at every step, and one string costs far less than nested objects.
    record_json = json.dumps(record, separators=(",", ":"))
    return reply.model_copy(update={"response_metadata": {**reply.response_metadata, _RECORD_KEY: record_json}})


def read_record(reply: BaseMessage | None) -> OfferRecord | None:
    """Return the record of `reply`, if it has one."""
    value = reply.response_metadata.get(_RECORD_KEY) if reply else None
    record: OfferRecord | None = json.loads(value) if isinstance(value, str) else value  # Version 0.1 stored a dict.
    return record


def build_record_predicate(record: OfferRecord, catalog: RequestCatalog) -> ToolPredicate:
    """Exclude the tools that other middleware removed from the recorded request. A rebuilt catalog includes them."""
    if "unranked" not in record or record.get("catalog") == catalog.key:
        return None
    unranked_names, withheld_names = set(record["unranked"]), set(record.get("withheld", ()))

    def was_available(tool: Tool) -> bool:
        if tool.name in catalog.selector:
            return tool.name not in withheld_names
        return legal_name(tool.name) in unranked_names

    return was_available
