"""Tools that use features of only one framework."""

from typing import Annotated

import langchain_core.tools as langchain
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.retrievers import BaseRetriever
from langgraph.types import Command
from llama_index.core import retrievers
from llama_index.core.base.response.schema import Response, StreamingResponse
from llama_index.core.llms import ImageBlock, TextBlock
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool, ToolMetadata, ToolOutput
from llama_index.core.tools.tool_spec.base import BaseToolSpec
from llama_index.core.tools.types import BaseTool as LlamaIndexTool
from pydantic import BaseModel, Field

from rag_tools import Image, Tool, ToolContext, ToolError, ToolResult
from tests.conformance.case import record_call, register_case, register_factory

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
COUNT = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}, "required": ["n"]}
NATIVE, LANGCHAIN, LLAMAINDEX = ("native",), ("langchain",), ("llamaindex",)


class Count(BaseModel):
    n: int = Field(le=5)


class Letter(BaseModel):
    sender: str = Field(alias="from")


@register_factory(
    "a class tool",
    "native",
    arguments={"n": 1},
    expected_arguments={"count": Count(n=1)},
    expected_reply={"n": 2},
    value=Count(n=2),
)
class Increment(Tool):
    name = "increment"
    parameters_type = response_type = Count

    async def run(self, count):
        record_call(count=count)
        return {"n": count.n + 1}


@register_factory("a builder tool", "native", arguments={"n": 1}, invalid_arguments=({"n": "x"},))
def create_builder_tool():
    return Tool.make("built", "Built.").add_property("n", "integer", required=True).set_callable(record_call)


@register_factory(
    "a dict schema", "native", arguments={"n": 9}, is_rejected=True, expected_reply="5", invalid_arguments=({"n": 9},)
)
def create_schema_tool():
    return Tool.from_schema({"name": "count", "input_schema": COUNT}, record_call)


@register_case("progress from a generator", sources=NATIVE, progress=("one", "two"), hidden_texts=("two",))
def yield_progress():
    yield from ("one", "two")
    return record_call()


@register_case("progress from an async generator", sources=NATIVE, progress=("do", "ne"))
async def yield_progress_async():
    record_call()
    yield "do"
    yield "ne"


@register_case(
    "the application's deps",
    sources=NATIVE,
    expected_arguments={"tenant": "ours", "has_id": True},
    progress=("working",),
)
def read_context(ctx: ToolContext):
    ctx.progress("working")
    return record_call(tenant=ctx.deps["tenant"], has_id=bool(ctx.call_id))


@register_case("a ToolError", sources=NATIVE, is_error=True, expected_reply="Out of stock")
def raise_tool_error():
    record_call()
    raise ToolError("Out of stock")


@register_case("an artifact", sources=NATIVE, value={"rows": "kept-back"}, hidden_texts=("kept-back",))
def return_artifact():
    return ToolResult(record_call(), artifact={"rows": "kept-back"})


@register_case("an image", sources=NATIVE, images=1)
def return_image():
    return [record_call(), Image(PIXEL)]


@register_factory(
    "a BaseTool subclass with return_direct",
    "langchain",
    arguments={"n": 1},
    return_direct=True,
    invalid_arguments=({"n": 9},),
)
class Subclass(langchain.BaseTool):
    name: str = "subclass"
    description: str = "A subclass."
    args_schema: type[BaseModel] = Count
    return_direct: bool = True

    def _run(self, n):
        return record_call(n=n)


@register_factory("a single-string Tool", "langchain", arguments={"__arg1": "a"}, expected_arguments={"text": "a"})
def create_single_string_tool():
    return langchain.Tool("single", lambda text: record_call(text=text), "Takes one string.")


@register_factory(
    "a dict args_schema",
    "langchain",
    arguments={"n": 9},
    is_rejected=True,
    expected_reply="5",
    invalid_arguments=({"n": 9},),
)
def create_dict_schema_tool():
    return langchain.StructuredTool(name="count", description="Counts.", args_schema=COUNT, func=record_call)


@register_factory(
    "an args_schema with the alias from", "langchain", arguments={"from": "a"}, expected_arguments={"sender": "a"}
)
def create_aliased_tool():
    return langchain.StructuredTool(name="send", description="Sends.", args_schema=Letter, func=record_call)


@register_factory("content and artifact", "langchain", value={"rows": "kept-back"}, hidden_texts=("kept-back",))
def create_artifact_tool():
    return langchain.StructuredTool.from_function(
        lambda: (record_call(), {"rows": "kept-back"}),
        name="rows",
        description="Rows.",
        response_format="content_and_artifact",
    )


