"""Query engines, chat engines and agents as tools that return an answer and its sources."""

from typing import Any

from llama_index.core.agent.workflow import AgentOutput, AgentWorkflow, BaseWorkflowAgent, ToolCallResult
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, StreamingResponse
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.query_engine import CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.workflow import InputRequiredEvent
from pydantic import AliasChoices, BaseModel, Field

from rag_tools import Passage, Tool, ToolContext, ToolError, ToolResult, run_sync
from rag_tools.adapters import run_in_thread
from rag_tools_llamaindex._private_api import copy_chat_engine, has_async_retrieve
from rag_tools_llamaindex.retrieval import extract_sources
from rag_tools_llamaindex.tool_context import share_tool_context
from rag_tools_llamaindex.tools.exported import ToolProgress
from rag_tools_llamaindex.tools.outputs import import_output


class QueryArguments(BaseModel):
    query: str = Field(
        description="The question, complete without the conversation.",
        validation_alias=AliasChoices("query", "input"),
        min_length=1,
    )


class _EngineTool[Engine](Tool):
    """A tool that passes one query to `engine`. Subclasses supply the default name and description."""

    parameters_type = QueryArguments
    name = "query_documents"
    description = "Answer a question from the documents in the knowledge base."

    def __init__(
        self,
        engine: Engine,
        *,
        name: str | None = None,
        description: str | None = None,
        return_direct: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.engine = engine
        self._set_defaults()
        self.name = name or self.name
        self.description = description or self.description
        self.return_direct = return_direct
        self.timeout = timeout

    def _set_defaults(self) -> None:
        """Set the attributes whose defaults depend on `engine`."""


class ImportedQueryEngine(_EngineTool[BaseQueryEngine]):
    """A query engine as a tool. A streamed answer is reported as progress."""

    is_retrieval = True

    def run(self, arguments: QueryArguments, ctx: ToolContext) -> ToolResult:
        return run_query(self.engine, arguments.query, ctx)

    async def arun(self, arguments: QueryArguments, ctx: ToolContext) -> ToolResult:
        return await arun_query(self.engine, arguments.query, ctx)


class ImportedChatEngine(_EngineTool[BaseChatEngine]):
    """A chat engine as a tool. Each call has an empty history, because one tool serves many users."""

    def _set_defaults(self) -> None:
        self.is_retrieval = not isinstance(self.engine, SimpleChatEngine)
        if not self.is_retrieval:
            self.name, self.description = "ask_assistant", "Ask an assistant a question."

    def run(self, arguments: QueryArguments, ctx: ToolContext) -> ToolResult:
        with share_tool_context(ctx):
            return _build_result(copy_chat_engine(self.engine).chat(arguments.query, chat_history=[]))

    async def arun(self, arguments: QueryArguments, ctx: ToolContext) -> ToolResult:
        with share_tool_context(ctx):
            return _build_result(await copy_chat_engine(self.engine).achat(arguments.query, chat_history=[]))


class ImportedAgent(_EngineTool[BaseWorkflowAgent | AgentWorkflow]):
    """An agent as a tool. Each call is a new run, which receives the caller's `deps`."""

    def _set_defaults(self) -> None:
        agent = self.engine.agents[self.engine.root_agent] if isinstance(self.engine, AgentWorkflow) else self.engine
        self.name, self.description = agent.name, agent.description

    async def run(self, arguments: QueryArguments, ctx: ToolContext) -> ToolResult:
        handler = self.engine.run(user_msg=arguments.query, deps=ctx.deps)
        sources: list[Passage] = []
        try:
            async for event in handler.stream_events():
                if isinstance(event, ToolCallResult):
                    sources += [source for source in import_output(event.tool_output).sources if source not in sources]
                elif isinstance(event, ToolProgress):
                    ctx.progress(event.item)
                elif isinstance(event, InputRequiredEvent):
                    raise ToolError(f'"{self.name}" requested user input, which an agent used as a tool cannot get.')
            output: AgentOutput = await handler
        finally:
            # The run is a separate task, so a timeout or an error here does not stop it.
            if not handler.is_done():
                await handler.cancel_run()
        value = output if output.structured_response is None else output.structured_response
        return ToolResult(str(output), value, sources=tuple(sources))


def run_query(engine: BaseQueryEngine, query: str, ctx: ToolContext) -> ToolResult:
    """Query `engine`, and report a streamed answer as progress."""
    with share_tool_context(ctx):
        response = engine.query(query)
    if isinstance(response, AsyncStreamingResponse):
        response = run_sync(_aconsume_stream(response, ctx))
    elif isinstance(response, StreamingResponse):
        response = _consume_stream(response, ctx)
    return _build_result(response, engine)


async def arun_query(engine: BaseQueryEngine, query: str, ctx: ToolContext) -> ToolResult:
    """Run `run_query` without blocking the event loop."""
    if not _has_async_query(engine):
        return await run_in_thread(run_query, engine, query, ctx)
    with share_tool_context(ctx):
        response = await engine.aquery(query)
    if isinstance(response, AsyncStreamingResponse):
        response = await _aconsume_stream(response, ctx)
    elif isinstance(response, StreamingResponse):
        response = await run_in_thread(_consume_stream, response, ctx)
    return _build_result(response, engine)


def _has_async_query(engine: BaseQueryEngine) -> bool:
    """Return False if `aquery` reaches a LlamaIndex default that runs sync code on the event loop."""
    if isinstance(engine, RetrieverQueryEngine):
        return has_async_retrieve(engine.retriever)
    if isinstance(engine, CustomQueryEngine):
        return type(engine).acustom_query is not CustomQueryEngine.acustom_query
    return True


def _consume_stream(response: StreamingResponse, ctx: ToolContext) -> Any:
    if response.response_txt is None:
        chunks = []
        for chunk in response.response_gen:
            if ctx.cancelled:
                break
            chunks.append(chunk)
            if chunk:
                ctx.progress(chunk)
        response.response_txt = "".join(chunks)
    return response.get_response()


async def _aconsume_stream(response: AsyncStreamingResponse, ctx: ToolContext) -> Any:
    async for chunk in response.async_response_gen():
        if chunk:
            ctx.progress(chunk)
    return await response.get_response()


def _build_result(response: Any, engine: BaseQueryEngine | None = None) -> ToolResult:
    value = response.response if isinstance(response, PydanticResponse) else response
    return ToolResult(str(response), value, sources=extract_sources(response, getattr(engine, "retriever", None)))
