"""Python evaluates annotations lazily, so unquoted annotations may refer to undefined names."""

from functools import partial
from typing import TYPE_CHECKING, TypedDict, Unpack

import pytest
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema

from rag_tools import RAGTool, Tool, ToolContext, ToolDefinitionError, tool
from rag_tools_pipecat import from_pipecat

if TYPE_CHECKING:
    from sqlite3 import Connection, Row

    from pipecat.services.llm_service import FunctionCallParams


def test_context_and_result_types_can_be_undefined_at_runtime():
    @tool
    def read(key: int, context: ToolContext[Connection]) -> Row:
        return context.deps[key]

    assert list(read.schema["properties"]) == ["key"]
    assert read.call({"key": "1"}, deps=["a", "b"]).value == "b"


def test_a_method_may_return_its_own_class():
    class Counter:
        count = 0

        @tool
        def add(self, n: int) -> Counter:
            self.count += n
            return self

    counter = Counter()
    counter.add.call({"n": "2"})
    assert counter.count == 2


def test_class_and_schema_tools_accept_undefined_types():
    class Read(Tool):
        name = "read"

        def run(self, context: ToolContext[Connection]) -> Row:
            return context.deps

    def read(context: ToolContext[Connection]) -> Row:
        return context.deps

    assert Read().call(deps=7).value == 7
    assert Tool.from_schema({"name": "read"}, read).call(deps=7).value == 7


def test_partial_argument_can_have_an_undefined_type():
    def read(key: int, database: Connection):
        return database[key]

    assert tool(partial(read, database=["a"])).call({"key": 0}).value == "a"


class Options(TypedDict):
    rows: list[Row]


def receive_row(rows: Row): ...
def receive_rows(rows: list[Row] | None = None): ...
def receive_unpacked_options(**options: Unpack[Options]): ...
def receive_typed_dict(options: Options): ...


@pytest.mark.parametrize("function", [receive_row, receive_rows, receive_unpacked_options, receive_typed_dict])
def test_argument_of_undefined_type_is_rejected_by_name(function):
    with pytest.raises(ToolDefinitionError, match=r"\bRow\b"):
        tool(function)


def test_retriever_function_accepts_undefined_types():
    def search(query: str, k: int) -> list[Row]:
        return [f"All about {query}."]

    assert "All about owls." in RAGTool(search).call({"query": "owls"}).content


def test_pipecat_functions_accept_undefined_types():
    async def double(params: FunctionCallParams, n: int):
        await params.result_callback(n * 2)

    async def handler(params: FunctionCallParams):
        await params.result_callback("pong")

    assert from_pipecat(double).call({"n": "2"}).value == 4
    assert from_pipecat(FunctionSchema("ping", "Ping.", {}, [], handler=handler)).call().value == "pong"
