"""Conversion of retrievers, nodes and documents."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from llama_index.core import Settings
from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, Response, StreamingResponse
from llama_index.core.chat_engine.types import AgentChatResponse
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, NodeRelationship, NodeWithScore, QueryBundle, RelatedNodeInfo, TextNode
from llama_index.core.schema import Document as LlamaIndexDocument
from llama_index.core.vector_stores import MetadataFilters

from rag_tools import Document, KnowledgeBase, NamespaceOption, Passage, UsageError, WhereOption, as_passage
from rag_tools.adapters import Scope, build_document, normalize_scores, parse_origin
from rag_tools_llamaindex._private_api import has_assigned_id, has_stored_identity
from rag_tools_llamaindex.filters import import_filters
from rag_tools_llamaindex.tool_context import aget_tool_context, get_tool_context

_UUID4_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_MEDIA_ATTRIBUTES = ("image_resource", "audio_resource", "video_resource", "image", "image_path", "image_url")
_LOCATION_FIELDS = ("page", "page_label", "start_line", "end_line", "url", "heading", "citation")
# `CitationQueryEngine` labels each source with the number by which its answer cites it.
_LABELED_SOURCE_PATTERN = re.compile(r"Source (?P<number>\d+):\n(?P<text>.*)\n", re.DOTALL)
_RESPONSE_TYPES = (Response, PydanticResponse, StreamingResponse, AsyncStreamingResponse, AgentChatResponse)


class KnowledgeBaseRetriever(BaseRetriever):
    """A `KnowledgeBase` as a LlamaIndex retriever. Its scores are between 0 and 1."""

    def __init__(
        self,
        original: KnowledgeBase,
        *,
        k: int = 5,
        namespace: NamespaceOption = None,
        where: WhereOption | MetadataFilters = None,
        filters: MetadataFilters | None = None,
        deps: Any = None,
    ) -> None:
        super().__init__(callback_manager=Settings.callback_manager)
        self.original = original
        self.k = k
        self.deps = deps
        scope = Scope(namespace, import_filters(where) if isinstance(where, MetadataFilters) else where)
        self.scope = scope if filters is None else scope.narrow(where=import_filters(filters))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        scope = self.scope.resolve(get_tool_context(self.deps))
        knowledge = scope.select_namespace(self.original)
        return export_passages(knowledge.search(query_bundle.query_str, self.k, scope.where))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        scope = await self.scope.aresolve(await aget_tool_context(self.deps))
        knowledge = scope.select_namespace(self.original)
        return export_passages(await knowledge.asearch(query_bundle.query_str, self.k, scope.where))


def export_passages(passages: Sequence[Passage]) -> list[NodeWithScore]:
    """Convert the passages of one search to nodes with scores between 0 and 1."""
    return [
        NodeWithScore(node=_export_passage(passage), score=score)
        for passage, score in zip(passages, normalize_scores(passages), strict=True)
    ]


def _export_passage(passage: Passage) -> TextNode:
    """Convert `passage` to a node whose metadata shows a model only the citation."""
    # `where` reads these fields from the passage, so metadata must not replace them even where they are empty.
    filter_fields = {"source": passage.source, "folder": passage.folder, "title": passage.title}
    fields = {**filter_fields, **{name: getattr(passage, name) for name in _LOCATION_FIELDS}}
    metadata = {key: value for key, value in passage.metadata.items() if key not in filter_fields}
    metadata |= {key: value for key, value in fields.items() if value}
    # `folder` may be an absolute path, and the document's metadata is meant for filters.
    excluded_keys = [key for key in metadata if key != "citation"]
    identity = repr((passage.folder, passage.source, passage.page, passage.text))
    return TextNode(
        id_=hashlib.sha256(identity.encode()).hexdigest()[:32],
        text=passage.text,
        metadata=metadata,
        excluded_llm_metadata_keys=excluded_keys,
        excluded_embed_metadata_keys=list(excluded_keys),
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=passage.source)},
    )


def extract_sources(value: Any, retriever: BaseRetriever | None = None) -> tuple[Passage, ...]:
    """Return the passages in an engine's response, a node or a list of nodes.

    LlamaIndex's engines and retrievers also wrap sub-answers, SQL and error messages in nodes, which are excluded.
    The application's own functions and retrievers may construct nodes from real documents, so theirs are all kept.

    Args:
        value: The raw output of a tool or an engine.
        retriever: The retriever that produced the nodes, if it is known.
    """
    is_response = isinstance(value, _RESPONSE_TYPES)
    items = value.source_nodes if is_response else value if isinstance(value, list) else [value]
    nodes = [item for item in items if isinstance(item, NodeWithScore | BaseNode)]
    may_be_generated = is_response if retriever is None else type(retriever).__module__.startswith("llama_index.core.")
    passages = (as_passage(node) for node in nodes if not may_be_generated or _is_document_node(node))
    return tuple(map(_parse_source_label, passages) if is_response else passages)


def _parse_source_label(passage: Passage) -> Passage:
    match = _LABELED_SOURCE_PATTERN.fullmatch(passage.text)
    return passage if match is None else replace(passage, text=match["text"], number=int(match["number"]))


def _is_document_node(item: NodeWithScore | BaseNode) -> bool:
    node = item.node if isinstance(item, NodeWithScore) else item
    if isinstance(node, LlamaIndexDocument) or has_stored_identity(node):
        return True
    return bool(node.get_content()) and parse_origin(node.metadata) is not None


def import_document(node: BaseNode) -> Document:
    """Convert a LlamaIndex document or node to a `Document`."""
    text = node.get_content()
    if not text.strip() and any(getattr(node, attribute, None) for attribute in _MEDIA_ATTRIBUTES):
        raise UsageError(f'Document "{node.node_id}" holds media and no text. Describe it in text, or omit it.')
    # Without an id, the knowledge base cites and replaces a document by its source and page.
    document_id = None if parse_origin(node.metadata) and _has_generated_id(node) else node.node_id
    return build_document(text, node.metadata, id=document_id, start_index=getattr(node, "start_char_idx", None))


def _has_generated_id(node: BaseNode) -> bool:
    """Return whether LlamaIndex chose the id: an absolute path from `filename_as_id`, or a random UUID."""
    if PurePosixPath(node.node_id).is_absolute() or PureWindowsPath(node.node_id).is_absolute():
        return True
    # An application may also assign UUIDs, such as database keys. Splitters and file readers assign random ones.
    is_split_or_file = node.source_node is not None or "file_path" in node.metadata
    return bool(_UUID4_PATTERN.fullmatch(node.node_id)) and (is_split_or_file or not has_assigned_id(node))
