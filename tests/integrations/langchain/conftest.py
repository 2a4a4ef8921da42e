import asyncio

import pytest

from tests.integrations.langchain.chat_models import build_chat_model
from tests.integrations.langchain.recording_tools import build_recording_tools
from tests.support.chat_server import ChatServer


@pytest.fixture
def server():
    with ChatServer() as chat_server:
        yield chat_server


@pytest.fixture
def llm(server):
    return build_chat_model(server, "scripted")


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """Invoke a LangChain runnable, with `invoke` in one test run and `ainvoke` in the other."""
    with asyncio.Runner() as runner:

        def invoke_runnable(runnable, *args, **options):
            if request.param == "sync":
                return runnable.invoke(*args, **options)
            return runner.run(runnable.ainvoke(*args, **options))

        yield invoke_runnable


@pytest.fixture(params=["sync", "async"])
def call_tool(request):
    """Call a Tool, with `call` in one test run and `acall` in the other."""
    if request.param == "sync":
        return lambda tool, *args, **options: tool.call(*args, **options)
    return lambda tool, *args, **options: asyncio.run(tool.acall(*args, **options))


@pytest.fixture
def executed_names():
    """The names of the `tools` that ran, in order."""
    return []


@pytest.fixture
def tools(executed_names):
    return build_recording_tools(executed_names)
