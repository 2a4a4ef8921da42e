"""Shows one turn: the question, the tool calls, the answer and its sources."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nicegui import ui
from nicegui.events import GenericEventArguments

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.tools.citations.markers import find_cited_numbers
from rag_tools.web.chat import StepStatus, ToolStep, Turn
from rag_tools.web.pages.document_dialog import DocumentDialog
from rag_tools.web.pages.elements import add_button, add_container, add_text
from rag_tools.web.safe_html import render_markdown

_CITATION_CLICK_HANDLER = """(event) => {
    const link = event.target.closest("a.citation");
    if (link) { event.preventDefault(); emit(Number(link.dataset.number)); }
}"""
_ICONS_AND_LABELS_BY_STATUS: dict[StepStatus, tuple[str, str]] = {
    "running": ("autorenew", "Running"),
    "awaiting_approval": ("lock", "Needs approval"),
    "done": ("check", ""),
    "failed": ("error_outline", "Failed"),
    "denied": ("block", "Denied"),
    "stopped": ("stop", "Stopped"),
}


class TurnView:
    """Elements are updated in place while the turn runs, so that focus and expanded sections are preserved."""

    def __init__(self, turn: Turn, dialog: DocumentDialog, on_decision: Callable[[], None]) -> None:
        self._turn, self._dialog, self._on_decision = turn, dialog, on_decision
        self._step_views: list[_StepView] = []
        self._rendered_answer = ""
        self._is_complete = False
        add_text(turn.question, "question plain-text")
        with add_container("response").props("aria-busy=true") as self._response:
            self._steps = add_container("steps")
            self._answer = ui.html().classes("answer markdown")
            self._answer.on("click", self._open_citation, js_handler=_CITATION_CLICK_HANDLER)
            self._spinner = ui.spinner("dots", size="1.75rem")

    def refresh(self) -> None:
        if self._is_complete:
            return
        turn = self._turn
        with self._steps:
            self._step_views += [_StepView(step, self._on_decision) for step in turn.steps[len(self._step_views) :]]
        for view in self._step_views:
            view.refresh()
        if turn.answer != self._rendered_answer:
            self._rendered_answer, self._answer.content = turn.answer, render_markdown(turn.answer, turn.sources)
        self._is_complete = turn.status != "running"
        is_awaiting_approval = any(step.status == "awaiting_approval" for step in turn.steps)
        self._spinner.visible = not (self._is_complete or is_awaiting_approval)
        if self._is_complete:
            with self._response.props("aria-busy=false"):
                if turn.notice:
                    add_text(turn.notice, "notice error" if turn.status == "failed" else "muted")
                self._add_sources()

    def _add_sources(self) -> None:
        cited_numbers = find_cited_numbers(self._turn.answer, self._turn.sources)
        other_numbers = [number for number in range(1, len(self._turn.sources) + 1) if number not in cited_numbers]
        if cited_numbers:
            with add_container("sources cited"):
                add_text("Sources", "caption")
                self._add_source_buttons(cited_numbers)
        if other_numbers:
            with add_container("sources uncited", "details"):
                with add_container("muted", "summary"):
                    add_text(f"Retrieved but not cited ({len(other_numbers)})", "inline-text")
                self._add_source_buttons(other_numbers)

    def _add_source_buttons(self, numbers: list[int]) -> None:
        for number in numbers:
            passage = self._turn.sources[number - 1]
            with add_container("source", "button").on("click", partial(self._dialog.show_passage, passage), args=[]):
                add_text(str(number), "citation")
                add_text(passage.citation)

    async def _open_citation(self, event: GenericEventArguments) -> None:
        await self._dialog.show_passage(self._turn.sources[event.args - 1])


class _StepView:
    def __init__(self, step: ToolStep, on_decision: Callable[[], None]) -> None:
        self._step, self._on_decision = step, on_decision
        self._rendered_step: ToolStep | None = None
        if step.preceding_text.strip():
            ui.html(render_markdown(step.preceding_text)).classes("markdown")
        with add_container("step") as self._container:
            with ui.element("details"):
                with ui.element("summary"):
                    self._icon = ui.icon("")
                    add_text(step.name, "tool-name")
                    add_text(step.summary, "ellipsis")
                    self._status = add_text(classes="status")
                add_text(step.arguments, "code")
                self._output = add_text(classes="code")
            self._progress = add_text(classes="progress ellipsis")
            self._approval = add_container("approval").props("role=alert")

    def refresh(self) -> None:
        step, previous_step = self._step, self._rendered_step
        if step == previous_step:
            return
        self._rendered_step = replace(step)
        self._container.props(f"data-status={step.status}")
        self._icon.name, self._status.text = _ICONS_AND_LABELS_BY_STATUS[step.status]
        output = replace_lone_surrogates(step.output)
        self._progress.text, self._output.text = (output, "") if step.status == "running" else ("", output)
        if previous_step is None or previous_step.status != step.status:
            with self._approval.clear():
                if step.status == "awaiting_approval":
                    self._add_approval_prompt()

    def _add_approval_prompt(self) -> None:
        add_text(f"Run {self._step.name} with these arguments?")
        add_text(self._step.arguments, "code")
        with add_container("actions"):
            add_button("Deny", partial(self._submit_decision, False))
            add_button("Approve", partial(self._submit_decision, True), is_primary=True)

    def _submit_decision(self, is_approved: bool) -> None:
        self._step.submit_decision(is_approved)
        self._on_decision()
