"""Conversion between `ToolOutput` and `ToolResult`. Text, value, images, sources and the error flag stay separate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import CitableBlock, CitationBlock, ContentBlock, ImageBlock, TextBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.tools import ToolOutput
from pydantic import PrivateAttr

from rag_tools import Findings, Image, Passage, ToolResult
from rag_tools.adapters import as_json_data, compact_passage_record, deserialize_passage, serialize_passage
from rag_tools_llamaindex._private_api import construct_output
from rag_tools_llamaindex.retrieval import extract_sources

_SOURCES_KEY = "rag_tools_sources"


class ResultOutput(ToolOutput):
    """A `ToolOutput` that keeps its `ToolResult`, which has more fields."""

    _result: ToolResult | None = PrivateAttr(default=None)


class FindingsOutput(ResultOutput):
    """The output of a search. Code reads `raw_output` as the `Findings`, and a checkpoint stores their compact form.

    LlamaIndex serializes an output with the schema of `ToolOutput`, so a serializer in a subclass would be ignored.
    """

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "raw_output" and self._result is not None and _is_serialized_sources(value):
            return self._result.value
        return value


def export_result(result: ToolResult, tool_name: str, arguments: Any) -> ToolOutput:
    """Convert the result of a call to a `ToolOutput`."""
    has_original_output = result.artifact is not None and isinstance(result.artifact, ToolOutput)
    raw_output = result.value if has_original_output or result.artifact is None else result.artifact
    is_search = bool(result.sources) and isinstance(raw_output, Findings)
    fields = {
        "blocks": _restore_blocks(result.artifact, result.content) if has_original_output else _build_blocks(result),
        "tool_name": tool_name,
        "raw_input": {"args": (), "kwargs": arguments},
        "raw_output": _serialize_sources(result) if is_search else raw_output,
        "is_error": result.is_error,
    }
    exception = result.exception if isinstance(result.exception, Exception) else None
    output_type = FindingsOutput if is_search else ResultOutput
    return construct_output(output_type, fields, {"_exception": exception, "_result": result})


def _serialize_sources(result: ToolResult) -> dict[str, Any]:
    """Return the sources of `result` as JSON data, without the texts that its content quotes."""
    records = (
        serialize_passage(passage) | {"metadata": as_json_data(dict(passage.metadata))} for passage in result.sources
    )
    return {_SOURCES_KEY: [compact_passage_record(record, result.content) for record in records]}


def _is_serialized_sources(value: Any) -> bool:
    return isinstance(value, dict) and _SOURCES_KEY in value


def _build_blocks(result: ToolResult) -> list[ContentBlock]:
    # Some LLM classes drop the images of a tool result, and a model takes an empty result for a failure.
    text = result.content or ("[image]" if result.images else "")
    return [TextBlock(text=text), *map(_export_image, result.images)]


def _restore_blocks(original: ToolOutput, content: str) -> list[ContentBlock]:
    """Return the blocks of `original`, with `content` in place of their text if it differs, as after truncation."""
    if content == _render_text(original.blocks):
        return list(original.blocks)
    media_blocks = [block for block in _flatten_blocks(original.blocks) if not isinstance(block, TextBlock)]
    return [TextBlock(text=content), *media_blocks]


def import_output(output: ToolOutput, retriever: BaseRetriever | None = None) -> ToolResult:
    """Convert `output` to a `ToolResult`. `retriever` is the one that produced its nodes, if it is known."""
    if isinstance(output, ResultOutput) and output._result is not None:
        return replace(output._result, content=output.content, is_error=output.is_error)
    cited_passages = [_import_citable_block(block) for block in output.blocks if isinstance(block, CitableBlock)]
    records = output.raw_output[_SOURCES_KEY] if _is_serialized_sources(output.raw_output) else ()
    stored_passages = [deserialize_passage(record, output.content) for record in records]
    is_lossless = all(isinstance(block, TextBlock | ImageBlock) for block in output.blocks)
    return ToolResult(
        content=_render_text(output.blocks),
        value=output.raw_output,
        is_error=output.is_error,
        name=output.tool_name,
        images=tuple(_import_image(block) for block in _flatten_blocks(output.blocks) if isinstance(block, ImageBlock)),
        sources=(*extract_sources(output.raw_output, retriever), *cited_passages, *stored_passages),
        artifact=None if is_lossless else output,
        exception=output.exception,
    )


def _render_text(blocks: Iterable[ContentBlock]) -> str:
    flat_blocks = list(_flatten_blocks(blocks))
    lines = [block.text for block in flat_blocks if isinstance(block, TextBlock)]
    lines += [
        f"[The tool also returned {block.block_type} content, which cannot be shown here.]"
        for block in flat_blocks
        if not isinstance(block, TextBlock | ImageBlock)
    ]
    return "\n".join(lines)


def _flatten_blocks(blocks: Iterable[ContentBlock]) -> Iterator[ContentBlock]:
    for block in blocks:
        if isinstance(block, CitableBlock):
            yield TextBlock(text=f"{block.title} ({block.source}):")
            yield from block.content
        else:
            yield block.cited_content if isinstance(block, CitationBlock) else block


def _import_citable_block(block: CitableBlock) -> Passage:
    text = "\n".join(part.text for part in block.content if isinstance(part, TextBlock))
    return Passage(text=text, source=block.source, heading=block.title)


def _import_image(block: ImageBlock) -> Image:
    mime_type = block.image_mimetype or "image/png"
    if block.image is None and block.path is None and not str(block.url).startswith("data:"):
        # `resolve_image` would download the URL.
        return Image(mime_type=mime_type, url=str(block.url))
    return Image.from_bytes(block.resolve_image().read(), mime_type)


def _export_image(image: Image) -> ImageBlock:
    if image.data:
        return ImageBlock(image=image.data.encode(), image_mimetype=image.mime_type)
    return ImageBlock(url=image.url, image_mimetype=image.mime_type)
