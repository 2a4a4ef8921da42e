"""Reads JSON and JSON Lines as one line per record, in which every value has its key."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import read_text
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.common.tables import build_row, format_table

# Full key paths would grow with the square of the depth. The last keys are the most specific.
_MAX_KEY_PREFIX_CHARACTERS = 120


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the members of an object. A repeated key gets a list of all its values."""
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    values_by_key: dict[str, list[Any]] = {key: [] for key in members}
    for key, value in pairs:
        values_by_key[key].append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in values_by_key.items()}


# Numbers stay strings, so that they keep their written form.
_decode_json = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, strict=False, object_pairs_hook=_build_object
).decode


def read_json(path: Path) -> FileText:
    """Read a JSON or JSON Lines file. The content decides which it is."""
    outline = Outline()
    text = read_text(path, outline.add_warning)
    try:
        value = _decode_json(text)
    except json.JSONDecodeError as error:
        return _parse_json_lines(text, error, outline)
    is_single_record = path.suffix.lower() != ".json" and not isinstance(value, list)
    outline.add_lines(filter(None, _format_lines([value] if is_single_record else value, "", 0)))
    return outline.build_file_text()


def _parse_json_lines(text: str, document_error: json.JSONDecodeError, outline: Outline) -> FileText:
    """Parse each line as a record. An invalid line is kept as plain text, and reported."""
    first_invalid_line = 0

    def format_records() -> Iterator[str]:
        nonlocal first_invalid_line
        for line_number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                try:
                    yield _format_record(_decode_json(line), "", 0)
                except json.JSONDecodeError:
                    first_invalid_line = first_invalid_line or line_number
                    yield line

    outline.add_lines(filter(None, format_records()))
    if not first_invalid_line:
        return outline.build_file_text()
    # If the first line is invalid alone, the file is one multiline document, and that parse has the error's position.
    error_line = document_error.lineno if first_invalid_line == 1 else first_invalid_line
    return outline.build_file_text(warning=f"not valid JSON at line {error_line}; read as plain text")


def _format_lines(value: Any, key: str, depth: int) -> Iterator[str]:
    _check_depth(depth)
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _format_lines(member, _join_keys(key, name), depth + 1)
    elif isinstance(value, list) and value and all(map(_is_scalar_list, value)):
        lines = format_table(build_row(map(_format_scalar, row)) for row in value)
        yield from (f"{key}: {line}" if key else line for line in lines)
    elif isinstance(value, list) and not _is_scalar_list(value):
        for item in value:
            record = _format_record(item, "", depth + 1)
            yield f"{key}: {record}" if key and record else record
    else:
        yield _format_record(value, key, depth)


def _format_record(value: Any, key: str, depth: int) -> str:
    fields: list[str] = []
    character_count = 0
    for field in _format_fields(value, key, depth):
        character_count += len(field)
        limits.check_size(character_count, limits.MAX_TEXT_BYTES, "its text")
        fields.append(field)
    return " | ".join(fields)


def _format_fields(value: Any, key: str, depth: int) -> Iterator[str]:
    _check_depth(depth)
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _format_fields(member, _join_keys(key, name), depth + 1)
    elif isinstance(value, list) and not _is_scalar_list(value):
        for item in value:
            yield from _format_fields(item, key, depth + 1)
    else:
        text = ", ".join(filter(None, map(_format_scalar, value))) if isinstance(value, list) else _format_scalar(value)
        if text:
            yield f"{key}: {text}" if key else text


def _check_depth(depth: int) -> None:
    if depth > limits.MAX_NESTING_DEPTH:
        raise limits.build_nesting_error()


def _join_keys(prefix: str, name: str) -> str:
    return f"{prefix[-_MAX_KEY_PREFIX_CHARACTERS:]}.{name}" if prefix else name


def _is_scalar_list(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)


def _format_scalar(value: str | bool | None) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json.dumps(value)
