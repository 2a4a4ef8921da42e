"""Identifies a local model by the content of its files, so that it can be moved but not silently changed."""

import hashlib
import json
import mmap
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rag_tools._internal.cache_files import (
    get_cache_directory,
    mark_cache_entry_used,
    prune_cache_directory,
    read_cache_json,
    write_cache_json,
)
from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL, ModelFiles
from rag_tools.embeddings.onnx.settings import ModelSettings
from rag_tools.errors import EmbeddingError

_DIGEST_LENGTH = 16
_DEFAULT_WEIGHTS_DIGEST = "afdb6f1a0e45b715"
_DEFAULT_TOKENIZER_DIGEST = "da0e79933b9ed517"
_DEFAULT_MODEL_SETTINGS = ModelSettings(max_tokens=256)
# A smaller file is hashed in a few hundredths of a second.
_MIN_CACHED_FILE_BYTES = 32 * 2**20
_MAX_CACHED_DIGESTS = 64
# The protobuf encoding of a tensor's external data entry, {key: "location", value: ...}, up to the value's length.
_LOCATION_ENTRY_PATTERN = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


class _FileSummary(NamedTuple):
    digest: str
    external_data_locations: list[str]


def compute_model_identity(model: str, files: ModelFiles) -> str:
    """Return a name that depends on everything in `files` that affects the vectors."""
    weights = _summarize_file(files.weights)
    paths = [files.tokenizer, *(files.weights.parent / location for location in weights.external_data_locations)]
    if files.needs_conversion:
        paths.append(files.config)
    for layer in files.settings.dense_layers:
        paths += [files.directory / layer / "config.json", files.directory / layer / "model.safetensors"]
    digests = [weights.digest, *(_summarize_file(path).digest for path in paths if path.is_file())]
    description = _describe_model(digests, files.settings)
    if description == _describe_model([_DEFAULT_WEIGHTS_DIGEST, _DEFAULT_TOKENIZER_DIGEST], _DEFAULT_MODEL_SETTINGS):
        return DEFAULT_MODEL
    digest = hashlib.sha256(description.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{'onnx' if _is_directory(model) else model}@{digest}"


def compute_format_1_identity(model: str, files: ModelFiles) -> str:
    """Return the name that an index of format 1 recorded: the hub id, or the digest of the ONNX file alone."""
    if not _is_directory(model):
        return model
    digest = _summarize_file(files.weights).digest
    return DEFAULT_MODEL if digest == _DEFAULT_WEIGHTS_DIGEST else f"onnx:{digest}"


def compute_file_digest(path: Path) -> str:
    """Return a short hash of a model file's content."""
    return _summarize_file(path).digest


def has_same_document_vectors(first: ModelSettings, second: ModelSettings) -> bool:
    """Return whether two settings of one model give the same vector for a document that fits both token limits."""
    return _list_document_settings(first) == _list_document_settings(second)


def _list_document_settings(settings: ModelSettings) -> list[object]:
    excludes_prefix = bool(settings.document_prefix) and not settings.pools_prefix
    layer_count = len(settings.dense_layers)
    return [settings.pooling, settings.document_prefix, excludes_prefix, settings.lowercases_input, layer_count]


def _describe_model(digests: list[str], settings: ModelSettings) -> str:
    """Stored identities are hashes of this text, so it must not change."""
    return json.dumps([digests, settings.max_tokens, settings.query_prefix, _list_document_settings(settings)])


def _is_directory(model: str) -> bool:
    return Path(model).expanduser().is_dir()


def _summarize_file(path: Path) -> _FileSummary:
    """Hash a file. The result for a large file is cached under its path, size and timestamps."""
    try:
        stat = path.stat()
        if stat.st_size < _MIN_CACHED_FILE_BYTES:
            return _scan_file(path)
        key = json.dumps([str(path.absolute()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
        with suppress(OSError):  # The cache directory may be read-only.
            cache_path = get_cache_directory("model-digests") / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
            if cached := read_cache_json(cache_path):
                mark_cache_entry_used(cache_path)
                return _FileSummary(*cached)
            write_cache_json(cache_path, summary := _scan_file(path))
            prune_cache_directory(cache_path.parent, max_entries=_MAX_CACHED_DIGESTS)
            return summary
        return _scan_file(path)
    except OSError as error:
        raise EmbeddingError(f"The embedding model's file {path} cannot be read: {error.strerror}.") from error


def _scan_file(path: Path) -> _FileSummary:
    locations = set()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
        if path.suffix == ".onnx" and file.tell() and digest != _DEFAULT_WEIGHTS_DIGEST:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                for match in _LOCATION_ENTRY_PATTERN.finditer(content):
                    length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
                    locations.add(content[match.end() : match.end() + length].decode(errors="replace"))
    return _FileSummary(digest, sorted(locations))
