"""The tools that one run may use. An allowlist holds names, so that a checkpoint can store it. None allows all."""

from collections.abc import Iterator
from typing import Any

from llama_index.core.workflow import Context, StartEvent

from rag_tools import Allow, ToolSelector, UsageError
from rag_tools.adapters import build_tool_predicate
from rag_tools_llamaindex._private_api import get_start_event

type Allowlist = set[str] | None

# The store key that the application sets, for restrictions that must apply before a run's first step.
_APPLICATION_KEY = "allowed_tools"
# The store key for `run(allow=...)`, because a run that resumes from a checkpoint receives no keywords.
_RUN_KEY = "rag_tools_allow"


def resolve_allowlist(allow: Allow, selector: ToolSelector) -> Allowlist:
    """Return the names of the tools in `selector` that `allow` permits."""
    predicate = build_tool_predicate(allow)
    return None if predicate is None else {tool.name for tool in selector if predicate(tool)}


def intersect_allowlists(first: Allowlist, second: Allowlist) -> Allowlist:
    """Return the names that both allowlists permit."""
    return second if first is None else first if second is None else first & second


async def save_run_allowlist(context: Context[Any], start_event: StartEvent, selector: ToolSelector) -> Allowlist:
    """Resolve `run(allow=...)`, save it in the store and return it."""
    if isinstance(start_event.get("allow"), Iterator):
        start_event["allow"] = list(start_event["allow"])
    allowlist = resolve_allowlist(start_event.get("allow"), selector)
    user_text = await context.store.get("user_msg_str", default="")
    record = {"request": user_text, "names": None if allowlist is None else sorted(allowlist)}
    if record != await context.store.get(_RUN_KEY, default=None):
        await context.store.set(_RUN_KEY, record)
    return allowlist


async def load_allowlist(context: Context[Any], selector: ToolSelector) -> Allowlist:
    """Return the tools that both the run and the application's "allowed_tools" permit."""
    application_allowlist = resolve_allowlist(await context.store.get(_APPLICATION_KEY, default=None), selector)
    if (start_event := get_start_event(context)) is not None:
        return intersect_allowlists(await save_run_allowlist(context, start_event, selector), application_allowlist)
    record = await context.store.get(_RUN_KEY, default=None)
    # A reused Context may still hold the record of an earlier run.
    if record is not None and record["request"] == await context.store.get("user_msg_str", default=""):
        return intersect_allowlists(resolve_allowlist(record["names"], selector), application_allowlist)
    if application_allowlist is None:
        raise UsageError(
            "This checkpoint is from before the run's first step, so it does not record which tools the run may use. "
            f'Start the run again, or first call: await ctx.store.set("{_APPLICATION_KEY}", names).'
        )
    return application_allowlist
