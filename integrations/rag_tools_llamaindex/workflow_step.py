"""The workflow step that is calling a tool or a tool retriever. LlamaIndex passes neither any information about it."""

import json
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, FunctionAgent, ToolCall
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.workflow import Context

from rag_tools import CitationRegistry, Passage
from rag_tools_llamaindex._private_api import get_run_id, get_start_event, get_step_event, get_workflow

# The store key of the turn's last citation number, from which a run that resumes from a checkpoint continues.
_CITATIONS_KEY = "rag_tools_citations"


@dataclass
class RunState:
    """What the concurrent steps of one run share in memory. A checkpoint does not include it."""

    run_id: str
    citations: CitationRegistry = field(default_factory=CitationRegistry)
    answered_request_ids: set[str] = field(default_factory=set)


# Each step has its own Context object, but the steps of a run have the same store.
_run_states: WeakKeyDictionary[object, RunState] = WeakKeyDictionary()


@dataclass(frozen=True)
class WorkflowStep:
    """A running step. `tool_call` is the model's call if the step executes one, and otherwise None."""

    context: Context[Any]
    tool_call: ToolCall | None

    @staticmethod
    def get_current() -> WorkflowStep | None:
        """Return the running step, or None outside a workflow."""
        if (event := get_step_event()) is None:
            return None
        return WorkflowStep(Context.get_step_context(), event if isinstance(event, ToolCall) else None)

    @property
    def run_state(self) -> RunState:
        """The state of the step's run."""
        store, run_id = self.context.store, get_run_id(self.context)
        if (state := _run_states.get(store)) is None or state.run_id != run_id:
            state = _run_states[store] = RunState(run_id)
        return state

    async def load_citations(self) -> CitationRegistry:
        """Return the citation registry of the agent's turn."""
        citations = self.run_state.citations
        record = await self.context.store.get(_CITATIONS_KEY, default=None)
        is_resumed = record is not None and get_start_event(self.context) is None
        # A reused Context may still hold the record of an earlier turn.
        if is_resumed and record["request"] == await self.context.store.get("user_msg_str", default=""):
            citations.restore([Passage("", "", number=record["last_number"])])
        return citations

    async def save_citations(self) -> None:
        """Store the last citation number. The passages are already in the tool results."""
        user_text = await self.context.store.get("user_msg_str", default="")
        if passages := self.run_state.citations.passages:
            await self.context.store.set(_CITATIONS_KEY, {"request": user_text, "last_number": passages[-1].number})

    async def get_agent(self) -> BaseWorkflowAgent | None:
        """Return the active agent, or None if the workflow is not an agent."""
        workflow = get_workflow(self.context)
        if isinstance(workflow, AgentWorkflow):
            return workflow.agents[await self.context.store.get("current_agent_name")]
        return workflow if isinstance(workflow, BaseWorkflowAgent) else None

    def get_run_deps(self, default: Any) -> Any:
        """Return the value of `run(deps=...)`, or `default` if there is none."""
        start_event = get_start_event(self.context)
        deps = None if start_event is None else start_event.get("deps")
        return default if deps is None else deps

    async def resolve_deps(self, bound_deps: Any) -> Any:
        """Return the first that is set of `run(deps=...)`, `bound_deps`, and the store's "deps" and "state"."""
        if (deps := self.get_run_deps(bound_deps)) is not None:
            return deps
        if (deps := await self.context.store.get("deps", default=None)) is not None:
            return deps
        return await self.context.store.get("state", default=None) or None

    async def find_malformed_arguments(self, agent: BaseWorkflowAgent | None) -> str | None:
        """Return the raw arguments of `tool_call` if they are not a JSON object.

        LlamaIndex completes truncated JSON and parses anything else as `{}`, so `{"path": "/tm` would run on `/tm`.
        """
        if self.tool_call is None or not isinstance(agent, FunctionAgent):
            return None
        scratchpad = await self.context.store.get(agent.scratchpad_key, default=[])
        for block in scratchpad[-1].blocks if scratchpad else ():
            if isinstance(block, ToolCallBlock) and block.tool_call_id == self.tool_call.tool_id:
                arguments = block.tool_kwargs
                return arguments if isinstance(arguments, str) and not _is_json_object(arguments) else None
        return None


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
