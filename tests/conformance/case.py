"""A conformance case: a kind of tool, a call to it, and the expected request, arguments and reply."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jsonschema_rs
import langchain_core.tools
from llama_index.core.tools import FunctionTool

import rag_tools

CASES = []
RECEIVED_ARGUMENTS = []
UNCHECKED = object()

TOOL_FACTORIES = {
    "native": lambda function, name, return_direct: rag_tools.tool(function, name=name, return_direct=return_direct),
    "langchain": lambda function, name, return_direct: langchain_core.tools.tool(name, return_direct=return_direct)(
        function
    ),
    "llamaindex": lambda function, name, return_direct: FunctionTool.from_defaults(
        function, name=name, return_direct=return_direct
    ),
}


def record_call(**values):
    """Record the arguments that a case's function received, and return its default reply."""
    RECEIVED_ARGUMENTS.append(values)
    return "done"


@dataclass
class Case:
    kind: str
    factories: dict[str, Callable[[], Any]]
    arguments: dict | str = field(default_factory=dict)
    expected_arguments: dict | None = None
    """The default is `arguments`. With `is_rejected`, the function must not run."""
    is_rejected: bool = False
    invalid_arguments: tuple = ()
    """Arguments that the schema in the request must reject."""
    visible_texts: tuple = ()
    hidden_texts: tuple = ()
    """Texts that must not appear in any request."""
    expected_reply: Any = "done"
    """A substring of the reply, or its JSON data."""
    is_error: bool = False
    violates_schema: bool = False
    return_direct: bool = False
    value: Any = UNCHECKED
    progress: tuple = ()
    images: int = 0
    hosts: tuple = tuple(TOOL_FACTORIES)


def register_case(kind, *, sources=tuple(TOOL_FACTORIES), name="the_tool", **expected):
    """Register a function as a case, which each framework in `sources` wraps with its own decorator."""

    def register(function):
        function.__doc__ = function.__doc__ or "Does the job."
        return_direct = expected.get("return_direct", False)
        factories = {
            source: lambda source=source: TOOL_FACTORIES[source](function, name, return_direct) for source in sources
        }
        CASES.append(Case(kind, factories, **expected))
        return function

    return register


def register_factory(kind, source, **expected):
    """Register a callable that creates a tool of one framework."""

    def register(factory):
        CASES.append(Case(kind, {source: factory}, **expected))
        return factory

    return register


def assert_conformance(case, observation):
    """Raise AssertionError for the first difference from what `case` expects."""
    [definition] = observation.requests[0].tools.values()
    schema = jsonschema_rs.validator_for(definition["parameters"], offline=True)
    if not (case.is_rejected or case.violates_schema):
        assert schema.is_valid(case.arguments), f"the schema rejects valid arguments: {definition['parameters']}"
    for invalid in case.invalid_arguments:
        assert not schema.is_valid(invalid), f"the schema allows {invalid}: {definition['parameters']}"
    for text in case.visible_texts:
        assert text in json.dumps(definition, ensure_ascii=False), f"the model is not shown {text!r}: {definition}"
    for text in case.hidden_texts:
        assert text not in json.dumps(observation.requests), f"the model is shown {text!r}"

    expected = (
        [] if case.is_rejected else [case.arguments if case.expected_arguments is None else case.expected_arguments]
    )
    # By repr, because 1 equals 1.0 and a str enum equals its text.
    assert repr(RECEIVED_ARGUMENTS) == repr(expected), f"the function received {RECEIVED_ARGUMENTS}, not {expected}"

    assert len(observation.requests) == (1 if case.return_direct and not case.is_error else 2), (
        "the run ended at the wrong step"
    )
    if isinstance(case.expected_reply, str):
        assert case.expected_reply in observation.reply, f"the model reads {observation.reply!r}"
    else:
        assert json.loads(observation.reply) == case.expected_reply, f"the model reads {observation.reply!r}"
    assert observation.is_error == (case.is_error or case.is_rejected), "the error flag is wrong"
    assert case.value is UNCHECKED or case.value in observation.values, f"the application gets {observation.values}"
    assert observation.progress == list(case.progress), f"the progress items are {observation.progress}"
    assert observation.images == case.images, f"{observation.images} images were received"
