"""The name under which an index stores a synced directory. `index_directory` is None for an index on a server."""

import os
from pathlib import Path

from rag_tools.errors import UsageError


def derive_directory_name(directory: Path, index_directory: Path | None) -> str:
    """Return the default name: the path relative to a local index, so that both can move together, else absolute."""
    if index_directory is not None and index_directory.drive == directory.drive:
        directory = Path(os.path.relpath(directory, index_directory))
    return os.fsencode(directory.as_posix()).decode(errors="backslashreplace")


def resolve_directory_name(name: str, index_directory: Path | None) -> Path | None:
    """Invert `derive_directory_name`. Return None for a name that the user chose."""
    path = Path(name)
    if path.is_absolute():
        return path
    if index_directory is not None and (path.parts[:1] == ("..",) or os.access(index_directory / path, os.F_OK)):
        return Path(os.path.normpath(index_directory / path))
    return None


def validate_directory_name(name: object) -> str:
    """Return a name that the user chose, or raise a UsageError."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"name must be one non-empty line of text, not {name!r:.80}.")
    return name
