"""Plain-text output, escaped so that text from documents, tools and models cannot control the terminal."""

import json
import logging
import re
import sys
from typing import Any

# Control characters start escape sequences; direction overrides and isolates reorder what is around them.
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Return `text` without carriage returns, and with other control characters as their escape sequences."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: "" if match[0] == "\r" else ascii(match[0])[1:-1], text)


def format_single_line(text: str) -> str:
    """Return `text` escaped, with each run of whitespace as one space."""
    return escape_control_characters(" ".join(text.split()))


def write_diagnostic(severity: str, message: str) -> None:
    """Write an error or a warning to standard error, on one line."""
    sys.stderr.write(f"{severity}: {format_single_line(message)}\n")


def write_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=2, default=str) + "\n")
    sys.stdout.flush()


class SingleLineLogHandler(logging.Handler):
    """Writes a log record as one line on standard error."""

    def __init__(self, show_tracebacks: bool) -> None:
        super().__init__()
        self._show_tracebacks = show_tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        cause = f" ({type(error).__name__}: {error})" if error else ""
        write_diagnostic(record.levelname.lower(), record.getMessage() + cause)
        if record.exc_info and self._show_tracebacks:
            sys.stderr.write(escape_control_characters(logging.Formatter().formatException(record.exc_info)) + "\n")
