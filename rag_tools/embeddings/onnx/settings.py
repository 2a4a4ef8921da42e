"""Reads how an embedding model must be run from its transformers and sentence-transformers configuration files."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rag_tools.errors import EmbeddingError

MODULES_FILE = "modules.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_MODULE_CONFIG_FILE = "sentence_bert_config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"
_DEFAULT_POOLING_FILE = "1_Pooling/config.json"
SETTINGS_FILES = (MODULES_FILE, TOKENIZER_CONFIG_FILE, _MODULE_CONFIG_FILE, _PROMPTS_FILE, _DEFAULT_POOLING_FILE)

_DEFAULT_MAX_TOKENS = 512
# transformers writes 1e30 for a tokenizer without a limit.
_MAX_PLAUSIBLE_TOKEN_LIMIT = 10**7
_ENGLISH_VOCABULARY_SIZES = (30522, 30527)  # BERT and MPNet
# Older files have one flag per pooling mode. Their vectors are concatenated in this order.
_POOLING_MODES_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "last",
}
_FORMAT_1_POOLING_FLAGS = ("pooling_mode_mean_tokens", "pooling_mode_cls_token", "pooling_mode_lasttoken")

_SEARCH_INSTRUCTION = "Represent this sentence for searching relevant passages: "
# ONNX exports often omit the sentence-transformers files, so well-known families are recognized by name.
_SETTINGS_BY_FAMILY: dict[str, dict[str, Any]] = {
    "all-minilm": {"max_tokens": 256, "cosine_spread": 0.09},
    "all-mpnet": {"max_tokens": 384, "cosine_spread": 0.09},
    "paraphrase-": {"max_tokens": 128},
    "e5-": {"query_prefix": "query: ", "document_prefix": "passage: "},
    "bge-": {"pooling": "cls"},
    "-en-v1.5": {"query_prefix": _SEARCH_INSTRUCTION},
    "arctic-embed": {"pooling": "cls", "query_prefix": _SEARCH_INSTRUCTION},
    "nomic-embed": {"query_prefix": "search_query: ", "document_prefix": "search_document: "},
}


@dataclass(frozen=True)
class ModelSettings:
    """How to run an embedding model.

    Attributes:
        max_tokens: The length at which an input is truncated, including special tokens.
        pooling: The pooling mode, or several joined by "+", whose vectors are concatenated.
        query_prefix: Text to put before each query.
        document_prefix: Text to put before each document.
        pools_prefix: Whether the prefix's tokens take part in pooling.
        lowercases_input: Whether text is lowercased before tokenization.
        dense_layers: The subdirectories of the layers that follow pooling, in order.
        cosine_spread: The standard deviation of the cosine similarity of unrelated texts, if known.
        is_english_only: Whether the vocabulary is an English one.
        max_positions: The number of position embeddings, which is the upper bound of `max_tokens`.
    """

    max_tokens: int = _DEFAULT_MAX_TOKENS
    pooling: str = "mean"
    query_prefix: str = ""
    document_prefix: str = ""
    pools_prefix: bool = True
    lowercases_input: bool = False
    dense_layers: tuple[str, ...] = ()
    cosine_spread: float | None = None
    is_english_only: bool = False
    max_positions: int | None = None


def read_settings(directory: Path, model_name: str) -> ModelSettings:
    """Return the settings that the model's files state. The rest come from its family, or are defaults."""
    settings = _read_family_settings(directory, model_name)
    pooling_config = read_json_file(directory / _find_pooling_file(directory), dict)
    prompts_config = read_json_file(directory / _PROMPTS_FILE, dict)
    prompts = prompts_config.get("prompts") or {}
    default_prompt = prompts.get(prompts_config.get("default_prompt_name"))
    document_prompt = prompts.get("document") or prompts.get("passage") or prompts.get("corpus")
    return replace(
        settings,
        max_tokens=_read_max_tokens(directory, settings),
        pooling=_parse_pooling(pooling_config) or settings.pooling,
        query_prefix=prompts.get("query", default_prompt) or settings.query_prefix,
        document_prefix=document_prompt or prompts.get("document", default_prompt) or settings.document_prefix,
        pools_prefix=bool(pooling_config.get("include_prompt", True)),
        lowercases_input=bool(read_json_file(directory / _MODULE_CONFIG_FILE, dict).get("do_lower_case")),
        dense_layers=tuple(_list_module_paths(directory, "Dense")),
    )


