"""The six conversions between three frameworks, and the agent of each target framework."""

from rag_tools_langchain import from_langchain, to_langchain
from rag_tools_llamaindex import from_llamaindex, to_llamaindex
from tests.conformance import agents, framework_cases, function_cases  # noqa: F401  (importing registers the cases)
from tests.conformance.case import CASES

CONVERTERS_BY_ROUTE = {
    ("native", "langchain"): to_langchain,
    ("native", "llamaindex"): to_llamaindex,
    ("langchain", "native"): from_langchain,
    ("llamaindex", "native"): from_llamaindex,
    ("langchain", "llamaindex"): lambda tool: to_llamaindex(from_langchain(tool)),
    ("llamaindex", "langchain"): lambda tool: to_langchain(from_llamaindex(tool)),
}
IMPORTERS = {"native": lambda tool: tool, "langchain": from_langchain, "llamaindex": from_llamaindex}
EXPORTERS = {"native": lambda tool: tool, "langchain": to_langchain, "llamaindex": to_llamaindex}
AGENTS = {
    "native": agents.run_native_agent,
    "langchain": agents.run_langchain_agent,
    "llamaindex": agents.run_llamaindex_agent,
}


def list_cases(source, host):
    return [case for case in CASES if source in case.factories and host in case.hosts]
