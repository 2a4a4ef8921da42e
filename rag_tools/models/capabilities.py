"""What a model accepts, judged by its name. A name that is not recognized gets the behavior that works everywhere."""

import re

from rag_tools.tools.formats import Format

type Version = tuple[int, int]

# Both patterns allow a gateway's prefix. A date is not a minor version.
_GPT_PATTERN = re.compile(r"(?<![a-z])gpt-(\d)(?:\.(\d+))?(?!\d)(?!.*(?:chat-latest|healthcare))")
_CLAUDE_PATTERN = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?")
_MIN_TOOL_ADDITION_VERSIONS = {"opus": (4, 8), "sonnet": (5, 5), "haiku": (5, 5), "fable": (5, 0), "mythos": (5, 0)}


def supports_tool_additions(model_name: str, api: Format) -> bool:
    """Return whether a model takes tool definitions in the middle of a conversation.

    Args:
        model_name: The model's name, such as "gpt-6-sol".
        api: "responses" (`additional_tools` items), "anthropic" (`tool_addition` blocks), or "openai" for Chat
            Completions, which has no such feature.

    Returns:
        False for a name that is not recognized, such as that of an Azure deployment or a local model.
    """
    if api == "responses":
        version = parse_gpt_version(model_name)
        return version == (4, 1) or version >= (5, 1)
    family, version = parse_claude_version(model_name)
    return (
        api == "anthropic" and family in _MIN_TOOL_ADDITION_VERSIONS and version >= _MIN_TOOL_ADDITION_VERSIONS[family]
    )


def parse_gpt_version(model_name: str) -> Version:
    """Return the version in a name such as "gpt-5.6-sol", or (0, 0)."""
    match = _GPT_PATTERN.search(model_name)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def parse_claude_version(model_name: str) -> tuple[str, Version]:
    """Return the family and the version in a name such as "claude-opus-5-6", or "" and (0, 0)."""
    match = _CLAUDE_PATTERN.search(model_name)
    return (match[1], (int(match[2]), int(match[3] or 0))) if match else ("", (0, 0))


def binds_thinking_to_prefix(model_name: str) -> bool:
    """Return whether a Claude model may reject a thinking block once anything before that block has changed."""
    family, version = parse_claude_version(model_name)
    return not family or version >= ((5, 1) if family in ("fable", "mythos") else (5, 5))
