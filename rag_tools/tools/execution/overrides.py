"""Route `super().arun()` through a class that overrides only `run`, and `super().run()` through one with only `arun`.

Python would skip that class, and with it an override such as an access check.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from rag_tools._internal.concurrency import run_in_thread, run_sync
from rag_tools.tools.context import ToolContext
from rag_tools.tools.execution.generators import await_result, consume_generator, needs_event_loop
from rag_tools.tools.signature import Signature

RUN_METHOD_NAMES = ("run", "arun")

# The overrides that are running, by the id of the tool and the class. A base class may implement one method with the
# other, which must then not return to the override.
_active_overrides: ContextVar[frozenset[tuple[int, type]]] = ContextVar("active_overrides", default=frozenset())


def list_run_methods(owner: object) -> list[str]:
    """Return those of `run` and `arun` that a class or an instance defines itself."""
    attributes = vars(owner)
    return [name for name in RUN_METHOD_NAMES if name in attributes and not isinstance(attributes[name], _Forwarder)]


def add_forwarders(cls: type) -> None:
    """Add a forwarder to each base of `cls` that a `super()` call would skip."""
    definers = [(base, names) for base in cls.__mro__ if (names := list_run_methods(base))]
    for index, (base, names) in enumerate(definers):
        for name in set(RUN_METHOD_NAMES).difference(names):
            is_defined = [name in other_names for _, other_names in definers]
            if any(is_defined[:index]) and any(is_defined[index:]):
                setattr(base, name, _Forwarder(base, name, names[0]))


class _Forwarder:
    """Stands in for the method `name` of `owner`, and calls the other one. It acts only when `super()` finds it."""

    def __init__(self, owner: type, name: str, override_name: str) -> None:
        self._owner, self._name, self._override_name = owner, name, override_name

    def __get__(self, tool: object, cls: type) -> Any:
        overriding_classes = cls.__mro__[: cls.__mro__.index(self._owner)]
        is_super_call = any(self._name in list_run_methods(subclass) for subclass in overriding_classes)
        if tool is None or not is_super_call or (id(tool), self._owner) in _active_overrides.get():
            return getattr(super(self._owner, cls if tool is None else tool), self._name)
        return partial(self._acall_override if self._name == "arun" else self._call_override, tool)

    def _call_override(self, tool: object, /, *args: Any, **kwargs: Any) -> Any:
        invoke, _, context = self._bind_override(tool, [*args, *kwargs.values()])
        with _active_overrides.set(_active_overrides.get() | {(id(tool), self._owner)}):
            output = consume_generator(invoke(), context)
            return run_sync(await_result(output, context)) if needs_event_loop(output) else output

    async def _acall_override(self, tool: object, /, *args: Any, **kwargs: Any) -> Any:
        invoke, is_async, context = self._bind_override(tool, [*args, *kwargs.values()])
        with _active_overrides.set(_active_overrides.get() | {(id(tool), self._owner)}):
            return await await_result(invoke() if is_async else await run_in_thread(invoke), context)

    def _bind_override(self, tool: object, values: list[Any]) -> tuple[Callable[[], Any], bool, ToolContext]:
        """Return a call of the override, whether it is async, and its context. The two signatures may differ."""
        method = vars(self._owner)[self._override_name].__get__(tool, type(tool))
        signature = Signature(method)
        contexts = [value for value in values if isinstance(value, ToolContext)]
        if signature.takes_context and not contexts:
            raise TypeError(f"{self._owner.__name__}.{self._override_name} needs the ToolContext. Pass it to super().")
        arguments = (value for value in values if not isinstance(value, ToolContext))
        keywords = {parameter.name: value for parameter, value in zip(signature.parameters, arguments, strict=False)}
        context = contexts[0] if contexts else ToolContext()
        return partial(signature.invoke, method, keywords, context), signature.is_async, context
