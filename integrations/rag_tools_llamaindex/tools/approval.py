"""Approval of a tool call through `Context.wait_for_event`."""

import hashlib
import json
from itertools import count
from typing import Any

from llama_index.core.workflow import Event, HumanResponseEvent, InputRequiredEvent

from rag_tools import NotApprovedError, ToolCall
from rag_tools.adapters import as_json_data
from rag_tools_llamaindex._private_api import get_work_item_id
from rag_tools_llamaindex.workflow_step import WorkflowStep

# The default of `wait_for_event`.
DEFAULT_APPROVAL_TIMEOUT_SECONDS = 2000.0


class ApprovalRequest(InputRequiredEvent):
    """An event in a workflow's stream that asks whether a tool call may run.

    Respond with `handler.ctx.send_event(request.approve())` or `request.deny()`.

    Attributes:
        tool_name: The tool's name.
        tool_kwargs: The model's arguments, which have passed validation.
        tool_id: The id of the model's call, or None if other code called the tool.
        request_id: Identifies the call and its arguments, also after the run resumes from a checkpoint.
        prefix: A prompt to show, as in LlamaIndex's other requests for input.
    """

    tool_name: str
    tool_kwargs: dict[str, Any]
    tool_id: str | None
    request_id: str
    prefix: str

    def approve(self) -> HumanResponseEvent:
        """Return the event that lets the call run."""
        return HumanResponseEvent(response="yes", request_id=self.request_id)  # type: ignore[call-arg]

    def deny(self) -> HumanResponseEvent:
        """Return the event that gives the model an error result instead."""
        return HumanResponseEvent(response="no", request_id=self.request_id)  # type: ignore[call-arg]


class _UnsentEvent(Event):
    """No code sends this event. Waiting for it ends a step's execution without a result."""


class StepApprover:
    """Requests approval during one execution of a workflow step.

    `wait_for_event` aborts the step, and LlamaIndex executes the step again for each matching event.
    """

    def __init__(self, step: WorkflowStep, timeout: float | None) -> None:
        self._step = step
        self._timeout = timeout
        self._claimed_ids: set[str] = set()

    async def request_approval(self, call: ToolCall) -> bool:
        """Return whether the application approves `call`. This is an `on_approval` callback."""
        request = _build_request(call)
        try:
            response = await self._wait_for_response(request)
        except TimeoutError:
            message = f'"{call.name}" did not run, because no approval arrived within {self._timeout:g} seconds.'
            raise NotApprovedError(message) from None
        answered_ids = self._step.run_state.answered_request_ids
        if request.request_id in answered_ids - self._claimed_ids:
            # The response was sent twice. The execution that received it first produces the only result.
            await self._step.context.wait_for_event(_UnsentEvent, waiter_id=f"{request.request_id}:end", timeout=None)
        answered_ids.add(request.request_id)
        self._claimed_ids.add(request.request_id)
        decision = response.get("response")
        return decision is True or (isinstance(decision, str) and decision.strip().lower() in ("yes", "y"))

    def release_claims(self) -> None:
        """Let the step's next execution use the same responses, because this one was interrupted."""
        self._step.run_state.answered_request_ids -= self._claimed_ids

    async def _wait_for_response(self, request: ApprovalRequest) -> HumanResponseEvent:
        attempts = count()
        while True:
            response = await self._step.context.wait_for_event(
                HumanResponseEvent,
                waiter_event=request,
                waiter_id=f"{request.request_id}:{next(attempts)}",
                requirements={"request_id": request.request_id},
                timeout=self._timeout,
            )
            # A checkpoint omits `requirements`, so a run that has just resumed may deliver another call's response.
            if response.get("request_id") == request.request_id:
                return response


def _build_request(call: ToolCall) -> ApprovalRequest:
    arguments = as_json_data(call.arguments)
    arguments_json = json.dumps(arguments, sort_keys=True)
    # Some providers repeat call ids, and other code may pass different arguments when its step executes again.
    identity = repr((get_work_item_id(), call.id, call.name, arguments_json))
    return ApprovalRequest(
        tool_name=call.name,
        tool_kwargs=arguments,
        tool_id=call.id,
        request_id=hashlib.sha256(identity.encode()).hexdigest()[:32],
        prefix=f"Run {call.name} with {arguments_json}? (yes/no) ",
    )
