"""Parses the YAML or TOML front matter of a Markdown file into JSON-compatible values."""

import json
import math
import re
import tomllib
from typing import Any

import yaml

from rag_tools.documents.readers.common.decoding import sanitize_text

MAX_FRONT_MATTER_CHARACTERS = 100_000
_YAML_LITERAL_PATTERN = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,17})?", re.IGNORECASE)


def parse_front_matter(source: str, *, is_toml: bool) -> dict[str, Any]:
    """Return the fields of `source`, which excludes the delimiter lines. Dates become ISO 8601 strings.

    Raises:
        ValueError: `source` is invalid or over the size limit. The message names the cause.
    """
    _check_length(len(source))
    try:
        fields = _convert_toml_value(tomllib.loads(source)) if is_toml else _parse_yaml(source)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML at line {error.lineno + 1}") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"not valid YAML at line {mark.line + 2}" if mark else "not valid YAML") from error
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if not isinstance(fields, dict):
        raise ValueError("not a mapping of names to values")
    return fields


def _parse_yaml(source: str) -> Any:
    """Convert the node graph. PyYAML's constructors follow YAML 1.1, where `NO` is false and `12:30` is 750."""
    character_count = 0

    def convert_node(node: yaml.Node | None) -> Any:
        nonlocal character_count
        character_count += len(node.value) + 1 if isinstance(node, yaml.ScalarNode) else 1
        _check_length(character_count)  # Aliases can expand exponentially.
        if isinstance(node, yaml.MappingNode):
            return {str(convert_node(key)): convert_node(value) for key, value in node.value}
        if isinstance(node, yaml.SequenceNode):
            return list(map(convert_node, node.value))
        if not isinstance(node, yaml.ScalarNode) or (not node.style and node.value in ("", "~")):
            return None
        is_literal = not node.style and _YAML_LITERAL_PATTERN.fullmatch(node.value)
        return json.loads(node.value.lower()) if is_literal else sanitize_text(node.value)

    return convert_node(yaml.compose(source, yaml.BaseLoader))


def _convert_toml_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {sanitize_text(key): _convert_toml_value(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_convert_toml_value, value))
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else sanitize_text(str(value))


def _check_length(character_count: int) -> None:
    if character_count > MAX_FRONT_MATTER_CHARACTERS:
        raise ValueError(f"over the limit of {MAX_FRONT_MATTER_CHARACTERS:,} characters")