@register_factory("a handled ToolException", "langchain", is_error=True, expected_reply="Out of stock")
def create_error_handling_tool():
    def order():
        """Orders."""
        record_call()
        raise langchain.ToolException("Out of stock")

    return langchain.StructuredTool.from_function(order, handle_tool_error=True)


@register_case(
    "InjectedToolArg, which the model tries to fill",
    sources=LANGCHAIN,
    arguments={"n": 1, "tenant": "theirs"},
    expected_arguments={"n": 1, "tenant": "ours"},
    violates_schema=True,
)
def receive_injected_argument(n: int, tenant: Annotated[str, langchain.InjectedToolArg]):
    return record_call(n=n, tenant=tenant)


@register_case(
    "ToolRuntime's context and stream", sources=LANGCHAIN, expected_arguments={"tenant": "ours"}, progress=("working",)
)
def read_runtime(runtime: ToolRuntime[dict]):
    runtime.stream_writer("working")
    return record_call(tenant=runtime.context["tenant"])


@register_case("a Command that only replies", sources=LANGCHAIN, hidden_texts=("Command",))
def return_command(call_id: Annotated[str, langchain.InjectedToolCallId]):
    return Command(update={"messages": [ToolMessage(record_call(), tool_call_id=call_id)]})


@register_case("an image content block", sources=LANGCHAIN, images=1)
def return_image_block():
    return [{"type": "text", "text": record_call()}, {"type": "image", "base64": PIXEL, "mime_type": "image/png"}]


@register_factory("a retriever tool", "langchain", arguments={"query": "tides"}, expected_reply="High tide is at six")
def create_langchain_retriever_tool():
    class Tides(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            record_call(query=query)
            return [Document("High tide is at six.")]

    return langchain.create_retriever_tool(Tides(), "tides", "Tide tables.")


@register_factory(
    "partial_params, which the model tries to fill",
    "llamaindex",
    arguments={"n": 1, "tenant": "theirs"},
    expected_arguments={"n": 1, "tenant": "ours"},
    violates_schema=True,
)
def create_partial_params_tool():
    def count(n: int, tenant: str):
        return record_call(n=n, tenant=tenant)

    return FunctionTool.from_defaults(count, partial_params={"tenant": "ours"})


@register_factory(
    "an fn_schema with the alias from", "llamaindex", arguments={"from": "a"}, expected_arguments={"sender": "a"}
)
def create_aliased_schema_tool():
    return FunctionTool.from_defaults(lambda sender: record_call(sender=sender), name="send", fn_schema=Letter)


@register_factory("a method of a tool spec", "llamaindex", arguments={"n": 1})
def create_spec_tool():
    class Spec(BaseToolSpec):
        spec_functions = ["count"]

        def count(self, n: int):
            """Counts."""
            return record_call(n=n)

    return Spec().to_tool_list()[0]


@register_factory(
    "a sync-only BaseTool with an error output",
    "llamaindex",
    arguments={"n": 1},
    is_error=True,
    expected_reply="Out of stock",
)
class SyncOnly(LlamaIndexTool):
    metadata = ToolMetadata("Orders.", "order", Count)

    def __call__(self, n):
        record_call(n=n)
        return ToolOutput(tool_name="order", content="Out of stock", raw_input={}, raw_output=None, is_error=True)


@register_case("content blocks with an image", sources=LLAMAINDEX, images=1)
def return_blocks():
    return [TextBlock(text=record_call()), ImageBlock(image=PIXEL, image_mimetype="image/png")]


NODES = [NodeWithScore(node=TextNode(text="High tide is at six.", metadata={"file_name": "tides.md"}), score=1.0)]


class Engine(CustomQueryEngine):
    is_streaming: bool = False

    def custom_query(self, query_str):
        record_call(input=query_str)
        return StreamingResponse(iter(["At ", "six."]), NODES) if self.is_streaming else Response("At six.", NODES)


@register_factory("a QueryEngineTool", "llamaindex", arguments={"input": "tides"}, expected_reply="At six.")
def create_query_engine_tool():
    return QueryEngineTool.from_defaults(Engine())


@register_factory(
    "a streaming QueryEngineTool",
    "llamaindex",
    arguments={"input": "tides"},
    expected_reply="At six.",
    progress=("At ", "six."),
)
def create_streaming_engine_tool():
    return QueryEngineTool.from_defaults(Engine(is_streaming=True))


@register_factory("a RetrieverTool", "llamaindex", arguments={"input": "tides"}, expected_reply="High tide is at six")
def create_llamaindex_retriever_tool():
    class Tides(retrievers.BaseRetriever):
        def _retrieve(self, query_bundle):
            record_call(input=query_bundle.query_str.split()[-1])
            return NODES

    return RetrieverTool.from_defaults(Tides())
