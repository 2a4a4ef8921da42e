import inspect
import subprocess
import sys
import typing

import pytest

import rag_tools_langchain


def test_public_names_load():
    assert [getattr(rag_tools_langchain, name).__name__ for name in rag_tools_langchain.__all__] == [
        "ExecutorOptions",
        "SelectionOptions",
        "ToolImagesMiddleware",
        "ToolSearchRetriever",
        "ToolSelectorMiddleware",
        "from_langchain",
        "get_cited_sources",
        "selecting_executor",
        "to_langchain",
    ]


@pytest.mark.parametrize("name", sorted(set(rag_tools_langchain.__all__) - {"ToolImagesMiddleware"}))
def test_public_type_hints_resolve(name):
    value = getattr(rag_tools_langchain, name)
    has_constructor = inspect.isclass(value) and not typing.is_typeddict(value)
    for annotated in [value.__init__] if has_constructor else [value, *typing.get_overloads(value)]:
        assert typing.get_type_hints(annotated)


def test_conversion_works_without_langchain_classic_and_executor_names_extra():
    program = """
import sys
sys.modules["langchain_classic"] = None
from rag_tools_langchain import from_langchain, to_langchain
def greet(): return "hi"
print(from_langchain(to_langchain(greet, name="renamed")).call().content)
from rag_tools_langchain import selecting_executor
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert process.stdout == "hi\n"
    assert 'needs the "langchain" extra' in process.stderr
