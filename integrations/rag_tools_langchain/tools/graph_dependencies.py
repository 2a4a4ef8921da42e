"""Static analysis that finds what a tool's function needs from a running graph.

A signature does not show that a function reads `runtime.state`, returns a Command or calls `interrupt()`, and LangChain
does not record it. The analysis lets a converter reject such a tool before an agent depends on it. It is not complete,
so ImportedTool also checks at run time.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal

# Parsing the source is slow, and finds nothing unless the function references one of these names.
_DEPENDENCY_NAMES = frozenset({"state", "store", "Command", "get_store"})


@dataclass(frozen=True)
class GraphDependency:
    """A use of the graph. `description` completes the sentence "The tool ..." in an error message."""

    kind: Literal["state", "store", "command"]
    description: str


def find_graph_dependencies(
    function: Callable[..., Any], runtime_parameters: Collection[str]
) -> Iterator[GraphDependency]:
    """Yield the dependencies in the body of `function`. `runtime_parameters` names its ToolRuntime parameters."""
    references = _get_references(inspect.unwrap(function))
    langgraph_names = _resolve_langgraph_names(references)
    if _DEPENDENCY_NAMES.isdisjoint([*references, *langgraph_names.values()]):
        return
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except OSError, TypeError, SyntaxError:
        return
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr="state") if name in runtime_parameters:
                yield GraphDependency("state", f"reads {name}.state")
            case ast.Attribute(value=ast.Name(id=name), attr="store") if name in runtime_parameters:
                yield GraphDependency("store", f"reads {name}.store")
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                if langgraph_names.get(name) == "get_store":
                    yield GraphDependency("store", "calls get_store()")
                elif langgraph_names.get(name) == "Command" and not _is_messages_only_command(node):
                    yield GraphDependency("command", "returns a Command that changes the graph's state or routing")


def has_interrupt_call(function: Callable[..., Any]) -> bool:
    """Return whether `function` calls `interrupt()`: directly, in a decorator, or in a function of its own package."""
    package_name = _get_package_name(function)
    pending_functions = [getattr(function, "__func__", function)]
    visited_ids = set()
    while pending_functions:
        current_function = pending_functions.pop()
        if id(current_function) in visited_ids:
            continue
        visited_ids.add(id(current_function))
        references = _get_references(current_function)
        if "interrupt" in _resolve_langgraph_names(references).values():
            return True
        pending_functions += [
            value
            for value in references.values()
            if isinstance(value, FunctionType) and _get_package_name(value) == package_name
        ]
    return False


def _get_package_name(value: object) -> str:
    module_name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module_name).partition(".")[0]


def _get_references(function: Any) -> dict[str, Any]:
    """Map each name in `function` to its global or closure value. Attributes and local imports map to None."""
    if not hasattr(function, "__code__"):
        return {}
    references = {name: function.__globals__.get(name) for name in _iterate_names(function.__code__)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The enclosing function has not assigned the variable yet.
            references[name] = cell.cell_contents
    return references


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _resolve_langgraph_names(references: dict[str, Any]) -> dict[str, str]:
    """Map the names in `references` that may refer to LangGraph, aliases included, to LangGraph's own names."""
    langgraph_values = {
        name: value
        for name, value in references.items()
        if isinstance(value, ModuleType | FunctionType | type) and _get_package_name(value) == "langgraph"
    }
    resolved_names = {name: value.__name__ for name, value in langgraph_values.items()}
    has_local_import = any(name.startswith("langgraph.") for name in references)
    if has_local_import or any(map(inspect.ismodule, langgraph_values.values())):
        # Any unresolved name may then be imported from LangGraph, or be an attribute of one of its modules.
        resolved_names |= {name: name for name, value in references.items() if value is None}
    return resolved_names


def _is_messages_only_command(call: ast.Call) -> bool:
    match call:
        case ast.Call(
            args=[], keywords=[ast.keyword(arg="update", value=ast.Dict(keys=[ast.Constant(value="messages")]))]
        ):
            return True
    return False
