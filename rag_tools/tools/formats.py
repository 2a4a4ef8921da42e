"""The providers' wire formats, and the tool names that each allows."""

import hashlib
import re
from typing import Literal, get_args

from rag_tools.errors import UsageError

Format = Literal["openai", "responses", "anthropic", "mcp"]

_FORMATS = get_args(Format)
_INVALID_CHARACTERS_PATTERN = re.compile(r"[^A-Za-z0-9_-]+")
_INVALID_MCP_CHARACTERS_PATTERN = re.compile(r"[^A-Za-z0-9_.-]+")
_MAX_NAME_CHARACTERS = 64
_MAX_MCP_NAME_CHARACTERS = 128


def check_format(format: str) -> None:
    """Raise UsageError unless `format` is a `Format`."""
    if format not in _FORMATS:
        raise UsageError(f"There is no format {format!r}. Use one of: {', '.join(_FORMATS)}.")


def legal_name(name: str, format: Format = "openai") -> str:
    """Return the name under which a provider sees a tool.

    Args:
        name: The name of the tool.
        format: The provider's format.

    Returns:
        `name` if the provider allows it, or else an alias that depends only on `name`.
    """
    invalid_pattern = _INVALID_MCP_CHARACTERS_PATTERN if format == "mcp" else _INVALID_CHARACTERS_PATTERN
    max_characters = _MAX_MCP_NAME_CHARACTERS if format == "mcp" else _MAX_NAME_CHARACTERS
    if len(name) <= max_characters and not invalid_pattern.search(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    prefix = invalid_pattern.sub("_", name).strip("_") or "tool"
    return f"{prefix[: max_characters - len(digest) - 1]}_{digest}"
