"""Applies the events of an agent's stream to a `Turn`."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from rag_tools.agent.events import Event, Reply, ToolFinished, ToolProgress, ToolStarted
from rag_tools.tools import CitationRegistry, NotApprovedError, ToolCall, ToolResult
from rag_tools.web.chat import StepStatus, ToolStep, Turn

_MAX_OUTPUT_CHARACTERS = 4000
_MAX_SUMMARY_CHARACTERS = 200
_NOTICES_BY_STOP_REASON = {
    "length": "The answer was cut short at the model's output limit.",
    "content_filter": "The answer was cut short by the provider's content filter.",
    "max_steps": "The answer was cut short at the limit on tool calls.",
}


@dataclass
class _RecordedCall:
    call: ToolCall
    step: ToolStep
    result: ToolResult | None = None


class TurnRecorder:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._calls: list[_RecordedCall] = []

    def record_event(self, event: Event) -> None:
        match event:
            case str():
                self._turn.answer += event
            case ToolStarted(call=call):
                self._get_recorded_call(call)
            case ToolProgress(call=call, item=item):
                self._get_recorded_call(call).step.output = _truncate_output(str(item))
            case ToolFinished(call=call, result=result):
                self._record_result(self._get_recorded_call(call), result)
            case Reply():
                self._turn.answer, self._turn.sources = event.content, event.sources
                default_notice = "" if event.content else "The model gave no answer."
                self._turn.notice = _NOTICES_BY_STOP_REASON.get(event.stop_reason, default_notice)

    async def request_approval(self, call: ToolCall) -> bool:
        """Wait for the visitor's decision. This is the agent's `on_approval`."""
        await asyncio.sleep(0)  # Lets the events of earlier calls arrive, so that the steps stay in call order.
        identity = ("running", call.name, _format_arguments(call)[0])
        steps = (recorded.step for recorded in self._calls if recorded.call.id == call.id)
        step = next((step for step in steps if (step.status, step.name, step.arguments) == identity), None)
        is_nested = step is None
        if step is None:  # A tool is calling another tool. The visitor must see that call.
            step = self._add_step(call)
        step.status, step.decision = "awaiting_approval", asyncio.get_running_loop().create_future()
        is_approved = await step.decision
        approved_status: StepStatus = "done" if is_nested else "running"  # A nested call reports no result.
        step.status = approved_status if is_approved else "denied"
        return is_approved

    def _get_recorded_call(self, call: ToolCall) -> _RecordedCall:
        """Return the unfinished call with that id, adding it if it is new. Some servers reuse ids in later steps."""
        for recorded in self._calls:
            if recorded.call.id == call.id and recorded.result is None:
                return recorded
        self._calls.append(_RecordedCall(call, self._add_step(call)))
        return self._calls[-1]

    def _add_step(self, call: ToolCall) -> ToolStep:
        step = ToolStep(call.name, *_format_arguments(call), preceding_text=self._turn.answer)
        self._turn.steps.append(step)
        self._turn.answer = ""
        return step

    def _record_result(self, recorded: _RecordedCall, result: ToolResult) -> None:
        recorded.result, recorded.step.output = result, _truncate_output(result.content)
        if isinstance(result.exception, NotApprovedError):
            recorded.step.status = "denied"
        else:
            recorded.step.status = "failed" if result.is_error else "done"
        # The agent reports its numbers only in the Reply. Numbering in call order, as it does, gives links to an
        # answer that is still streaming or was stopped.
        registry = CitationRegistry()
        for call in self._calls:
            if call.result is not None:
                registry.number_result(call.result)
        self._turn.sources = registry.passages


def _format_arguments(call: ToolCall) -> tuple[str, str]:
    """Return the arguments as complete JSON, and their values as a short summary."""
    arguments = call.arguments or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    summary = ", ".join(map(str, arguments.values())) if isinstance(arguments, dict) else str(arguments)
    return json.dumps(arguments, ensure_ascii=False, indent=2, default=str), summary[:_MAX_SUMMARY_CHARACTERS]


def _truncate_output(text: str) -> str:
    return text if len(text) <= _MAX_OUTPUT_CHARACTERS else f"{text[:_MAX_OUTPUT_CHARACTERS]}…"
