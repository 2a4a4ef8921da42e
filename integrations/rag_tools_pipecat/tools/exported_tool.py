"""A Tool as a Pipecat function."""

from contextlib import aclosing
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pipecat.adapters.llm.schemas.direct_function import tool_options
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames.frames import TTSSpeakFrame
from pipecat.services.llm_service import FunctionCallParams

from rag_tools import ApprovalCallback, ChatModel, Tool, ToolResult, legal_name
from rag_tools.adapters import inline_references
from rag_tools_pipecat.messages import ToolProgressFrame, get_turn_citations, push_frame, send_result
from rag_tools_pipecat.models import PipecatChatModel


@dataclass(frozen=True)
class ExportOptions:
    deps: Any = None
    model: ChatModel | None = None
    speak_progress: bool = False
    cancel_on_interruption: bool = True
    on_approval: ApprovalCallback | None = None

    @property
    def are_defaults(self) -> bool:
        objects = (self.deps, self.model, self.on_approval)
        return all(value is None for value in objects) and not self.speak_progress and self.cancel_on_interruption


class ExportedTool(FunctionSchema):
    """A schema with a handler, so listing it in an `LLMContext` also registers the handler."""

    def __init__(self, tool: Tool, options: ExportOptions) -> None:
        self.tool, self.options = tool, options
        # Most of Pipecat's adapters send only `properties` and `required`, so the schema must have no `$defs`.
        self._parameters = inline_references(tool.portable_schema)

        @tool_options(cancel_on_interruption=options.cancel_on_interruption)  # type: ignore[untyped-decorator]
        async def handle_call(params: FunctionCallParams) -> None:
            await send_result(params, await self._run_tool(params))

        properties, required = self._parameters["properties"], self._parameters.get("required", [])
        super().__init__(legal_name(tool.name), tool.description, properties, required, handle_call)

    def to_default_dict(self) -> dict[str, Any]:
        """Include the whole schema, for the adapters that can send more than `properties` and `required`."""
        return {**super().to_default_dict(), "parameters": deepcopy(self._parameters)}

    async def _run_tool(self, params: FunctionCallParams) -> ToolResult:
        deps = params.app_resources if self.options.deps is None else self.options.deps
        model = self.options.model or PipecatChatModel(params.llm)
        stream = self.tool.astream(
            params.arguments,
            deps,
            call_id=params.tool_call_id,
            host=params,
            model=model,
            on_approval=self.options.on_approval,
            citations=get_turn_citations(params.context),
        )
        async with aclosing(stream) as items:
            while not isinstance(item := await anext(items), ToolResult):
                await push_frame(params, ToolProgressFrame(self.tool.name, params.tool_call_id, item))
                if self.options.speak_progress and isinstance(item, str):
                    await push_frame(params, TTSSpeakFrame(item, append_to_context=False))
        return item
