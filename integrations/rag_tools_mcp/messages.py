"""Converts tool results to and from MCP's type."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from jsonschema_rs import validator_for
from mcp import types
from pydantic import TypeAdapter, ValidationError

from rag_tools import Findings, Image, Passage, ToolResult
from rag_tools.adapters import as_json_data, replace_lone_surrogates
from rag_tools_mcp.extension_fields import get_extension_fields, set_extension_fields

# The metadata keys under which document loaders record where a file is.
_PATH_KEY_PATTERN = re.compile("source|path|file|directory|folder", re.IGNORECASE)
_PASSAGES_ADAPTER = TypeAdapter(tuple[Passage, ...])


def to_mcp_result(result: ToolResult, definition: types.Tool | None = None) -> types.CallToolResult:
    """Return the reply to `tools/call`. Its structured content conforms to the output schema of `definition`."""
    output_schema = definition.output_schema if definition and not result.is_error else None
    value = result.value
    if isinstance(value, Findings):
        value = replace(value, passages=[_remove_server_paths(passage) for passage in value.passages])
    elif result.images and output_schema is None and not isinstance(value, dict):
        value = None  # The value holds the images, which the content blocks already carry.

    # A lone surrogate, as from an undecodable file name, would crash the SDK's writer and stop the server.
    content = replace_lone_surrogates(result.content)
    message = types.CallToolResult.model_validate(replace(result, content=content, value=None).message("mcp"))
    json_value = None if result.is_error else as_json_data(value)
    has_boxed_schema = definition is not None and get_extension_fields(definition).get("boxed", False)
    is_boxed = not result.is_error and (has_boxed_schema or not isinstance(json_value, dict | str | None))
    if is_boxed:
        message.structured_content = {"result": json_value}
    elif isinstance(json_value, dict):
        message.structured_content = json_value

    is_text_only = False
    if output_schema is not None:
        validator = validator_for(output_schema, offline=True)
        if json_value is None and not validator.is_valid(message.structured_content):
            # The specification requires structured content from a tool that declares an output schema.
            message.structured_content, is_text_only = {"result": content}, True
        if not validator.is_valid(message.structured_content):
            text = f"Error: the tool ran, but its result does not match its output schema: {content}"
            return to_mcp_result(ToolResult(text, is_error=True, images=result.images))

    sources = tuple(map(_remove_server_paths, result.sources))
    set_extension_fields(
        message,
        boxed=is_boxed,
        text_only=is_text_only,
        content_is_complete=message.structured_content is not None,
        return_direct=result.return_direct,
        sources=_PASSAGES_ADAPTER.dump_python(sources, mode="json", fallback=str),
    )
    return message


def from_mcp_result(message: types.CallToolResult) -> ToolResult:
    """Convert a reply to `tools/call`. The result's `artifact` is `message` itself, with any audio or files."""
    parts = [_convert_block(block) for block in message.content]
    texts = [part for part in parts if isinstance(part, str)]
    fields, value = get_extension_fields(message), message.structured_content
    # Another server's text may be only a summary of its structured content. Ours is all that the model should read.
    if value is not None and not fields.get("content_is_complete") and not _is_serialized_in(texts, value):
        texts.append(json.dumps(value, ensure_ascii=False))
    content = "\n".join(texts)

    if fields.get("text_only"):
        value = None
    elif fields.get("boxed") and isinstance(value, dict):
        value = value.get("result")
    elif value is None and not message.is_error:
        value = content
    sources: tuple[Passage, ...] = ()
    with suppress(ValidationError):
        sources = _PASSAGES_ADAPTER.validate_python(fields.get("sources", ()))
    return ToolResult(
        content,
        value,
        message.is_error,
        images=tuple(part for part in parts if isinstance(part, Image)),
        sources=sources,
        artifact=message,
        return_direct=fields.get("return_direct") is True,
    )


def restore_content_blocks(original: types.CallToolResult, content: str) -> list[types.ContentBlock] | None:
    """Return the blocks of another server's reply, with its audio and files, for a server that forwards it.

    Return None if `content`, the text for the model, was truncated or extended, and so differs from those blocks.
    """
    text = "\n".join(part for part in map(_convert_block, original.content) if isinstance(part, str))
    return original.content if text == content else None


def _remove_server_paths(passage: Passage) -> Passage:
    """Clients show structured content to their model, so it must not reveal the server's directories."""
    metadata = {
        key: _remove_directories(value) if isinstance(value, str) and _PATH_KEY_PATTERN.search(str(key)) else value
        for key, value in passage.metadata.items()
    }
    source, title = _remove_directories(passage.source), _remove_directories(passage.title)
    return replace(passage, folder=passage.folder_label or None, source=source, title=title, metadata=metadata)


def _remove_directories(name: str) -> str:
    path = PureWindowsPath(name.removeprefix("file://"))
    return path.name if path.root else name


def _is_serialized_in(texts: list[str], structured_content: Any) -> bool:
    """Return whether the text blocks hold `structured_content`, as one block or as one block per list item."""
    values = [structured_content]
    if isinstance(structured_content, dict) and structured_content.keys() == {"result"}:
        values.append(structured_content["result"])
    parsed_texts = list(map(_parse_json_or_keep, texts))
    return bool(texts) and any(value in (texts, parsed_texts, *texts, *parsed_texts) for value in values)


def _parse_json_or_keep(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _convert_block(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ImageContent(data=data, mime_type=mime_type):
            return Image(data, mime_type)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, mime_type=str(mime_type))) if (
            mime_type.startswith("image/")
        ):
            return Image(data, mime_type)
        case types.ResourceLink(name="image", uri=uri) if uri.startswith(("http://", "https://")):
            return Image(url=uri)
        case types.ResourceLink():
            return f"[link: {block.title or block.name}, {block.uri}] {block.description or ''}".strip()
        case types.EmbeddedResource(resource=resource):
            return f"[file: {resource.uri}, not shown]"
        case _:
            return f"[{block.type}: {block.mime_type}, not shown]"
