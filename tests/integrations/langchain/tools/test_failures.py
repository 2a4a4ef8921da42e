import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware, ToolRetryMiddleware
from langchain_core.callbacks import BaseCallbackHandler

from rag_tools import ToolError, tool
from rag_tools_langchain import ToolSelectorMiddleware, to_langchain
from tests.support.chat_server import call

QUESTION = {"messages": [("user", "Fetch the report.")]}


class ErrorRecorder(BaseCallbackHandler):
    def __init__(self):
        self.errors = []

    def on_tool_error(self, error, **kwargs):
        self.errors.append(error)


def build_failing_tool(errors, **options):
    @tool
    def fetch_report() -> str:
        """Fetch the report."""
        if errors:
            raise errors.pop()
        return "The report."

    return to_langchain(fetch_report, **options)


@pytest.fixture
def run_agent(server, llm, invoke):
    def run(errors, middleware, config=None):
        server.add(call("fetch_report"))
        agent = create_agent(llm, [build_failing_tool(errors)], middleware=middleware)
        message = invoke(agent, QUESTION, config)["messages"][-2]
        assert "secret" not in str(server.requests)
        return message

    return run


@pytest.mark.parametrize("selection_index", [None, 0, 1])
@pytest.mark.parametrize("failure_count", [2, 3])
def test_retry_middleware_sees_the_exception_type(run_agent, selection_index, failure_count):
    middleware = [ToolRetryMiddleware(max_retries=2, retry_on=(ConnectionError,), initial_delay=0)]
    if selection_index is not None:
        middleware.insert(selection_index, ToolSelectorMiddleware())
    errors = [ConnectionError("secret")] * failure_count
    message = run_agent(errors, middleware)
    assert not errors
    assert message.status == ("success" if failure_count == 2 else "error")


@pytest.mark.parametrize("options", [{"retry_on": (KeyError,)}, {"tools": ["other"]}])
def test_run_continues_if_retry_middleware_does_not_apply(run_agent, options):
    assert run_agent([ConnectionError("secret")], [ToolRetryMiddleware(**options)]).status == "error"


def test_tool_error_is_not_retried(run_agent):
    assert run_agent([ToolError("No such report.")], [ToolRetryMiddleware()]).content == "Error: No such report."


def test_error_middleware_gets_original_as_cause(run_agent):
    error, causes = ConnectionError("secret"), []

    def describe_error(redacted, request):
        causes.append(redacted.__cause__)
        return f"{redacted!r}"

    assert run_agent([error], [ToolErrorMiddleware(describe_error)]).content.startswith("ConnectionError")
    assert causes == [error]


def test_error_callback_gets_the_exception_and_run_continues(run_agent):
    error, recorder = ConnectionError("secret"), ErrorRecorder()
    assert run_agent([error], [], {"callbacks": [recorder]}).status == "error"
    assert recorder.errors == [error]


def test_handle_tool_error_false_enables_runnable_retries(invoke):
    exported = build_failing_tool([ConnectionError("secret")], handle_tool_error=False)
    assert invoke(exported.with_retry(wait_exponential_jitter=False), {}) == "The report."