def read_format_1_settings(directory: Path, model_name: str) -> ModelSettings:
    """Return the settings with which documents were embedded for an index of format 1."""
    settings = _read_family_settings(directory, model_name)
    pooling_config = read_json_file(directory / _DEFAULT_POOLING_FILE, dict)
    prompts = read_json_file(directory / _PROMPTS_FILE, dict).get("prompts") or {}
    modes = (_POOLING_MODES_BY_FLAG[flag] for flag in _FORMAT_1_POOLING_FLAGS if pooling_config.get(flag))
    return replace(
        settings,
        pooling=next(modes, settings.pooling),
        document_prefix=prompts.get("document") or prompts.get("passage") or settings.document_prefix,
    )


def list_referenced_files(directory: Path) -> list[str]:
    """Return the further files that the configuration files in `directory` require."""
    names = [f"{path}/config.json" for path in _list_module_paths(directory, "Pooling")]
    for path in _list_module_paths(directory, "Dense"):
        names += [f"{path}/config.json", f"{path}/model.safetensors"]
    if _stores_limit_in_tokenizer(directory):
        names.append(TOKENIZER_CONFIG_FILE)
    return names


def read_json_file[T](path: Path, expected_type: type[T]) -> T:
    """Return the file's contents, or an empty `expected_type` if the file does not exist."""
    try:
        value = json.loads(path.read_bytes()) if path.is_file() else expected_type()
    except (OSError, ValueError) as error:
        raise EmbeddingError(f"The embedding model's file {path} cannot be read: {error}. Copy it again.") from error
    if not isinstance(value, expected_type):
        raise EmbeddingError(f"The embedding model's file {path} must hold a {expected_type.__name__}. Copy it again.")
    return value


def _read_family_settings(directory: Path, model_name: str) -> ModelSettings:
    config = read_json_file(directory / "config.json", dict)
    max_positions = config.get("max_position_embeddings")
    settings = ModelSettings(
        max_tokens=min(max_positions or _DEFAULT_MAX_TOKENS, _DEFAULT_MAX_TOKENS),
        is_english_only=config.get("vocab_size") in _ENGLISH_VOCABULARY_SIZES,
        max_positions=max_positions,
    )
    names = f"{model_name} {config.get('_name_or_path', '')}".lower()
    for family, family_settings in _SETTINGS_BY_FAMILY.items():
        if family in names:
            settings = replace(settings, **family_settings)
    return settings


def _read_max_tokens(directory: Path, defaults: ModelSettings) -> int:
    if max_seq_length := read_json_file(directory / _MODULE_CONFIG_FILE, dict).get("max_seq_length"):
        return int(max_seq_length)
    tokenizer_limit = read_json_file(directory / TOKENIZER_CONFIG_FILE, dict).get("model_max_length")
    if not tokenizer_limit or tokenizer_limit > _MAX_PLAUSIBLE_TOKEN_LIMIT:
        return defaults.max_tokens
    # In a plain export, the tokenizer states the architecture's limit, not the length that the model was trained on.
    upper_bound = defaults.max_positions if _stores_limit_in_tokenizer(directory) else defaults.max_tokens
    return int(min(tokenizer_limit, upper_bound or tokenizer_limit))


def _stores_limit_in_tokenizer(directory: Path) -> bool:
    """Return whether a current version of sentence-transformers, which omits `max_seq_length`, saved the model."""
    has_modules = any((directory / name).is_file() for name in (MODULES_FILE, _DEFAULT_POOLING_FILE))
    return has_modules and not read_json_file(directory / _MODULE_CONFIG_FILE, dict).get("max_seq_length")


def _parse_pooling(pooling_config: dict[str, Any]) -> str:
    modes = pooling_config.get("pooling_mode") or [
        mode for flag, mode in _POOLING_MODES_BY_FLAG.items() if pooling_config.get(flag)
    ]
    return "+".join([modes] if isinstance(modes, str) else modes).replace("lasttoken", "last")


def _find_pooling_file(directory: Path) -> str:
    return next((f"{path}/config.json" for path in _list_module_paths(directory, "Pooling")), _DEFAULT_POOLING_FILE)


def _list_module_paths(directory: Path, class_name: str) -> list[str]:
    modules = read_json_file(directory / MODULES_FILE, list)
    return [module["path"] for module in modules if module["type"].rpartition(".")[2] == class_name]
