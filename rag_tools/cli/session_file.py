"""The file in which `chat --session` keeps a conversation."""

import json
from dataclasses import asdict
from pathlib import Path
from tempfile import NamedTemporaryFile

from rag_tools.agent import Conversation
from rag_tools.errors import UsageError


def load_session(path: Path) -> Conversation:
    """Return the saved conversation, or a new one if the file is missing or empty."""
    data = path.read_bytes() if path.exists() else b""
    try:
        return Conversation(**json.loads(data)) if data.strip() else Conversation()
    except (ValueError, TypeError) as error:
        raise UsageError(f'"{path}" is not a chat session, so it was left unchanged: {error}') from error


def save_session(path: Path, conversation: Conversation) -> None:
    """Replace the file atomically. A temporary file is readable by its owner only."""
    path = path.resolve()
    with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        json.dump(asdict(conversation), file)
    Path(file.name).replace(path)
