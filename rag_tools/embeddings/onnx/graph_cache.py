"""Caches the ONNX graphs that are built from safetensors weights."""

import logging
from pathlib import Path

import numpy as np

from rag_tools._internal.cache_files import (
    get_cache_directory,
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_arrays,
    write_cache_arrays,
)
from rag_tools.embeddings.onnx.identity import compute_file_digest
from rag_tools.embeddings.onnx.model_files import ModelFiles

logger = logging.getLogger(__name__)

# Increment this whenever `build_graph` changes its output.
_GRAPH_VERSION = 1
_MAX_CACHED_GRAPHS = 4


def load_converted_graph(files: ModelFiles) -> bytes:
    """Return the serialized graph of a safetensors model. A missing or damaged cache file is rebuilt."""
    digests = "-".join(map(compute_file_digest, (files.weights, files.config)))
    name = f"{digests}-{'classifier' if files.is_classifier else 'encoder'}-{_GRAPH_VERSION}.npz"
    graph = None
    try:
        path = get_cache_directory("model-graphs") / name
        if cached := read_cache_arrays(path):
            mark_cache_entry_used(path)
            return cached["graph"].tobytes()
        graph = _build_graph(files)
        _write_graph(path, graph)
    except OSError as error:
        logger.warning("The converted model is not cached (%s). Set RAG_TOOLS_CACHE to a writable directory.", error)
    return graph or _build_graph(files)


def _build_graph(files: ModelFiles) -> bytes:
    from rag_tools.embeddings.onnx.bert_graph import build_graph  # Imports onnx, which a cached graph does not need.

    return build_graph(files)


def _write_graph(path: Path, graph: bytes) -> None:
    write_cache_arrays(path, {"graph": np.frombuffer(graph, np.uint8)})
    prune_cache_directory(path.parent, "*.npz", max_entries=_MAX_CACHED_GRAPHS)
