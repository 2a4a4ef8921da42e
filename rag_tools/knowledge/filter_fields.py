"""The metadata fields that a developer opens to the model: their tool parameters, filters and display."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from rag_tools._internal.argument_checks import is_collection
from rag_tools.errors import ToolError, UsageError
from rag_tools.knowledge.stores.filters import BUILT_IN_FIELDS, METADATA_PREFIX, merge_filters

type Where = Mapping[str, Any]

_RESERVED_NAMES = ("query", "offset", "name_contains")
_MAX_VALUE_CHARACTERS = 200
_NUMBER_PATTERN = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")


class NumberRange(BaseModel):
    """An inclusive range of numbers."""

    model_config = ConfigDict(extra="forbid")

    min: float | None = None
    max: float | None = None


class FilterFields:
    """Gives a tool one optional parameter for each of `names`, which can only narrow the tool's scope."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(names)) if is_collection(names) else ()
        if not is_collection(names) or not all(isinstance(name, str) and name[:1] not in "$" for name in self.names):
            raise UsageError(f'filter_fields must be a list of metadata keys, such as ["year"], not {names!r:.80}.')
        if reserved_names := [name for name in self.names if name in _RESERVED_NAMES]:
            raise UsageError(f'filter_fields cannot contain "{reserved_names[0]}", which is a parameter of the tools.')

    def extend_parameters[T: BaseModel](self, parameters_type: type[T]) -> type[T]:
        """Return a subclass of `parameters_type` that also has the filter parameters."""
        if not self.names:
            return parameters_type
        # The names are aliases, because a metadata key need not be a valid name for a pydantic field.
        fields: dict[str, Any] = {
            f"filter_{index}": (
                str | int | float | bool | list[str | int | float] | NumberRange | None,
                Field(None, alias=name, description=f'Only documents whose "{name}" has this value, or one of these.'),
            )
            for index, name in enumerate(self.names)
        }
        return create_model(parameters_type.__name__, __base__=parameters_type, **fields)

    def build_filter(self, arguments: BaseModel, check_filter: Callable[[Where], object] | None = None) -> Where | None:
        """Return the filter that the model's `arguments` request.

        Args:
            arguments: An instance of a class that `extend_parameters` returned.
            check_filter: Raises `UsageError` for a filter that does not suit the type of the stored values. With it,
                a value matches as a string, as a number and as an item of a list, since the model knows no types.

        Raises:
            ToolError: If no form of a requested value suits the stored values.
        """
        filters = []
        for index, name in enumerate(self.names):
            value = getattr(arguments, f"filter_{index}", None)
            if value is None or value in ("", [], NumberRange()):
                continue
            forms = _build_filter_forms(name, value)
            valid_forms = [form for form in forms if _is_valid(form, check_filter)] if check_filter else forms[:1]
            if not valid_forms:
                raise ToolError(f'"{name}" holds another type of value. Use a value that the results show, or omit it.')
            filters.append(valid_forms[0] if len(valid_forms) == 1 else {"$or": valid_forms})
        return merge_filters(*filters)

    def format_values(self, metadata: Mapping[str, Any]) -> str:
        """Return the fields that `metadata` has as one line, such as '(year: 2024, team: "hr")', or ""."""
        keys = [name.removeprefix(METADATA_PREFIX) for name in self.names if name not in BUILT_IN_FIELDS]
        values = [
            f"{key}: {json.dumps(metadata[key], ensure_ascii=False, default=str)[:_MAX_VALUE_CHARACTERS]}"
            for key in keys
            if key in metadata
        ]
        return " ".join(f"({', '.join(values)})".split()) if values else ""


def _build_filter_forms(name: str, value: Any) -> list[Where]:
    """Return the filters that `value` can mean, with the literal one first."""
    if isinstance(value, NumberRange):
        bounds = {"$gte": value.min, "$lte": value.max}
        return [merge_filters(*({name: {key: bound}} for key, bound in bounds.items() if bound is not None)) or {}]
    items = value if isinstance(value, list) else [value]
    converted_items = [converted for converted in map(_convert_type, items) if converted is not None]
    return [
        *({name: {"$in": operands}} for operands in (items, converted_items) if operands),
        {"$or": [{name: {"$contains": item}} for item in items + converted_items]},
    ]


def _convert_type(value: str | float) -> str | float | None:
    """Convert between 2024 and "2024", and between True and "true"."""
    if not isinstance(value, str):
        return json.dumps(value) if math.isfinite(value) else None
    if match := _NUMBER_PATTERN.fullmatch(value):
        return float(value) if match[1] else int(value)
    return {"true": True, "false": False}.get(value.lower())


def _is_valid(where: Where, check_filter: Callable[[Where], object]) -> bool:
    try:
        check_filter(where)
    except UsageError:
        return False
    return True
