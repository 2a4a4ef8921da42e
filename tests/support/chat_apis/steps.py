"""The steps of a ChatServer's script."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call. `arguments` given as text is sent as it is, so it may be broken JSON."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def arguments_json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def call(name, arguments=None, /, **keywords):
    return Call(name, keywords if arguments is None else arguments)


@dataclass(frozen=True)
class Reply:
    """An assistant message: text, calls or both. `finish_reason` has Chat Completions' values on every API.

    On Responses and Anthropic, a current model reasons even without `reasoning`, and `items` are further output items
    or content blocks that precede the text, such as those of a built-in tool.
    """

    text: str | None = None
    calls: Sequence[Call] = ()
    finish_reason: str | None = None
    reasoning: str | None = None
    items: Sequence[dict] = ()


@dataclass(frozen=True)
class Failure:
    """An HTTP error. The SDK retries some statuses, and each retry takes a step: pass it `max_retries=0`."""

    status: int
    message: str = "Scripted failure."
    code: str | None = None


@dataclass(frozen=True)
class Dropped:
    """Streams `text`, then loses the connection; or with `cleanly`, ends the response with no finish reason."""

    text: str = ""
    cleanly: bool = False


@dataclass(frozen=True)
class Chunks:
    """A stream as a compatible server might send it. An item is a delta, a whole chunk (it has "choices" or "error"),
    or a function that is called at that point, to wait for an event. On Responses and Anthropic, an item is a whole
    event or a function."""

    items: Sequence[Any]
    finish_reason: str | None = "stop"
