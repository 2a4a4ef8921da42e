"""Caches the whole index of a large catalog, so that a restart with the same tools reads one file."""

import hashlib
import logging
from collections.abc import Sequence

from pydantic_core import to_json

from rag_tools._internal.cache_files import (
    get_cache_directory,
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_arrays,
    write_cache_arrays,
)
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.embeddings.embedder import Embedder
from rag_tools.search.analyzer import ANALYZER_VERSION
from rag_tools.selection.ranking.indexed_tool import INDEX_VERSION, build_indexed_tools
from rag_tools.selection.ranking.tool_index import ToolIndex
from rag_tools.selection.ranking.weights import DEFAULT_WEIGHTS
from rag_tools.tools.tool import Tool

logger = logging.getLogger(__name__)

# A smaller catalog is indexed from cached embeddings in a few hundredths of a second.
MIN_CACHED_TOOL_COUNT = 500
_MAX_CACHED_INDEXES = 4
_WRITE_WARNING = "The tool index is not cached (%s). Set RAG_TOOLS_CACHE to a writable directory."


def load_or_build_index(tools: Sequence[Tool], embedder: Embedder, *, use_cache: bool) -> ToolIndex:
    """Return the index of `tools`, without examples. A missing or damaged cache file is rebuilt."""
    if not use_cache or len(tools) < MIN_CACHED_TOOL_COUNT:
        return _build_index(tools, embedder)
    try:
        path = get_cache_directory("tool-catalogs") / f"{_compute_cache_key(tools, embedder)}.npz"
    except OSError as error:
        logger.warning(_WRITE_WARNING, error)
        return _build_index(tools, embedder)

    if (arrays := read_cache_arrays(path)) is not None:
        mark_cache_entry_used(path)
        return ToolIndex.from_arrays(tools, arrays)
    index = _build_index(tools, embedder)
    try:
        write_cache_arrays(path, index.to_arrays())
    except OSError as error:
        logger.warning(_WRITE_WARNING, error)
    prune_cache_directory(path.parent, "*.npz", max_entries=_MAX_CACHED_INDEXES)
    return index


def _build_index(tools: Sequence[Tool], embedder: Embedder) -> ToolIndex:
    return ToolIndex().with_changes(build_indexed_tools(tools, range(len(tools)), embedder, DEFAULT_WEIGHTS))


def _compute_cache_key(tools: Sequence[Tool], embedder: Embedder) -> str:
    settings = f"{INDEX_VERSION} {ANALYZER_VERSION} {DEFAULT_WEIGHTS} {embedder.identity}"
    digest = hashlib.sha256(replace_lone_surrogates(settings).encode())
    for tool in tools:
        name, description = replace_lone_surrogates(tool.name), replace_lone_surrogates(tool.description)
        digest.update(to_json([name, description, tool.labeled_schema]))
    return digest.hexdigest()[:32]
