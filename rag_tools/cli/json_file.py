"""Reads the objects of a JSON or JSON Lines file."""

import gzip
import json
import re
import zlib
from pathlib import Path
from typing import Any

from rag_tools.documents.readers import decode_text
from rag_tools.errors import ReadError, UsageError

_NON_WHITESPACE_PATTERN = re.compile(r"\S")


def read_json_objects(path: Path, list_key: str) -> list[dict[str, Any]]:
    """Read a file of consecutive objects, a list of objects, or an object with that list under `list_key`."""
    try:
        data = path.read_bytes()
        text = decode_text(gzip.decompress(data) if path.suffix.lower() == ".gz" else data)
    except (OSError, EOFError, zlib.error, ReadError) as error:
        raise UsageError(f'Cannot read "{path}": {getattr(error, "strerror", None) or error}.') from error

    records: list[Any] = []
    decoder = json.JSONDecoder()
    end = 0
    while match := _NON_WHITESPACE_PATTERN.search(text, end):
        try:
            value, end = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            excerpt = text[error.pos : error.pos + 20].partition("\n")[0]
            raise UsageError(
                f'"{path}" is not JSON or JSON Lines. Line {error.lineno}, column {error.colno}, at {excerpt!r}: '
                f"{error.msg}."
            ) from error
        except RecursionError as error:
            raise UsageError(f'"{path}" is nested too deeply to read.') from error
        if isinstance(value, dict) and isinstance(value.get(list_key), list):
            value = value[list_key]
        records.extend(value if isinstance(value, list) else [value])

    if not records:
        raise UsageError(f'"{path}" contains no {list_key}.')
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise UsageError(f'Entry {number} of "{path}" is {json.dumps(record)[:60]}. Each must be a JSON object.')
    return records
