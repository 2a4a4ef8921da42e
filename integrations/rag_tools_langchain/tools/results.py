"""Converts between ToolResult and the outputs of LangChain tools."""

from dataclasses import replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
from langgraph.types import Command

from rag_tools import Image, Passage, ToolResult, as_passage
from rag_tools.adapters import serialize_passage, truncate_content
from rag_tools_langchain.tools.sources import read_sources

MessageContent = str | list[str | dict[str, Any]]

# A content block has one of these keys, or a key named after its type.
_BLOCK_PAYLOAD_KEYS = ("base64", "url", "data", "source", "file_id", "content", "output")
_BINARY_PAYLOAD_KEYS = ("base64", "data", "source", "file")


class ErrorText(str):
    """The text of an error result, for callers such as AgentExecutor that get no ToolMessage with a `status`."""


class _ContentBlocks(list[str | dict[str, Any]]):
    """Content with blocks other than text and images. It is kept as `ToolResult.value`, so it converts back."""


def is_graph_update(output: object) -> bool:
    """Return whether `output` is a Command, or a list of Commands and ToolMessages, which LangGraph applies itself."""
    if isinstance(output, list) and output:
        return all(isinstance(item, Command | ToolMessage) for item in output)
    return isinstance(output, Command)


def truncate_graph_update(output: Any, max_characters: int) -> Any:
    """Return `output` with its tool messages truncated. The model reads them in place of `ToolResult.content`."""
    match output:
        case list():
            return [truncate_graph_update(item, max_characters) for item in output]
        case Command(update={"messages": list(messages), **other_keys}):
            return replace(output, update={**other_keys, "messages": truncate_graph_update(messages, max_characters)})
        case Command(update=list(messages)):
            return replace(output, update=truncate_graph_update(messages, max_characters))
        case {"role": "tool"} | {"type": "tool"}:
            return truncate_graph_update(convert_to_messages([output])[0], max_characters)
        case ToolMessage() if len((result := _parse_content(output.content)).content) > max_characters:
            result = replace(result, content=truncate_content(result.content, max_characters))
            return output.model_copy(update={"content": to_message_content(result)})
    return output


def is_image_block(block: object) -> bool:
    """Return whether `block` is an image in LangChain's, OpenAI's or Anthropic's format."""
    return isinstance(block, dict) and block.get("type") in ("image", "image_url")


def is_block_list(output: object) -> bool:
    """Return whether `output` is a list of content blocks, optionally mixed with strings."""
    blocks = [item for item in output if not isinstance(item, str)] if isinstance(output, list) else []
    return bool(blocks) and all(map(_is_content_block, blocks))


def _is_content_block(item: object) -> bool:
    if not isinstance(item, dict) or item.get("type") not in TOOL_MESSAGE_BLOCK_TYPES:
        return False
    # LangChain checks only the type, and so takes data such as {"type": "file", "name": "a.txt"} for a block.
    return any(key in item for key in (*_BLOCK_PAYLOAD_KEYS, item["type"]))


def to_tool_message(result: ToolResult, name: str, call_id: str) -> ToolMessage:
    """Return `result` as the message that answers the call `call_id`."""
    artifact = result.artifact
    if artifact is None and not _is_value_in_content(result):
        artifact = result.value
    sources = [serialize_passage(source) if isinstance(source, Passage) else source for source in result.sources]
    return ToolMessage(
        to_message_content(result),
        name=name,
        tool_call_id=call_id,
        artifact=artifact,
        status="error" if result.is_error else "success",
        response_metadata={"sources": sources} if sources else {},
    )


def _is_value_in_content(result: ToolResult) -> bool:
    value = result.value
    if isinstance(value, str):
        return len(value) <= len(result.content)  # A longer one was truncated.
    items = value if isinstance(value, list | tuple) else (value,)
    return isinstance(value, _ContentBlocks) or any(
        isinstance(item, Image) or _is_search_result(item) for item in items
    )


def to_message_content(result: ToolResult) -> MessageContent:
    """Return what the model receives of `result`: its text, or content blocks."""
    attachments: list[str | dict[str, Any]] = [_to_image_block(image) for image in result.images]
    if isinstance(result.value, _ContentBlocks):
        if _parse_content(result.value).content == result.content:
            return list(result.value)
        # `content` was truncated. It replaces the blocks that it was rendered from, which are still whole.
        attachments += [block for block in result.value if _is_binary_block(block) and not is_image_block(block)]
    if not attachments:
        return result.content
    return [{"type": "text", "text": result.content}, *attachments] if result.content else attachments


def _to_image_block(image: Image) -> dict[str, Any]:
    if image.url:
        return {"type": "image", "url": image.url}
    return {"type": "image", "base64": image.data, "mime_type": image.mime_type}


def to_tool_result(output: Any) -> ToolResult:
    """Return the output of a LangChain tool as a ToolResult, with its text, value, images, sources and error flag."""
    if isinstance(output, ToolResult):
        return output
    if isinstance(output, ToolMessage):
        result = _parse_content(output.content)
        return replace(
            result,
            value=result.value if output.artifact is None else output.artifact,
            artifact=output.artifact,
            is_error=output.status == "error",
            sources=_get_document_sources(output.artifact) or read_sources(output) or result.sources,
        )
    if is_block_list(output):
        return _parse_content(output)
    try:
        result = ToolResult.of(output)
    except TypeError, ValueError:
        # LangChain sends `str(output)` for a value with no JSON form, and the tool's author may rely on that.
        result = ToolResult(str(output), output)
    return replace(result, sources=sources) if (sources := _get_document_sources(output)) else result


def _get_document_sources(value: object) -> tuple[Passage, ...]:
    if isinstance(value, list | tuple) and all(isinstance(item, Document) for item in value):
        return tuple(map(as_passage, value))
    return ()


def _parse_content(content: MessageContent) -> ToolResult:
    if isinstance(content, str):
        return ToolResult(content, content)
    if any(_is_search_result(block) for block in content) and (result := ToolResult.of(content)).sources:
        return result
    texts, images, has_other_blocks = [], [], False
    for block in content:
        if isinstance(block, str):
            texts.append(block)
        elif block.get("type") == "text":
            texts.append(block.get("text", ""))
        elif is_image_block(block) and (image := _parse_image_block(block)):
            images.append(image)
        else:
            has_other_blocks = True
            texts.append(_render_block(block))
    text = "\n".join(texts)
    return ToolResult(text, _ContentBlocks(content) if has_other_blocks else text, images=tuple(images))


def _is_search_result(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "search_result"


def _parse_image_block(block: dict[str, Any]) -> Image | None:
    """Return the image, or None if `block` has neither data nor a URL, as when it holds a provider's file id."""
    source = block.get("image_url") or block.get("source") or block
    if isinstance(source, str):
        source = {"url": source}
    if data := source.get("base64") or source.get("data"):
        return Image(data, source.get("mime_type") or source.get("media_type") or "image/png")
    return Image.from_uri(url) if (url := source.get("url")) else None


def _render_block(block: dict[str, Any]) -> str:
    """Return `block` as JSON, without its binary payload."""
    omitted_keys = _BINARY_PAYLOAD_KEYS if _is_binary_block(block) else ()
    return ToolResult.of({key: value for key, value in block.items() if key not in omitted_keys}).content


def _is_binary_block(block: str | dict[str, Any]) -> bool:
    match block:
        case {"base64": _} | {"source_type": "base64"} | {"source": {"type": "base64"}} | {"file": dict()}:
            return True
    return False
