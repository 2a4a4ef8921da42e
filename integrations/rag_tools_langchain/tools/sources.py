"""Stores a result's passages in `ToolMessage.response_metadata["sources"]`, and reads them back."""

from langchain_core.messages import ToolMessage

from rag_tools import Passage
from rag_tools.adapters import compact_passage_record, deserialize_passage


def remove_duplicate_texts(message: ToolMessage) -> None:
    """Replace the `text` of each source that the message's content quotes by a reference to that quotation."""
    if isinstance(records := message.response_metadata.get("sources"), list):
        content = str(message.text)
        message.response_metadata["sources"] = [
            compact_passage_record(record, content) if isinstance(record, dict) else record for record in records
        ]


def read_sources(message: ToolMessage) -> tuple[Passage, ...]:
    """Return the passages that `message` records."""
    records = message.response_metadata.get("sources", ())
    try:
        return tuple(deserialize_passage(record, str(message.text)) for record in records)
    except KeyError, TypeError:  # Another tool uses the same key for something else.
        return ()
