"""Classify and normalize the type annotations that pydantic validates."""

from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import is_typeddict


def is_model_type(annotation: Any) -> bool:
    """Return whether `annotation` is a pydantic model, a dataclass or a TypedDict."""
    origin = get_origin(annotation) or annotation
    return isinstance(origin, type) and (issubclass(origin, BaseModel) or is_dataclass(origin) or is_typeddict(origin))


def normalize_annotation(annotation: Any) -> Any:
    """Replace each `Iterable` in `annotation` with `list`.

    pydantic validates an `Iterable` lazily, so an invalid item would be found only after the tool had started.
    """
    if type(annotation) is type:
        return annotation
    origin: Any = get_origin(annotation)
    members = get_args(annotation)
    if (origin or annotation) is Iterable:
        return normalize_annotation(list[members or Any])  # type: ignore[misc]
    if origin is Literal:
        return annotation
    type_count = 1 if origin is Annotated else len(members)
    normalized = (*map(normalize_annotation, members[:type_count]), *members[type_count:])
    if all(new is old for new, old in zip(normalized, members, strict=True)):
        return annotation
    return origin[normalized if len(normalized) > 1 else normalized[0]]
