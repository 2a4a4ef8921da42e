"""Ask for approval of a validated call. A call that is not explicitly approved does not run."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from rag_tools._internal.concurrency import run_in_thread, run_sync
from rag_tools.errors import ToolError
from rag_tools.tools.call import ApprovalCallback, ToolCall
from rag_tools.tools.context import ToolContext
from rag_tools.tools.validation.arguments import ArgumentValidator, TypedArguments

type ApprovalPredicate = Callable[[dict[str, Any], ToolContext], bool | Awaitable[bool]]


class NotApprovedError(ToolError):
    """A call needed approval and did not get it, so the tool did not run."""


def check_approval(
    requirement: bool | ApprovalPredicate, call: ToolCall, values: dict[str, Any], context: ToolContext
) -> None:
    """Return if `call` needs no approval or is approved. Otherwise raise NotApprovedError.

    Args:
        requirement: The tool's `requires_approval`.
        call: The call, with the arguments that the model sent.
        values: The validated arguments, for a predicate.
        context: The context of the call.
    """
    if not callable(requirement) or _resolve_sync(requirement(values, context)):
        _check_decision(_resolve_sync(_get_callback(call, context)(deepcopy(call))), call)


async def acheck_approval(
    requirement: bool | ApprovalPredicate, call: ToolCall, values: dict[str, Any], context: ToolContext
) -> None:
    """Do what `check_approval` does, from async code."""
    if not callable(requirement) or await _resolve(requirement(values, context)):
        _check_decision(await _request_decision(_get_callback(call, context), deepcopy(call)), call)


def serialize_approvals(callback: ApprovalCallback | None) -> ApprovalCallback | None:
    """Wrap a sync callback so that concurrent calls on one event loop ask one at a time, as a prompt needs."""
    if callback is None or inspect.iscoroutinefunction(callback):
        return callback
    lock = asyncio.Lock()

    async def request_in_turn(call: ToolCall) -> Any:
        async with lock:
            return await _request_decision(callback, call)

    return request_in_turn


def collect_argument_values(validated: Any, validator: ArgumentValidator) -> dict[str, Any]:
    """Return validated arguments of any form as a dict with the defaults. An aliased field has both of its names."""
    properties = validator.schema["properties"]
    aliases = validator.aliases_by_field if isinstance(validator, TypedArguments) else {}
    defaults = {
        name: deepcopy(child["default"])
        for name, child in properties.items()
        if isinstance(child, Mapping) and "default" in child
    }
    values = {name: defaults[alias] for name, alias in aliases.items() if alias in defaults}
    values |= _read_fields(validated, {*properties, *aliases})
    return defaults | values | {alias: values[name] for name, alias in aliases.items() if name in values}


def _read_fields(validated: Any, argument_names: set[str]) -> dict[str, Any]:
    if isinstance(validated, BaseModel):
        return dict(validated) | {name: getattr(validated, name) for name in type(validated).model_fields}
    if not is_dataclass(validated):
        return dict(validated)
    values = {field.name: getattr(validated, field.name) for field in fields(validated)}
    # An imported tool may wrap the validated model, whose fields are then the arguments.
    models = [value for value in values.values() if isinstance(value, BaseModel)]
    return _read_fields(models[0], argument_names) if models and argument_names.isdisjoint(values) else values


def _get_callback(call: ToolCall, context: ToolContext) -> ApprovalCallback:
    if context.on_approval is None:
        raise NotApprovedError(
            f'"{call.name}" did not run. It requires approval, and the application has no way to ask for it '
            "(no `on_approval` callback)."
        )
    return context.on_approval


async def _request_decision(callback: ApprovalCallback, call: ToolCall) -> Any:
    if inspect.iscoroutinefunction(callback):
        return await callback(call)
    return await _resolve(await run_in_thread(callback, call, may_abandon=True))  # It may block on user input.


def _check_decision(decision: object, call: ToolCall) -> None:
    if decision is False or decision is None:
        raise NotApprovedError(f'"{call.name}" did not run, because approval was denied. Do not repeat the call.')
    if decision is not True:  # A reply such as "no" is truthy.
        raise TypeError(f"on_approval must return True or False, not {decision!r:.80}.")


def _resolve_sync(value: Any) -> Any:
    return run_sync(value) if inspect.isawaitable(value) else value


async def _resolve(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
