"""Finds the files of a local model in a directory, in the Hugging Face cache, or on the hub."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rag_tools._internal.cache_files import get_cache_directory, read_cache_json, write_cache_json
from rag_tools._internal.fork_barrier import loading_barrier
from rag_tools.embeddings.embedder import find_status_code
from rag_tools.embeddings.onnx.architectures import read_architecture
from rag_tools.embeddings.onnx.settings import SETTINGS_FILES, ModelSettings, list_referenced_files, read_settings
from rag_tools.errors import EmbeddingError

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_VARIABLE = "RAG_TOOLS_EMBEDDING_MODEL"

# In order of preference: int8 runs twice as fast as float32 and ranks as well.
_ONNX_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_SAFETENSORS_FILE = "model.safetensors"
_WEIGHTS_FILES = (*_ONNX_FILES, _SAFETENSORS_FILE)
_TOKENIZER_FILE = "tokenizer.json"
_CONFIG_FILE = "config.json"
_REQUIRED_FILES = (_TOKENIZER_FILE, _CONFIG_FILE)


@dataclass(frozen=True)
class ModelFiles:
    """A model on disk, with the settings that its files state. `is_classifier` selects its classification head."""

    directory: Path
    weights: Path
    settings: ModelSettings
    is_classifier: bool = False

    @property
    def needs_conversion(self) -> bool:
        return self.weights.name == _SAFETENSORS_FILE

    @property
    def config(self) -> Path:
        return self.directory / _CONFIG_FILE

    @property
    def tokenizer(self) -> Path:
        return self.directory / _TOKENIZER_FILE


def find_model(model: str) -> ModelFiles:
    """Return the files of a directory or a hub model. A model that is fully cached needs no network access."""
    directory = Path(model).expanduser()
    if not directory.is_dir():
        directory = _find_hub_snapshot(model)
    weights = _find_weights(directory, _WEIGHTS_FILES)
    if weights is None:
        raise EmbeddingError(
            f'"{model}" is not a complete model: it needs {", ".join(_REQUIRED_FILES)} and one of '
            f"{', '.join(_WEIGHTS_FILES)}."
        )
    settings = read_settings(directory, Path(model).name)
    if weights.name == _SAFETENSORS_FILE:
        first_position = read_architecture(directory, model).first_position
        if settings.max_positions:
            max_positions = settings.max_positions - first_position
            settings = replace(
                settings, max_positions=max_positions, max_tokens=min(settings.max_tokens, max_positions)
            )
    return ModelFiles(directory, weights, settings)


def _find_weights(directory: Path, candidates: tuple[str, ...]) -> Path | None:
    """Return the preferred weights file, or None if it or another required file is missing."""
    if not all((directory / name).is_file() for name in _REQUIRED_FILES):
        return None
    return next((directory / name for name in candidates if (directory / name).is_file()), None)


def _find_hub_snapshot(model: str) -> Path:
    with loading_barrier:
        from huggingface_hub import try_to_load_from_cache

    try:
        cached_tokenizer = try_to_load_from_cache(model, _TOKENIZER_FILE)
    except ValueError:  # `model` is not a valid repository id. The download reports that.
        cached_tokenizer = None
    directory = Path(cached_tokenizer).parent if isinstance(cached_tokenizer, str) else None
    # Another library may have cached the default model's float32 weights, which give slightly different vectors.
    weights_files = _WEIGHTS_FILES[:1] if model == DEFAULT_MODEL else _WEIGHTS_FILES
    if directory is None or _find_weights(directory, weights_files) is None:
        return _download_model(model)
    if _find_weights(directory, _ONNX_FILES) is None:
        _complete_safetensors_snapshot(model, directory)
    if not all((directory / name).is_file() for name in list_referenced_files(directory)):
        try:
            # The snapshot's name is its commit, so the files match the cached weights.
            _download_settings(model, directory, revision=directory.name)
        except Exception as error:
            logger.warning('Some configuration files of "%s" could not be downloaded: %s', model, error)
    return directory


def _complete_safetensors_snapshot(model: str, directory: Path) -> None:
    """Ask the hub once for an ONNX file: another library may have cached only the safetensors weights."""
    with suppress(OSError):  # The cache directory may be read-only.
        if read_cache_json(_get_marker_path(directory)):
            return
    try:
        _download_weights(model, directory, revision=directory.name)
    except Exception as error:
        logger.warning(
            'Using the cached safetensors weights of "%s". The search for ONNX ones failed: %s', model, error
        )


def _get_marker_path(directory: Path) -> Path:
    """Return the file which records that the commit of a snapshot has no ONNX file."""
    return get_cache_directory("commits-without-onnx") / f"{directory.name}.json"


def _download_weights(model: str, directory: Path, revision: str | None = None) -> None:
    if any(_download_optional_file(model, name, revision) for name in _ONNX_FILES):
        return
    read_architecture(directory, model)  # Reject an unsupported model before its weights are downloaded.
    _download_optional_file(model, _SAFETENSORS_FILE, revision)
    with suppress(OSError):
        write_cache_json(_get_marker_path(directory), True)


def _download_model(model: str) -> Path:
    """Download file by file: unlike `snapshot_download`, this works with mirrors that cannot list a repository."""
    from huggingface_hub import hf_hub_download

    try:
        directory = Path(hf_hub_download(model, _TOKENIZER_FILE)).parent
        _download_settings(model, directory)
        # The weights come last, so that an interrupted download is never mistaken for a complete one.
        _download_weights(model, directory)
    except EmbeddingError:
        raise
    except Exception as error:
        variable_hint = f", or set {MODEL_VARIABLE} to it" if model == DEFAULT_MODEL else ""
        raise EmbeddingError(
            f'Model "{model}" is not a directory and could not be downloaded ({type(error).__name__}). '
            "To use a local copy, put its tokenizer.json, config.json and onnx/model_quantized.onnx (or "
            "model.safetensors) in a directory. Pass that directory to LocalEmbedder or LocalReranker"
            f"{variable_hint}.",
            status_code=find_status_code(error) or find_status_code(error.__cause__),
        ) from error
    return directory


def _download_settings(model: str, directory: Path, revision: str | None = None) -> None:
    for name in (_CONFIG_FILE, *SETTINGS_FILES):
        _download_optional_file(model, name, revision)
    for name in list_referenced_files(directory):
        _download_optional_file(model, name, revision)


def _download_optional_file(model: str, name: str, revision: str | None = None) -> bool:
    """Return False if the repository has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        hf_hub_download(model, name, revision=revision)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        # A mirror's 404 lacks the hub's error headers, so the client reports it as the cause of a connection error.
        if (find_status_code(error) or find_status_code(error.__cause__)) in (403, 404):
            return False
        raise
    return True
