"""Anthropic `search_result` blocks as a tool's return value."""

from collections.abc import Sequence
from typing import Any

from rag_tools.tools.citations.formatting import format_passages
from rag_tools.tools.passage import Passage


def parse_search_results(value: Any) -> list[Passage]:
    """Return the passages of a list of `search_result` blocks and optional text blocks, or else an empty list."""
    if type(value) is not list:
        return []
    passages = []
    for block in value:
        match block:
            case {"type": "search_result", "source": str(source), "title": str(title), "content": [*parts]} if all(
                map(_is_text_block, parts)
            ):
                url = source if source.startswith(("https://", "http://")) else None
                passages.append(Passage("\n".join(part["text"] for part in parts), source, title=title, url=url))
            case _ if not _is_text_block(block):
                return []
    return passages


def format_search_results(blocks: list[Any], passages: Sequence[Passage]) -> str:
    """Return the text that other providers read: the numbered `passages` of `blocks`, and then its text blocks."""
    numbers = [passage.number or position for position, passage in enumerate(passages, 1)]
    return "\n\n".join(
        [format_passages(passages, numbers), *(block["text"] for block in filter(_is_text_block, blocks))]
    )


def _is_text_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)
