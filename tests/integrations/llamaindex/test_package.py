import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest
from mypy import api as mypy_api

import rag_tools_llamaindex

ROOT = Path(__file__).parents[3]

# With --warn-unused-ignores, each `type: ignore` asserts that its line is a type error.
TYPED_PROGRAM = """
from typing import assert_type

from llama_index.core import Document as LlamaIndexDocument
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.tools import FunctionTool

from rag_tools import Document, KnowledgeBase, RAGTool, Tool
from rag_tools_llamaindex import SelectingAgent, SelectingReActAgent, from_llamaindex, to_llamaindex


def convert(tool: Tool, knowledge: KnowledgeBase, native: FunctionTool, documents: list[LlamaIndexDocument]) -> None:
    assert_type(to_llamaindex(tool, strict=True), FunctionTool)
    assert_type(to_llamaindex([tool]), list[FunctionTool])
    assert_type(to_llamaindex([knowledge]), list[BaseRetriever])
    assert_type(from_llamaindex(to_llamaindex(knowledge, k=3), budget=500), RAGTool)
    assert_type(from_llamaindex([native], timeout=1), list[Tool])
    assert_type(from_llamaindex(documents), list[Document])
    FunctionAgent(tools=to_llamaindex([tool]))
    assert_type(SelectingAgent([tool, native], k=3, system_prompt="Be brief."), SelectingAgent)
    SelectingReActAgent([tool], k=3)
    to_llamaindex(tool, stritc=True)  # type: ignore[call-overload]
    from_llamaindex(native, nmae="search")  # type: ignore[call-overload]
    SelectingAgent([tool], alow=[])  # type: ignore[call-arg]
"""


def test_all_lists_public_names():
    assert rag_tools_llamaindex.__all__ == [
        *("AgentOptions", "ApprovalRequest", "SelectingAgent", "SelectingReActAgent", "ToolProgress"),
        *("ToolSelectorRetriever", "from_llamaindex", "to_llamaindex"),
    ]


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("to_llamaindex", "source"),
        ("from_llamaindex", "source"),
        ("SelectingAgent", "tools"),
        ("ToolSelectorRetriever", "tools"),
    ],
)
def test_type_hints_resolve(name, parameter):
    member = getattr(rag_tools_llamaindex, name)
    assert parameter in get_type_hints(member.__init__ if isinstance(member, type) else member)


def test_type_checker_infers_results_and_rejects_misspelled_options(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("MYPYPATH", "integrations")
    output, errors, _ = mypy_api.run(["--config-file=", "--strict", "-c", TYPED_PROGRAM])
    assert output, errors
    assert [line for line in output.splitlines() if line.startswith("<string>")] == []


def test_import_without_llamaindex_names_extra():
    code = "import sys; sys.modules['llama_index'] = None; import rag_tools_llamaindex"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "rag-tools[llamaindex]" in process.stderr
