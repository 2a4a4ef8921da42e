"""The result of selecting tools for one query."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rag_tools.errors import UsageError
from rag_tools.tools import ProgressCallback
from rag_tools.tools.context import ChatModel
from rag_tools.tools.formats import Format, check_format
from rag_tools.tools.result import ToolResult
from rag_tools.tools.schema.requests import adapt_definitions
from rag_tools.tools.schema.traversal import Schema
from rag_tools.tools.tool import Tool
from rag_tools.tools.toolbox import Toolbox

Reason = Literal["ranked", "always", "pinned", "in use"]

_SIGNAL_NAMES = ("meaning", "keywords", "words", "history", "supplies")


@dataclass(frozen=True)
class Choice:
    """One selected tool.

    Attributes:
        tool: The tool.
        position: Its sort key in catalog order.
        reason: Why it is offered.
        score: Its score, from 0 to 1.
        signals: The scores behind `score`: "meaning" (the dense score), "keywords" (BM25), "words" (the best word's
            dense score), "documents" (a retrieval tool's best passage), "history" (from earlier turns) and "supplies"
            (the prerequisite boost), where they apply.
        schema: Its parameters as the model sees them, with enums narrowed.
        enums: The values kept of each narrowed enum, by dotted parameter path.
    """

    tool: Tool
    position: int
    reason: Reason
    score: float
    signals: Mapping[str, float]
    schema: Schema
    enums: Mapping[str, list[Any]]

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.tool.name


@dataclass(frozen=True, repr=False)
class Selection:
    """The tools selected for one query.

    Attributes:
        choices: The ranked tools, best first, followed by the `always`, pinned and in-use tools.
        left_out: The number of allowed tools that are not offered.
        keywords_only: Whether the embedder failed, so that only BM25 scores were used.
    """

    choices: Sequence[Choice]
    left_out: int
    keywords_only: bool = False

    def __repr__(self) -> str:
        return f"Selection({self.names}, left_out={self.left_out})"

    @property
    def names(self) -> list[str]:
        """The tools' names, in the order of `choices`."""
        return [choice.name for choice in self.choices]

    @property
    def tools(self) -> list[Tool]:
        """The tools, in the order of `choices`."""
        return [choice.tool for choice in self.choices]

    @property
    def scores(self) -> list[float]:
        """The tools' scores, from 0 to 1. They are comparable only within one selection."""
        return [choice.score for choice in self.choices]

    @property
    def ranked(self) -> list[str]:
        """The names of the tools that were selected by rank, best first."""
        return [choice.name for choice in self.choices if choice.reason == "ranked"]

    @property
    def offered(self) -> list[Tool]:
        """The tools in catalog order, as in `definitions`."""
        return [choice.tool for choice in self._sort_by_position()]

    def schema(self, name: str) -> Schema:
        """Return a tool's parameters as the model sees them, with enums narrowed.

        Args:
            name: The name of a selected tool.

        Returns:
            A JSON Schema.

        Raises:
            UsageError: The tool was not selected.
        """
        for choice in self.choices:
            if choice.name == name:
                return choice.schema
        raise UsageError(f'"{name}" was not selected. The selection has: {", ".join(self.names)}.')

    def definitions(self, format: Format = "openai", strict: bool = False) -> list[dict[str, Any]]:
        """Return the `tools` of a model request.

        Args:
            format: The provider's definition format.
            strict: Whether to use the provider's strict mode.

        Returns:
            The definitions in catalog order, so that the same tools serialize identically and hit a prompt cache.

        Raises:
            UsageError: `format` is unknown.
        """
        check_format(format)
        return adapt_definitions(
            choice.tool.definition(format, strict, choice.schema) for choice in self._sort_by_position()
        )

    def run(
        self,
        calls: Iterable[Any] | None,
        deps: Any = None,
        *,
        host: Any = None,
        model: ChatModel | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> list[ToolResult]:
        """Run a model's tool calls, as `Toolbox.run` does.

        Args:
            calls: The calls, as SDK objects, dicts or `ToolCall`s.
            deps: The value of `ToolContext.deps`.
            host: The value of `ToolContext.host`.
            model: The chat model that the tools may use.
            on_progress: Receives the tools' progress reports.

        Returns:
            The results in call order. A call to a tool outside the selection does not run, and gets an error result.
        """
        return Toolbox(self.tools).run(calls, deps, host=host, model=model, on_progress=on_progress)

    async def arun(
        self,
        calls: Iterable[Any] | None,
        deps: Any = None,
        *,
        host: Any = None,
        model: ChatModel | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> list[ToolResult]:
        """Run a model's tool calls asynchronously. See `run`."""
        return await Toolbox(self.tools).arun(calls, deps, host=host, model=model, on_progress=on_progress)

    def explain(self) -> str:
        """Return a text table of each tool's score and signals, with the enum values that were kept."""
        has_documents = any("documents" in choice.signals for choice in self.choices)
        signal_names = (*_SIGNAL_NAMES, "documents") if has_documents else _SIGNAL_NAMES
        name_width = max(map(len, ["tool", *self.names]))
        lines = [f"{'tool':{name_width}}  reason  score" + "".join(f"{name:>10}" for name in signal_names)]
        for choice in self.choices:
            signals = choice.signals
            cells = (f"{signals[name]:10.2f}" if name in signals else f"{'-':>10}" for name in signal_names)
            lines.append(f"{choice.name:{name_width}}  {choice.reason:6}  {choice.score:5.3f}{''.join(cells)}")
            lines += [f"  {path}: {', '.join(map(str, values))}" for path, values in choice.enums.items()]
        lines.append(f"{len(self.choices)} offered, {self.left_out} left out")
        if self.keywords_only:
            lines.append("The embedder failed, so the tools were ranked by keywords alone.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `explain` as JSON-serializable data."""
        tools = [
            {
                "name": choice.name,
                "reason": choice.reason,
                "score": choice.score,
                "signals": choice.signals,
                "enums": choice.enums,
            }
            for choice in self.choices
        ]
        return {"tools": tools, "left_out": self.left_out, "keywords_only": self.keywords_only}

    def _sort_by_position(self) -> list[Choice]:
        return sorted(self.choices, key=lambda choice: choice.position)
