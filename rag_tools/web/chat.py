"""A visitor's conversation: what the page shows, and the history that the model sees."""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Literal

from rag_tools.agent import Conversation
from rag_tools.tools.passage import Passage

type StepStatus = Literal["running", "awaiting_approval", "done", "failed", "denied", "stopped"]


@dataclass
class ToolStep:
    """One tool call of a turn.

    Attributes:
        name: The tool's name.
        arguments: The arguments, as JSON text.
        summary: The values of the arguments, for a single line.
        preceding_text: What the model wrote before the call.
        output: The latest progress report, and then the result.
        decision: Receives the visitor's decision while `status` is "awaiting_approval". It is not stored.
    """

    name: str
    arguments: str
    summary: str = ""
    preceding_text: str = ""
    status: StepStatus = "running"
    output: str = ""
    decision: asyncio.Future[bool] | None = None

    def submit_decision(self, is_approved: bool) -> None:
        if self.decision is not None and not self.decision.done():
            self.decision.set_result(is_approved)


@dataclass
class Turn:
    """A question and its answer. `notice` says why the answer is incomplete, if it is."""

    question: str
    answer: str = ""
    steps: list[ToolStep] = field(default_factory=list)
    sources: list[Passage] = field(default_factory=list)
    status: Literal["running", "done", "failed"] = "running"
    notice: str = ""

    def finish(self, notice: str = "", *, has_failed: bool = False) -> None:
        self.status, self.notice = "failed" if has_failed else "done", notice
        for step in self.steps:
            if step.status in ("running", "awaiting_approval"):
                step.status = "stopped"


@dataclass
class Chat:
    visitor_id: str
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    turns: list[Turn] = field(default_factory=list)
    conversation: Conversation = field(default_factory=Conversation)
    is_deleted: bool = False

    @property
    def is_answering(self) -> bool:
        return bool(self.turns) and self.turns[-1].status == "running"
