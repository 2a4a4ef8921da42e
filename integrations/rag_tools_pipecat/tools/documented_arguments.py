"""Reads a direct function's arguments from its signature and, for `**kwargs`, from its docstring."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable
from functools import reduce
from inspect import Parameter
from operator import or_
from typing import Any

import docstring_parser

from rag_tools_pipecat._private_api import create_keyword_parameter

_SCALAR_TYPES: dict[str, Any] = {
    **dict.fromkeys(("str", "string"), str),
    **dict.fromkeys(("int", "integer"), int),
    **dict.fromkeys(("float", "number"), float),
    **dict.fromkeys(("bool", "boolean"), bool),
    "none": type(None),
}
_OPTIONAL_PATTERN = re.compile(
    r"(?<!not )(?<!non-)\boptional\b|\bdefaults? (to|is)\b|\bdefault ?[:=]|[(,;] ?default\b", re.IGNORECASE
)

# The default of an optional documented argument. It has no JSON form, so the schema shows no default.
_OMITTED = object()


def build_model_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature that a model sees: without `params`, and with documented `**kwargs` as parameters."""
    _, *parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    named_parameters = [parameter for parameter in parameters if parameter.kind is not Parameter.VAR_KEYWORD]
    if len(named_parameters) == len(parameters):
        return inspect.Signature(parameters)
    declared_names = {"params", "self", *(parameter.name for parameter in parameters)}
    documented_parameters = {
        entry.arg_name: _create_parameter(entry)
        for entry in docstring_parser.parse(inspect.getdoc(function) or "").params
        if entry.arg_name.isidentifier() and entry.arg_name not in declared_names
    }
    if not documented_parameters:
        return inspect.Signature(parameters)
    return inspect.Signature([*named_parameters, *documented_parameters.values()])


def _create_parameter(entry: docstring_parser.DocstringParam) -> Parameter:
    is_optional = entry.is_optional or _OPTIONAL_PATTERN.search(f"{entry.type_name} {entry.description}")
    default = _OMITTED if is_optional else Parameter.empty
    return create_keyword_parameter(entry.arg_name, default, _parse_type(entry.type_name or ""))


def _parse_type(text: str) -> Any:
    """Match a docstring's type name without evaluating it. An unrecognized name gives `Any`."""
    text = text.strip().lower()
    if text in _SCALAR_TYPES:
        return _SCALAR_TYPES[text]
    if match := re.fullmatch(r"optional\[(.*)\]", text):
        return _parse_type(match[1]) | None
    if match := re.fullmatch(r"(?:list|array|sequence)(?:\[([^\]]*\]*)\]| of (\w+?)s?)?", text):
        return list[_parse_type(match[1] or match[2] or "")]  # type: ignore[misc]
    if re.fullmatch(r"(dict|object|mapping)(\[[^\]]*\]+)?", text):
        return dict[str, Any]
    member_names = re.split(r"\|| or ", text)
    members = list(map(_parse_type, member_names)) if len(member_names) > 1 else [Any]
    return Any if Any in members else reduce(or_, members)
